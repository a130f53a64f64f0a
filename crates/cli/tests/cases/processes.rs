//! Statuses, signals and timeouts, and that nothing outlives its sandbox.

use rustix::process::Signal;

use crate::support::{World, eventually};

/// Leaves a process that has forked twice and left its session.
fn escapee(w: &World) -> String {
    format!("(setsid sh -c '{} &' &); {}", w.sleeper(), w.sleeper())
}

cases! {
    fn the_status_is_the_commands_own(w) {
        w.run("", "exit 7").exits(7);
        w.run("", "kill -SEGV $$").exits(139);
        w.sh("holdpen run -- no-such-program").exits(127).says("command not found");
        w.sh("touch plain && holdpen run -- ./plain").exits(126);
        let result = w.run("--json", "echo out; echo err >&2; exit 7").ok().json();
        assert_eq!((&result["exitCode"], &result["isolation"]), (&7.into(), &crate::support::Wall::chosen().isolation().into()));
        assert_eq!([&result["stdout"], &result["output"], &result["stderr"]], ["out\n", "out\n", "err\n"]);
    }

    fn a_report_is_written_while_the_streams_pass(w) {
        w.run("--report report.json", "echo hi; echo {} >forged; mv forged report.json; exit 3").exits(3).says("hi");
        let report = w.sh("cat report.json").json();
        assert!(report["exitCode"] == 3 && report.get("stdout").is_none());
    }

    fn a_background_process_neither_delays_nor_outlives_a_run(w) {
        w.run("", &format!("{} & echo hi", w.sleeper())).prints("hi");
        assert_eq!(w.sleepers(), 0);
    }

    fn killing_holdpen_leaves_no_survivor(w) {
        let run = w.start(&w.run_line("", &escapee(w)));
        eventually("both sleep", || w.sleepers() == 2);
        run.signal(Signal::KILL);
        eventually("neither is left", || w.sleepers() == 0);
    }

    fn a_timeout_leaves_no_survivor(w) {
        w.sh("holdpen create box").ok();
        let stubborn = format!("trap '' TERM; {}", escapee(w));
        w.run("--timeout 1s", &stubborn).exits(124).says("--timeout");
        assert_eq!(w.sleepers(), 0);
        let result = w.exec("box --json --timeout 1s", &escapee(w)).ok().json();
        assert_eq!((&result["timedOut"], &result["exitCode"], w.sleepers()), (&true.into(), &124.into(), 0));
        w.exec("box --timeout 5m", "echo quick").prints("quick");
    }

    fn killing_its_own_parent_gets_a_command_nothing(w) {
        w.sh("holdpen create box").ok();
        w.exec("box --detach", &w.sleeper()).ok();
        w.exec("box", &format!("(setsid {} &); kill -9 $PPID; sleep 300", w.sleeper())).exits(137);
        eventually("only the detached one is left", || w.sleepers() == 1);
        w.sh("holdpen ps box").ok().says("running");
    }

    fn a_signal_to_holdpen_arrives_once(w) {
        let script = "trap 'echo term' TERM; : >trapped; until [ -e done ]; do sleep 0.02; done; exit 9";
        let run = w.start(&w.run_line("", script));
        w.wait_for("trapped");
        run.signal(Signal::TERM);
        w.sh("sleep 1; touch done").ok();
        assert_eq!(run.finish().exits(9).out, "term\n");

        let run = w.start(&format!("holdpen run -- {}", w.sleeper()));
        eventually("it sleeps", || w.sleepers() == 1);
        run.signal(Signal::TERM);
        run.finish().exits(143);
    }

    fn a_run_outlives_its_neighbour_and_the_thread_that_started_it(w) {
        w.with_repository();
        let held = std::thread::scope(|scope| {
            scope.spawn(|| w.start_held("", "echo x >.git/hooks/pre-push || echo done")).join().unwrap()
        });
        w.run("", "touch other").ok();
        w.write("go", "");
        held.finish().prints("done");
    }

    fn an_exec_ends_with_its_caller(w) {
        w.sh("holdpen create box").ok();
        let exec = w.start(&format!("holdpen exec box -- {}", w.sleeper()));
        eventually("it sleeps", || w.sleepers() == 1);
        exec.signal(Signal::KILL);
        eventually("it is gone", || w.sleepers() == 0);
    }

    fn a_sandbox_within_a_sandbox_is_refused_clearly(w) {
        w.run("", "holdpen run -- touch inner").exits(125).says("inside another");
        assert!(!w.has("inner"));
    }
}
