//! Tells how much memory JSON will take, without building it. `[{},{},…]` takes a hundred times its length.

use std::io::{self, BufRead};

/// Enough for any command line that Linux takes, and for the longest policy.
const MOST_OTHER_BYTES: usize = 8 << 20;
/// The keys whose strings may be as long as a message.
const BULK_KEYS: [&[u8]; 2] = [b"content", b"input"];
const BYTES_OF_A_VALUE: usize = 400;

#[derive(Debug, Default, PartialEq)]
pub struct Shape {
    values: usize,
    bytes: usize,
    bulk_bytes: usize,
}

impl Shape {
    pub fn of(mut text: impl BufRead) -> io::Result<Self> {
        let (mut shape, mut last_string) = (Self::default(), Vec::new());
        let (mut in_string, mut is_escaped, mut is_bulk) = (false, false, false);
        loop {
            let part = text.fill_buf()?;
            if part.is_empty() {
                return Ok(shape);
            }
            for byte in part {
                match (in_string, *byte) {
                    (true, b'"') if !is_escaped => (in_string, is_bulk) = (false, false),
                    (true, byte) => {
                        is_escaped = byte == b'\\' && !is_escaped;
                        shape.bulk_bytes += usize::from(is_bulk);
                        if last_string.len() < 8 {
                            last_string.push(byte);
                        }
                    }
                    (false, b'"') => {
                        in_string = true;
                        last_string.clear();
                    }
                    (false, b':') => is_bulk = BULK_KEYS.contains(&&last_string[..]),
                    (false, b',' | b'[' | b'{') => (shape.values, is_bulk) = (shape.values + 1, false),
                    _ => {}
                }
            }
            let length = part.len();
            shape.bytes += length;
            text.consume(length);
        }
    }

    /// The memory that a call needs for it, or else why it is refused.
    pub fn weigh(&self, most_values: usize) -> Result<usize, String> {
        let other_bytes = self.bytes - self.bulk_bytes;
        if self.values > most_values {
            Err(format!("the message holds more than {most_values} values; send several"))
        } else if other_bytes > MOST_OTHER_BYTES {
            Err("besides its `content` or `input`, the message is longer than 8 MiB; put long text into a file".into())
        } else {
            Ok(self.bulk_bytes * 3 + other_bytes * 12 + self.values * BYTES_OF_A_VALUE)
        }
    }
}

/// The longest start of these bytes that takes at most `most` as a JSON string.
pub fn fitting(bytes: &[u8], most: usize) -> usize {
    if bytes.len() <= most / 6 {
        return bytes.len();
    }
    let cost = |byte: &u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 8 | 12 => 2,
        0..32 => 6,
        _ => 1,
    };
    // A byte that is not UTF-8 is replaced by a character of three.
    let costs = bytes
        .utf8_chunks()
        .flat_map(|chunk| chunk.valid().as_bytes().iter().map(cost).chain(chunk.invalid().iter().map(|_| 3)));
    costs.scan(most, |left, cost| left.checked_sub(cost).map(|rest| *left = rest)).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_strings_of_bulk_keys_are_bulk_and_nothing_in_a_string_is_a_value() {
        let text = br#"{"path": "content", "content": "a\",[{", "input": ["bc"], "x\\": "de"}"#;
        assert_eq!(
            Shape::of(io::BufReader::with_capacity(3, &text[..])).unwrap(),
            Shape { values: 5, bytes: text.len(), bulk_bytes: 6 }
        );
    }

    #[test]
    fn what_fits_is_counted_as_json_spells_it() {
        assert_eq!([fitting(b"abcdef", 6), fitting(b"a\0\0", 12), fitting(b"\n\xff\xff", 6)], [6, 2, 2]);
    }
}
