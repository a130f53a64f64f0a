//! Keys, signals and job control at a terminal.

use crate::support::eventually;
use crate::support::person::{PROMPT, Person};

const REPORTER: &str = r#"
import os, select, signal, sys
for name in ("SIGINT", "SIGWINCH", "SIGCONT"):
    def report(*_, name=name):
        os.write(1, f"<{name} {os.get_terminal_size().columns}>\n".encode())
    signal.signal(getattr(signal, name), report)
print("<started>")
# Python would leave a signal unhandled that came just before a blocking read.
while not select.select([0], [], [], 0.05)[0]: pass
sys.exit(int(input()))
"#;

cases! {
    fn each_key_arrives_once_and_the_terminal_is_restored(w) {
        w.write("reporter.py", REPORTER);
        w.sh("holdpen create box").ok();
        for line in ["holdpen run -- python3 reporter.py", "holdpen exec box --file reporter.py"] {
            let mut person = Person::new(w);
            let modes = person.types("stty -g\n").sees(PROMPT);
            // The inner shell would not restore the modes for us, as the outer one may.
            person.types(&format!("sh -c '{line}; echo status=$?; stty -g'\n")).sees("<started>");
            let mut between = person.types("\x03").sees("<SIGINT 80>");
            person.resize(100);
            between += &person.sees("<SIGWINCH 100>");
            between += &person.types("\x1a").sees("Stopped");
            person.sees(PROMPT);
            between += &person.types("fg\n").sees("<SIGCONT 100>");
            between += &person.types("7\n").sees("status=7");
            assert!(!between.contains("<SIG"), "{between}");
            assert_eq!(person.sees(PROMPT).trim(), modes.lines().nth(1).unwrap().trim());
        }
    }

    fn ctrl_c_gives_the_status_of_an_interrupt(w) {
        let mut person = Person::new(w);
        person.types(&format!("holdpen run -- {}\n", w.sleeper()));
        eventually("it sleeps", || w.sleepers() == 1);
        person.types("\x03").sees(PROMPT);
        person.types("echo status=$?\n").sees("status=130");
    }

    fn a_shell_inside_controls_its_own_jobs(w) {
        let mut person = Person::new(w);
        person.types("holdpen run --env PS1=in\\>\\  -- bash --norc\n").sees("in> ");
        person.types(&format!("{}\n", w.sleeper()));
        eventually("it sleeps", || w.sleepers() == 1);
        person.types("\x1a").sees("Stopped");
        person.types("echo in-${HOLDPEN_SANDBOX:+side}\n").sees("in-side");
    }

    fn a_command_in_a_pipeline_gets_the_keyboard_when_it_asks(w) {
        let mut person = Person::new(w);
        person.types("holdpen run -- sh -c 'echo ASKING >&2; read word; echo got-$word' | tr a-z A-Z\n");
        person.sees("ASKING\r");
        person.types("this\n").sees("GOT-THIS");
    }

    fn a_command_cannot_type_into_the_users_terminal(w) {
        w.write("typist.py", "import fcntl, termios\nfcntl.ioctl(0, termios.TIOCSTI, b'x')");
        let mut person = Person::new(w);
        person.types("holdpen run -- python3 typist.py\n").sees("System call denied: ioctl");
    }
}
