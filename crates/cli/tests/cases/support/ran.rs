//! What a script gave, and assertions on it.

use std::process::Output;

use serde_json::Value;

#[derive(Debug)]
pub struct Ran {
    pub script: String,
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn new(script: &str, output: &Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap_or(-1);
        Self { script: script.into(), status, out: text(&output.stdout), err: text(&output.stderr) }
    }

    #[track_caller]
    fn expect(self, holds: bool, what: &str) -> Self {
        let Self { script, status, out, err } = &self;
        assert!(
            holds,
            "expected {what}\n-- script\n{script}\n-- status {status}\n-- out\n{out}\n-- err\n{err}"
        );
        self
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        let holds = self.status == status;
        self.expect(holds, &format!("status {status}"))
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// The command ran and failed. A sandbox that did not start refuses nothing, and nor does a missing program or
    /// a mistake in the script.
    #[track_caller]
    pub fn fails(self) -> Self {
        const MISTAKES: [&str; 6] =
            ["Syntax error", "syntax error", "SyntaxError", "IndentationError", "NameError", ": not found"];
        let is_mistaken = MISTAKES.iter().any(|words| self.err.contains(words));
        let holds = !matches!(self.status, 0 | 125 | 127 | 137) && !is_mistaken;
        self.expect(holds, "the command's own failure")
    }

    /// It succeeded with this output, apart from the final newline.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        let holds = self.status == 0 && self.out.trim_end() == text;
        self.expect(holds, &format!("success, and the output {text:?}"))
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let holds = self.out.contains(text) || self.err.contains(text);
        self.expect(holds, &format!("the words {text:?}"))
    }

    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        let holds = !self.out.contains(text) && !self.err.contains(text);
        self.expect(holds, &format!("no {text:?}"))
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let parsed = serde_json::from_str(&self.out);
        self.expect(parsed.is_ok(), "JSON");
        parsed.unwrap()
    }
}

#[test]
fn a_broken_script_does_not_count_as_a_failure() {
    let fails = |script: &'static str| {
        let ran = Ran::new(script, &std::process::Command::new("sh").args(["-c", script]).output().unwrap());
        std::panic::catch_unwind(|| ran.fails()).is_ok()
    };
    let broken =
        ["no-such-program", "no-such-program; false", "if", "python3 -c 'if'", "python3 -c nothing", "true"];
    assert!(fails("cat /no/such/file") && !broken.into_iter().any(fails));
}
