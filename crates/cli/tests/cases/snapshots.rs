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
        w.sh("holdpen diff last --names").ok().says("src/a  (changed by someone else)").says("src/b\n");
        w.sh("holdpen undo last").exits(1).says("kept src/a: someone else has changed it too").says("kept made");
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
        w.sh("holdpen stop box && holdpen undo box").ok();
        w.exec("box", "ls; cat mine both").prints("both\nmine\nold\nuser");
    }

    fn after_a_kill_what_the_user_has_written_since_is_not_undone_unasked(w) {
        furnish(w);
        let held = w.start(&w.run_line("--snapshot", "echo agent | tee src/a >src/b; : >ready; sleep 300"));
        w.wait_for("ready");
        held.signal(rustix::process::Signal::KILL);
        held.finish();
        w.sh("sleep 0.2; echo user >src/b; holdpen undo last").exits(1).says("kept src/b: holdpen missed the command's end");
        w.sh("cat src/a src/b").prints("one\nuser");
        w.sh("holdpen undo last --force >/dev/null && cat src/b").prints("bee");
    }

    fn named_snapshots_are_taken_and_restored_while_a_server_runs(w) {
        w.sh("holdpen create box").ok();
        w.exec("box --detach", &format!("exec 3>server.log; exec {}", w.sleeper())).ok();
        eventually("the server runs", || w.sleepers() == 1);
        for version in ["one", "two", "three"] {
            w.exec("box", &format!("echo {version} >app; : >{version}")).ok();
            w.sh(&format!("holdpen snapshot box --name {version}")).ok();
        }
        w.sh("holdpen snapshot box --name two").exits(1).says("has a snapshot named `two`");
        w.sh("holdpen undo box --to twoo").exits(1).says("`two`");
        w.sh("holdpen diff box --to one --names").prints("modified app\nadded    three\nadded    two");
        for (words, expected) in [("--to one", "one app one server.log"), ("--to three", "three app one server.log three two"),
            ("--to two", "two app one server.log two"), ("--redo", "three app one server.log three two")] {
            w.sh(&format!("holdpen undo box {words}")).ok();
            w.exec("box", "echo $(cat app) *").prints(expected);
        }
        let listed = w.sh("holdpen snapshots box --delete two --json").ok().json();
        let names: Vec<_> = listed.as_array().unwrap().iter().map(|one| (one["name"].as_str().unwrap(), one["isCurrent"] == true)).collect();
        assert_eq!(names, [("one", false), ("three", true)]);
        assert_eq!(w.sleepers(), 1);
        w.sh("holdpen destroy box").ok().says("2 snapshots, and `undo` of its workspace goes");
        w.sh("holdpen create plain && holdpen destroy plain").ok().lacks("undo");
    }

    fn a_destroyed_sandboxs_changes_to_the_host_can_be_undone_until_cleanup(w) {
        w.sh("holdpen create box --snapshot --allow-write $OUT").ok();
        w.exec("box", "rm $OUT/secret; : >own").ok();
        w.sh("holdpen destroy box").ok().says("until the next `cleanup`");
        w.sh("holdpen undo box >/dev/null && cat $OUT/secret").prints(SECRET);
        w.sh("holdpen cleanup && holdpen undo box --redo").exits(1).says("already destroyed");
    }

    fn last_without_a_snapshot_names_the_newest_that_has_one(w) {
        let id = w.run("--snapshot --json", ": >new").ok().json()["sandboxId"].as_str().unwrap()[..8].to_owned();
        w.run("", "true").ok();
        w.sh("holdpen undo last").exits(1).says(&format!("so use {id}"));
        w.sh(&format!("holdpen undo {id} && ! test -e new")).ok();
    }

    fn diff_shows_the_project_first_and_sums_up_the_rest(w) {
        w.with_repository();
        w.sh("mkdir ~/.claude; echo node_modules >.git/info/exclude").ok();
        w.run("--profile claude-code", "mkdir -p ~/.claude/projects node_modules; for n in $(seq 30); do echo $n | tee node_modules/$n >~/.claude/projects/$n; done
            echo two >src/a; git commit -qam 'say two'").ok().says("and 1 git ref have changed");
        let text = w.sh("holdpen diff last").ok().says("branch main  (1 commit)").says(" say two").says("node_modules  (31 paths").says("/.claude/projects  (").out;
        assert!(text.starts_with("modified src/a\n") && text.lines().count() < 15, "{text}");
        w.sh("holdpen diff last ~/.claude --names").ok().says("projects/30");
    }

    fn sparse_files_stay_sparse(w) {
        w.sh("truncate -s 20G disk && echo data | dd of=disk bs=1M seek=9000 conv=notrunc status=none").ok();
        w.run("--snapshot", "rm disk").ok();
        w.sh("holdpen undo last >/dev/null && stat -c %s disk && dd if=disk bs=1M skip=9000 count=1 status=none | head -c 4").prints("21474836480\ndata");
        w.sh("test $(du -sck disk $STATE | tail -1 | cut -f1) -lt 4000").ok();
    }

    fn junk_that_is_too_large_to_keep_goes_after_a_warning(w) {
        furnish(w);
        let script = "export HOLDPEN_HOME=$OUT/state; holdpen run --snapshot -- sh -c 'head -c 30M /dev/urandom >junk; echo two >src/a' 2>/dev/null
            holdpen undo last && ! test -e junk && cat src/a && holdpen undo last --redo && cat src/a";
        w.with_mounts("mount -t tmpfs -o size=16m,mode=777 none $OUT", script).ok().says("too large to keep").says("\none\n").says("\ntwo");
    }

    fn a_snapshot_or_a_copy_that_is_killed_at_any_step_can_be_run_again(w) {
        furnish(w);
        w.sh("holdpen create box --allow-write $PWD").ok();
        for (words, check) in [("snapshot box", "holdpen diff box --json | grep -x '\\[\\]'"),
            ("cp src box:.", "holdpen exec box 'ls -A src | xargs; cat src/*; rm -r src' | xargs | grep -x 'a b one bee'")] {
            for nth in 1.. {
                w.write("fresh", format!("{nth}"));
                let killed = w.sh(&format!("strace -fqq -o /dev/null -e trace=/^rename -e inject=/^rename:signal=KILL:when={nth} holdpen {words}"));
                w.sh(&format!("holdpen {words} && {check}")).ok();
                if killed.status == 0 {
                    assert!(nth > 2);
                    break;
                }
            }
        }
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
