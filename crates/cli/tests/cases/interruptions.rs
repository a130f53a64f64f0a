//! Work that was cut short is finished by whoever comes next, and no event is logged twice or not at all.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::stalls::{Stopped, holdpens_beneath, signal, supervisor};
use crate::support::rpc::request;
use crate::support::{ISOLATIONS, World, eventually, python};

#[test]
fn no_entry_is_logged_twice_when_its_head_cannot_be_written() {
    let w = World::of_user();
    let run = w.start(&w.run_line(
        "",
        &python("import time\nfor n in range(2000): open(f'made{n}', 'w').close(); time.sleep(0.01)"),
    ));
    w.wait_for("made20");
    w.sh("chmod 400 $STATE/heads/* && sleep 0.5; chmod 600 $STATE/heads/*").ok();
    run.finish().exits(125).says("the log cannot be written");
    let mut made = w.targets("last --action file-write");
    let count = made.len();
    made.sort();
    made.dedup();
    assert!(count > 0 && made.len() == count);
    w.sh("holdpen audit verify").ok();
}

cases! {
    fn a_command_does_not_go_on_once_its_database_is_deleted(w) {
        for name in ["holdpen.db*", "holdpen.db-wal"] {
            let run = w.start_held("", "for n in $(seq 200); do touch step; sleep 0.05; done; touch last");
            w.sh(&format!("rm $STATE/{name} && touch go")).ok();
            run.finish().exits(125).says("has been deleted");
            assert!(!w.has("last"));
            w.sh("rm -r $STATE").ok();
        }
    }

    fn a_destroy_that_was_cut_short_is_finished(w) {
        for next in ["destroy box", "stop box", "kill box 1", "list"] {
            w.sh(&format!("holdpen create box && holdpen exec box -d -- {}", w.sleeper())).ok();
            let stopped = Stopped::new(supervisor(w));
            // It has committed by the time that it waits for the supervisor.
            let destroy = w.start("holdpen destroy box");
            eventually("it has committed", || w.sh("sqlite3 $STATE/holdpen.db \"SELECT count(*) FROM sandbox_instances WHERE status = 'active'\"").out.trim() == "0");
            drop((destroy, stopped));
            let ran = w.sh(&format!("holdpen {next}"));
            assert!(ran.status == 0 || w.sleepers() == 0, "{ran:?}");
            eventually("its command has ended", || w.sleepers() == 0);
            w.sh("ls $STATE/sandboxes").prints("");
            w.sh("holdpen destroy box").exits(1).says("already destroyed");
        }
    }

    fn a_supervisor_ends_a_sandbox_that_was_destroyed_without_a_word(w) {
        w.sh(&format!("holdpen create box && holdpen exec box -d -- {}", w.sleeper())).ok();
        w.sh("sqlite3 -cmd '.timeout 5000' $STATE/holdpen.db \"UPDATE sandbox_instances SET status = 'destroyed'\"").ok();
        eventually("its command has ended", || w.sleepers() == 0);
    }

    fn after_init_is_killed_the_next_command_runs_and_nothing_is_left(w) {
        for isolation in ISOLATIONS {
            w.sh(&format!("holdpen create box {isolation} && holdpen exec box -d -- {}", w.sleeper())).ok();
            let scratch = w.exec("box", "dirname ${TMPDIR:-/nowhere/tmp}").ok().out;
            signal(holdpens_beneath(supervisor(w))[1], Signal::KILL);
            eventually("its command has ended", || w.sleepers() == 0);
            w.exec("box", "echo on").prints("on");
            assert!(!w.has(scratch.trim()), "{scratch}");
            w.sh("holdpen destroy box").ok();
        }
        let run = w.start_held("--isolation landlock", "true");
        let scratch = w.exec("last", "dirname $TMPDIR").ok().out;
        assert!(w.has(scratch.trim()));
        signal(holdpens_beneath(run.pid())[1], Signal::KILL);
        assert!(run.finish().status != 0 && !w.has(scratch.trim()));
    }

    fn the_requests_of_a_stopped_command_are_closed(w) {
        w.sh("holdpen create box --ask").ok();
        for ending in ["stop box", "kill box 2"] {
            w.sh("holdpen exec box -d -- cat $OUT/secret").ok();
            eventually("it asks", || w.pending().len() == 1);
            let id = w.pending()[0]["id"].as_str().unwrap().to_owned();
            w.sh(&format!("holdpen {ending} && holdpen approve {id}")).exits(1).says("already denied");
            w.sh("holdpen info box").ok().lacks("secret");
        }
    }

    fn a_temporary_workspace_goes_when_its_whole_app_is_killed(w) {
        for is_live in [true, false] {
            let mut app = w.command("holdpen");
            let mut app = app.args(["serve", "--stdio"]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let mut replies = std::io::BufRead::lines(std::io::BufReader::new(app.stdout.take().unwrap()));
            let mut call = |method: &str, params| {
                std::io::Write::write_all(&mut app.stdin.as_ref().unwrap(), (request(method, params) + "\n").as_bytes()).unwrap();
                assert!(replies.next().unwrap().unwrap().contains("\"result\""));
            };
            call("create", json!({ "sessionId": "brief", "temporary": true }));
            w.sh("holdpen info brief").ok().says("active");
            if is_live {
                call("spawn", json!({ "sessionId": "brief", "command": "sh", "args": ["-c", w.sleeper()] }));
                eventually("it runs", || w.sleepers() == 1);
            }
            app.kill().and_then(|()| app.wait()).unwrap();
            // With a command running, nobody has to call holdpen for that.
            eventually("it has gone", || w.sleepers() == 0 && (!is_live || w.sh("ls $STATE/sandboxes").out.is_empty()));
            w.sh("holdpen list --status active").ok().lacks("brief");
            w.sh("ls $STATE/sandboxes; ls $STATE/temporary").prints("");
        }
    }

    fn a_sandbox_named_last_does_not_capture_the_word(w) {
        w.sh("holdpen create last && holdpen exec last -- true").ok().says("also means");
        w.run("--snapshot", "touch made").ok();
        w.sh("holdpen undo last").ok();
        assert!(!w.has("made"));
        w.sh("holdpen create other && holdpen destroy last").exits(1).says("use one of these ids");
    }

    fn too_few_descriptors_are_named_and_never_a_panic(w) {
        for most in [5, 6, 7, 12, 23] {
            for line in ["run -- true", "list", "mcp </dev/null"] {
                w.sh(&format!("python3 -c 'import os, resource, sys; resource.setrlimit(7, ({most}, {most})); os.execvp(\"holdpen\", sys.argv[1:])' holdpen {line}")).says("ulimit -n").lacks("panic");
            }
        }
        w.sh("ulimit -n 64 && holdpen run -- echo on").prints("on");
    }

    fn a_usage_error_quotes_nothing_long_or_harmful(w) {
        for line in ["\"$bad\"", "run --\"$bad\"", "run --memory \"$bad\" -- true", "list --status \"$bad\"", "info \"$bad\"", "list \"--$bad\""] {
            let ran = w.sh(&format!("bad=$(printf 'a\\033[2J\\nholdpen: b%0100000d' 0); holdpen {line}"));
            assert!(ran.status != 0 && ran.err.len() < 10_000 && !ran.err.contains('\x1b') && !ran.err.contains("\nholdpen: b"), "{line}");
        }
        w.sh("holdpen run --memry 1 -- true").exits(2).says("--memory");
    }

    fn an_alarm_reaches_the_command(w) {
        let run = w.start(&w.run_line("", "trap 'echo rang; exit 7' ALRM; touch ready; while :; do sleep 0.02; done"));
        w.wait_for("ready");
        run.signal(Signal::ALARM);
        run.finish().exits(7).says("rang");
    }
}
