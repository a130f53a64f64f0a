//! Follows what a command has done to the user's terminal, so that a prompt can borrow the screen and give it back.

mod modes;
mod picture;

use parking_lot::Mutex;

use modes::Modes;
use picture::Picture;

static SCREEN: Mutex<Option<Screen>> = Mutex::new(None);

#[derive(Default)]
struct Screen {
    parser: vte::Parser,
    modes: Modes,
    /// What the alternate screen shows, while that is in use. The terminal itself keeps the main one.
    picture: Option<Picture>,
    /// Rows and columns.
    size: (u16, u16),
}

/// What to write before a prompt, and after it.
#[derive(Default)]
pub struct Loan {
    pub take: String,
    pub give_back: String,
}

pub fn resize(size: (u16, u16)) {
    let mut screen = SCREEN.lock();
    let screen = screen.get_or_insert_default();
    screen.size = size;
    screen.picture.iter_mut().for_each(|picture| picture.resize(size));
}

/// For all that the command writes to the terminal.
pub fn observe(mut bytes: &[u8]) {
    let Some(Screen { parser, modes, picture, size }) = &mut *SCREEN.lock() else { return };
    while !bytes.is_empty() {
        let (part, rest) = bytes.split_at(parser.advance_until_terminated(modes, bytes));
        picture.iter_mut().for_each(|picture| picture.feed(part));
        if modes.take_switch() {
            *picture = modes.is_alternate.then(|| Picture::new(*size)).flatten();
        }
        bytes = rest;
    }
}

/// Whether a line that is printed now would soon be drawn over.
pub fn is_drawn_on() -> bool {
    SCREEN.lock().as_ref().is_some_and(|screen| screen.modes.is_drawing())
}

/// For a command that was ended, and so could not put the terminal back itself.
pub fn reset() -> String {
    let screen = SCREEN.lock().take().filter(|screen| screen.modes.is_drawing());
    screen.map(|screen| screen.modes.reset()).unwrap_or_default()
}

/// It is empty for a command that only prints lines, after which a prompt can stand.
pub fn borrow() -> Loan {
    let screen = SCREEN.lock();
    let Some(Screen { modes, picture, .. }) = screen.as_ref().filter(|screen| screen.modes.is_drawing())
    else {
        return Loan::default();
    };
    let (off, on, region, pen) = (modes.off(), modes.on(), modes.region(), modes.pen());
    let clear = "\x1b[r\x1b[0m\x1b[H\x1b[2J";
    match picture {
        Some(picture) => Loan {
            take: format!("{off}{clear}"),
            give_back: format!("{clear}{}{region}{}{pen}{on}", picture.rows(), picture.cursor()),
        },
        // Leaving the alternate screen brings back the main one, with its cursor.
        None => Loan {
            take: format!("{off}\x1b[?1049h{clear}"),
            give_back: format!("{region}\x1b[?1049l{pen}{on}"),
        },
    }
}
