//! What the SDKs' processes and files rest on, under every backend and isolation.

use holdpen_model::bytes::Base64;
use serde_json::{Value, json};

use crate::support::rpc::Rpc;
use crate::support::{Wall, World, eventually};

fn with_box(w: &World) -> Rpc {
    w.sh("holdpen create box").ok();
    Rpc::start(w, "*")
}

fn encoded(text: &str) -> String {
    Base64(text.into()).to_string()
}

fn decoded(content: &Value) -> String {
    String::from_utf8(serde_json::from_value::<Base64>(content.clone()).unwrap().0).unwrap()
}

#[track_caller]
fn await_output(rpc: &mut Rpc, command: &Value, wanted: &str) {
    eventually(wanted, || {
        let output = rpc.on_box("readOutput", json!({ "commandId": command })).unwrap();
        let is_there = decoded(&output["stdout"]["content"]).contains(wanted);
        assert!(is_there || output["done"] == false, "{output}");
        is_there
    });
}

cases! {
    fn a_process_takes_input_a_terminal_and_signals(w) {
        let mut rpc = with_box(w);
        let spawn = |rpc: &mut Rpc, line: &str, mut options: Value| {
            options["shell"] = json!(true);
            rpc.on_box("spawn", json!({ "command": line, "options": options })).unwrap()["commandId"].clone()
        };
        let filter = spawn(&mut rpc, "tr a-z A-Z", json!({ "stdin": true }));
        rpc.on_box("writeInput", json!({ "commandId": filter, "content": encoded("fed"), "close": true })).unwrap();
        assert_eq!(rpc.on_box("wait", json!({ "commandId": filter })).unwrap()["stdout"], "FED");

        let line = "trap 'exit 7' USR1; stty size; read word; echo \"[$word]\"; stty size; while :; do sleep 0.05; done";
        let shell = spawn(&mut rpc, line, json!({ "terminal": { "rows": 11, "columns": 33 } }));
        await_output(&mut rpc, &shell, "11 33");
        rpc.on_box("resize", json!({ "commandId": shell, "rows": 22, "columns": 44 })).unwrap();
        rpc.on_box("writeInput", json!({ "commandId": shell, "content": encoded("typed\r") })).unwrap();
        await_output(&mut rpc, &shell, "[typed]\r\n22 44");
        rpc.on_box("kill", json!({ "commandId": shell, "signal": "SIGUSR1" })).unwrap();
        assert_eq!(rpc.on_box("wait", json!({ "commandId": shell })).unwrap()["exitCode"], 7);
    }

    fn file_methods_reach_what_a_command_does(w) {
        let mut rpc = with_box(w);
        rpc.on_box("mkdir", json!({ "path": "a" })).unwrap();
        let watch = rpc.on_box("watch", json!({ "path": "a" })).unwrap()["streamId"].clone();
        let upload = rpc.on_box("upload", json!({ "path": "~/sent" })).unwrap()["streamId"].clone();
        rpc.on_box("writeStream", json!({ "streamId": upload, "content": encoded("text"), "done": true })).unwrap();
        assert_eq!(rpc.on_box("execute", json!({ "command": "cat ~/sent", "options": { "shell": true } })).unwrap()["stdout"], "text");
        rpc.on_box("rename", json!({ "path": "~/sent", "newPath": "a/moved" })).unwrap();
        eventually("the watch tells", || decoded(&rpc.on_box("readStream", json!({ "streamId": watch })).unwrap()["content"]).contains("moved"));
        assert_eq!(rpc.on_box("listFiles", json!({ "path": "a" })).unwrap()["files"][0]["size"], 4);
        let mut download = |path: Value| {
            let stream = rpc.on_box("download", json!({ "path": path })).unwrap();
            rpc.on_box("readStream", stream).map(|piece| decoded(&piece["content"]))
        };
        assert_eq!(download(json!("a/moved")), Ok("text".into()));
        assert_eq!(download(json!("a")), Err("IS_A_DIRECTORY".into()));
        assert_eq!(download(json!(w.outside.join("secret"))).is_ok(), Wall::chosen() == Wall::None);
        rpc.on_box("remove", json!({ "path": "a", "recursive": true })).unwrap();
        assert_eq!(rpc.on_box("exists", json!({ "path": "a" })).unwrap()["exists"], false);
    }
}
