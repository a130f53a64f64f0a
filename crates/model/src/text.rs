//! Paths and arguments are bytes. These types carry them through JSON whole, and onto a terminal
//! as harmless text.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MARK: char = char::REPLACEMENT_CHARACTER;

/// Spells each byte that is not UTF-8 as U+FFFD and two hex digits. A real U+FFFD is spelt byte by
/// byte too, so no two inputs look alike.
pub fn encode(raw: impl AsRef<OsStr>) -> String {
    encode_bytes(raw.as_ref().as_encoded_bytes())
}

pub fn encode_bytes(bytes: &[u8]) -> String {
    if let Some(ascii) = str::from_utf8(bytes).ok().filter(|text| text.is_ascii()) {
        return ascii.to_owned();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace(MARK, "\u{fffd}ef\u{fffd}bf\u{fffd}bd"));
        for byte in chunk.invalid() {
            let _ = write!(text, "{MARK}{byte:02x}");
        }
    }
    text
}

/// The inverse of [`encode`].
pub fn decode(text: &str) -> OsString {
    let mut pieces = text.split(MARK);
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
            None => bytes.extend(format!("{MARK}{piece}").bytes()),
        }
    }
    crate::spelling::owned(bytes)
}

/// Whether a terminal would act on it: control characters, and marks that reorder or break a line.
fn acts(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The same JSON, with escapes for the characters that JSON may leave bare and a terminal acts on.
pub fn printable_json(json: String) -> String {
    let bare = |c: char| c > '~' && acts(c);
    if json.bytes().all(|byte| byte <= b'~') || !json.contains(bare) {
        return json;
    }
    json.chars().map(|c| if bare(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}

/// Escapes what a terminal would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A path or argument for a message.
pub fn show(raw: impl AsRef<OsStr>) -> String {
    printable(&encode(raw)).into_owned()
}

/// A word as a person would type it into a shell.
pub fn quote(word: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_alphanumeric() || "_-./:=@%+,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return Cow::Borrowed(word);
    }
    Cow::Owned(format!("'{}'", word.replace('\'', r"'\''")))
}

/// Arguments as one shell line.
pub fn command_line(argv: &[impl AsRef<OsStr>]) -> String {
    argv.iter().map(|word| quote(&encode(word)).into_owned()).collect::<Vec<_>>().join(" ")
}

macro_rules! raw_type {
    ($name:ident, $owned:ty, $borrowed:ty) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $owned);

        impl $name {
            pub fn new(raw: impl Into<$owned>) -> Self {
                Self(raw.into())
            }
        }

        impl Deref for $name {
            type Target = $borrowed;

            fn deref(&self) -> &$borrowed {
                &self.0
            }
        }

        impl AsRef<OsStr> for $name {
            fn as_ref(&self) -> &OsStr {
                self.0.as_ref()
            }
        }

        impl AsRef<Path> for $name {
            fn as_ref(&self) -> &Path {
                self.0.as_ref()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&show(self))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&encode(self))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Ok(Self::new(decode(&String::deserialize(deserializer)?)))
            }
        }
    };
}

raw_type!(RawPath, PathBuf, Path);
raw_type!(RawString, OsString, OsStr);

/// Gives a type that has `FromStr` and `Display` the same spelling in JSON and TOML.
macro_rules! serde_as_text {
    ($name:ty) => {
        $crate::text::schema_as!($name, { "type": "string" });
        $crate::text::serde_as_text!($name, without_schema);
    };
    ($name:ty, without_schema) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// The JSON Schema of a type that is not read or written field by field.
macro_rules! schema_as {
    ($name:ty, $schema:tt) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use schema_as;
schema_as!(RawPath, { "type": "string" });

/// An enum whose variants each have one fixed spelling in flags, files, JSON and the database.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident, $what:literal { $($(#[$note:meta])* $variant:ident = $word:literal,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $(#[$meta])*
        pub enum $name { $($(#[$note])* $variant,)+ }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.word())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> Result<Self, $crate::Error> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::Error::invalid(format!(
                        "`{text}` is not {}{}; choose from {}",
                        $what,
                        $crate::error::did_you_mean(text, Self::WORDS.iter().copied()),
                        Self::WORDS.join(", "),
                    ))),
                }
            }
        }

        $crate::text::serde_as_text!($name, without_schema);
        $crate::text::schema_as!($name, { "type": "string", "enum": [$($word),+] });
    };
}
pub(crate) use keywords;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_bidi_marks_cannot_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}文"), r"a\u{1b}[2J\n\u{202e}文");
    }

    #[test]
    fn a_real_replacement_character_differs_from_a_bad_byte() {
        let (real, bad) = (
            OsString::from("\u{fffd}ff"),
            <OsString as std::os::unix::ffi::OsStringExt>::from_vec(vec![0xff]),
        );
        assert_ne!(encode(&real), encode(&bad));
        assert_eq!(decode(&encode(&real)), real);
        assert_eq!(decode(&encode(&bad)), bad);
    }
}
