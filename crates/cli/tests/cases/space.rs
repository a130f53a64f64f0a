//! The state folder's space: what takes it, how it comes back, and the way out of a full disk.

use serde_json::Value;

use crate::support::{World, eventually, python};

fn status(w: &World) -> Value {
    w.sh("holdpen status --json").ok().json()
}

fn space(w: &World, part: &str) -> u64 {
    status(w)["space"][part].as_u64().unwrap()
}

fn fill_the_log(count: u32) -> String {
    python(&format!("for n in range({count}): open(f'/tmp/made-{{n}}', 'w').close()"))
}

/// Each adds so many MiB to the snapshots.
fn snapshotted_runs(w: &World, count: u32, size: u32) {
    w.sh(&format!("for n in $(seq {count}); do head -c {size}M /dev/urandom >data && holdpen run --snapshot -- true || exit; done")).ok();
}

cases! {
    fn pruning_gives_the_space_back_also_from_a_database_of_the_first_release(w) {
        for mode in ["INCREMENTAL", "NONE"] {
            w.run("--monitor off", &fill_the_log(20_000)).ok();
            w.sh(&format!("sqlite3 $STATE/holdpen.db 'PRAGMA auto_vacuum = {mode}; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)'")).ok();
            let before = space(w, "total");
            w.sh("holdpen audit prune --keep 10 && holdpen audit verify").ok();
            assert!(space(w, "total") < before / 4, "{} of {before}", space(w, "total"));
            w.sh("sqlite3 $STATE/holdpen.db 'PRAGMA auto_vacuum; PRAGMA integrity_check'").prints("2\nok");
        }
    }

    fn cleanup_removes_the_log_of_a_sandbox_that_was_destroyed_long_ago(w) {
        w.sh("holdpen create gone && holdpen create idle && holdpen destroy gone && holdpen cleanup && holdpen audit gone").ok();
        let cleaned = w.sh("holdpen cleanup --older-than 1ms --json").ok().json();
        assert_eq!((&cleaned["removedLogs"], cleaned["destroyed"].as_array().unwrap().len()), (&1.into(), 1));
        w.sh("holdpen audit gone").exits(1).says("not found");
        w.sh("holdpen audit idle && holdpen audit verify").ok();
    }

    fn cleanup_spares_a_forks_changes_and_a_fresh_snapshot(w) {
        w.sh("holdpen create app && holdpen fork app trial && holdpen fork app idle && holdpen exec trial 'echo work >new' && sleep 5").ok();
        w.sh("holdpen snapshot app --name now && holdpen cleanup --older-than 4s").ok().says("Destroyed 1 idle sandbox,").says("  idle").says("stays");
        w.sh("holdpen apply trial >/dev/null && holdpen exec app cat\\ new").ok().says("work");
    }

    fn retention_asks_for_a_unit_and_never_turns_last_into_an_older_sandbox(w) {
        w.sh("holdpen create older && holdpen run --snapshot -- touch made && mkdir other && cd other && holdpen run -- true && sleep 1.2").ok();
        for age in ["5", "1m", "3mo"] {
            w.sh(&format!("holdpen retention --age {age}")).exits(2).says("30d");
        }
        w.sh("holdpen retention --age 1s && holdpen undo last").ok().says("removed 1 finished run,");
        assert!(!w.has("made"));
    }

    fn a_size_to_keep_is_applied_by_itself_and_spares_work(w) {
        w.sh("holdpen create box && head -c 30M /dev/zero >big && holdpen cp big box:. && rm big").ok();
        w.run("--fork", "echo work >new").ok();
        snapshotted_runs(w, 8, 4);
        assert_eq!(status(w)["runs"], 9);
        assert!(space(w, "snapshots") > 32 << 20 && space(w, "workspaces") >= 30 << 20);
        w.sh("holdpen retention --size 1").exits(1).says("at least 16 MiB");
        w.sh("holdpen retention --size 24m && holdpen status").ok().says("removed").says("at most 24 MiB");
        snapshotted_runs(w, 12, 4);
        w.run("--snapshot", "echo >data").ok();
        eventually("it is applied", || space(w, "snapshots") < 24 << 20);
        w.sh("flock $STATE/growth true && holdpen undo last && holdpen audit verify && holdpen exec box -- ls big").ok();
        assert_eq!(w.project.join("data").metadata().unwrap().len(), 4 << 20);
        w.sh("cat $STATE/forks/*/*/*/new $STATE/forks/*/*/new 2>/dev/null; true").says("work");
    }

    fn an_age_to_keep_is_applied_by_itself(w) {
        w.sh("holdpen create box && holdpen exec box -- true && holdpen run -- true && holdpen retention --age 2s && sleep 2.2 && holdpen run -- echo newest").ok();
        eventually("the old run has gone", || status(w)["runs"] == 1);
        w.sh("flock $STATE/growth true && holdpen retention --age none && holdpen audit verify").ok().says("keeps everything");
        assert_eq!(w.log("box").len(), 1);
    }

    fn a_large_folder_is_said_once_and_nothing_is_deleted(w) {
        // A file with a length and no blocks counts at the top of the folder, and costs nothing.
        w.sh("holdpen run -- true && truncate -s 3G $STATE/large && truncate -s 20000 $STATE/growth && holdpen run -- true").ok();
        w.wait_for(w.state.join("notice").to_str().unwrap());
        w.run("", "true").ok().says("holdpen retention --size");
        w.sh("truncate -s 20000 $STATE/growth && holdpen run -- true && sleep 1 && flock $STATE/growth holdpen run -- true").ok().lacks("holdpen");
        assert_eq!(status(w)["runs"], 5);
    }

    fn a_full_disk_can_be_read_and_has_three_ways_out(w) {
        let set_up = format!("mkdir -p disk; mount -t tmpfs -o size=40m,uid={} none disk", w.user);
        w.write("fill", fill_the_log(15_000));
        for way_out in ["audit prune --keep 10", "cleanup --older-than 1ms", "destroy box"] {
            let script = format!(
                "set -e; export HOLDPEN_HOME=$PWD/disk/state; holdpen create box >/dev/null; head -c 5M /dev/zero >big; holdpen cp big box:.
                holdpen run --monitor off -- sh fill
                holdpen run -- sh -c 'touch up; sleep 9' & until [ -e up ]; do sleep 0.02; done; rm up; kill -9 $!; wait
                cat /dev/zero >disk/filler 2>/dev/null || true; holdpen run -- true || echo refused
                holdpen list; holdpen audit verify; holdpen status; cat /dev/zero >>disk/filler 2>/dev/null || true
                holdpen {way_out}; holdpen run -- echo it-runs; holdpen audit verify"
            );
            w.with_mounts(&set_up, &script).ok().says("refused").says("its disk is full").says("it-runs");
        }
    }

    fn a_log_that_has_filled_the_disk_can_be_pruned(w) {
        let set_up = format!("mkdir -p disk; mount -t tmpfs -o size=16m,uid={} none disk", w.user);
        w.write("fill", fill_the_log(100_000));
        let script = "export HOLDPEN_HOME=$PWD/disk/state; ! holdpen run --monitor off -- sh fill && holdpen audit prune --keep 10 && holdpen run -- echo it-runs && holdpen audit verify";
        w.with_mounts(&set_up, script).ok().says("the log cannot be written").says("it-runs");
    }
}
