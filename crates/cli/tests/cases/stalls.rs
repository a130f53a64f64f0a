//! One stopped or stuck process holds no other sandbox up.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{ISOLATIONS, Ran, World, eventually, python};

fn state(pid: u32) -> char {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit(") ").next().unwrap().chars().next().unwrap_or('X')
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal);
}

/// Of the sandbox `box`.
pub fn supervisor(w: &World) -> u32 {
    let id = w.sh("holdpen info box --json").ok().json()["id"].as_str().unwrap().to_owned();
    w.sh(&format!("pgrep -of '__supervis[e] {id}'")).ok().out.trim().parse().unwrap()
}

/// With the process itself first. Commands are left out.
pub fn holdpens_beneath(pid: u32) -> Vec<u32> {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        tasks.map(|task| std::fs::read_to_string(task.path().join("children")).unwrap_or_default()).collect();
    let is_own = |child: &u32| {
        let name = std::fs::read_to_string(format!("/proc/{child}/comm")).unwrap_or_default();
        ["holdpen", "exe", "firejail"].contains(&name.trim())
    };
    // firejail starts the engine through the user's shell.
    let children = lists.split_whitespace().map(|child| child.parse().unwrap());
    [pid].into_iter().chain(children.flat_map(holdpens_beneath).filter(is_own)).collect()
}

/// Continues the process when it is dropped, so that a failed case leaves none stopped.
pub struct Stopped(u32);

impl Stopped {
    pub fn new(pid: u32) -> Self {
        signal(pid, Signal::STOP);
        Self(pid)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        signal(self.0, Signal::CONT);
    }
}

cases! {
    fn a_holder_of_the_write_lock_that_is_stopped_is_let_finish_and_stopped_again(w) {
        w.run("", "true").ok();
        let hold = "import fcntl, os, signal; lock = open(os.environ['STATE'] + '/write.lock'); fcntl.flock(lock, fcntl.LOCK_EX)\nos.kill(os.getpid(), signal.SIGSTOP); lock.close(); signal.pause()";
        let holder = w.start(&python(hold));
        eventually("it has stopped", || state(holder.pid()) == 'T');
        w.run("", "echo on").prints("on");
        eventually("it is stopped again", || state(holder.pid()) == 'T');
    }

    fn a_holder_that_never_lets_go_is_named(w) {
        w.sh("holdpen create box").ok();
        let holder = w.start(&python("import fcntl, os, time; lock = open(os.environ['STATE'] + '/write.lock'); fcntl.flock(lock, fcntl.LOCK_EX); open('held', 'w'); time.sleep(200)"));
        w.wait_for("held");
        w.sh("holdpen list").ok().says("box");
        w.run("", "touch ran").exits(125).says(&format!("locked by process {}", holder.pid()));
        drop(holder);
        assert!(!w.has("ran"));
        w.run("", "true").ok();
    }

    fn a_stopped_supervisor_is_named_and_hides_no_other(w) {
        w.sh(&format!("holdpen create box && holdpen create other && holdpen exec box -d -- {}", w.sleeper())).ok();
        let pid = supervisor(w);
        let stopped = Stopped::new(pid);
        w.sh("holdpen list && holdpen exec other -- true").ok().says("other").says("those that it saved last");
        w.exec("box", "true").exits(125).says(&format!("kill -CONT {pid}"));
        w.sh("holdpen allow box --memory 100").exits(1).says("the change is saved").says("is stopped");
        drop(stopped);
        w.exec("box", "true").ok();
    }

    fn a_stopped_init_is_continued(w) {
        for isolation in ISOLATIONS {
            w.sh(&format!("holdpen create box {isolation} && holdpen exec box -- true")).ok();
            let _stopped = Stopped::new(holdpens_beneath(supervisor(w))[1]);
            w.exec("box", "echo on").prints("on");
            w.sh("holdpen destroy box").ok();
        }
    }
}

/// Returns how long the slowest of the others took, and how many of them failed.
pub fn stop_at_random(w: &World, flags: &str, rounds: u32) -> (Duration, usize) {
    w.write("busy", python("import time\nfor n in range(10**7): open(f'/tmp/{n % 100}', 'w').close(); n % 50 or time.sleep(0.005)"));
    w.sh(&format!("holdpen create other && holdpen create box {flags} --monitor off --audit-size none && holdpen cp busy box:. && holdpen exec box -d -- sh busy")).ok();
    let run = w.start(&w.run_line("--monitor off --audit-size none", "sh busy"));
    let (box_supervisor, mut seed, mut slowest, mut failures) = (supervisor(w), 19_u64, Duration::ZERO, 0);
    eventually("the run is under way", || holdpens_beneath(run.pid()).len() >= 3);
    for _ in 0..rounds {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        // The two that write the log come up as often as all others together.
        let all = [
            holdpens_beneath(run.pid()),
            holdpens_beneath(box_supervisor),
            [run.pid(), box_supervisor].repeat(2),
        ]
        .concat();
        std::thread::sleep(Duration::from_millis(seed >> 58));
        let _stopped = Stopped::new(all[(seed >> 33) as usize % all.len()]);
        for line in ["holdpen run --snapshot -- true", "holdpen exec other -- true", "holdpen list"] {
            let began = Instant::now();
            let Ran { status, err, .. } = w.sh(line);
            assert!(status == 0 || err.contains("process "), "{line}: {err}");
            (slowest, failures) = (slowest.max(began.elapsed()), failures + usize::from(status != 0));
        }
    }
    drop(run);
    w.sh("holdpen stop box && holdpen audit verify").ok();
    (slowest, failures)
}

#[test]
fn others_go_on_whichever_process_is_stopped() {
    let rounds = std::env::var("HOLDPEN_TEST_ROUNDS").map_or(8, |count| count.parse().unwrap());
    let flags = std::env::var("HOLDPEN_TEST_FLAGS").unwrap_or_default();
    let (slowest, failures) = stop_at_random(&World::of_user(), &flags, rounds);
    println!("{rounds} rounds: {failures} commands failed, and the slowest took {slowest:.1?}");
    assert_eq!(failures, 0);
}

#[test]
#[ignore = "needs firejail"]
fn a_silent_engine_holds_nobody_up_and_gets_its_limit_later() {
    let w = World::of_user();
    w.sh(&format!("holdpen create box --backend firejail && holdpen exec box -d -- {}", w.sleeper())).ok();
    let stopped: Vec<Stopped> =
        holdpens_beneath(supervisor(&w))[1..].iter().map(|pid| Stopped::new(*pid)).collect();
    let allow = w.start("holdpen allow box --memory 50");
    w.sh("sleep 1; holdpen run -- true && holdpen list").ok().says("box");
    allow.finish().exits(1).says("the change is saved").says("does not answer");
    w.exec("box", "true").exits(125).says("does not answer");
    drop(stopped);
    assert_eq!(w.sleepers(), 1);
    w.exec("box", &python("import time; kept = b'x' * (120 << 20); time.sleep(20)")).exits(125).says("emory");
}
