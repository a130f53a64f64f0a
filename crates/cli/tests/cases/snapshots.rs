//! `snapshot`, `diff` and `undo`.

use serde_json::{Value, json};

use crate::support::rpc::Rpc;
use crate::support::{SECRET, World, eventually};

const MISCHIEF: &str = "sed -i s/one/two/ src/a; mv src/b src/c; rmdir empty; chmod 755 tool; ln -sf src link; \
    mkdir -p new/deep; echo x >new/deep/file; chmod 0 new/deep/file new/deep; echo changed >$OUT/secret";

fn furnish(w: &World) {
    w.sh("mkdir src empty && echo one >src/a && echo bee >src/b && echo : >tool && ln -s tool link").ok();
}

/// Every name, mode, link and content, here and outside.
fn look(w: &World) -> String {
    w.as_tester("find . $OUT -printf '%p %M %u %l\\n' -type f -exec cksum {} + | sort").ok().out
}

fn changes(w: &World, id: &str) -> Vec<String> {
    let line = |one: &Value| {
        format!(
            "{} {}",
            one["change"].as_str().unwrap(),
            one["path"].as_str().unwrap().replace(w.outside.to_str().unwrap(), "$OUT")
        )
    };
    w.sh(&format!("holdpen diff {id} --json")).ok().json().as_array().unwrap().iter().map(line).collect()
}

cases! {
    fn a_run_is_listed_undone_and_redone_in_every_writable_grant(w) {
        furnish(w);
        let before = look(w);
        w.run("--snapshot --allow-write $OUT/secret", MISCHIEF).ok().says("10 paths have changed; see `holdpen diff");
        let after = look(w);
        assert_eq!(changes(w, "last"), ["deleted empty", "modified link", "added new", "added new/deep", "added new/deep/file", "modified src/a",
            "deleted src/b", "added src/c", "modified tool", "modified $OUT/secret"]);
        w.sh("holdpen diff last").ok().says("src/c  (was src/b)").says("mode 0644 to 0755").says("--- a/src/a\n+++ b/src/a\n@@ -1 +1 @@\n-one\n+two");
        assert_eq!(look(w), after);
        for (undo, expected) in [("", &before), ("--redo", &after), ("", &before)] {
            w.sh(&format!("holdpen undo last {undo}")).ok();
            assert_eq!(&look(w), expected);
        }
        assert!(changes(w, "last").is_empty());
        w.sh("holdpen audit verify && holdpen audit last --action snapshot,undo | wc -l").ok().says("\n4");
    }

    fn the_patch_applies_and_cannot_act_on_a_terminal(w) {
        w.with_repository();
        w.sh(r"printf 'a\r\n\tb\r\nlast' >crlf && git add -A && git commit -qm crlf").ok();
        w.run("--snapshot", r"printf 'a\r\n\tc\r\nend' >crlf; echo new >new; rm src/a").ok();
        w.sh("holdpen diff last --patch | git apply --reverse && git status --short").prints("");
        w.run("--snapshot", r#"printf '\033[2J\rhidden\n' >"$(printf 'n\033[1m')"; head -c 99 /dev/zero >binary"#).ok();
        w.sh("holdpen diff last").ok().says("hidden").says("added    binary").lacks("\x1b").lacks("\r").lacks("b/binary");
    }

    fn chosen_paths_come_back_with_the_folders_that_they_need(w) {
        furnish(w);
        w.run("--snapshot", "rm -r src; echo x >tool").ok();
        w.sh("holdpen undo last src/a && cat src/a").ok().says("\none");
        assert_eq!(changes(w, "last"), ["deleted src/b", "modified tool"]);
        w.sh("holdpen undo last $OUT").exits(1).says("not in the snapshot");
    }

    fn what_the_user_has_changed_since_is_kept_until_forced(w) {
        furnish(w);
        w.run("--snapshot", "echo agent | tee src/a >src/b; mkdir made; touch made/agents").ok();
        w.sh("echo user | tee src/a tool >made/users").ok();
        w.sh("holdpen diff last --names").ok().says("src/a  (changed while no command ran)").says("src/b\n");
        w.sh("holdpen undo last").exits(1).says("kept src/a: you have changed it since").says("kept made");
        w.sh("cat src/a src/b tool; ls made").prints("user\nbee\nuser\nusers");
        w.sh("holdpen undo last --force; cat src/a tool made/users").says("one\nuser\nuser");
        w.sh("holdpen undo last --redo >/dev/null && cat src/a").prints("user");
    }

    fn a_stored_sandbox_tells_its_commands_changes_from_those_between_them(w) {
        let root = w.sh("holdpen create box --json").ok().json()["rootPath"].as_str().unwrap().to_owned();
        w.sh("holdpen diff box").exits(1).says("has no snapshot");
        w.exec("box", "echo old | tee mine >both").ok();
        w.sh("holdpen snapshot box").ok().says("2 files");
        w.exec("box", "echo first >mine").ok();
        w.write(format!("{root}/both"), "user");
        w.exec("box --detach", "echo second >>both; : >begun; sleep 300").ok();
        w.wait_for(&format!("{root}/begun"));
        w.sh("holdpen undo box").exits(1).says("still runs");
        w.sh("holdpen stop box && holdpen undo box").exits(1).says("kept both");
        w.exec("box", "ls; cat mine both").prints("both\nmine\nold\nusersecond");
    }

    fn after_a_kill_nothing_is_undone_unasked(w) {
        furnish(w);
        let held = w.start_held("--snapshot", "true");
        held.signal(rustix::process::Signal::KILL);
        held.finish();
        w.sh("holdpen undo last").exits(1).says("missed the command's end");
        assert!(w.has("ready"));
        w.sh("holdpen undo last --force && ! test -e ready").ok();
    }

    fn planted_links_and_fifos_lead_nowhere(w) {
        furnish(w);
        w.sh("echo mine >secret && echo mine >src/secret && ln $OUT/secret hard && echo kept >fifo").ok();
        let before = look(w);
        w.run("--snapshot", "rm -r src secret fifo; ln -s $OUT src; ln -s $OUT/secret secret; mkfifo fifo pipe; ln -f hard tool; truncate -s 1T empty/sparse; rm empty/sparse").ok();
        w.sh("holdpen diff last").ok().says("pipe  (special)").lacks(&format!("+{SECRET}\n+"));
        w.sh("holdpen undo last src/secret && cat src/secret $OUT/secret && holdpen undo last").ok().says(&format!("mine\n{SECRET}"));
        assert_eq!(look(w), before);
    }

    fn a_huge_or_deep_file_of_the_commands_holds_nothing_up(w) {
        w.run("--snapshot", "truncate -s 1T sparse; mkdir -p $(yes d | head -400 | tr '\\n' /)").ok();
        w.sh("holdpen diff last --names").ok().says("added    sparse").says("(unreadable)");
        w.sh("rm sparse; holdpen undo last").exits(1).says("holds something that stays");
    }

    fn snapshots_are_out_of_reach_shared_and_cleaned_up(w) {
        w.sh("head -c 3M /dev/urandom >large && cp large twin").ok();
        let size = || w.sh("du -sk $STATE/snapshots | cut -f1").out.trim().parse::<u64>().unwrap();
        w.run("--snapshot --allow-write ~", "rm twin; ls $STATE/snapshots || rm -r $STATE/snapshots/objects").fails();
        assert_eq!(changes(w, "last"), ["deleted twin"]);
        w.run("--snapshot", "rm large").ok();
        assert!((3072..4096).contains(&size()));
        w.sh("holdpen cleanup && holdpen undo last && test -s large").ok();
        w.sh("holdpen cleanup --older-than 1").ok();
        assert!(size() < 100);
        w.run("--snapshot", "rm large").ok();
        w.sh("holdpen undo last && test -s large").ok();
    }

    fn a_snapshot_that_does_not_fit_stops_the_command_and_leaves_room(w) {
        w.sh("for n in $(seq 40); do head -c 300K /dev/urandom >$n; done").ok();
        let script = "export HOLDPEN_HOME=$OUT/state; holdpen run --snapshot -- touch started; echo status $?; test -e started || holdpen run -- echo room";
        w.with_mounts("mount -t tmpfs -o size=8m,mode=777 none $OUT", script).ok().says("does not fit").says("status 125\nroom");
    }

    fn an_undo_that_is_killed_at_any_step_can_be_run_again_and_redone(w) {
        furnish(w);
        w.sh("chmod 555 src").ok();
        let before = look(w);
        w.run("--snapshot --allow-write $OUT", &format!("chmod 755 src; {MISCHIEF}; chmod 555 src; rm tool; mkdir -p tool/inner")).ok();
        let after = look(w);
        for call in ["unlinkat", "renameat,renameat2,rename", "mkdirat"] {
            for nth in 1.. {
                let killed = w.sh(&format!("strace -fqq -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={nth} holdpen undo last"));
                w.sh("holdpen undo last").ok();
                assert_eq!(look(w), before, "{call} {nth}");
                w.sh("holdpen undo last --redo").ok();
                assert_eq!(look(w), after, "{call} {nth}");
                if killed.status == 0 {
                    assert!(nth > 1);
                    break;
                }
            }
        }
    }

    fn a_damaged_copy_is_never_restored(w) {
        furnish(w);
        w.run("--snapshot", "echo two >src/a").ok();
        w.sh("echo eno >$(grep -rlx one $STATE/snapshots/objects) && holdpen undo last").exits(1).says("damaged");
        w.sh("ls -A src; cat src/a").prints("a\nb\ntwo");
    }

    fn an_app_can_undo_too(w) {
        let mut rpc = Rpc::start(w, "app");
        rpc.call("create", json!({ "sessionId": "box" })).unwrap();
        rpc.on_box("snapshot", json!({})).unwrap();
        rpc.on_box("execute", json!({ "command": "sh", "args": ["-c", "echo hi >new"] })).unwrap();
        assert_eq!(rpc.on_box("diff", json!({ "patch": true })).unwrap()[0]["patch"], "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+hi\n");
        assert_eq!(rpc.on_box("undo", json!({})).unwrap()["restored"], json!(["new"]));
        eventually("it is gone", || rpc.on_box("readFile", json!({ "path": "new" })).is_err());
    }
}

#[test]
fn what_root_restores_in_another_users_project_is_that_users() {
    let w = World::of_root();
    furnish(&w);
    w.sh("chown -hR 4242:4242 .").ok();
    let before = look(&w);
    w.run("--snapshot", "rm -r src link").ok();
    w.sh("holdpen undo last").ok();
    assert_eq!(look(&w), before);
}
