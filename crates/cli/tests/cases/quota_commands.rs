//! `quota`, and limits as people write them.

use serde_json::json;

use crate::support::{eventually, python};

cases! {
    fn the_replaced_commands_work_as_typed(w) {
        w.sh(r#"set -e
            chainlesschain sandbox create sbx-001
            chainlesschain sandbox quota sbx-001 --cpu 1000 --memory 64 --storage 10 --network 500
            chainlesschain sandbox quota sbx-001 --cpu 5000 --memory 256 --storage 100
            chainlesschain sandbox create --name "limited-sandbox" \
              --quota '{"cpu":50,"memory":134217728,"storage":52428800,"network":500}'
            chainlesschain sandbox quota limited-sandbox
            chainlesschain sandbox list --status active"#).ok().says("128 MiB").says("50%").says("limited-sandbox").lacks("not enforced");
        let quota = w.sh("holdpen quota sbx-001 --json").json()["quota"].clone();
        let set = ["cpuTime", "memory", "storage", "bandwidth"].map(|key| quota[key].clone());
        assert_eq!(set, [json!(5000), json!(256 << 20), json!(100 << 20), json!(500 << 10)]);
        assert_eq!(w.log("sbx-001 --action set-quota").len(), 2);
    }

    fn a_bad_limit_shows_the_accepted_forms_and_changes_nothing(w) {
        w.sh("holdpen create box").ok();
        for size in ["0", "-5", "99999999999999g", "2gigs"] {
            w.sh(&format!("holdpen quota box --memory {size}")).exits(2).says("512M, 2g or 1.5GiB");
        }
        assert_eq!(w.sh("holdpen quota box --json").json()["quota"]["memory"], 256 << 20);
    }

    fn a_limit_changes_under_a_running_command(w) {
        w.sh("holdpen create box").ok();
        let hold = python("import time; held = b'x' * (100 << 20); print('held', flush=True); time.sleep(200)");
        w.sh(&format!("holdpen exec box --detach -- {hold}")).ok();
        eventually("it holds its memory", || w.sh("holdpen logs box 1").out == "held\n");
        let used = w.sh("holdpen list --json").json()[0]["resourceUsage"]["memory"].as_u64().unwrap();
        assert!(used >= 100 << 20, "{used}");
        w.sh("holdpen quota box --memory 200 && holdpen ps box").ok().says("running").lacks("warning");
        w.sh("holdpen quota box --memory 50").ok().says("the running commands end");
        w.sh("holdpen wait box 1").exits(125).says("Quota exceeded: memory");
        w.exec("box", "echo usable").prints("usable");
    }

    fn a_sandbox_over_its_storage_can_only_shrink(w) {
        w.sh("holdpen create box && holdpen exec box 'head -c 30M /dev/zero >big'").ok();
        w.sh("holdpen quota box --storage 10").ok().says("can be deleted but not written");
        w.exec("box", "echo x >new").fails().says("Quota exceeded: storage");
        w.exec("box", "ls; rm big && echo x >new && ls").prints("big\nnew");
    }
}
