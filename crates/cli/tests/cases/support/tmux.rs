//! A terminal whose screen can be read, for full-screen programs.

use std::time::{Duration, Instant};

use super::{PATIENCE, World, quoted};

pub struct Tmux<'a>(&'a World);

impl<'a> Tmux<'a> {
    /// With a shell that has these variables.
    pub fn new(w: &'a World, variables: &str) -> Self {
        let shell = quoted(&format!("{variables} SHELL=/bin/bash PS1='prompt> ' bash --norc"));
        // The case's last server may still be on its way out, and would take the request.
        w.sh(&format!(
            "rm -f $OUT/tmux; tmux -u -S $OUT/tmux -f /dev/null new -d -x 160 -y 50 {shell} >/dev/null 2>&1"
        ))
        .ok();
        let tmux = Self(w);
        tmux.sees("prompt>");
        tmux
    }

    pub fn ask(&self, words: &str) -> String {
        self.0.sh(&format!("tmux -u -S $OUT/tmux {words}")).ok().out
    }

    /// By tmux's names, such as `Down Enter`. The pause keeps a program from taking them for a paste.
    pub fn presses(&self, keys: &str) -> &Self {
        for key in keys.split_whitespace() {
            std::thread::sleep(Duration::from_millis(600));
            self.ask(&format!("send-keys {key}"));
        }
        self
    }

    pub fn enters(&self, line: &str) -> &Self {
        self.ask(&format!("send-keys -l -- {}", quoted(line)));
        self.presses("Enter")
    }

    pub fn screen(&self) -> String {
        self.ask("capture-pane -p -J")
    }

    /// Returns the screen once it `fits`.
    #[track_caller]
    pub fn awaits(&self, what: &str, fits: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE / 4;
        loop {
            let screen = self.screen();
            if fits(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "never saw {what:?} in:\n{}", screen.trim());
            std::thread::sleep(Duration::from_millis(150));
        }
    }

    #[track_caller]
    pub fn sees(&self, text: &str) -> String {
        self.awaits(text, |screen| screen.contains(text))
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.0.sh("tmux -S $OUT/tmux kill-server");
    }
}
