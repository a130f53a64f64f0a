//! `fork` of a stored sandbox.

use serde_json::json;

use crate::support::ISOLATIONS;
use crate::support::rpc::Rpc;

cases! {
    fn a_fork_has_the_files_and_the_policy_and_a_life_of_its_own(w) {
        for isolation in ISOLATIONS {
            w.sh(&format!("holdpen create box {isolation} --env WORD=hello --deny '**/.env' --allow-read $OUT")).ok();
            w.exec("box", "seq 9 >list; echo home >~/note").ok();
            w.exec("box --detach", "sleep 300").ok();
            w.sh("holdpen fork box twin && holdpen fork box twin").exits(1).says("exists already");
            w.exec("twin", "echo $WORD $(cat ~/note) $(ls $OUT); sed -i s/1/twin/ list; echo twin >~/note; ! touch .env").ok().prints("hello home secret");
            w.exec("box", "head -1 list; cat ~/note; sed -i s/9/box/ list").prints("1\nhome");
            w.sh("holdpen diff twin --names").prints("modified list");
            for _ in 0..2 {
                w.sh("holdpen apply twin").ok();
                w.exec("box", "grep -v [0-9] list").prints("twin\nbox");
                w.sh("holdpen undo box").ok();
                w.exec("box", "grep -v [0-9] list").prints("box");
            }
            w.sh("holdpen destroy box && holdpen apply twin").exits(1).says("its parent");
            w.exec("twin", "head -1 list").prints("twin");
            w.sh("holdpen destroy twin >/dev/null; ls $STATE/forks $STATE/sandboxes | grep -v :$ | xargs").prints("");
        }
    }

    fn an_apps_fork_has_its_own_python_and_its_owner(w) {
        let mut rpc = Rpc::start(w, "app");
        rpc.call("create", json!({ "sessionId": "first" })).unwrap();
        let root = rpc.call("fork", json!({ "sessionId": "first", "newSessionId": "box" })).unwrap()["rootPath"].clone();
        let ran = rpc.on_box("execute", json!({ "command": "python", "args": ["-c", "import sys; print(sys.prefix); open('new', 'w')"] })).unwrap();
        assert!(ran["stdout"].as_str().unwrap().starts_with(root.as_str().unwrap()), "{ran}");
        assert_eq!(rpc.on_box("diff", json!({ "fork": true })).unwrap()[0]["path"], "new");
        assert_eq!(rpc.on_box("apply", json!({})).unwrap()["applied"], json!(["new"]));
        rpc.on_box("snapshot", json!({ "name": "kept" })).unwrap();
        assert_eq!(rpc.on_box("snapshots", json!({})).unwrap()[0]["name"], "kept");
        rpc.on_box("deleteSnapshot", json!({ "name": "kept" })).unwrap();
        assert_eq!(rpc.on_box("snapshots", json!({})).unwrap(), json!([]));
        let mut stranger = Rpc::start(w, "stranger");
        assert_eq!(stranger.on_box("fork", json!({ "newSessionId": "stolen" })), Err("WORKSPACE_NOT_FOUND".into()));
    }
}
