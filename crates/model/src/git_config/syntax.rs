//! The syntax of git-config(1).

use std::ops::Range;

use crate::spelling::borrowed;
use crate::text::encode;

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// `section.subsection.name`. Section and name are in lower case.
    pub key: String,
    pub value: String,
    /// Its bytes in the file, from its name to the end of its line.
    pub span: Range<usize>,
}

/// Each setting's key and value.
pub fn parse(text: &str) -> Vec<(String, String)> {
    settings(text.as_bytes()).into_iter().map(|setting| (setting.key, setting.value)).collect()
}

/// Where git would stop with an error, this reads on, so it finds no fewer settings than git does.
pub fn settings(text: &[u8]) -> Vec<Setting> {
    let (mut reader, mut section, mut found) = (Reader { text, place: 0 }, Vec::new(), Vec::new());
    while let Some(first) = reader.next() {
        match first {
            b'#' | b';' => reader.skip_line(),
            b'[' => section = reader.section(),
            _ if first.is_ascii_alphabetic() => {
                let start = reader.place - 1;
                reader.skip_while(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
                let key = [&section, &b"."[..], &text[start..reader.place].to_ascii_lowercase()].concat();
                reader.skip_while(|byte| byte == b' ' || byte == b'\t');
                let has_value = text.get(reader.place) == Some(&b'=');
                reader.place += usize::from(has_value);
                let value = if has_value { reader.value() } else { b"true".into() };
                found.push(Setting {
                    key: encode(borrowed(&key)),
                    value: encode(borrowed(&value)),
                    span: start..reader.place,
                });
            }
            _ => {}
        }
    }
    found
}

struct Reader<'a> {
    text: &'a [u8],
    place: usize,
}

impl Reader<'_> {
    /// git takes CRLF for LF, and no other CR.
    fn next(&mut self) -> Option<u8> {
        self.place += usize::from(self.text[self.place..].starts_with(b"\r\n"));
        self.text.get(self.place).copied().inspect(|_| self.place += 1)
    }

    fn skip_while(&mut self, skips: impl Fn(u8) -> bool) {
        self.place += self.text[self.place..].iter().take_while(|byte| skips(**byte)).count();
    }

    fn skip_line(&mut self) {
        while self.next().is_some_and(|byte| byte != b'\n') {}
    }

    fn section(&mut self) -> Vec<u8> {
        let (mut name, mut is_quoted) = (Vec::new(), false);
        while let Some(byte) = self.next() {
            match byte {
                b'\n' => break,
                b'"' => {
                    is_quoted = !is_quoted;
                    name.extend(is_quoted.then_some(b'.'));
                }
                b'\\' if is_quoted => name.extend(self.next()),
                _ if is_quoted => name.push(byte),
                b']' => break,
                _ if byte.is_ascii_whitespace() => {}
                _ => name.push(byte.to_ascii_lowercase()),
            }
        }
        name
    }

    /// The rest of a line, without its quotes, its escapes, its comment and the white space round it.
    fn value(&mut self) -> Vec<u8> {
        let (mut value, mut length, mut is_quoted) = (Vec::new(), 0, false);
        while let Some(byte) = self.next() {
            match byte {
                b'\n' => break,
                b'#' | b';' if !is_quoted => {
                    self.skip_line();
                    break;
                }
                b' ' | b'\t' | b'\r' if !is_quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => value.extend(match self.next() {
                    Some(b'\n') => None,
                    Some(b'n') => Some(b'\n'),
                    Some(b't') => Some(b'\t'),
                    Some(b'b') => Some(8),
                    other => other,
                }),
                _ => value.push(byte),
            }
            length = value.len();
        }
        value.truncate(length);
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_comments_and_continued_lines_are_read_as_git_reads_them() {
        let text =
            "[User] Name = \"A ; B\" # c\r\n[diff \"a]B\"]\n\ttextconv = x\\\ny\n\tcached\nb=\" a\\n\" ";
        let expected = [
            ("user.name", "A ; B"),
            ("diff.a]B.textconv", "xy"),
            ("diff.a]B.cached", "true"),
            ("diff.a]B.b", " a\n"),
        ];
        assert_eq!(parse(text), expected.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }
}
