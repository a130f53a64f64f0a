//! A copy of what a full-screen program has drawn, and the text that draws it again.

use std::fmt::Write;

use avt::{Color, Pen, Terminal};

pub struct Picture {
    terminal: Terminal,
    /// It holds a character that one read has cut in two.
    decoder: encoding_rs::Decoder,
}

impl Picture {
    pub fn new((rows, columns): (u16, u16)) -> Option<Self> {
        let terminal = Terminal::new(columns.into(), rows.into()).ok()?;
        Some(Self { terminal, decoder: encoding_rs::UTF_8.new_decoder_without_bom_handling() })
    }

    pub fn resize(&mut self, (rows, columns): (u16, u16)) {
        self.terminal.resize(columns.max(1).into(), rows.max(1).into());
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        let mut text = String::with_capacity(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let _ = self.decoder.decode_to_string(bytes, &mut text, false);
        self.terminal.feed(text);
    }

    pub fn rows(&self) -> String {
        let (mut text, mut pen) = (String::new(), Pen::default());
        for (index, row) in self.terminal.screen().visible_rows().enumerate() {
            let _ = write!(text, "\x1b[{};1H", index + 1);
            let used = row.cells().iter().rposition(|cell| cell.char() != ' ' || !cell.pen().is_default());
            for cell in
                row.cells().iter().take(used.map_or(0, |last| last + 1)).filter(|cell| cell.width() > 0)
            {
                if *cell.pen() != pen {
                    pen = *cell.pen();
                    text += &spelt(&pen);
                }
                text.push(cell.char());
            }
        }
        text + "\x1b[0m"
    }

    pub fn cursor(&self) -> String {
        let cursor = self.terminal.cursor();
        format!("\x1b[{};{}H", cursor.row + 1, cursor.col + 1)
    }
}

fn spelt(pen: &Pen) -> String {
    let styles = [
        (pen.is_bold(), ";1"),
        (pen.is_faint(), ";2"),
        (pen.is_italic(), ";3"),
        (pen.is_underline(), ";4"),
        (pen.is_blink(), ";5"),
        (pen.is_inverse(), ";7"),
        (pen.is_strikethrough(), ";9"),
    ];
    let styles: String = styles.into_iter().filter(|(is_on, _)| *is_on).map(|(_, code)| code).collect();
    let colour = |colour: Option<Color>, base: u8| match colour {
        Some(Color::Indexed(index @ 0..8)) => format!(";{}", base + index),
        Some(Color::Indexed(index)) => format!(";{};5;{index}", base + 8),
        Some(Color::RGB(rgb)) => format!(";{};2;{};{};{}", base + 8, rgb.r, rgb.g, rgb.b),
        None => String::new(),
    };
    format!("\x1b[0{styles}{}{}m", colour(pen.foreground(), 30), colour(pen.background(), 40))
}
