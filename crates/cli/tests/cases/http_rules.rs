//! `--allow-http`, `--deny-http`, and the profiles that only read.

use crate::secrets::raw;
use crate::support::network::Server;
use crate::support::tls::{KEY, TlsServer};
use crate::support::{ISOLATIONS, World, eventually, python, quoted};

const RULES: &str =
    "--allowed-hosts api.test --allow-http 'GET|POST api.test/v1/**' --deny-http '* api.test/v1/admin/**'";
const TRUSTING_NPM: &str = "--profile npm --env NPM_CONFIG_CAFILE=$OUT/ca.pem --allow-read $OUT/ca.pem";
const CURL: &str = "curl -sS --path-as-is --fail-with-body";

/// Has the server offer the package `@own/greet` beneath this address.
fn with_package(w: &World, host: &str, path: &str) {
    let version = serde_json::json!({ "name": "@own/greet", "version": "1.0.0", "dist": { "tarball": format!("https://{host}{path}/greet.tgz") } });
    let index = serde_json::json!({ "name": "@own/greet", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
    w.sh(&format!(
        r#"mkdir -p $OUT/files{path}/@own $OUT/package && cd $OUT && echo '{index}' >files{path}/@own/greet \
        && echo '{{"name":"@own/greet","version":"1.0.0"}}' >package/package.json && echo 'console.log("hello")' >package/index.js \
        && tar czf files{path}/greet.tgz package"#
    ))
    .ok();
    w.write("package.json", r#"{"name": "app", "version": "1.0.0"}"#);
}

network_cases! {
    fn only_the_listed_requests_pass_and_each_is_logged(w) {
        let server = TlsServer::start(w);
        for (isolation, how) in [(ISOLATIONS[0], "--http2 https"), (ISOLATIONS[1], "--http1.1 https"), (ISOLATIONS[0], "http")] {
            let flags = format!("{RULES} {isolation}");
            server.run(&flags, &format!("{CURL} -d body-text {how}://api.test/v1/a%2Fb?word=query-text")).ok();
            assert_eq!(server.take_lines(), ["POST /v1/a%2Fb?word=query-text"]);
            let logged = w.log("last --action request");
            let [sent, answered] = [0, 1].map(|index| &logged[index]["details"]);
            assert!(sent["operation"] == "send" && answered["method"] == "POST" && answered["path"] == "/v1/a%2Fb" && answered["status"] == 200);
            assert!(!format!("{logged:?}").contains("-text"));
            for (request, cause) in [
                ("-X PUT {}/v1/a", "--allow-http 'PUT api.test:"),
                ("{}/v2", "none fits"),
                ("{}/v1/ADMIN%2fx", "network.deniedHttp lists * api.test/v1/admin/**"),
                ("{}/v1/../v2", "holds `..`"),
                ("{}/v1/a%2f..%2f..%2fv2", "holds `..`"),
                ("-H 'X-HTTP-Method-Override: DELETE' {}/v1/a", "DELETE api.test"),
                ("-H 'X-Original-URL: /v2' {}/v1/a", "names another path"),
            ] {
                let ran = server.run(&flags, &format!("{CURL} {}", request.replace("{}", &format!("{how}://api.test")))).exits(22).says("403");
                assert!(ran.out.contains(cause) && ran.err.contains(cause), "{ran:?}");
            }
            server.run(&flags, &format!("curl -sSI {how}://api.test/v1/a")).ok().says("403");
            assert_eq!(server.take().len(), 0);
        }
    }

    fn what_cannot_be_read_in_one_way_is_refused(w) {
        let server = TlsServer::start(w);
        let start = "'POST /v1/a HTTP/1.1\\r\\nHost: api.test\\r\\n";
        for rest in [
            "Content-Length: 5\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n0\\r\\n\\r\\n'",
            "Content-Length: 1\\r\\nContent-Length: 2\\r\\n\\r\\nab'",
            "Host: api.test\\r\\n\\r\\n'",
            "X: ' + 'x' * 70000 + '\\r\\n\\r\\n'",
            "no header\\r\\n\\r\\n'",
        ] {
            server.run(RULES, &raw(&format!("{start}{rest}"))).says("HTTP/1.1 4");
            assert_eq!(w.log("last --denied").iter().filter(|entry| entry["details"]["operation"] == "request").count(), 1, "{rest}");
        }
        server.run(RULES, &raw("'CONNECT api.test:443 HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n'")).says("403");
        assert_eq!(server.take().len(), 0);
        server.run(RULES, &raw(&format!("{start}Connection: Upgrade\\r\\nUpgrade: h2c\\r\\n\\r\\n'"))).says("200 OK");
        assert_eq!(server.take_headers("upgrade"), [""]);

        let other = Server::start("127.0.0.1:22", |stream, note| note(&std::io::read_to_string(stream).unwrap_or_default()));
        let talk = python("import socket; s = socket.create_connection(('api.test', 22)); s.send(b'SSH-2.0-own\\r\\n'); s.shutdown(1); s.recv(99); exit(3)");
        server.run(RULES, &talk).fails().says("it is not HTTP");
        assert_eq!(other.seen(), "");
        server.run("--allowed-hosts api.test:443,api.test:22 --allow-http 'GET api.test:443/**'", &talk).exits(3);
        assert_eq!(other.seen(), "SSH-2.0-own\r\n");
    }

    fn why_ask_allow_and_learn_know_the_rules(w) {
        let server = TlsServer::start(w);
        let put = format!("holdpen exec box {}", quoted(&format!("{CURL} -X PUT https://api.test/v2/a")));
        server.sh(&format!("holdpen create box {RULES} {} --ask", TlsServer::names())).ok();
        w.sh("holdpen why box network:request 'GET https://api.test/v1/a?b=c'").ok().says("allowedHttp lists");
        w.sh("holdpen why box network:request 'GET api.test/v1/admin'").says("deniedHttp lists");
        w.sh("holdpen why box network:request 'PUT api.test/v2/a'").says("--allow-http 'PUT api.test:443/v2/a'");
        for (answer, status, sent) in [("deny", 22, 0), ("approve --once", 0, 1)] {
            let held = w.start(&server.line(&put));
            w.answer(answer, "network:request PUT api.test:443/v2/a");
            held.finish().exits(status);
            assert_eq!(server.take().len(), sent);
        }
        server.sh(&format!("holdpen revoke box --ask && holdpen allow box --allow-http 'PUT api.test/v2/*' && {put}")).ok();
        server.sh(&format!("holdpen revoke box --allow-http 'PUT api.test/v2/*' && {put}")).exits(22);
        w.sh("holdpen revoke box --allow-http 'GET|POST api.test/v1/**' && holdpen destroy box").ok().says("takes every request");

        server.sh(&format!("holdpen learn {RULES} {} -- {CURL} -X PUT https://api.test/v2/a", TlsServer::names())).ok();
        assert!(w.read("holdpen.toml").contains("PUT api.test:443/v2/a"));
        server.sh(&format!("holdpen run -- {CURL} -X PUT https://api.test/v2/a && holdpen run -- {CURL} https://api.test/v1/admin")).exits(22).says("deniedHttp");
    }

    fn a_rule_that_comes_while_a_command_runs_holds_at_once(w) {
        let server = TlsServer::start(w);
        for (flags, cause) in [("", "start it again"), (RULES, "deniedHttp")] {
            let script = format!("curl -sSN https://api.test/events >first; {CURL} https://api.test/v1/late");
            let flags = format!("--allowed-hosts api.test {} {flags} {}", TlsServer::names(), if flags.is_empty() { "" } else { "--allow-http 'GET api.test/events'" });
            let run = w.start(&server.line(&w.run_line(&flags, &script)));
            eventually("it streams", || w.has("first") && w.read("first").contains("one"));
            w.sh("holdpen allow last --deny-http '* api.test/v1/late'; rm first").ok();
            run.finish().fails().says(cause);
            assert_eq!(server.take_lines(), ["GET /events"]);
        }
    }

    fn npm_installs_and_cannot_publish(w) {
        let server = TlsServer::start(w);
        with_package(w, "registry.npmjs.org", "");
        w.write(".npmrc", "//registry.npmjs.org/:_authToken=stranger\n");
        for isolation in ISOLATIONS {
            server.run(&format!("--profile npm:read {isolation}"), "rm -rf node_modules package-lock.json; npm install --cache $(mktemp -d) @own/greet && node -r @own/greet -e 0").ok().says("hello");
            assert!(server.take_lines().contains(&"GET /@own%2fgreet".into()));
            server.run(&format!("--profile npm:read {isolation}"), "npm publish").fails().says("E403").says("--allow-http 'PUT registry.npmjs.org:443/app'");
            assert!(server.take_lines().iter().all(|line| line.starts_with("GET")));
        }
        w.write("empty.toml", "permissions.network.allowedHttp = []");
        server.run("--profile npm:read --policy empty.toml", "npm publish").fails().says("E403");
        server.run(TRUSTING_NPM, "npm publish").ok();
        assert!(server.take_lines().contains(&"PUT /app".into()));
    }

    fn a_private_registrys_login_is_added_outside_and_only_for_reading(w) {
        let server = TlsServer::start(w);
        with_package(w, "api.test", "/private/npm");
        w.write("../.npmrc", "@own:registry=https://api.test/private/npm/\n//api.test/private/npm/:_authToken=${KEY}\n");
        let install = "npm install --no-audit --cache $(mktemp -d) @own/greet && node -r @own/greet -e 0 && env && cat /etc/npmrc";
        server.run(TRUSTING_NPM, install).fails().says("E401");
        server.run("--profile npm:read", install).ok().says("hello").lacks(KEY);
        server.take();
        server.run("--profile npm:read", &format!("{CURL} https://api.test/; {CURL} -X PUT https://api.test/private/npm/app")).exits(22);
        assert_eq!(server.take_headers("authorization"), [""]);

        w.with_wheel();
        w.sh("mkdir -p $OUT/files/private/pypi/simple/greet ~/.pip && mv *.whl $OUT/files/private/pypi && cd $OUT/files/private/pypi && echo \"<a href='../../$(echo *.whl)'>$(echo *.whl)</a>\" >simple/greet/index.html").ok();
        for (login, netrc) in [(format!("me:{KEY}@"), String::new()), (String::new(), format!("machine api.test\n login me\n password {KEY}\n"))] {
            w.write("../.pip/pip.conf", format!("[global]\nindex-url = https://{login}api.test/private/pypi/simple\n"));
            w.write("../.netrc", netrc);
            server.run("--profile pypi:read", "python3 -m pip download -q --no-cache-dir --disable-pip-version-check greet && rm greet*.whl && cat /etc/pip.conf").ok().lacks(KEY);
        }
    }

    fn git_clones_from_github_and_cannot_push(w) {
        let server = TlsServer::start(w);
        server.with_repositories();
        let push = format!("git commit -qm two --allow-empty && git push https://me:{KEY}@github.com/me/one.git main");
        for isolation in ISOLATIONS {
            server.run(&format!("--profile github:read {isolation}"), "cd $(mktemp -d); git clone -q https://github.com/me/one.git copy && cat copy/src/a").prints("one");
            server.run(&format!("--profile github:read {isolation}"), &push).fails().says("403").says("git-receive-pack");
            w.sh("git -C $OUT/repositories/me/one.git log -1 --format=%s main").prints("one");
        }
        server.run("--profile github --env GIT_SSL_CAINFO=$OUT/ca.pem --allow-read $OUT/ca.pem", &push).ok();
    }
}
