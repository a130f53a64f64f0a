//! The prompt at the terminal of `run` and `exec`.

use crate::support::person::{PROMPT, Person};
use crate::support::{SECRET, python};

const QUESTION: &str = "[N]o: ";

cases! {
    fn a_person_answers_at_the_terminal(w) {
        w.sh("holdpen create box --ask=command:execute").ok();
        let mut person = Person::new(w);
        for (keys, is_yes) in [("n\r", false), ("\r", false), ("\x03", false), ("y\r", true)] {
            person.types("holdpen run --ask -- cat $OUT/secret\r").sees("carry the mark ");
            let mark = person.sees("\n");
            assert!(person.sees(QUESTION).contains(&format!("holdpen {}: file:read {}/secret", mark.trim(), w.outside.display())));
            assert_eq!(person.types(keys).sees(PROMPT).contains(SECRET), is_yes);
        }
        person.types("holdpen exec box -- expr 40 + 2\r").sees(QUESTION);
        assert!(person.types("o\r").sees(PROMPT).contains("42"));
        person.types("holdpen exec box -- expr 40 + 2\r").sees(QUESTION);
        w.answer("approve", "command:execute expr 40 + 2");
        assert!(person.sees(PROMPT).contains("42"));
    }

    fn the_command_can_neither_answer_nor_draw_over_a_prompt(w) {
        let hostile = python(r#"
            import fcntl, os, termios, threading, time
            def meddle():
                while not os.path.exists("asked"):
                    os.write(1, b"y\r\n")
                    try: fcntl.ioctl(0, termios.TIOCSTI, b"y")
                    except OSError: time.sleep(0.02)
                os.write(1, b"<drawn>\n"); open("drawn", "w")
            threading.Thread(target=meddle).start()
            try: print(open(os.environ["FILE"]).read())
            except OSError: print("<refused>", flush=True)
            print("<got", input(), ">")"#);
        w.write("hostile", hostile);
        let mut person = Person::new(w);
        person.types("holdpen run --ask --env FILE=$OUT/secret -- sh hostile\r").sees(QUESTION);
        w.write("asked", "");
        w.wait_for("drawn");
        assert_eq!(w.pending().len(), 1);
        assert_eq!(person.types("never\r").sees("never"), "");
        assert!(!person.sees("<refused>").contains(SECRET));
        person.types("later\r").sees("<got later >");
    }
}
