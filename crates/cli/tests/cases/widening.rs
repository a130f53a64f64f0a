//! `allow`, `exec` and `list`, on a `run` that is under way.

use crate::support::person::{PROMPT, Person};
use crate::support::tmux::Tmux;
use crate::support::{ISOLATIONS, SECRET};

cases! {
    fn a_path_reaches_a_running_command_and_nothing_beside_it(w) {
        w.sh("mkdir -p ~/lib/src && cp $OUT/secret ~/notes && echo other >~/other && echo old >~/lib/src/a").ok();
        for isolation in ISOLATIONS {
            let script = "cat ~/notes $OUT/secret && ls ../lib && echo new >../lib/src/a && ! cat ~/other && ! echo x >>~/notes";
            let run = w.start_held(&format!("{isolation} --explain"), script);
            w.sh("holdpen allow last --allow-read ~/notes,$OUT/secret --allow-write ~/lib && touch go").ok().says("Changed sandbox").lacks("warning");
            run.finish().prints(&format!("{SECRET}\n{SECRET}\nsrc"));
            assert_eq!([w.read("../lib/src/a"), w.read("../notes")], ["new", SECRET]);
        }
    }

    fn without_explain_it_applies_or_says_that_it_cannot(w) {
        w.sh("mkdir $OUT/data").ok();
        for isolation in ISOLATIONS {
            let run = w.start_held(isolation, "cat $OUT/secret; echo new >$OUT/data/a");
            w.sh("rm -f $OUT/data/a; holdpen allow last --allow-read $OUT/secret").ok();
            let allowed = w.sh("holdpen allow last --allow-write $OUT/data; status=$?; touch go; exit $status");
            run.finish().says(SECRET);
            assert_eq!(w.has(w.outside.join("data/a")), allowed.out.contains("Changed"), "{allowed:?}");
        }
    }

    fn a_grant_that_came_late_can_be_revoked_and_keeps_its_protections(w) {
        w.sh("git init -q ~/lib").ok();
        for isolation in ISOLATIONS {
            let script = format!("cd ../lib; echo evil >.git/hooks/pre-commit; git config core.fsmonitor evil; touch ../project/tried; {}", w.sleeper());
            let run = w.start_held(&format!("{isolation} --explain --snapshot"), &script);
            w.sh("rm -f tried; holdpen allow last --allow-write ~/lib && touch go").ok();
            w.wait_for("tried");
            w.sh("holdpen revoke last --allow-write ~/lib").ok();
            run.finish().exits(125).says("revoked");
            assert!(!w.has("../lib/.git/hooks/pre-commit") && !w.read("../lib/.git/config").contains("evil"));
        }
    }

    fn undo_covers_a_path_that_was_allowed_or_approved_on_the_way(w) {
        for isolation in ISOLATIONS {
            w.sh("mkdir -p ~/lib $OUT/data && echo old | tee early ~/lib/a >$OUT/data/b").ok();
            let script = "echo new | tee early ../lib/a >$OUT/data/b && mkdir $OUT/made && touch $OUT/made/c";
            let run = w.start_held(&format!("{isolation} --snapshot --ask"), script);
            w.sh("holdpen allow last --allow-write ~/lib && touch go").ok().lacks("warning");
            w.answer("approve", "file:write $OUT/data/b");
            w.answer("approve", "file:write $OUT/made");
            run.finish().ok().lacks("warning");
            w.sh("holdpen report last").ok().says("lib/a").says("data/b");
            w.sh("holdpen undo last >/dev/null && cat early ~/lib/a $OUT/data/b && ls $OUT").prints("old\nold\nold\ndata\nsecret");
        }
        let _run = w.start_held("--snapshot", "true");
        w.sh("holdpen allow last --allow-write ~").says("`undo` covers only");
    }

    fn a_full_screen_program_that_is_ended_gives_the_terminal_back(w) {
        let terminal = Tmux::new(w, "");
        w.write("draw", format!(r"printf '\033[?1049h\033[?25l\033[?1000hdrawn'; {}", w.sleeper()));
        terminal.enters("holdpen run -- sh draw").sees("drawn");
        w.sh("holdpen allow last --deny '**/.env'").ok().says("was ended");
        terminal.sees("was revoked");
        assert_eq!(terminal.ask("display -p '#{alternate_on} #{mouse_standard_flag} #{cursor_flag}'").trim(), "0 0 1");
    }

    fn last_finds_a_run_from_within_its_folder(w) {
        w.run("", "mkdir src").ok();
        w.sh("cd src && holdpen report last").ok().says("mkdir src");
        w.sh("cd $OUT && holdpen report last").exits(1).says("no sandbox has been made from this folder");
    }

    fn a_link_that_the_command_has_made_is_not_followed(w) {
        let script = format!("ln -s {}/secret data; touch made; until [ -e on ]; do sleep 0.02; done; cat data", w.outside.display());
        let run = w.start(&w.run_line("--explain", &script));
        w.wait_for("made");
        w.sh("holdpen allow last --allow-read data").says("is not granted: a command could have made the link");
        w.sh("holdpen exec last -- cat data; touch on").lacks(SECRET);
        run.finish().fails().lacks(SECRET);
    }

    fn what_cannot_apply_is_said(w) {
        let run = w.start_held("", "true");
        w.sh("holdpen allow last --env A=1").exits(1).says("--env counts only when a command starts").lacks("Changed");
        w.sh("holdpen allow last --allow-read $OUT/absent").exits(1).says("does not exist");
        w.sh("holdpen allow last --profile codex").exits(1).says("only at its start");
        w.sh("holdpen allow last --allowed-hosts api.test && touch go").ok().says("Changed sandbox");
        run.finish().ok();
        w.sh(&format!("holdpen create box && holdpen allow box --env A=1 && holdpen exec box -d -- {}", w.sleeper())).ok().lacks("warning");
        w.sh("holdpen allow box --env A=2").ok().says("only when a command starts").says("Changed the next commands");
        w.exec("box", "echo $A").prints("2");
    }

    fn a_second_command_runs_beside_the_first_and_ends_with_it(w) {
        for isolation in ISOLATIONS {
            let run = w.start_held(&format!("{isolation} --env A=own --snapshot"), "cat ~/shared");
            w.sh("holdpen list").ok().says("run-");
            assert_eq!(w.sh("holdpen list --json").json(), serde_json::json!([]));
            w.sh(r#"A=other holdpen exec last -- sh -c 'echo $A | tee made >~/shared; cat made'"#).prints("own");
            w.exec("last", "cat $OUT/secret").fails().lacks(SECRET);
            w.sh("holdpen exec last -d true").exits(125).says("another terminal");
            let second = w.start(&format!("holdpen exec last -- sh -c 'touch go; {}'", w.sleeper()));
            run.finish().prints("own");
            second.finish().exits(125).says("has ended");
            assert_eq!(w.sleepers(), 0);
            w.sh("holdpen list && holdpen audit verify && holdpen undo last").ok().lacks("run-");
            assert!(!w.has("made"));
            w.exec("last", "true").exits(125);
        }
    }

    fn exec_without_a_command_opens_a_shell(w) {
        let _run = w.start_held("--env A=inside", "true");
        let mut person = Person::new(w);
        person.types("SHELL=/bin/sh holdpen exec last\r").types("echo $A-$((6 * 7)); exit\r").sees("inside-42");
        person.sees(PROMPT);
    }
}
