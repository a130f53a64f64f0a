//! Who may use a server, what each sees, and clients that misbehave.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::json;

use crate::support::rpc::{Rpc, request};
use crate::support::{eventually, python, quoted};

cases! {
    fn bad_messages_get_errors_and_the_server_goes_on(w) {
        let mut rpc = Rpc::start(w, "rpc");
        let bad: [(Vec<u8>, i32); 9] = [
            (b"{not json".into(), -32700),
            (b"\xff\xfe".into(), -32700),
            ("[".repeat(100_000).into(), -32700),
            (b"[]".into(), -32600),
            (br#"{"id": 1, "method": "sandbox:list"}"#.into(), -32600),
            (vec![b'x'; (64 << 20) + 10], -32600),
            (request("lst", json!({})).into(), -32601),
            (request("create", json!({ "sessionId": 5 })).into(), -32602),
            (request("create", json!("box")).into(), -32602),
        ];
        for (message, code) in bad {
            assert_eq!(rpc.exchange(message)["error"]["code"], code);
        }
        let batch = rpc.exchange(format!("\u{feff}[{}, 7]\r", request("list", json!(null))));
        assert_eq!([&batch[0]["result"], &batch[1]["error"]["code"]], [&json!([]), &json!(-32600)]);
        w.sh(&format!("echo {} | holdpen serve --stdio", quoted(&request("status", json!({}))))).ok().says("activeWorkspaces");
    }

    fn long_output_is_cut_and_says_so(w) {
        let mut rpc = Rpc::start(w, "rpc");
        rpc.on_box("create", json!({})).unwrap();
        let result = rpc.on_box("execute", json!({ "command": "sh", "args": ["-c", "yes 1234567 | head -c 17M; echo end >&2"] })).unwrap();
        assert_eq!((result["stdout"].as_str().unwrap().len(), &result["truncated"], &result["stderr"]), (16 << 20, &json!(true), &json!("end\n")));
    }

    fn a_server_sees_only_its_owners_sandboxes(w) {
        w.sh("holdpen create mine").ok();
        let (mut one, mut other) = (Rpc::start(w, "one"), Rpc::start(w, "other"));
        let id = one.on_box("create", json!({})).unwrap()["id"].clone();
        let request = one.on_box("checkPermission", json!({ "type": "network:access", "target": "a.test" })).unwrap()["requestId"].clone();
        assert_eq!([other.call("list", json!({})), other.call("getPendingPermissions", json!({}))], [Ok(json!([])), Ok(json!([]))]);
        assert_eq!(other.call("destroy", json!({ "sessionId": id })), Err("WORKSPACE_NOT_FOUND".into()));
        assert!(other.call("approvePermission", json!({ "requestId": request })).is_err());
        assert_eq!(other.call("cleanup", json!({ "all": true })).unwrap()["deletedCount"], 0);
        assert_eq!(Rpc::start(w, "*").call("list", json!({})).unwrap().as_array().unwrap().len(), 2);
        drop(one);
        assert_eq!(Rpc::start(w, "one").call("cleanup", json!({ "all": true })).unwrap()["deletedCount"], 1);
        w.sh("holdpen list --active").says("mine").lacks("box");
    }

    fn the_socket_is_its_users_alone_and_no_sandboxs(w) {
        let _server = w.start("holdpen serve --socket rpc.sock");
        w.wait_for("rpc.sock");
        w.sh("stat -c %a rpc.sock").prints("600");
        w.sh("holdpen serve --socket rpc.sock").exits(1).says("stop the server");
        let client = python(&format!("
            import socket
            s = socket.socket(socket.AF_UNIX); s.connect('rpc.sock'); s.send(b'{}\\n'); assert s.recv(99)", request("list", json!({}))));
        w.sh(&client).ok();
        w.run("", &client).fails().says("host socket not allowed");
        w.run("--allow-socket rpc.sock", &client).fails().lacks("holdpen:");
    }

    fn a_client_that_stops_reading_stalls_no_other_and_loses_nothing(w) {
        let _server = w.start("holdpen serve --socket rpc.sock");
        crate::support::eventually("it listens", || w.sh(&crate::support::python("import socket; socket.socket(socket.AF_UNIX).connect('rpc.sock')")).status == 0);
        let connect = || {
            let as_user = move |path| {
                rustix::thread::set_thread_res_uid(None, rustix::process::Uid::from_raw(w.user), None).unwrap();
                UnixStream::connect(path).unwrap()
            };
            std::thread::scope(|scope| scope.spawn(|| as_user(w.project.join("rpc.sock"))).join().unwrap())
        };
        let call = |mut stream: &UnixStream, method, params| {
            writeln!(stream, "{}", request(method, params)).unwrap();
            BufReader::new(stream).lines().next().unwrap().unwrap()
        };
        let flood = |size: &str| json!({ "sessionId": "box", "command": "sh", "args": ["-c", format!("yes 1234567 | head -c {size}")] });
        let (deaf, other) = (connect(), connect());
        call(&deaf, "create", json!({ "sessionId": "box" }));
        call(&deaf, "subscribe", json!({}));
        writeln!(&deaf, "{}", request("execute", flood("30M"))).unwrap();
        assert!(call(&other, "execute", flood("80M")).contains(r#""exitCode":0"#));
        drop(deaf);
        eventually("its command has ended", || !w.sh("holdpen ps box").out.contains("running"));
        assert!(call(&other, "info", json!({ "sessionId": "box" })).contains("rootPath"));
    }

    fn the_library_example_runs(w) {
        let example = std::path::Path::new(env!("CARGO_BIN_EXE_holdpen")).with_file_name("examples/embed");
        w.as_tester(&format!("cp {} .", example.display())).ok();
        w.sh("./embed").prints("hello from inside");
        w.sh("PATH=/usr/bin ./embed").fails().says("HOLDPEN_BIN");
    }
}

network_cases! {
    fn http_needs_the_token_and_checks_host_and_origin(w) {
        let _server = w.start("env HOLDPEN_TOKEN=dummy holdpen serve --listen 127.0.0.1:7000");
        let curl = |flags: &str| format!("curl -s -o /dev/null -w '%{{http_code}}' {flags} 127.0.0.1:7000/rpc");
        let (call, token) = (format!("-d {}", quoted(&request("list", json!({})))), "-H 'Authorization: Bearer dummy'");
        eventually("it listens", || w.sh(&curl(&call)).status == 0);
        let upgrade = "-H 'Connection: upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' -H 'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=='";
        w.sh("head -c 65M /dev/zero >big").ok();
        for (flags, status) in [
            (format!("{call} {token}"), "200"),
            (format!("{call} {token} -H 'Origin: http://127.0.0.1:7000'"), "200"),
            (call.clone(), "401"),
            (format!("{call} -H 'Authorization: Bearer dumm'"), "401"),
            (upgrade.into(), "401"),
            (format!("{call} {token} -H 'Host: evil.test:7000'"), "403"),
            (format!("{call} {token} -H 'Origin: http://127.0.0.1:7001'"), "403"),
            (format!("{upgrade} {token} -H 'Origin: null'"), "403"),
            (format!("--data-binary @big {token}"), "413"),
        ] {
            assert_eq!(w.sh(&curl(&flags)).out, status, "{flags}");
        }
        assert_eq!(w.run("", &curl(&format!("{call} {token}"))).fails().out, "000");
        w.sh("holdpen serve --listen 0.0.0.0:7001").exits(1).says("loopback only");
    }
}
