//! The prompt at the terminal of `run` and `exec`.

use crate::support::person::{PROMPT, Person};
use crate::support::tmux::Tmux;
use crate::support::{SECRET, eventually, python};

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

    fn a_prompt_is_readable_over_a_full_screen_program_whose_screen_comes_back(w) {
        for (start, is_alternate) in [(r"\033[?1049h", "1"), ("", "0")] {
            let draw = r"\033[H\033[2J\033[?1000h\033[?2004h\033[?25l\033[1;31mtitle 界\033[0m\033[40;9H\033[44mstatus\033[0m\033[2;20r\033[7;5H";
            w.write("draw", format!("rm -f go; stty raw -echo; printf '{start}{draw}'; until [ -e go ]; do sleep 0.02; done; cat $1 >got; head -c1"));
            let terminal = Tmux::new(w, "");
            let state = || terminal.ask("display -p '#{alternate_on} #{mouse_standard_flag} #{cursor_flag} #{cursor_x},#{cursor_y} #{scroll_region_lower}'");
            let picture = || terminal.ask("capture-pane -p -e").lines().map(|line| line.trim_end().to_owned()).collect::<Vec<_>>();
            terminal.enters("holdpen run --ask -- sh draw $OUT/secret").sees("status");
            let before = (picture(), state());
            assert_eq!(before.1.trim(), format!("{is_alternate} 1 0 4,6 19"));
            w.write("go", "");
            assert!(!terminal.sees("[N]o:").contains("status") && state().starts_with("1 0 1"));
            terminal.enters("y").sees("status");
            eventually("it was read", || w.has("got") && w.read("got") == SECRET);
            assert_eq!((picture(), state()), before);
            w.sh("rm got").ok();
        }
    }

    fn starting_an_agent_and_saving_a_granted_file_ask_nothing(w) {
        w.sh("mkdir -p ~/.claude/cache && echo {} | tee ~/.claude.json ~/.claude/.credentials.json >~/notes && touch ~/.claude/cache/a").ok();
        w.write("probes", "echo ~/.claude/cache/*; read line <~/.claude/cache/a; [ -e /opt ]");
        let save = "for file in ~/.claude.json ~/.claude/.credentials.json ~/notes; do echo new >$file.tmp.1 && mv $file.tmp.1 $file; done";
        let script = format!("sh probes >/dev/null; mkdir -p ~/.claude/debug; stat ~/.ssh ~/.npmrc; {save}; cat ~/notes");
        w.run("--profile claude-code --allow-write ~/notes --ask --ask-timeout 1s", &script).prints("new").lacks("holdpen approve");
        assert_eq!([w.read("../notes"), w.read("../.claude/.credentials.json"), w.read("../.claude.json")], ["new", "new", "{}"]);
        let script = format!("mkdir -p {0}; echo >{0}/made; ls {0}", w.home.display());
        w.run("--ask --ask-timeout 1s", &script);
        assert!(w.targets("last --action approval").iter().all(|target| !target.ends_with("/home")));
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
