//! The terminal's modes that a program has set. While they are on, keys and mouse moves would spoil a typed answer.

use std::collections::BTreeSet;

use vte::{Params, Perform};

/// Cursor keys, the ways to report the mouse, focus, bracketed paste, and notices of the theme and the size.
const OF_INPUT: [u16; 13] = [1, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2031, 2048];
const LONGEST_PEN: usize = 512;

#[derive(Default)]
pub struct Modes {
    pub is_alternate: bool,
    has_switched: bool,
    input: BTreeSet<u16>,
    hides_cursor: bool,
    stops_wrapping: bool,
    /// The flags of kitty's keyboard protocol, on the main screen and the alternate one. Each has a stack of its own.
    key_flags: [Vec<u16>; 2],
    /// xterm's `modifyOtherKeys`.
    other_keys: u16,
    region: String,
    /// The colours and styles that were set since the last reset.
    pen: String,
}

impl Modes {
    pub fn take_switch(&mut self) -> bool {
        std::mem::take(&mut self.has_switched)
    }

    pub fn is_drawing(&self) -> bool {
        self.is_alternate
            || self.hides_cursor
            || !self.input.is_empty()
            || self.has_key_flags()
            || self.other_keys != 0
    }

    fn has_key_flags(&self) -> bool {
        self.key_flags[usize::from(self.is_alternate)].last().is_some_and(|flags| *flags != 0)
    }

    pub fn off(&self) -> String {
        let others = [(self.has_key_flags(), "\x1b[>0u".into()), (self.other_keys != 0, "\x1b[>4;0m".into())];
        self.spell('l', others)
    }

    pub fn on(&self) -> String {
        let others = [
            (self.has_key_flags(), "\x1b[<u".into()),
            (self.other_keys != 0, format!("\x1b[>4;{}m", self.other_keys)),
            (self.hides_cursor, "\x1b[?25l".into()),
            (self.stops_wrapping, "\x1b[?7l".into()),
        ];
        self.spell('h', others)
    }

    pub fn reset(&self) -> String {
        let [main, alternate] = self.key_flags.each_ref().map(|stack| "\x1b[<u".repeat(stack.len()));
        let leave = if self.is_alternate { format!("{alternate}\x1b[?1049l") } else { "\r\n".into() };
        let input = self.spell('l', [(self.other_keys != 0, "\x1b[>4;0m".into())]);
        format!("{input}{leave}{main}\x1b7\x1b[r\x1b8\x1b[0m\x1b[?7h\x1b[?25h")
    }

    fn spell(&self, letter: char, others: impl IntoIterator<Item = (bool, String)>) -> String {
        let others = others.into_iter().filter(|(is_set, _)| *is_set).map(|(_, text)| text);
        self.input.iter().map(|mode| format!("\x1b[?{mode}{letter}")).chain(others).collect()
    }

    /// Setting it moves the cursor.
    pub fn region(&self) -> &str {
        &self.region
    }

    pub fn pen(&self) -> &str {
        &self.pen
    }

    fn set(&mut self, mode: u16, is_on: bool) {
        match mode {
            7 => self.stops_wrapping = !is_on,
            25 => self.hides_cursor = !is_on,
            47 | 1047 | 1049 if is_on != self.is_alternate => {
                (self.is_alternate, self.has_switched) = (is_on, true)
            }
            _ if is_on && OF_INPUT.contains(&mode) => _ = self.input.insert(mode),
            _ => _ = self.input.remove(&mode),
        }
    }
}

fn spelt(params: &Params, action: char) -> String {
    let each = params.iter().map(|parts| parts.iter().map(u16::to_string).collect::<Vec<_>>().join(":"));
    format!("\x1b[{}{action}", each.collect::<Vec<_>>().join(";"))
}

impl Perform for Modes {
    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], _is_cut: bool, action: char) {
        let number =
            |index: usize| params.iter().nth(index).and_then(|parts| parts.first().copied()).unwrap_or(0);
        let stack = &mut self.key_flags[usize::from(self.is_alternate)];
        match (marks, action) {
            (b"?", 'h' | 'l') => (0..params.len()).for_each(|index| self.set(number(index), action == 'h')),
            (b">", 'u') if stack.len() < 64 => stack.push(number(0)),
            (b"<", 'u') => stack.truncate(stack.len().saturating_sub(number(0).max(1).into())),
            (b"=", 'u') => stack.splice(stack.len().saturating_sub(1).., [number(0)]).for_each(drop),
            (b">", 'm') if number(0) == 4 => self.other_keys = number(1),
            (b"", 'r') => self.region = spelt(params, action),
            (b"", 'm') => {
                if number(0) == 0 || self.pen.len() > LONGEST_PEN {
                    self.pen.clear();
                }
                self.pen += &spelt(params, action);
            }
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], _is_cut: bool, byte: u8) {
        if marks.is_empty() && byte == b'c' {
            *self = Self { has_switched: true, ..Self::default() };
        }
    }

    fn terminated(&self) -> bool {
        self.has_switched
    }
}
