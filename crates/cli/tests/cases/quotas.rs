//! Each limit, held by a cgroup where the user can have one and otherwise by the meter.
//! Every hog here ends by itself, well within what a small machine has.

use serde_json::Value;

use crate::support::network::{API, Server};
use crate::support::{World, eventually, python};

fn usage(w: &World) -> Value {
    w.sh("holdpen quota box --json").ok().json()["resourceUsage"].clone()
}

fn figure(w: &World, key: &str) -> u64 {
    usage(w)[key].as_u64().unwrap()
}

fn hog(mebibytes: u32, seconds: u32) -> String {
    python(&format!("import time; held = b'x' * ({mebibytes} << 20); time.sleep({seconds})"))
}

/// A child that spends this much CPU time, however fast the machine is.
const SPIN: &str = "#include <stdlib.h>\n#include <time.h>\n\
    int main(int c, char **v) { while (clock() < atol(v[1]) * 1000) {} }";

cases! {
    fn the_expected_holder_is_in_force(w) {
        let held = w.run("--memory 256 --json", "true").json()["quotaHeldBy"].clone();
        assert_eq!([&held["memory"], &held["cpu"]], [w.expected_holder(); 2]);
        w.sh("holdpen doctor").ok().says(&format!("{}:", w.expected_holder()));
    }

    fn memory_is_summed_over_processes(w) {
        let four = |seconds| format!("for n in 1 2 3 4; do {} & done; wait; touch finished", hog(200, seconds));
        w.run("--memory 256", &four(60)).exits(125).says("Quota exceeded: memory (limit 256 MiB, used ").says("--memory");
        assert!(!w.has("finished"));
        assert_eq!(w.targets("last --action quota-exceeded"), ["memory"]);
        let result = w.run("--memory 256 --json", &hog(150, 1)).json();
        assert_eq!(result["exitCode"], 0);
        assert!((150 << 20..200 << 20).contains(&result["resourceUsage"]["peakMemory"].as_u64().unwrap()));
    }

    fn files_in_memory_count_and_the_sandbox_stays_usable(w) {
        w.sh("holdpen create box").ok();
        w.exec("box", "head -c 100M /dev/zero >/dev/shm/a && rm /dev/shm/a").ok();
        let nameless = python("import os, time\nf = os.memfd_create('a')\nfor _ in range(800): os.write(f, bytes(1 << 20))\ntime.sleep(60)");
        for hog in ["for n in 1 2 3 4; do head -c 200M /dev/zero >/dev/shm/$n; done; sleep 60", &nameless] {
            let result = w.exec("box --json", hog).json();
            assert!(result["error"].as_str().unwrap().starts_with("Quota exceeded: memory"), "{result}");
            w.exec("box", "echo usable").prints("usable");
        }
    }

    fn runtimes_that_reserve_much_start_under_a_small_limit(w) {
        w.write("Hello.java", "class Hello { public static void main(String[] a) { System.out.println(3); } }");
        w.sh("javac Hello.java").ok();
        w.run("--memory 256", "node -p 1 && python3 -c 'print(2)' && java Hello").prints("1\n2\n3");
    }

    fn a_limit_too_small_to_start_is_named(w) {
        for limit in ["4k", "2"] {
            w.sh(&format!("holdpen run --memory {limit} -- node -e 'setTimeout(() => {{}}, 60000)'")).says("Quota exceeded: memory").says("--memory");
        }
    }

    fn storage_stops_each_way_of_filling_a_disk(w) {
        let hogs = [
            "head -c 400M /dev/zero >big; sleep 60".to_owned(),
            "head -c 400M /dev/zero >~/big; sleep 60".to_owned(),
            "head -c 400M /dev/zero >/tmp/big; sleep 60".to_owned(),
            python("for n in range(20000): open(f'small{n}', 'wb').write(bytes(20000))"),
            python("import os, time\nf = open('gone', 'wb'); os.unlink('gone')\nfor _ in range(400): f.write(bytes(1 << 20))\ntime.sleep(60)"),
            python("import tempfile, time\nf = tempfile.TemporaryFile(dir='.')\nfor _ in range(400): f.write(bytes(1 << 20))\ntime.sleep(60)"),
            "fallocate -l 400M big".to_owned(),
        ];
        let root = w.sh("holdpen create box --storage 20 --memory none --json").json()["rootPath"].as_str().unwrap().to_owned();
        for hog in hogs {
            let stopped = w.exec("box", &hog).says("Quota exceeded: storage (limit 20 MiB").says("--storage");
            assert_ne!(stopped.status, 0, "{hog}");
            let on_host: u64 = w.sh(&format!("du -sm {root}/.. | cut -f1")).out.trim().parse().unwrap();
            assert!(on_host < 300, "{hog}: {on_host} MiB");
            w.exec("box", "rm -rf ./* ~/big /tmp/big").ok();
            assert!(figure(w, "storage") < 1 << 20, "{hog}");
            w.exec("box", "head -c 10M /dev/zero >fits && rm fits").prints("");
        }
    }

    fn storage_counts_what_is_added_and_not_what_was_there(w) {
        w.sh("head -c 50M /dev/zero >old").ok();
        let result = w.run("--storage 20 --json", "cat old >/dev/null; echo >>old; mv old moved; ln moved linked; head -c 5M /dev/zero >new").json();
        assert_eq!(result["exitCode"], 0);
        assert_eq!(result["resourceUsage"]["storage"].as_u64().unwrap() >> 20, 5);
        w.run("--storage 20", "head -c 17M /dev/zero >more").ok().says("80% of the storage quota");
    }

    fn cpu_time_of_short_children_adds_up_over_commands_and_restarts(w) {
        w.with_program("spin", SPIN);
        w.sh("holdpen create box --cpu 1h && holdpen cp spin box:.").ok();
        let children = |count| format!("for n in $(seq {count}); do ./spin 5; done");
        for round in 1..=3 {
            w.exec("box", &children(60)).ok();
            assert!(figure(w, "cpuTime") >= round * 300);
            w.sh("holdpen stop box").ok();
        }
        w.sh(&format!("holdpen quota box --cpu {}", figure(w, "cpuTime") + 300)).ok();
        w.exec("box", &format!("{}; touch finished", children(2000))).exits(125).says("Quota exceeded: cpu");
        w.exec("box", "true").exits(125).says("--reset");
        w.sh("holdpen quota box --reset").ok();
        w.exec("box", "ls").prints("spin");
    }

    fn a_cpu_rate_slows_a_command_and_lets_it_finish(w) {
        w.with_program("spin", SPIN);
        let result = w.run("--cpu-percent 20 --json", "./spin 300 & ./spin 300; wait").json();
        assert_eq!(result["exitCode"], 0);
        // A slow machine only makes this longer.
        assert!(result["duration"].as_u64().unwrap() > 2000, "{result}");
    }

    fn forks_past_the_limit_fail_and_finished_children_never_count(w) {
        w.sh("holdpen create box --processes 20").ok();
        w.exec("box", "for n in $(seq 200); do /bin/true; (/bin/true &); done").prints("");
        let forks = python(r#"
            import os, sys, time
            for made in range(100):
                try: pid = os.fork()
                except BlockingIOError: break
                if pid == 0: time.sleep(60); os._exit(0)
            print("made", made, flush=True); time.sleep(60)"#);
        w.sh(&format!("holdpen exec box --detach -- {forks}")).ok();
        eventually("a fork has failed", || w.sh("holdpen logs box 2").out.contains("made"));
        w.sh("holdpen logs box 2").prints("made 19");
        assert_eq!(figure(w, "processes"), 20);
        w.sh("holdpen kill box 2 && holdpen wait box 2").says("Quota exceeded: processes");
        w.exec("box", "echo usable | cat").prints("usable");
    }

    fn no_cgroup_is_left_even_after_a_kill(w) {
        let cgroups = |id: &Value| w.as_tester(&format!("find /sys/fs/cgroup -name 'holdpen-{}*' 2>/dev/null", id.as_str().unwrap())).out;
        assert_eq!(cgroups(&w.run("--memory 256 --json", "true").json()["sandboxId"]), "");
        let run = w.start_held("--memory 256", "true");
        let id = w.sh("holdpen info last --json").json()["id"].clone();
        assert_eq!(cgroups(&id).is_empty(), w.expected_holder() == "sampled");
        run.signal(rustix::process::Signal::KILL);
        run.finish();
        w.sh("holdpen list").ok();
        assert_eq!(cgroups(&id), "");
    }
}

network_cases! {
    fn connections_share_one_bandwidth(w) {
        Server::http("127.0.0.1:80", "x".repeat(100 << 10));
        let result = w.run(&format!("{API} --network 500 --json"), "for n in $(seq 10); do curl -sS api.test >$n & done; wait").json();
        assert!((1..=10).all(|name| w.read(name.to_string()).len() == 100 << 10));
        // With a budget each, all would be done in a fifth of a second.
        assert!(result["duration"].as_u64().unwrap() > 1800, "{result}");
        assert!(result["resourceUsage"]["bytesReceived"].as_u64().unwrap() > 1000 << 10);
    }

    fn connections_past_the_limit_are_refused_and_the_command_lives(w) {
        let server = Server::http("127.0.0.1:80", "pong");
        w.sh(&format!("holdpen create box {API} --requests 3")).ok();
        w.exec("box", "curl -sS api.test; curl -sS api.test").prints("pongpong");
        w.sh("holdpen stop box").ok();
        w.exec("box", "curl -s api.test; curl -s api.test; echo ' lives'").prints("pong lives").says("Quota exceeded: network").says("--requests");
        assert_eq!((server.connections(), figure(w, "network")), (3, 3));
        w.sh("holdpen quota box --requests none").ok();
        w.exec("box", "curl -sS api.test").prints("pong");
    }
}
