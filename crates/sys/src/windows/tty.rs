//! The user's console, made to speak as a terminal does.

use std::fs::File;
use std::io::{self, Read};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::time::{Duration, Instant};

use rustix::fd::BorrowedFd;
use windows_sys::Win32::System::Console::{self as console, CONSOLE_SCREEN_BUFFER_INFO, INPUT_RECORD};
use windows_sys::Win32::System::Threading::WaitForSingleObject;

use crate::host::succeeded;
use crate::{signals, stdio, wait};

const UTF_8: u32 = 65001;
/// A console and a socket cannot be waited for together.
const GLANCE: Duration = Duration::from_millis(20);

pub struct Modes(u32);

fn modes(console: impl AsHandle) -> io::Result<u32> {
    let mut modes = 0;
    // SAFETY: the call writes one number.
    succeeded(unsafe { console::GetConsoleMode(console.as_handle().as_raw_handle(), &raw mut modes) })
        .map(|()| modes)
}

fn set_modes(console: impl AsHandle, modes: u32) -> io::Result<()> {
    // SAFETY: the call touches no memory.
    succeeded(unsafe { console::SetConsoleMode(console.as_handle().as_raw_handle(), modes) })
}

fn open_device(name: &str) -> io::Result<File> {
    File::options().read(true).write(true).open(name)
}

/// Has a console take UTF-8 and escape sequences.
pub(crate) fn prepare_screen(screen: impl AsHandle) {
    let Ok(before) = modes(&screen) else { return };
    let _ = set_modes(
        screen,
        before | console::ENABLE_PROCESSED_OUTPUT | console::ENABLE_VIRTUAL_TERMINAL_PROCESSING,
    );
    // SAFETY: the calls touch no memory.
    unsafe {
        console::SetConsoleOutputCP(UTF_8);
        console::SetConsoleCP(UTF_8);
    }
}

/// For [`show`] and [`read`], whatever the standard streams are.
pub fn open() -> io::Result<File> {
    open_device("CONIN$")
}

pub fn show(_terminal: &File, text: &str) -> io::Result<()> {
    stdio::write_all(open_device("CONOUT$")?, text.as_bytes())
}

/// A console has one keyboard, and the stream that stands for it may be an output.
pub fn read(_keyboard: impl AsHandle, keys: &mut [u8]) -> io::Result<usize> {
    open()?.read(keys)
}

/// Whether there are keys to read by then. It drops other events, for which a read would not return.
pub fn has_keys(_keyboard: impl AsHandle, deadline: Instant) -> io::Result<bool> {
    let keyboard = open()?;
    let (keyboard, mut event, mut count) = (keyboard.as_raw_handle(), INPUT_RECORD::default(), 0);
    loop {
        let left = deadline.saturating_duration_since(Instant::now()).as_millis() as u32;
        // SAFETY: the handle is open, and there is room for one event. Any bytes are a valid key.
        unsafe {
            WaitForSingleObject(keyboard, left);
            succeeded(console::PeekConsoleInputW(keyboard, &raw mut event, 1, &raw mut count))?;
            let key = event.Event.KeyEvent;
            match u32::from(event.EventType) {
                _ if count == 0 => return Ok(false),
                console::KEY_EVENT if key.bKeyDown != 0 && key.uChar.UnicodeChar != 0 => return Ok(true),
                console::WINDOW_BUFFER_SIZE_EVENT => signals::post(signals::SIGWINCH),
                _ => {}
            }
            succeeded(console::ReadConsoleInputW(keyboard, &raw mut event, 1, &raw mut count))?;
        }
    }
}

/// Whether there are keys to read, and whether `other` is readable. It takes no event, since a prompt may
/// have the keyboard. So only [`has_keys`] can be sure.
pub fn await_keys(_keyboard: impl AsHandle, other: BorrowedFd<'_>) -> io::Result<[bool; 2]> {
    let keyboard = open()?;
    // SAFETY: the handle is open.
    let has_events = unsafe { WaitForSingleObject(keyboard.as_raw_handle(), GLANCE.as_millis() as u32) } == 0;
    wait::readable([other], Some(Instant::now())).map(|[is_readable]| [has_events, is_readable])
}

/// There is no background.
pub fn is_in_front(_terminal: impl AsHandle) -> Option<bool> {
    Some(true)
}

/// Rows and columns.
pub fn size(_screen: impl AsHandle) -> Option<(u16, u16)> {
    let (screen, mut facts) = (open_device("CONOUT$").ok()?, CONSOLE_SCREEN_BUFFER_INFO::default());
    // SAFETY: the call fills one structure.
    succeeded(unsafe { console::GetConsoleScreenBufferInfo(screen.as_raw_handle(), &raw mut facts) }).ok()?;
    let window = facts.srWindow;
    Some((window.Bottom.abs_diff(window.Top) + 1, window.Right.abs_diff(window.Left) + 1))
}

/// `inner` is never a terminal here.
pub fn copy_size(_screen: impl AsHandle, _inner: BorrowedFd<'_>) -> bool {
    false
}

/// This host's numbers mean nothing to Linux.
pub fn modes_for_engine(_keyboard: impl AsHandle) -> Vec<u32> {
    Vec::new()
}

/// Whether a new line does not go back to the margin by itself.
pub fn is_raw(screen: impl AsHandle) -> bool {
    modes(screen).is_ok_and(|modes| modes & console::DISABLE_NEWLINE_AUTO_RETURN != 0)
}

/// Returns the modes that it had.
pub fn make_raw(_keyboard: impl AsHandle) -> io::Result<Modes> {
    let keyboard = open()?;
    let before = modes(&keyboard)?;
    prepare_screen(open_device("CONOUT$")?);
    set_modes(keyboard, console::ENABLE_VIRTUAL_TERMINAL_INPUT | console::ENABLE_WINDOW_INPUT)
        .map(|()| Modes(before))
}

pub fn restore(_keyboard: impl AsHandle, modes: &Modes) {
    let _ = open().and_then(|keyboard| set_modes(keyboard, modes.0));
}

pub fn suspend_key(_modes: &Modes) -> Option<u8> {
    None
}

/// It gives whole lines during `converse`. What is typed before `quiet` has passed, or left unread, is dropped.
pub fn with_lines<T>(terminal: &File, quiet: Duration, converse: impl FnOnce() -> T) -> io::Result<T> {
    let switch = |modes| {
        set_modes(terminal, modes)?;
        // SAFETY: the call touches no memory.
        succeeded(unsafe { console::FlushConsoleInputBuffer(terminal.as_raw_handle()) })
    };
    let before = modes(terminal)?;
    std::thread::sleep(quiet);
    switch(console::ENABLE_LINE_INPUT | console::ENABLE_ECHO_INPUT | console::ENABLE_PROCESSED_INPUT)?;
    let outcome = converse();
    switch(before).map(|()| outcome)
}
