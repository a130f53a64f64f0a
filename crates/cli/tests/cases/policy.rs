//! How a policy's sources and rules combine, and that the wall agrees with `why`.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::support::{SECRET, python};

const FOLDERS: [&str; 5] = ["a", "a/b", "a/b/c", "a/d", "e"];

cases! {
    fn a_missing_grant_warns_and_all_else_holds(w) {
        w.write("key", SECRET);
        w.run("--allow-read $OUT/absent --deny key", "echo ran; cat key $OUT/secret")
            .fails().says("ran").says("absent is not granted").lacks(SECRET);
    }

    fn order_and_spelling_change_no_verdict(w) {
        w.sh("mkdir -p ~/t/no/yes/fixed && cd ~/t && touch f no/f no/yes/f no/yes/fixed/f").ok();
        let probe = "cd ~/t; for f in f no/f no/yes/f no/yes/fixed/f; do \
                     (: <$f) 2>/dev/null && printf r; (: >>$f) 2>/dev/null && printf w; printf ,; done";
        for flags in [
            "--allow-read ~/t --deny ~/t/no --allow-write ~/t/no/yes --allow-read ~/t/no/yes/fixed",
            "--allow-read ../t/no/yes/fixed/,../t/ --allow-write ./../t/no/yes/ --deny ../t/no/",
            "--deny '~/t/no/**' --allow-write '~/t/no/../no/yes' --allow-read '~/t/no/yes/fixed' --allow-read '~/t/.'",
        ] {
            w.run(flags, probe).prints("r,,rw,r,");
        }
    }

    fn denial_wins_a_tie_and_an_empty_list_allows_nothing(w) {
        w.run("--allow-write $OUT --deny $OUT", "cat $OUT/secret").fails().lacks(SECRET);
        w.write("kept", "text");
        w.run(r#"--permissions '{"fileSystem":{"write":[]}}'"#, "cat kept; touch /tmp/a ~/a && touch new").fails().says("text");
        assert!(!w.has("new"));
    }

    fn later_sources_win_and_flags_add(w) {
        w.write("policy.toml", "profiles = ['npm']\n[permissions]\nfileSystem = { read = ['/a'], denied = ['/b'] }\n[quota]\nmemory = '2g'\nstorage = 5");
        let made = w.sh(r#"holdpen create box --json --allow-read /flag --storage 1 --policy policy.toml \
            --permissions '{"fileSystem":{"read":["/json"]}}' --quota '{"storage":7,"cpu":null}'"#).ok().json();
        let (files, quota) = (&made["permissions"]["fileSystem"], &made["quota"]);
        assert_eq!([&files["read"], &files["denied"]], [&json!(["/json", "/flag"]), &json!(["/b"])]);
        assert_eq!(json!([quota["memory"], quota["storage"], quota["cpu"]]), json!([2u64 << 30, 1 << 20, null]));
        assert_eq!(made["settings"]["profiles"], json!(["npm"]));
    }

    fn a_file_from_another_editor_gives_the_same_policy(w) {
        let toml = "# 注释\n[permissions.fileSystem]\ndenied = [\"**/秘密\"]\n";
        let json = "{\n\t\"permissions\": {\"fileSystem\": {\"denied\": [\"**/秘密\"]}}\n}";
        for (index, text) in [toml, json].iter().enumerate() {
            let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for (form, bytes) in [text.as_bytes(), windows.as_bytes(), &wide].iter().enumerate() {
                w.write("policy.txt", bytes);
                let made = w.sh(&format!("holdpen create box{index}{form} --json --policy policy.txt")).ok().json();
                assert_eq!(made["permissions"]["fileSystem"]["denied"], json!(["**/秘密"]));
            }
        }
    }

    fn denying_the_system_folders_leaves_the_runtime(w) {
        w.run("--deny /etc,/usr", "whoami && ls /usr/bin/tac").ok();
        w.run("--deny /usr/bin/tac", "echo | tac").exits(127).says("Permission denied");
    }

    fn naming_tmp_gives_the_hosts(w) {
        let shared = tempfile::tempdir_in("/tmp").unwrap();
        let look = format!("test -d {}", shared.path().display());
        w.run("", &look).fails();
        w.run("--allow-read /tmp", &look).ok();
    }

    fn run_refuses_the_home_folder_and_the_root(w) {
        for folder in ["~", "/"] {
            w.sh(&format!("cd {folder} && holdpen run -- echo ran")).exits(125).says("project").lacks("ran\n");
        }
    }

    fn strict_refuses_a_rule_that_only_the_watch_could_uphold(w) {
        w.run("--strict --deny key", "touch started").exits(125).says("--strict");
        assert!(!w.has("started"));
        w.write("key", "");
        w.run("--strict --deny key", "touch started").exits(if crate::support::Wall::has_mounts() { 0 } else { 125 });
        w.run("--strict --allow-read $OUT --deny $OUT/secret", "touch started").ok();
    }

    fn the_wall_agrees_with_why_on_any_policy(w) {
        w.sh(&format!("cd $OUT; for d in {}; do mkdir -p $d; touch $d/f; done", FOLDERS.join(" "))).ok();
        let files = FOLDERS.map(|folder| format!("$OUT/{folder}/f")).join(" ");
        // The watch sees `open`, but not `access`, which the mounts alone answer.
        let probe = python("
            import os, sys
            for path in sys.argv[1:]:
                for mode, flags in ((os.R_OK, os.O_RDONLY), (os.W_OK, os.O_WRONLY)):
                    try: opens = os.open(path, flags) >= 0
                    except OSError: opens = False
                    assert opens == os.access(path, mode), path
                    print('allowed' if opens else 'denied')
        ");
        let ask = format!("for f in {files}; do for t in read write; do holdpen why last file:$t $f | head -1 | cut -d: -f1; done; done");
        let flag = prop::sample::select(vec!["--allow-read", "--allow-write", "--deny"]);
        let rule = (flag, prop::sample::select(FOLDERS.to_vec()), 0..6).prop_map(|(flag, folder, form)| match form {
            0 => format!("{flag} $OUT/{folder}/f"),
            1 if flag == "--deny" => format!("{flag} \"$OUT/{folder}/*/f\""),
            _ => format!("{flag} $OUT/{folder}"),
        });
        let config = Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        TestRunner::new(config).run(&prop::collection::vec(rule, 1..7), |rules| {
            let wall = w.run(&rules.join(" "), &format!("{probe} {files}")).ok().out;
            prop_assert_eq!(wall, w.sh(&ask).ok().out);
            Ok(())
        }).unwrap();
    }

    fn a_denial_that_misses_a_stored_workspace_gets_a_warning(w) {
        w.sh("holdpen create one --deny .env").ok().says("--deny '**/.env'");
        w.sh("holdpen create two --deny .env --allow-write .").ok().lacks("warning");
    }
}
