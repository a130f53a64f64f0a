//! The path of a URL as servers read it, and whether a glob matches it.

/// In a glob. A `*` that is written as `%2A` is only itself.
const STAR: u16 = 256;

type Segment = Vec<u16>;

/// Servers differ in these, so a request must have the same verdict in each reading.
#[derive(Clone, Copy)]
pub struct Reading {
    decodings: usize,
    /// An encoded slash, or a backslash, also ends a segment.
    splits_decoded: bool,
    /// A segment ends at a semicolon, as in Java's servers.
    drops_parameters: bool,
}

impl Reading {
    /// The first is that of RFC 3986.
    pub fn all_of(path: &str) -> impl Iterator<Item = Self> {
        let ways = [(1, false), (1, true), (2, true)].into_iter().flat_map(|(decodings, splits_decoded)| {
            [false, true].map(|drops_parameters| Self { decodings, splits_decoded, drops_parameters })
        });
        ways.take(if path.contains(['%', ';', '\\']) { usize::MAX } else { 1 })
    }

    /// `None` if it climbs with `..`, or holds NUL.
    pub fn path(self, path: &str) -> Option<Path> {
        let segments = self.segments(path.bytes().map(u16::from).collect());
        let is_plain = segments.iter().all(|name| *name != [u16::from(b'.'); 2] && !name.contains(&0));
        is_plain.then_some(Path { segments, reading: self })
    }

    fn segments(self, text: Vec<u16>) -> Vec<Segment> {
        let is = |unit: &u16, any: &[u8]| any.iter().any(|byte| u16::from(*byte) == *unit);
        let mut all = Vec::new();
        for written in text.split(|unit| is(unit, b"/")) {
            let decoded = (0..self.decodings).fold(written.to_vec(), |text, _| decode(&text));
            for name in decoded.split(|unit| self.splits_decoded && is(unit, b"/\\")) {
                let name =
                    name.split(|unit| self.drops_parameters && is(unit, b";")).next().unwrap_or_default();
                all.extend((!name.is_empty() && name != [u16::from(b'.')]).then(|| name.to_vec()));
            }
        }
        all
    }
}

pub struct Path {
    segments: Vec<Segment>,
    reading: Reading,
}

impl Path {
    pub fn matches(&self, glob: &str, ignores_case: bool) -> bool {
        let glob =
            self.reading.segments(glob.bytes().map(|b| if b == b'*' { STAR } else { b.into() }).collect());
        let is_same = |one: &u16, other: &u16| {
            one == other || (ignores_case && (*one as u8).eq_ignore_ascii_case(&(*other as u8)))
        };
        let fits = |pattern: &Segment, name: &Segment| wildcard(pattern, name, |unit| *unit == STAR, is_same);
        wildcard(&glob, &self.segments, |pattern| *pattern == [STAR; 2], fits)
    }
}

/// A `%` without two hex digits stays as it is.
fn decode(text: &[u16]) -> Vec<u16> {
    let digit = |unit: &u16| char::from_u32((*unit).into())?.to_digit(16);
    let (mut decoded, mut rest) = (Vec::with_capacity(text.len()), text);
    while let [first, after @ ..] = rest {
        let escaped = after.first().and_then(digit).zip(after.get(1).and_then(digit));
        let escaped =
            escaped.filter(|_| *first == u16::from(b'%')).map(|(high, low)| (high * 16 + low) as u16);
        decoded.push(escaped.unwrap_or(*first));
        rest = if escaped.is_some() { &after[2..] } else { after };
    }
    decoded
}

/// It goes back only to the last star, so its time is at most the product of the lengths.
fn wildcard<T>(
    pattern: &[T],
    items: &[T],
    is_star: impl Fn(&T) -> bool,
    fits: impl Fn(&T, &T) -> bool,
) -> bool {
    let (mut next, mut item, mut after_star) = (0, 0, None);
    while item < items.len() {
        match (pattern.get(next), after_star) {
            (Some(own), _) if is_star(own) => (next, after_star) = (next + 1, Some((next + 1, item))),
            (Some(own), _) if fits(own, &items[item]) => (next, item) = (next + 1, item + 1),
            (_, Some((start, taken))) => {
                (next, item, after_star) = (start, taken + 1, Some((start, taken + 1)))
            }
            (_, None) => return false,
        }
    }
    pattern[next..].iter().all(is_star)
}
