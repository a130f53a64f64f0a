//! `HOLDPEN_LOG` shows what holdpen does, and never a secret.

use crate::support::SECRET;

cases! {
    fn nothing_is_said_without_the_variable(w) {
        assert_eq!(w.sh("holdpen run -- true").ok().err, "");
        assert_eq!(w.sh("HOLDPEN_LOG= holdpen run -- true").ok().err, "");
        w.sh("holdpen create box && holdpen exec box true && holdpen stop box").ok();
        w.sh("ls $STATE/sandboxes/*").ok().lacks("supervisor.log");
    }

    fn the_main_steps_go_to_standard_error(w) {
        let ran = w.sh("HOLDPEN_LOG=debug holdpen run -- echo hello").ok().says("has started").says("ended with 0");
        assert_eq!(ran.out, "hello\n");
    }

    fn a_value_that_is_no_level_gets_one_line(w) {
        let ran = w.sh("HOLDPEN_LOG=loud holdpen run -- true").ok().says("HOLDPEN_LOG is not a level");
        assert_eq!(ran.err.lines().count(), 1);
    }

    fn a_dropped_error_shows(w) {
        // A dead supervisor's lease, with a folder where its socket should be.
        w.sh("mkdir -p $STATE/live/dead.sock && touch $STATE/live/dead.lock && HOLDPEN_LOG=debug holdpen list")
            .ok().says("repairing").says("cannot remove the supervisor's socket");
    }

    fn a_supervisor_writes_to_a_bounded_file(w) {
        w.sh(r#"set -e; holdpen create box; holdpen stop box; cd $STATE/sandboxes/*
            head -c 1048576 /dev/zero >supervisor.log
            HOLDPEN_LOG=debug holdpen exec box true; holdpen stop box
            test -s supervisor.log.1; test $(wc -c <supervisor.log) -lt 10000; cat supervisor.log"#)
            .ok().says("has started").says("ended with 0").says("stops");
    }

    fn a_secret_never_shows(w) {
        w.sh(&format!(r#"export HOLDPEN_LOG=trace HTTPS_PROXY=http://user:{SECRET}@127.0.0.1:1
            holdpen run --env API_KEY={SECRET} -- true {SECRET}
            holdpen run --env API_KEY={SECRET} -- missing-{SECRET} 2>&1 | grep -F 'holdpen['
            holdpen create box --env API_KEY={SECRET} >/dev/null
            holdpen exec box --env OTHER={SECRET} -- true {SECRET}; holdpen stop box
            cat $STATE/sandboxes/*/supervisor.log"#)).ok().says("ended with 0").lacks(SECRET);
    }
}
