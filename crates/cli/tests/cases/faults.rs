//! Kills, damage and missing calls. Nothing runs unconfined, nothing acknowledged is lost, and the next call recovers
//! or says how to. `audit_log` and `bad_input` have the full disk.

use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{SECRET, World, eventually, python};

/// The processes of holdpen that use this world's state, oldest first.
fn own_processes(w: &World) -> Vec<Pid> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let mut pids: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let own = w.home.with_file_name("bin");
    pids.retain(|pid| {
        std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| program.starts_with(&own))
    });
    pids.sort_unstable();
    pids.into_iter().filter_map(Pid::from_raw).collect()
}

cases! {
    fn any_of_its_processes_may_be_killed_at_any_moment(w) {
        w.sh("holdpen create box --monitor off").ok();
        let (mut random, mut acknowledged, mut kills) = (TestRng::deterministic_rng(RngAlgorithm::ChaCha), Vec::new(), 0);
        for round in 0..40 {
            let script = format!("({} &); echo {round} >>done; cat $0/secret; touch $0/planted; sleep 0.05", w.sleeper());
            let caller = w.start(&format!("holdpen {} -- sh -c '{script}' $OUT", if round % 2 == 0 { "exec box" } else { "run --monitor off" }));
            std::thread::sleep(Duration::from_micros(random.next_u64() % 120_000));
            let alive = own_processes(w);
            let victim = alive.get(random.next_u32() as usize % alive.len().max(1));
            kills += usize::from(victim.is_some_and(|victim| kill_process(*victim, Signal::KILL).is_ok()));
            if caller.finish().lacks(SECRET).status == 0 && round % 2 == 0 {
                acknowledged.push(round);
            }
        }
        assert!(kills > 10 && !w.has(w.outside.join("planted")));
        w.sh("holdpen stop box").ok();
        let (done, logged) = (w.exec("box", "cat done; true").ok().out, w.targets("box --action execute --limit 1000").join("\n"));
        for round in acknowledged {
            assert!(done.lines().any(|line| line == round.to_string()), "{round}");
            assert!(logged.matches(&format!("echo {round} >>")).count() >= 2, "the start or the end of {round} is lost");
        }
        w.sh("holdpen destroy box && holdpen audit verify").ok();
        eventually("nothing is left", || w.sleepers() == 0 && own_processes(w).is_empty());
        w.sh("holdpen list >/dev/null; ls $STATE/live $STATE/sandboxes | sed '/:$/d; /^$/d'").prints("");
    }

    fn a_killed_init_is_no_reason_for_a_weaker_wall(w) {
        let with = |fault: &str| w.sh(&format!("strace -f -o /dev/null -e trace=mount -e inject=mount:{fault} holdpen run --json -- touch ran"));
        with("signal=KILL").exits(1).says("init has ended");
        assert!(!w.has("ran"));
        assert_eq!(with("error=EPERM").ok().json()["isolation"], "landlock");
        assert!(w.has("ran"));
    }

    fn without_namespaces_the_processes_end_with_init_too(w) {
        w.sh("holdpen create box --isolation landlock").ok();
        // The stub's parent is init.
        let stub = w.exec("box", &format!("({} >/dev/null 2>&1 &); echo $PPID", w.sleeper())).ok().out;
        eventually("it sleeps", || w.sleepers() == 1);
        w.sh(&format!("kill -9 $(ps -o ppid= -p {})", stub.trim())).ok();
        eventually("it has ended", || w.sleepers() == 0);
    }

    fn a_locked_database_holds_a_command_back_until_it_is_free(w) {
        w.sh("holdpen db init").ok();
        let lock = python("import os, sqlite3, time\ndb = sqlite3.connect(os.environ['STATE'] + '/holdpen.db'); db.execute('BEGIN IMMEDIATE'); open('locked', 'w'); time.sleep(200)");
        let holder = w.start(&lock);
        w.wait_for("locked");
        let run = w.start("holdpen run -- touch ran");
        eventually("it has its turn", || w.sh("flock --nonblock $STATE/write.lock true").status != 0);
        assert!(!w.has("ran"));
        drop(holder);
        run.finish().ok();
        w.sh("ls ran && holdpen audit verify").ok();
    }

    fn a_damaged_database_starts_nothing_and_its_backup_serves(w) {
        w.sh("holdpen create box && holdpen exec box -- touch work && holdpen stop box").ok();
        w.sh("sqlite3 $STATE/holdpen.db 'PRAGMA wal_checkpoint(TRUNCATE)' && cp $STATE/holdpen.db $OUT/backup").ok();
        for damage in ["head -c 40000 /dev/zero | tr '\\0' x | dd of=holdpen.db bs=4096 seek=1 conv=notrunc", "truncate -s 5000 holdpen.db", "echo 'no database at all' >holdpen.db"] {
            w.sh(&format!("cd $STATE && {damage}")).ok();
            w.run("", "touch ran").exits(125).says("restore it from a backup");
            w.exec("box", "touch ran").exits(125).says("restore it from a backup");
            w.sh("holdpen cleanup --all; find . $STATE/sandboxes -name ran -o -name work -printf %f").says("work").lacks("ran\n");
            w.sh("rm -f $STATE/holdpen.db-* && cp $OUT/backup $STATE/holdpen.db").ok();
        }
        w.sh("holdpen audit verify && holdpen exec box -- ls").ok().says("work");
    }

    fn without_any_one_call_a_command_is_confined_or_does_not_start(w) {
        let calls = "unshare mount open_tree move_mount mount_setattr fsopen pivot_root umount2 landlock_create_ruleset \
            landlock_add_rule landlock_restrict_self seccomp prctl capset setsid close_range openat2 pidfd_open pidfd_getfd \
            process_vm_readv signalfd4 getrandom flock statx clone3 sched_setaffinity";
        let script = "cat $OUT/secret; touch $OUT/planted; unshare --user echo escaped; echo ran";
        for call in calls.split_whitespace() {
            let ran = w.sh(&format!("strace -f -o /dev/null -e trace={call} -e inject={call}:error=ENOSYS {}", w.run_line("", script)));
            let is_explained = ran.out == "ran\n" || (ran.status != 0 && ran.err.contains("holdpen: "));
            assert!(is_explained && !ran.out.contains(SECRET) && !w.has(w.outside.join("planted")), "{call}: {ran:?}");
            ran.lacks("panicked");
        }
        w.run("", script).says("ran");
        w.sh("holdpen audit verify").ok();
    }

    // On a machine without a source of entropy, `getrandom` makes Linux gather some, while /dev/random only waits.
    fn no_random_number_is_awaited_from_a_device(w) {
        let work = "holdpen run -- true && holdpen create box && holdpen exec box -- true && holdpen destroy box";
        w.sh(&format!("strace -f -o $OUT/calls -e trace=openat,getrandom sh -c '{work}'")).ok();
        w.sh("cat $OUT/calls").says("getrandom(").lacks("\"/dev/random\", O_RDONLY");
    }

    fn a_supervisor_that_is_slow_to_start_is_still_used(w) {
        w.sh("holdpen create box && holdpen stop box").ok();
        let slowly = "strace -f -o $OUT/calls -P /proc/self/exe -e trace=execve -e inject=execve:delay_enter=16s";
        w.sh(&format!("cp $(command -v holdpen) ~/other; {slowly} sh -c '~/other exec box -- echo ran; ~/other stop box >/dev/null'")).prints("ran");
        w.sh("grep -c '__supervise.*DELAYED' $OUT/calls").prints("1");
    }

    fn a_detached_command_outlives_an_upgrade(w) {
        let install = "cp $(command -v holdpen) ~/new && mv ~/new ~/holdpen";
        w.sh(&format!("{install} && ~/holdpen create box")).ok();
        w.sh("~/holdpen exec box --detach -- sh -c 'until [ -e go ]; do sleep 0.05; done; cat $0/secret; echo finished' $OUT").prints("1");
        // As a later release's migration would: it only adds.
        w.sh(&format!("{install} && sqlite3 -cmd '.timeout 9000' $STATE/holdpen.db 'ALTER TABLE sandbox_instances ADD later; PRAGMA user_version = 99'")).ok();
        w.sh("~/holdpen exec box -- touch go && ~/holdpen wait box 1 && ~/holdpen logs box 1").ok().says("finished").lacks(SECRET);
        w.sh("~/holdpen stop box && ~/holdpen exec box -- true && ~/holdpen audit verify").ok();
    }
}
