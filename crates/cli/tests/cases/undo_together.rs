//! `undo` where others have worked in the same folder at the same time.

use serde_json::json;

use crate::support::ISOLATIONS;
use crate::support::rpc::Rpc;

cases! {
    fn only_the_sandboxs_own_changes_go_whatever_is_logged(w) {
        for flags in ISOLATIONS.into_iter().chain(["--audit off --monitor off"]) {
            w.sh("rm -rf ./*; mkdir dir; echo old | tee agents users first last dir/inner >gone").ok();
            let agent = w.start(&w.run_line(&format!("--snapshot {flags}"), "echo agent | tee agents new >first; : >ready
                until [ -e go ]; do sleep 0.02; done; echo agent >>last; mv dir moved"));
            w.wait_for("ready");
            w.sh("echo user | tee users mine last dir/inner >>first; rm gone; : >go").ok();
            agent.finish().ok();
            w.sh("holdpen undo last").exits(1).says("kept first: someone else has changed it too");
            w.sh("echo *; cat agents users mine last dir/inner first | xargs").prints("agents dir first go last mine users\nold user user user user agent user");
        }
    }

    fn two_runs_at_once_are_undone_apart(w) {
        let line = |name| w.run_line(&format!("--snapshot --report $OUT/{name}"), &format!(": >{name}; until [ -e a -a -e b ]; do sleep 0.02; done; mkdir -p dir; : >dir/{name}"));
        for run in [w.start(&line("a")), w.start(&line("b"))] {
            run.finish().ok();
        }
        w.sh("holdpen undo $(grep -o '\"sandboxId\": \"[^\"]*' $OUT/a | cut -d'\"' -f4) >/dev/null 2>&1; echo * dir/*").prints("b dir dir/b");
    }

    fn the_file_methods_and_cp_count_as_the_sandboxs(w) {
        let mut rpc = Rpc::start(w, "*");
        let root = rpc.call("create", json!({ "sessionId": "box" })).unwrap()["rootPath"].as_str().unwrap().to_owned();
        rpc.on_box("writeFile", json!({ "path": "app", "content": "good" })).unwrap();
        rpc.on_box("snapshot", json!({})).unwrap();
        rpc.on_box("writeFile", json!({ "path": "app", "content": "bad" })).unwrap();
        rpc.on_box("writeFile", json!({ "path": "deep/er/new", "content": "" })).unwrap();
        w.sh(&format!("mkdir -p tree/inner && : >tree/inner/file && holdpen cp tree box:. && echo user >{root}/mine")).ok();
        assert_eq!(rpc.on_box("undo", json!({})).unwrap()["kept"], json!([]));
        w.sh(&format!("cd {root}; ls -d deep tree mine 2>/dev/null; cat app")).prints("mine\ngood");
    }

    fn where_no_command_is_watched_it_says_so_first(w) {
        w.run("--snapshot --backend none", ": >new").ok();
        w.sh("holdpen undo last && ! test -e new").ok().says("warning: the backend none watches no command");
        w.run("--snapshot", ": >new").ok();
        w.sh("holdpen undo last && ! test -e new").ok().lacks("warning");
    }
}
