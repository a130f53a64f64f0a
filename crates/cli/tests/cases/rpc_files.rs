//! The file methods, against links and FIFOs that a command has planted or is swapping.

use serde_json::json;

use crate::support::rpc::Rpc;
use crate::support::{SECRET, python};

cases! {
    fn planted_links_and_fifos_lead_nowhere_and_hang_nothing(w) {
        let mut rpc = Rpc::start(w, "rpc");
        rpc.on_box("create", json!({ "permissions": { "fileSystem": { "denied": ["**/.env"] } } })).unwrap();
        w.exec("box", "ln -s $OUT/secret file; ln -s $OUT folder; ln -s .. up; ln -s .env near; mkfifo fifo; echo own >own; ln -s own fine").ok();
        for path in ["file", "folder/secret", "up/env.json", "projects/../../x", "near"] {
            assert_eq!(rpc.on_box("readFile", json!({ "path": path })), Err("PERMISSION_DENIED".into()), "{path}");
            assert_eq!(rpc.on_box("writeFile", json!({ "path": path, "content": "x" })), Err("PERMISSION_DENIED".into()), "{path}");
        }
        assert!(rpc.on_box("readDir", json!({ "path": "folder" })).is_err());
        assert!(rpc.on_box("execute", json!({ "command": "true", "options": { "cwd": "folder/made" } })).is_err());
        assert!(rpc.on_box("readFile", json!({ "path": "fifo" })).is_err() && rpc.on_box("readDir", json!({ "path": "fifo" })).is_err());
        rpc.on_box("writeFile", json!({ "path": "fifo", "content": "x" })).unwrap();
        assert_eq!(rpc.on_box("readFile", json!({ "path": "fine" })).unwrap()["content"], "own\n");
        rpc.on_box("destroy", json!({})).unwrap();
        w.sh("ls $OUT; cat $OUT/secret").prints(&format!("secret\n{SECRET}"));
    }

    fn a_folder_that_is_being_swapped_for_a_link_leads_nowhere(w) {
        let mut rpc = Rpc::start(w, "rpc");
        rpc.on_box("create", json!({ "permissions": { "audit": "off", "monitor": "off" } })).unwrap();
        let swap = python(r#"
            import ctypes, os, time
            os.mkdir("a"); os.symlink("$OUT", "b"); open("a/secret", "w").write("own"); print("ready", flush=True)
            exchange, end = ctypes.CDLL(None).renameat2, time.time() + 200
            while time.time() < end: exchange(-100, b"a", -100, b"b", 2)"#);
        w.exec("box --detach", &swap).ok();
        crate::support::eventually("it swaps", || w.sh("holdpen logs box 1").out == "ready\n");
        let (mut reached, mut refused) = (0, 0);
        while reached < 100 || refused < 100 {
            match rpc.on_box("readFile", json!({ "path": "a/secret" })) {
                Ok(read) => {
                    assert_eq!(read["content"], "own");
                    reached += 1;
                }
                Err(_) => refused += 1,
            }
            let _ = rpc.on_box("writeFile", json!({ "path": "a/deep/new", "content": "x" }));
        }
        rpc.on_box("destroy", json!({ "force": true })).unwrap();
        w.sh("ls $OUT").prints("secret");
    }
}
