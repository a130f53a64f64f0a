//! An entry of `fileSystem.denied`: a path, or a glob.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use globset::GlobBuilder;

use crate::text::{decode, encode, serde_as_text};
use crate::{Error, Result};

const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Denial {
    Path(PathBuf),
    Glob(Glob),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Glob {
    /// The folder that `pattern` is relative to. `**/NAME` has none: it applies in every grant.
    pub base: Option<PathBuf>,
    pub pattern: String,
}

impl Glob {
    pub fn compile(&self) -> Result<globset::Glob> {
        let glob = GlobBuilder::new(&self.pattern).literal_separator(true).backslash_escape(true).build();
        glob.map_err(|error| {
            Error::invalid(format!(
                "`{self}` is not a glob: {}; put \\ before a literal character",
                error.kind()
            ))
        })
    }

    /// How many folders down a match can lie.
    pub fn reach(&self) -> usize {
        if self.pattern.contains("**") { usize::MAX } else { self.pattern.split('/').count() }
    }
}

impl Denial {
    /// Changes the literal part, as when making it absolute.
    pub fn map_path(self, change: impl Fn(&Path) -> Result<PathBuf>) -> Result<Self> {
        Ok(match self {
            Self::Path(path) => Self::Path(change(&path)?),
            Self::Glob(Glob { base, pattern }) => {
                Self::Glob(Glob { base: base.as_deref().map(change).transpose()?, pattern })
            }
        })
    }

    /// A name such as `app/[id]` reads as a glob, though its writer may have meant just that file.
    pub(super) fn as_literal(&self) -> Option<Self> {
        match self {
            Self::Glob(Glob { base: Some(base), pattern }) if !pattern.contains(['*', '?', '\\']) => {
                Some(Self::Path(base.join(decode(pattern))))
            }
            _ => None,
        }
    }
}

/// The text of a path without its escapes, unless it holds a wildcard.
fn literal(text: &str) -> Option<String> {
    let mut plain = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => plain.push(chars.next()?),
            '*' | '?' | '[' | '{' => return None,
            _ => plain.push(c),
        }
    }
    Some(plain)
}

fn escaped(path: &Path) -> String {
    let escape = |c: char| SPECIAL.contains(&c).then_some('\\').into_iter().chain([c]);
    encode(path).chars().flat_map(escape).collect()
}

impl FromStr for Denial {
    type Err = Error;

    fn from_str(written: &str) -> Result<Self> {
        // Taken as an escape, a Windows separator would give a rule that silently matches nothing.
        if written.replace(r"\\", "").split('\\').skip(1).any(|rest| !rest.starts_with(SPECIAL)) {
            return Err(Error::invalid(format!("`{written}` holds a backslash; separate folders with /")));
        }
        if written.is_empty() || written.starts_with('!') {
            return Err(Error::invalid(format!(
                "`{written}` is not a path or a glob; to make an exception to a denial, grant that path"
            )));
        }
        // Denying a folder denies all that it will ever hold, which is more than its matches today.
        let text = written.trim_end_matches('/');
        let text = text.strip_suffix("/**").unwrap_or(text);
        let parts: Vec<&str> = text.split('/').collect();
        let plain: Vec<String> = parts.iter().map_while(|part| literal(part)).collect();
        let path = PathBuf::from(match plain.as_slice() {
            [] => ".".into(),
            [root] if root.is_empty() => "/".into(),
            _ => decode(&plain.join("/")),
        });
        if plain.len() == parts.len() {
            return Ok(Self::Path(path));
        }
        let rest = parts[plain.len()..].iter().copied().filter(|part| !matches!(*part, "" | "."));
        let rest: Vec<&str> = rest.collect();
        if rest.contains(&"..") {
            return Err(Error::invalid(format!("`{written}` has `..` after a wildcard; name the folder")));
        }
        let glob = Glob { base: (parts[0] != "**").then_some(path), pattern: rest.join("/") };
        glob.compile()?;
        Ok(Self::Glob(glob))
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(base) = &self.base {
            write!(f, "{}/", escaped(base).trim_end_matches('/'))?;
        }
        f.write_str(&self.pattern)
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => f.write_str(&escaped(path)),
            Self::Glob(glob) => glob.fmt(f),
        }
    }
}

serde_as_text!(Denial);

#[cfg(test)]
mod tests {
    use super::*;

    fn glob(base: Option<&str>, pattern: &str) -> Result<Denial> {
        Ok(Denial::Glob(Glob { base: base.map(PathBuf::from), pattern: pattern.into() }))
    }

    #[test]
    fn a_glob_splits_at_its_first_wildcard() {
        assert_eq!("/a/b/*.pem".parse(), glob(Some("/a/b"), "*.pem"));
        assert_eq!("*.pem".parse(), glob(Some("."), "*.pem"));
        assert_eq!("/*/x".parse(), glob(Some("/"), "*/x"));
        assert_eq!("**/.env".parse(), glob(None, "**/.env"));
        assert_eq!("secrets/**".parse(), Ok(Denial::Path("secrets".into())));
    }

    #[test]
    fn a_path_with_glob_characters_survives_storage() {
        let denial = Denial::Path(r"/a/[id]/{x}*\y".into());
        assert_eq!(denial.to_string().parse(), Ok(denial));
    }

    #[test]
    fn forms_that_would_match_nothing_are_refused() {
        for text in [r"secrets\key.pem", "!keep", "a/[b", "*/../x", ""] {
            assert!(text.parse::<Denial>().is_err(), "{text}");
        }
    }
}
