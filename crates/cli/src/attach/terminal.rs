//! Relays the user's terminal to the command's private one.

use std::io::{self, ErrorKind, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use holdpen_model::OrLog;
use holdpen_model::command;
use holdpen_model::link::Control;
use holdpen_sys::stdio::{Stream, stderr, stdin, stdout};
use holdpen_sys::{tty, wait};
use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::Errno;

/// How often we look whether `fg` has brought us to the front. No signal says so.
const GLANCE: Duration = Duration::from_millis(50);

pub struct Terminal {
    keyboard: Stream,
    screen: Stream,
    takes_keyboard: bool,
}

pub struct Joined {
    outer: Terminal,
    inner: OwnedFd,
    wants_keyboard: AtomicBool,
    suspend_was_typed: AtomicBool,
    /// The modes to go back to, while ours are raw.
    saved: Mutex<Option<tty::Modes>>,
}

impl Terminal {
    /// Ours, and the one that the command should get.
    pub fn find() -> Option<(Self, command::Terminal)> {
        let all = [stdin(), stdout(), stderr()];
        let streams = all.map(|stream| stream.is_terminal());
        let first_of =
            |order: [usize; 3]| order.into_iter().find(|index| streams[*index]).map(|index| all[index]);
        let (keyboard, screen) = (first_of([0, 2, 1])?, first_of([1, 2, 0])?);
        // In a pipeline the keyboard may be a pager's, so the command gets it only when it asks.
        let takes_keyboard = streams[0] && streams[1] && is_in_front(keyboard);
        let (rows, columns) = tty::size(screen)?;
        // In the background, the modes are those of the shell's line editor.
        let modes = is_in_front(keyboard).then(|| tty::modes_for_engine(keyboard));
        let wanted = command::Terminal {
            streams,
            rows,
            columns,
            modes: modes.unwrap_or_default(),
            has_keyboard: takes_keyboard,
        };
        Some((Self { keyboard, screen, takes_keyboard }, wanted))
    }

    pub fn join(self, inner: OwnedFd) -> io::Result<Arc<Joined>> {
        rustix::io::ioctl_fionbio(&inner, true)?;
        let wants_keyboard = AtomicBool::new(self.takes_keyboard);
        let (suspend_was_typed, saved) = Default::default();
        let joined = Joined { outer: self, inner, wants_keyboard, suspend_was_typed, saved };
        joined.resume();
        Ok(Arc::new(joined))
    }
}

/// A terminal that is not our controlling one has no background.
fn is_in_front(terminal: Stream) -> bool {
    tty::is_in_front(terminal).unwrap_or(true)
}

impl Joined {
    pub fn inner(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }

    pub fn screen(&self) -> Stream {
        self.outer.screen
    }

    pub fn has_keyboard(&self) -> bool {
        self.saved.lock().is_some()
    }

    pub fn was_suspend_typed(&self) -> bool {
        self.suspend_was_typed.swap(false, Ordering::AcqRel)
    }

    pub fn take_keyboard(&self) {
        self.wants_keyboard.store(true, Ordering::Release);
        let keyboard = self.outer.keyboard;
        let _turn = super::TERMINAL.lock();
        let mut saved = self.saved.lock();
        if saved.is_none() {
            *saved = tty::make_raw(keyboard).or_log("put the terminal in raw mode");
        }
    }

    pub fn restore(&self) {
        if let Some(modes) = self.saved.lock().take() {
            tty::restore(self.outer.keyboard, &modes);
        }
    }

    pub fn resume(&self) {
        self.resize();
        if self.wants_keyboard.load(Ordering::Acquire) && is_in_front(self.outer.keyboard) {
            self.take_keyboard();
        }
    }

    /// Returns what the command must be sent, where its terminal is not on this machine.
    pub fn resize(&self) -> Option<Control> {
        let (rows, columns) = tty::size(self.outer.screen)?;
        super::screen::resize((rows, columns));
        (!tty::copy_size(self.outer.screen, self.inner())).then_some(Control::Resize { rows, columns })
    }

    pub fn relay_keys(&self, ended: BorrowedFd<'_>) {
        let (keyboard, mut keys) = (self.outer.keyboard, [0; 4096]);
        let mut was_in_front = true;
        loop {
            if !self.has_keyboard() {
                if !matches!(wait::readable([ended], Some(Instant::now() + GLANCE)), Ok([false])) {
                    return;
                }
                if !std::mem::replace(&mut was_in_front, is_in_front(keyboard)) {
                    self.resume();
                }
                continue;
            }
            match tty::await_keys(keyboard, ended) {
                Ok([true, false]) if self.has_keyboard() => {}
                Ok([_, false]) => continue,
                _ => return,
            }
            let turn = super::TERMINAL.lock();
            // A prompt may have taken the keys meanwhile.
            if !matches!(tty::has_keys(keyboard, Instant::now()), Ok(true)) {
                continue;
            }
            let typed = tty::read(keyboard, &mut keys);
            drop(turn);
            match typed {
                Ok(length @ 1..) if self.type_keys(&keys[..length], ended) => {}
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                _ => return,
            }
        }
    }

    /// `false` once the command has ended.
    fn type_keys(&self, mut keys: &[u8], ended: BorrowedFd<'_>) -> bool {
        let suspend = self.saved.lock().as_ref().and_then(tty::suspend_key);
        self.suspend_was_typed.store(suspend.is_some_and(|key| keys.contains(&key)), Ordering::Release);
        while !keys.is_empty() {
            let waited = wait::ready([(self.inner(), PollFlags::OUT), (ended, PollFlags::IN)], None);
            match (waited, rustix::io::write(&self.inner, keys)) {
                (Ok([_, false]), Ok(written)) => keys = &keys[written..],
                (Ok([_, false]), Err(Errno::AGAIN | Errno::INTR)) => {}
                _ => return false,
            }
        }
        true
    }
}
