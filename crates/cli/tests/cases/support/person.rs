//! A person at a terminal, under a shell with job control.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::Child;
use std::time::Instant;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::{PATIENCE, World};

pub const PROMPT: &str = "prompt> ";

pub struct Person {
    terminal: File,
    shell: Child,
    unread: String,
}

impl Person {
    pub fn new(w: &World) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let terminal = File::from(openpt(flags).unwrap());
        unlockpt(&terminal).unwrap();
        let inner = || ioctl_tiocgptpeer(&terminal, flags).unwrap();
        // Tests that were started in the background would pass on an ignored SIGINT.
        let mut shell = w.command("env");
        shell
            .args(["--default-signal", "setsid", "--ctty", "bash", "--norc", "--noediting", "-i"])
            .env("PS1", PROMPT);
        let shell = shell.stdin(inner()).stdout(inner()).stderr(inner()).spawn().unwrap();
        let mut person = Self { terminal, shell, unread: String::new() };
        person.resize(80);
        person.sees(PROMPT);
        person
    }

    pub fn resize(&self, columns: u16) {
        tcsetwinsize(&self.terminal, Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
    }

    pub fn types(&mut self, keys: &str) -> &mut Self {
        self.terminal.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Returns what came before the text.
    #[track_caller]
    pub fn sees(&mut self, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some((before, after)) = self.unread.clone().split_once(text) {
                self.unread = after.into();
                return before.into();
            }
            let [ready] = holdpen_sys::wait::readable([self.terminal.as_fd()], Some(deadline)).unwrap();
            assert!(ready, "never saw {text:?} after {:?}", self.unread);
            let mut bytes = [0; 4096];
            let length = self.terminal.read(&mut bytes).unwrap();
            self.unread += &String::from_utf8_lossy(&bytes[..length]);
        }
    }
}

impl Drop for Person {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}
