//! Where a secret's value comes from, and what stops a start.

use serde_json::json;

use crate::support::rpc::Rpc;
use crate::support::tls::{KEY, TlsServer, WITH_KEY};
use crate::support::{ISOLATIONS, eventually, quoted};

const SEND: &str = "curl -fsS -H \"X-Api-Key: $TOKEN\" https://api.test/";
const RULE: &str = "--allowed-hosts api.test --secret TOKEN@api.test";

cases! {
    fn a_secret_that_cannot_work_stops_the_start(w) {
        w.write(w.outside.join("two-lines"), "dummy-first\ndummy-second\n");
        w.write(w.outside.join("env"), "export KEY=dummy-first\n");
        w.write("values.toml", "permissions.secretValues.KEY = 'dummy-first'");
        for (flags, cause) in [
            ("--allowed-hosts api.test --secret UNSET@api.test", "UNSET is not set"),
            ("--secret KEY@api.test", "add --allowed-hosts api.test"),
            ("--allowed-hosts api.test:443 --secret KEY@api.test:8443", "which is not allowed"),
            ("--allowed-hosts '*' --secret 'KEY@*.github.io'", "anyone can have a host"),
            ("--allowed-hosts '*' --secret 'KEY@*'", "anyone can have a host"),
            ("--allowed-hosts api.test --secret KEY=dummy-first@api.test", "NAME@HOST"),
            ("--allowed-hosts api.test --secret KEY@api.test --env KEY=dummy-first", "would store"),
            ("--secret-file KEY=$OUT/two-lines", "for no host"),
            ("--allowed-hosts api.test --secret KEY@api.test --secret-file KEY=$OUT/two-lines", "one line"),
            ("--allowed-hosts api.test --secret KEY@api.test --secret-file KEY=$OUT/absent", "cannot read"),
            ("--allowed-hosts api.test --secret KEY@api.test --secret-file KEY=token", "move it out"),
            ("--allowed-hosts api.test --secret KEY@api.test --secret-command 'KEY=cat $OUT/two-lines; echo log in first >&2; false'", "log in first"),
            ("--allowed-hosts api.test --secret KEY@api.test --secret-command KEY=true", "empty"),
            ("--backend none --secret KEY@api.test", "no wall"),
            ("--allow-http api.test", "the methods"),
            ("--allow-http 'GET https://api.test/'", "scheme"),
            ("--deny-http 'GET api.test'", "/**"),
            ("--deny-http 'DELTE api.test/**'", "HTTP's own"),
            ("--deny-http 'DELETE api.test/{a,b}'", "not expanded"),
            ("--deny-http 'DELETE api.test/v1/:id'", "not expanded"),
            ("--allowed-hosts api.test --secret KEY@api.test --secret-command \"KEY=echo $KEY\"", "would be stored"),
            ("--allowed-hosts api.test --secret KEY@api.test --secret-file KEY=$KEY", "would be stored"),
            ("--allowed-hosts api.test --secret KEY@api.test --secret-command 'KEY=echo dummy-first'", "would be stored"),
            ("--allowed-hosts api.test --secret KEY@api.test --secret-file KEY=$OUT/env", "the value alone"),
            ("--policy values.toml", "secretFiles"),
            ("--hide-login", "no login"),
        ] {
            w.sh(&format!("env KEY={KEY} sh -c {}", quoted(&w.run_line(flags, "touch ran")))).exits(125).says(cause).lacks(KEY).lacks("dummy-first");
            assert!(!w.has("ran"));
        }
        w.sh(&format!("KEY={KEY} {}", w.run_line("--allowed-hosts '*.api.test' --secret 'KEY@*.api.test'", "true"))).ok().lacks("too short");
        w.sh("grep -rl dummy-first $STATE").exits(1);
        w.write("../token", "dummy12");
        w.sh(&w.run_line(&format!("{RULE} --secret-file TOKEN=../token"), "true")).ok().says("too short");
    }

    fn an_http_rule_that_can_have_no_effect_gets_a_warning(w) {
        for (rules, cause) in [
            ("--deny-http 'DELETE api.acme.tset/**'", "did you mean api.acme.test"),
            ("--allow-http 'GET acme.test/**'", "did you mean api.acme.test"),
            ("--allow-http 'GET api.acme.test/a/b' --deny-http '* api.acme.test/a/**'", "a denial always wins"),
        ] {
            w.sh(&w.run_line(&format!("--allowed-hosts api.acme.test {rules}"), "true")).ok().says(cause);
        }
        let fitting = "--allow-http 'GET api.acme.test/a' --deny-http 'PUT api.acme.test/**' --deny-http '* other.test/**'";
        w.sh(&w.run_line(&format!("--allowed-hosts api.acme.test {fitting}"), "true")).ok().lacks("no effect");
    }
}

network_cases! {
    fn a_file_gives_the_value_however_it_is_saved_and_is_closed_inside(w) {
        let server = TlsServer::start(w);
        let wide: Vec<u8> = format!("\u{feff}{KEY}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (text, isolation) in [(format!("\u{feff} {KEY}\r\n").into_bytes(), ISOLATIONS[0]), (wide, ISOLATIONS[1])] {
            w.write(w.outside.join("token"), text);
            server.run(&format!("{RULE} {isolation} --allow-read $OUT --secret-file TOKEN=$OUT/token"), &format!("{SEND} && ! cat {}/token", w.outside.display())).ok().lacks(KEY);
            assert_eq!(server.take_headers("x-api-key"), [KEY]);
        }
        server.run(WITH_KEY, &format!("{0} --compressed && curl -fsS --compressed https://api.test/", SEND.replace("TOKEN", "KEY"))).ok();
        let asked = server.take_headers("accept-encoding");
        assert!(asked[0] == "identity" && asked[1].contains("gzip"), "{asked:?}");
        w.sh(&format!("grep -rlF {KEY} $STATE")).exits(1);
    }

    fn a_command_gives_the_value_and_its_script_is_read_only_inside(w) {
        let server = TlsServer::start(w);
        w.write("get-token", "echo $KEY");
        w.write("policy.toml", "[permissions]\nsecrets = ['TOKEN@api.test']\nsecretCommands = ['TOKEN=sh ./get-token']\nnetwork.allowed = ['api.test']");
        for flags in [format!("{RULE} --secret-command 'TOKEN=sh ./get-token'"), "--policy policy.toml".into()] {
            server.run(&flags, &format!("{SEND} && ! echo changed >get-token")).ok().lacks(KEY);
            assert_eq!((server.take_headers("x-api-key"), w.read("get-token")), (vec![KEY.to_owned()], "echo $KEY".into()));
        }
    }

    fn an_app_gives_the_value_and_only_its_server_holds_it(w) {
        let server = TlsServer::start(w);
        let network = json!({ "allowed": ["api.test"], "hosts": ["api.test:127.0.0.1"] });
        let values = json!({ "TOKEN": KEY });
        let permissions = json!({ "network": network, "secrets": ["TOKEN@api.test"], "secretValues": values });
        let send = json!({ "command": "sh", "args": ["-c", SEND], "options": { "env": { "SSL_CERT_FILE": w.outside.join("ca.pem") } } });
        let mut app = Rpc::start(w, "app");
        assert!(!app.on_box("create", json!({ "permissions": permissions })).unwrap().to_string().contains(KEY));
        assert_eq!(app.on_box("execute", send.clone()).unwrap()["exitCode"], 0);
        let mut later = Rpc::start(w, "app");
        assert!(later.on_box("execute", send.clone()).is_err());
        later.on_box("allow", json!({ "permissions": { "secretValues": values } })).unwrap();
        assert_eq!(later.on_box("execute", send).unwrap()["exitCode"], 0);
        assert_eq!(server.take_headers("x-api-key"), [KEY; 2]);
        w.sh(&format!("grep -rlF {KEY} $STATE")).exits(1);
        later.on_box("destroy", json!({})).unwrap();
    }

    fn a_second_command_of_a_run_has_it_and_a_revoked_one_stops_at_once(w) {
        let server = TlsServer::start(w);
        let send = SEND.replace("TOKEN", "KEY");
        let script = format!("touch ready; until [ -e go ]; do sleep 0.05; done; {send}");
        let run = w.start(&server.line(&w.run_line(&format!("{WITH_KEY} {}", TlsServer::names()), &script)));
        eventually("it runs", || w.has("ready"));
        w.sh(&format!("holdpen exec last {}", quoted(&send))).ok();
        w.sh("holdpen revoke last --secret KEY@api.test && touch go").ok();
        run.finish().ok();
        let sent = server.take_headers("x-api-key");
        assert!(sent[0] == KEY && sent[1].starts_with("sk-holdpen"), "{sent:?}");
    }
}
