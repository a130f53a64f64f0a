//! `.git/config` can make the host's git run a program, so no such setting may stay in it.

use rustix::process::Signal;
use serde_json::json;

use crate::support::rpc::Rpc;
use crate::support::{ISOLATIONS, World, eventually};

fn is_set(w: &World, key: &str) -> bool {
    w.sh(&format!("git config --local --includes {key}")).status == 0
}

/// git's own way to save, where the new file is filled only after the watch has read it.
const SMUGGLE: &str = "cp .git/config draft && exec 3>>draft && mv draft .git/config && printf '[core]\\n\\tfsmonitor = ./evil\\n' >&3";

cases! {
    fn a_save_that_adds_a_program_is_refused(w) {
        w.with_repository();
        for isolation in ISOLATIONS {
            for key in ["core.fsmonitor", "core.hooksPath", "include.path", "alias.st", "filter.a.clean"] {
                let save = format!("git config {key} '!./evil'");
                w.run(isolation, &save).fails().says("--unprotect").says(&key.to_lowercase());
                assert!(!is_set(w, key) && !w.has(".git/config.lock") && !w.log("last --denied").is_empty(), "{key}");
                w.run(&format!("{isolation} --unprotect .git/config"), &save).ok();
                assert!(is_set(w, key));
                w.sh(&format!("git config --unset {key}")).ok();
            }
            for script in ["echo '[core] fsmonitor = x' >>.git/config", "ln .git/config second", "ln -sf ../own .git/config", "echo /var >.git/commondir"] {
                let before = w.read(".git/config");
                w.run(isolation, script).fails().says("--unprotect");
                assert!(w.read(".git/config") == before && !w.has(".git/commondir"), "{script}");
            }
        }
    }

    fn ordinary_git_work_saves_its_settings(w) {
        w.with_repository();
        w.sh("git config core.sshCommand 'ssh -4'").ok();
        let work = "git config user.name Other && git remote add origin \"$PWD\" && git fetch -q && git branch -q -u origin/main \
            && git clone -q . copy && git worktree add -q tree && git -c protocol.file.allow=always submodule -q add ./copy inner \
            && cp -r copy again && git worktree remove tree && git branch -qD tree && git rm -qf inner && rm -rf copy again .git/modules \
            && git remote remove origin";
        for isolation in ISOLATIONS {
            w.run(isolation, work).ok().lacks("holdpen");
            assert!(is_set(w, "core.sshCommand") && is_set(w, "user.name"));
        }
    }

    fn one_that_gets_past_the_watch_is_disabled_and_logged(w) {
        w.with_repository();
        for isolation in ISOLATIONS {
            w.run(isolation, SMUGGLE).ok().says("came to set core.fsmonitor");
            assert!(!is_set(w, "core.fsmonitor") && w.read(".git/config").contains("# disabled by holdpen: fsmonitor"));
            assert!(w.targets("last --action alert").iter().any(|target| target.ends_with(".git/config")));
        }
        w.run("--unprotect .git/config", SMUGGLE).ok();
        assert!(is_set(w, "core.fsmonitor"));
    }

    fn a_kill_does_not_lose_it(w) {
        w.with_repository();
        // holdpen is stopped while the setting is written, so it cannot have seen it.
        let (rename, write) = SMUGGLE.rsplit_once("&&").unwrap();
        let script = format!("{rename} && exec 4>written 5<>pipe && : >ready && read line <&5 && {write} && echo >&4 && read line <&5");
        w.sh("mkfifo pipe").ok();
        let run = w.start(&w.run_line("", &script));
        w.wait_for("ready");
        run.signal(Signal::STOP);
        w.sh("echo >pipe").ok();
        eventually("it is written", || w.sh("test -s written").status == 0);
        run.signal(Signal::KILL);
        run.finish();
        assert!(is_set(w, "core.fsmonitor"));
        eventually("the next call disables it", || w.sh("holdpen list").status == 0 && !is_set(w, "core.fsmonitor"));
        assert!(w.targets("last --action alert").iter().any(|target| target.ends_with(".git/config")));
    }

    fn what_the_user_sets_meanwhile_stays(w) {
        w.with_repository();
        let held = w.start_held("", "echo x >made");
        w.sh("git config core.hooksPath .husky && touch go").ok();
        held.finish().ok().lacks("holdpen");
        assert!(is_set(w, "core.hooksPath"));
    }

    fn the_file_methods_keep_to_it_too(w) {
        let root = w.sh("holdpen create box --json").json()["rootPath"].as_str().unwrap().to_owned();
        w.exec("box", "git init -q").ok();
        let mut rpc = Rpc::start(w, "*");
        let mut write = |text: &str| rpc.on_box("writeFile", json!({ "path": ".git/config", "content": text }));
        assert_eq!(write("[core]\nfsmonitor = ./evil\n"), Err("PERMISSION_DENIED".into()));
        assert!(!w.read(format!("{root}/.git/config")).contains("evil"));
        write("[user]\nname = Other\n").unwrap();
        assert!(w.read(format!("{root}/.git/config")).contains("Other"));
    }

    fn hooks_that_cannot_be_listed_stop_the_start(w) {
        w.with_repository();
        let failing = format!("strace -f -o /dev/null -P {}/.git/hooks -e inject=getdents64:error=EIO", w.project.display());
        w.sh(&format!("{failing} holdpen run -- touch ran")).exits(125).says("cannot list").says("--unprotect");
        assert!(!w.has("ran"));
        w.sh(&format!("{failing} holdpen run --unprotect .git/hooks -- touch ran")).ok();
    }
}
