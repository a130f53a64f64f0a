//! Tampering shows, and a kill does not look like it.

use std::time::Duration;

use serde_json::json;

use crate::support::{World, python};

/// A log of more than ten entries.
fn with_log(w: &World) {
    w.run("", "touch a b c d e f g h").ok();
}

cases! {
    fn verify_names_the_first_bad_entry(w) {
        with_log(w);
        let last = w.log("last").len();
        let columns = "sandbox_id, sequence, action, target, result, details, timestamp, hash";
        for (change, first_bad) in [
            ("UPDATE sandbox_audit SET target = 'innocent' WHERE sequence = 5".to_owned(), 5),
            ("UPDATE sandbox_audit SET details = '{}' WHERE sequence = 6".into(), 6),
            (format!("INSERT INTO sandbox_audit ({columns}) SELECT {columns} FROM sandbox_audit WHERE sequence = 4"), 4),
            ("UPDATE sandbox_audit SET sequence = 15 - sequence WHERE sequence IN (7, 8)".into(), 7),
            ("DELETE FROM sandbox_audit WHERE sequence = 3".into(), 3),
            ("DELETE FROM sandbox_audit WHERE sequence = 1".into(), 1),
            (format!("DELETE FROM sandbox_audit WHERE sequence = {last}"), last),
            ("DELETE FROM sandbox_audit".into(), 1),
            ("DELETE FROM sandbox_audit; DELETE FROM sandbox_instances".into(), 1),
        ] {
            let script = format!(
                "export HOLDPEN_HOME=$OUT/copy; rm -rf $OUT/copy; cp -a $STATE $OUT/copy; holdpen audit verify >&2 \
                 && sqlite3 $OUT/copy/holdpen.db \"{change}\" && holdpen audit verify --json"
            );
            let found = w.sh(&script).exits(1).json();
            assert_eq!(json!([found["ok"], found["firstBad"]["sequence"]]), json!([false, first_bad]), "{change}");
        }
    }

    fn later_entries_do_not_heal_a_cut_tail_or_a_lost_head(w) {
        w.sh("holdpen create cut && holdpen exec cut true && holdpen stop cut").ok();
        w.sh("sqlite3 $STATE/holdpen.db 'DELETE FROM sandbox_audit WHERE sequence > 2'").ok();
        w.sh("holdpen exec cut true && holdpen audit verify cut").exits(1).says("entry 3");
        w.sh("holdpen create lost && rm $STATE/heads/* && holdpen exec lost true && holdpen audit verify lost").exits(1);
    }

    fn an_export_verifies_elsewhere_with_only_the_public_key(w) {
        with_log(w);
        w.sh("holdpen audit last --format jsonl >log && holdpen audit key >key && rm -r $STATE").ok();
        let verify = |make: &str| w.sh(&format!("{make} <log >copy; holdpen audit verify --file copy --key $(cat key)"));
        verify("cat").ok();
        verify(r"sed 's/$/\r/'").ok();
        assert!(!w.state.exists());
        verify("sed 4s/allowed/denied/").exits(1).says("entry 4");
        verify("sed 5d").exits(1).says("entry 5");
        verify("sed '$d'").exits(1).says("cut off");
        verify("true").exits(1);
        w.sh("holdpen audit verify --file log --key $(holdpen audit key)").exits(1).says("not signed by this key");
    }

    fn pruning_leaves_the_rest_verifiable(w) {
        with_log(w);
        w.sh("holdpen audit prune --before 1d").prints("Removed 0 entries");
        w.sh("holdpen audit prune last --keep 4").ok();
        assert_eq!(w.sh("holdpen audit verify --json").ok().json()["entries"], 4);
        w.sh("holdpen audit last --format jsonl >log && holdpen audit verify --file log").ok();
        w.sh("sqlite3 $STATE/holdpen.db 'DELETE FROM sandbox_audit WHERE id = (SELECT min(id) FROM sandbox_audit)'").ok();
        w.sh("holdpen audit verify").exits(1);
        w.sh("holdpen audit prune --keep 1").exits(1).says("not pruned");
    }

    fn the_chain_is_the_one_that_the_manual_describes(w) {
        with_log(w);
        w.sh(&python(r#"
            import hashlib, os, sqlite3
            rows = sqlite3.connect(os.environ["STATE"] + "/holdpen.db").execute(
                "SELECT id, sequence, hash, sandbox_id, action, target, result, details, timestamp FROM sandbox_audit")
            previous, number = "", lambda n: n.to_bytes(8, "big")
            for id, sequence, stored, *texts in rows:
                fields = b"".join(number(len(t.encode())) + t.encode() for t in [previous, *texts])
                previous = hashlib.sha256(number(id) + number(sequence) + fields).hexdigest()
                assert previous == stored
            print(sequence > 10)
        "#)).prints("True");
    }

    fn the_log_verifies_after_a_kill_at_any_of_two_hundred_moments(w) {
        let mut seed: u64 = 1;
        for _ in 0..200 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let run = w.start(&w.run_line("", "i=0; while [ $i -lt 900000 ]; do : >/tmp/$((i%2)); i=$((i+1)); done"));
            std::thread::sleep(Duration::from_micros((seed >> 33) % 120_000));
            run.signal(rustix::process::Signal::KILL);
            run.finish();
        }
        crate::support::eventually("all are repaired", || w.sh("holdpen status --json").json()["live"] == 0);
        w.sh("holdpen audit verify && sqlite3 $STATE/holdpen.db 'PRAGMA integrity_check'").ok().says("\nok");
        let commands = w.log("--action execute");
        let count = |phase: &str| commands.iter().filter(|entry| entry["details"]["phase"] == phase).count();
        assert!(count("start") > 0 && count("cut") == count("start"));
    }
}
