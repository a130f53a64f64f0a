//! For each permission type: a no leaves it impossible, and a yes makes it possible.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::support::network::Server;
use crate::support::rpc::Rpc;
use crate::support::{SECRET, World, python};

/// `happened` is a line for the host, which succeeds once the script has had its effect.
fn is_held(w: &World, flags: &str, script: &str, request: &str, happened: &str) {
    let denied = w.start(&w.run_line(flags, script));
    w.answer("deny", request);
    denied.finish().fails().says("holdpen: ");
    w.sh(happened).fails();
    let approved = w.start(&w.run_line(flags, script));
    let id = w.request(request);
    w.sh(happened).fails();
    w.sh(&format!("holdpen approve {id}")).ok();
    approved.finish().ok();
    w.sh(happened).ok();
}

cases! {
    fn file_read(w) {
        is_held(w, "--ask", "cat $OUT/secret >copy", "file:read $OUT/secret", "test -s copy");
        w.write("own", "text");
        is_held(w, "--ask=file:read", "cat own >other", &format!("file:read {}/own", w.project.display()), "test -s other");
    }

    fn file_write(w) {
        w.write("own", "text");
        is_held(w, "--ask", "echo more >>$OUT/secret", "file:write $OUT/secret", "grep more $OUT/secret");
        is_held(w, "--ask", "cp own $OUT/new && [ $(ls $OUT) = new ]", "file:write $OUT/new", "cmp own $OUT/new && test -O $OUT/new");
        is_held(w, "--ask", "mkdir $OUT/made && cp own $OUT/made", "file:write $OUT/made", "cmp own $OUT/made/own");
        is_held(w, "--ask --allow-read $OUT", "cd $OUT && echo x >beside", "file:write $OUT/beside", "test -s $OUT/beside");
        is_held(w, "--ask --allow-read own", "echo more >>own", &format!("file:write {}/own", w.project.display()), "grep more own");
        is_held(w, "--ask=file:write", "echo x >mine", &format!("file:write {}/mine", w.project.display()), "test -e mine");
    }

    fn file_delete(w) {
        w.write("own", "text");
        is_held(w, "--ask=file:delete", "rm own", &format!("file:delete {}/own", w.project.display()), "! test -e own");
        is_held(w, "--ask", &python("import os; os.remove('$OUT/secret')"), "file:delete $OUT/secret", "! test -e $OUT/secret");
        w.sh("touch $OUT/other").ok();
        let run = w.start(&w.run_line("--ask", "rm $OUT/other && ! test -e $OUT/other"));
        w.answer("approve", "file:read $OUT/other");
        w.answer("approve", "file:delete $OUT/other");
        run.finish().ok();
        assert!(!w.has(w.outside.join("other")));
    }

    fn command_execute(w) {
        // What an approved program starts is not asked about again.
        is_held(w, "--ask=command:execute", "env touch made; exit $?", "command:execute env touch made", "test -e made");
        w.sh("holdpen create box --ask=command:execute --allow-write .").ok();
        let path = w.project.join("stored");
        for (how, status) in [("deny", 125), ("approve", 0)] {
            let exec = w.start(&format!("holdpen exec box -- env touch {}", path.display()));
            w.answer(how, &format!("command:execute env touch {}", path.display()));
            exec.finish().exits(status);
            assert_eq!(w.has("stored"), status == 0);
        }
        let exec = w.start("holdpen exec box -- env touch other");
        w.request("command:execute env touch other");
        exec.signal(rustix::process::Signal::TERM);
        crate::support::eventually("its request has gone", || w.pending().is_empty());
    }

    fn package_install_npm(w) {
        w.with_npm_project();
        let request = "package:install:npm ./greet-1.0.0.tgz";
        is_held(w, "--ask=package:install:npm", "npm install --offline --no-update-notifier ./greet-1.0.0.tgz", request, "test -e node_modules/greet");
    }

    fn package_install_python(w) {
        w.with_wheel();
        w.sh("python3 -m venv venv").ok();
        let (script, request) = ("venv/bin/pip install --disable-pip-version-check greet*.whl", "package:install:python greet-1.0-py3-none-any.whl");
        is_held(w, "--ask=package:install:python", script, request, "venv/bin/python -m greet");
    }

    fn package_install_system(w) {
        w.sh("mkdir -p greet/DEBIAN root && touch greet/hello && chmod -R 755 greet && printf \
              'Package: greet\\nVersion: 1\\nArchitecture: all\\nMaintainer: -\\nDescription: -\\n' >greet/DEBIAN/control \
              && dpkg-deb --build greet").ok();
        let install = "dpkg --force-not-root,bad-path --root=root --log=log -i greet.deb";
        w.run("--audit off", install).fails().says("Permission denied: package install");
        w.sh(&format!("holdpen run -- {install}")).exits(125).says("Permission denied: package install");
        is_held(w, "--ask", install, "package:install:system greet.deb", "test -e root/hello");
    }

    fn a_check_agrees_with_the_wall_before_and_after_approvals(w) {
        const PATHS: [&str; 6] = ["a", "a/f", "a/b", "a/b/f", "a/b/.env", "c/f"];
        let path = || prop::sample::select(&PATHS[..]).prop_map(|path| format!("{}/{path}", w.outside.display()));
        let paths = |most| prop::collection::vec(path(), 0..most);
        let kind = prop::sample::select(vec!["file:read", "file:write", "file:delete"]);
        let cases = (paths(2), paths(2), paths(2), any::<bool>(), prop::collection::vec(kind.clone(), 0..2), prop::collection::vec((kind, path()), 0..5));
        let probes = [("file:read", "(: <$0)"), ("file:write", "(: >>$0)"), ("file:delete", "unlink $0")];
        let config = Config { cases: 20, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 20, ..Config::default() };
        TestRunner::new(config).run(&cases, |(read, write, mut denied, has_glob, ask, approvals)| {
            w.sh("holdpen destroy box; cd $OUT && mkdir -p a/b c && touch a/f a/b/f a/b/.env c/f").ok();
            denied.extend(has_glob.then(|| "**/.env".into()));
            let mut rpc = Rpc::start(w, "rpc");
            let files = json!({ "read": read, "write": write, "denied": denied });
            rpc.on_box("create", json!({ "ask": ask, "askTimeout": 1, "permissions": { "fileSystem": files } })).unwrap();
            for (kind, target) in approvals {
                if let Some(id) = rpc.on_box("checkPermission", json!({ "type": kind, "target": target })).unwrap().get("requestId") {
                    rpc.call("approvePermission", json!({ "requestId": id })).unwrap();
                    let again = rpc.on_box("checkPermission", json!({ "type": kind, "target": target })).unwrap();
                    // An approved path that is held by its type too needs no second yes.
                    prop_assert_eq!(&again["allowed"], true, "{} {}: {}", kind, target, again);
                }
            }
            for (file, (kind, probe)) in ["a/f", "a/b/f", "a/b/.env", "c/f"].iter().flat_map(|file| probes.map(|probe| (file, probe))) {
                let target = w.outside.join(file);
                let check = rpc.on_box("checkPermission", json!({ "type": kind, "target": target })).unwrap();
                let tried = rpc.on_box("execute", json!({ "command": "sh", "args": ["-c", probe, target] })).unwrap();
                prop_assert!(check["allowed"] == (tried["exitCode"] == 0), "{} {}: {} but {}", kind, file, check, tried);
            }
            Ok(())
        }).unwrap();
    }

    fn a_secret_in_a_request_stays_out_of_the_log_and_the_policy(w) {
        w.sh(&format!("holdpen create box --ask=command:execute --env TOKEN={SECRET}")).ok();
        let exec = w.start(&format!("holdpen exec box -- test {SECRET}"));
        w.answer("approve", "command:execute test ${TOKEN}");
        exec.finish().ok();
        w.sh("holdpen audit box --json; holdpen info box --json; cat $STATE/holdpen.db*").lacks(SECRET);
    }
}

network_cases! {
    fn network_access(w) {
        let server = Server::http("127.0.0.1:80", "pong");
        is_held(w, "--ask --add-host api.test:127.0.0.1", "curl -sS api.test >got", "network:access api.test:80", "test -s got");
        assert_eq!(server.connections(), 1);
        w.run("--ask --add-host api.test:127.0.0.1 --denied-hosts '*.test'", "curl api.test").fails().says("Network blocked");
        assert!(w.log("last --action approval").is_empty() && server.connections() == 1);
    }

    fn network_download(w) {
        let server = Server::http("127.0.0.1:80", "pong");
        let flags = "--ask=network:download --allowed-hosts api.test --add-host api.test:127.0.0.1";
        is_held(w, flags, "curl -sS api.test >got", "network:download api.test:80", "test -s got");

        let mut rpc = Rpc::start(w, "rpc");
        rpc.on_box("create", json!({ "permissions": { "network": { "hosts": ["api.test:127.0.0.1"] } } })).unwrap();
        let fetch = |rpc: &mut Rpc| rpc.on_box("execute", json!({ "command": "curl", "args": ["api.test"] })).unwrap()["stdout"].clone();
        for (answer, once, outputs) in [("deny", None, ["", ""]), ("approve", Some(true), ["pong", ""]), ("approve", None, ["pong", "pong"])] {
            let check = rpc.on_box("checkPermission", json!({ "type": "network:download", "target": "http://api.test/a.zip" })).unwrap();
            let mut params = json!({ "requestId": check["requestId"] });
            once.into_iter().for_each(|once| params["once"] = json!(once));
            rpc.call(&format!("{answer}Permission"), params).unwrap();
            assert_eq!([fetch(&mut rpc), fetch(&mut rpc)], outputs);
        }
        assert_eq!(server.connections(), 4);
    }
}
