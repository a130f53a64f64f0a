//! A command uses a key that it never sees.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::support::network::Server;
use crate::support::tls::{KEY, TlsServer, WITH_KEY};
use crate::support::{ISOLATIONS, eventually, python, quoted};

const CURL: &str = "curl -sS -H \"Authorization: Bearer $KEY\"";

/// Sends these bytes to `api.test` within TLS, and prints the reply.
pub fn raw(bytes: &str) -> String {
    python(&format!(
        "import os, socket, ssl
tls = ssl.create_default_context().wrap_socket(socket.create_connection(('api.test', 443)), server_hostname='api.test')
tls.sendall(({bytes}).encode())
print(tls.recv(9999).decode())"
    ))
}

network_cases! {
    fn the_host_gets_the_value_and_nothing_else_holds_it(w) {
        let server = TlsServer::start(w);
        for isolation in ISOLATIONS {
            let search = "{ env; cat /proc/[0-9]*/environ /etc/holdpen/* $SSL_CERT_FILE; grep -rsh RealVal ~ $TMPDIR . ; } 2>/dev/null | tr -d '\\0'";
            let script = format!("echo $KEY; {CURL} -i --http1.1 https://api.test/echo; {CURL} -i --http2 https://api.test/echo?page=7; curl -sS -u me:$KEY https://api.test/echo; {search}; true");
            let line = w.run_line(&format!("{} {WITH_KEY} {isolation} --snapshot", TlsServer::names()), &script);
            let ran = server.sh(&format!("HOLDPEN_LOG=debug {line}")).ok().lacks(&KEY[3..]).lacks("PRIVATE KEY");
            let placeholder = ran.out.lines().next().unwrap().to_owned();
            assert!(placeholder.len() == KEY.len() && placeholder.starts_with("sk-holdpen"));
            let basic = |key: &str| format!("Basic {}", w.sh(&format!("printf me:{key} | base64")).out.trim());
            ran.says(&format!("x-echo: Bearer {placeholder}")).says(&format!("Bearer {placeholder} /echo?page=7")).says("HTTP/2 200").says(&basic(&placeholder));
            assert_eq!(server.take_headers("authorization"), [format!("Bearer {KEY}"), format!("Bearer {KEY}"), basic(KEY)]);
            let logged = w.log("last --action request");
            assert!(logged.len() == 3 && logged.iter().all(|entry| entry["target"] == "GET api.test:443/echo" && entry["details"]["status"] == 200 && entry["details"]["secrets"][0] == "KEY"), "{logged:?}");
        }
        server.sh(&format!("export HOLDPEN_LOG=debug; holdpen create box {WITH_KEY} {} && holdpen exec box {}", TlsServer::names(), quoted(&format!("{CURL} https://api.test/echo >reply")))).ok();
        assert_eq!(server.take_headers("authorization"), [format!("Bearer {KEY}")]);
        w.sh("holdpen info box; holdpen audit box --format jsonl; cat $STATE/sandboxes/*/supervisor.log").ok().says("KEY@api.test").says("the interceptor").lacks(&KEY[3..]);
        w.sh(&format!("grep -rlF {} $STATE .", &KEY[3..])).exits(1);
        w.sh("holdpen destroy box").ok();
    }

    fn a_placeholder_that_goes_elsewhere_stays_one_and_is_scored(w) {
        let server = TlsServer::start(w);
        for (flags, address) in [("", "http://other.test"), ("--allow-http '* other.test/**'", "https://other.test")] {
            server.run(&format!("{WITH_KEY} {flags}"), &format!("{CURL} {address}")).ok().says("exfiltration");
            assert!(server.take_headers("authorization")[0].starts_with("Bearer sk-holdpen"));
            assert!(w.log("last --action request").iter().any(|entry| entry["details"]["operation"] == "placeholder" && entry["details"]["secrets"][0] == "KEY"));
        }
        // Without a rule, TLS stays end to end.
        server.run(WITH_KEY, "curl -sSv https://other.test 2>&1").ok().says("CN=own").lacks("exfiltration");
        server.take();
        server.run(WITH_KEY, "curl -sS -H \"X-Own: $KEY\" -d $KEY https://api.test/?q=$KEY").ok().says("KEY@api.test#HEADER");
        assert!(!server.take()[0].to_string().contains(KEY));
        server.run("--allowed-hosts api.test --secret 'KEY@api.test#X-Own' --secret 'KEY@api.test?q'", "curl -sSi -H \"X-Own: $KEY\" https://api.test/echo?q=$KEY").ok().lacks(KEY);
        assert_eq!(server.take()[0].to_string().matches(KEY).count(), 3);
        w.sh("holdpen audit last --action request --format jsonl").ok().lacks("q=");
    }

    fn a_foreign_key_is_refused_unless_the_user_allows_it(w) {
        let server = TlsServer::start(w);
        for how in ["-H 'Authorization: Bearer sk-Stranger0123456789'", "-H \"X-Api-Key: $KEY\" -u stranger:word", "-b session=stranger", "-G -d access_token=stranger"] {
            let script = format!("curl -sS --fail-with-body {how} https://api.test/");
            server.run(WITH_KEY, &script).exits(22).says("403").says("not the user's").says("--allow-foreign-keys api.test");
            assert_eq!(server.take().len(), 0);
            server.run(&format!("{WITH_KEY} --allow-foreign-keys api.test"), &script).ok();
            assert_eq!(server.take().len(), 1);
        }
        server.run(&format!("{WITH_KEY} --env MINE=my-second-key"), "curl -fsS -H \"X-Api-Key: $MINE\" https://api.test/ && curl -fsS -c jar https://api.test/cookie && curl -fsS -b jar https://api.test/").ok();
        assert_eq!(server.take_headers("cookie"), ["", "", "visit=12345"]);
    }

    fn no_secret_goes_to_a_server_that_is_not_verified(w) {
        let server = TlsServer::start(w);
        let flags = format!("{WITH_KEY} {}", TlsServer::names());
        w.sh(&format!("KEY={KEY} {}", w.run_line(&flags, &format!("{CURL} -k --fail-with-body https://api.test/")))).exits(22).says("502").says("could not be verified").says("SSL_CERT_FILE");
        server.run("--allowed-hosts wrong.test --add-host wrong.test:127.0.0.1 --secret KEY@wrong.test", &format!("{CURL} -f https://wrong.test/")).exits(22).says("not valid for name");
        server.run(WITH_KEY, &format!("{CURL} -f http://api.test/")).exits(22).says("only over TLS");
        server.run(WITH_KEY, &format!("{CURL} -f -X TRACE https://api.test/")).exits(22).says("would show the secret");
        assert_eq!(server.take().len(), 0);
        server.run(WITH_KEY, "curl -fsS http://api.test/").ok();
    }

    fn a_server_with_a_certificate_of_its_own_making_is_trusted_only_if_it_is_named(w) {
        w.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -keyout $OUT/key -out $OUT/own.pem").ok();
        let _server = w.start("openssl s_server -quiet -www -accept 127.0.0.1:8443 -key $OUT/key -cert $OUT/own.pem");
        eventually("it listens", || TcpStream::connect("127.0.0.1:8443").is_ok());
        for host in ["localhost", "127.0.0.1"] {
            let line = w.run_line(&format!("--allowed-hosts {host}:8443 --secret KEY@{host}:8443"), &format!("{CURL} -f https://{host}:8443/"));
            w.sh(&format!("KEY={KEY} SSL_CERT_FILE=$OUT/own.pem {line}")).ok().says("s_server");
            w.sh(&format!("KEY={KEY} {line}")).exits(22).says("could not be verified");
        }
    }

    fn a_request_must_be_for_the_host_that_was_dialled(w) {
        let server = TlsServer::start(w);
        for version in ["--http1.1", "--http2"] {
            server.run(WITH_KEY, &format!("{CURL} {version} --fail-with-body -H 'Host: other.test' https://api.test/")).exits(22).says("Host header");
        }
        server.run(WITH_KEY, "curl -sS --connect-to other.test:443:api.test:443 https://other.test/").fails().says("names another host");
        server.run(WITH_KEY, "curl -sS --connect-to api.test:443:other.test:443 https://api.test/").fails().says("dialled by another name");
        assert_eq!(server.take().len(), 0);
    }

    fn a_client_that_pins_certificates_gets_a_hint(w) {
        let server = TlsServer::start(w);
        w.sh("cp $OUT/ca.pem pinned.pem").ok();
        server.run(WITH_KEY, "curl -sS --cacert pinned.pem --capath /nowhere https://api.test/").fails().says("pins certificates");
        let other_key = "sha256//AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
        server.run(WITH_KEY, &format!("curl -sS --pinnedpubkey {other_key} https://api.test/")).fails().says("pins certificates");
        server.run(WITH_KEY, "openssl x509 -noout -ext nameConstraints -in $(tac $SSL_CERT_FILE | sed /BEGIN/q | tac >last; echo last)").ok().says("DNS:api.test").lacks("other.test");
    }

    fn events_sockets_trailers_and_large_bodies_stream(w) {
        let server = TlsServer::start(w);
        w.sh("mkdir $OUT/files && head -c 40M /dev/urandom | tee $OUT/files/large >large").ok();
        let digest = w.sh("sha256sum <large | cut -c-64").out;
        w.write("talk.js", r#"
            const session = require("node:http2").connect("https://api.test");
            const call = session.request({ ":method": "POST", ":path": "/echo.Echo/Talk", authorization: process.env.KEY, te: "trailers" });
            call.write("ping");
            call.once("data", (heard) => { console.log(`${heard}`); call.end(); });
            call.on("trailers", (all) => console.log(all["grpc-status"], all["x-echo"] === process.env.KEY)).on("close", () => session.close());
        "#);
        let socket = raw("f'GET /socket HTTP/1.1\\r\\nHost: api.test\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\nSec-WebSocket-Key: a\\r\\nAuthorization: {os.environ[\"KEY\"]}\\r\\n\\r\\n'");
        let socket = socket.replace("print(tls.recv(9999).decode())", "print(tls.recv(9999).decode()); tls.sendall(bytes([129, 130, 0, 0, 0, 0, 104, 105])); print(tls.recv(99)[2:])");
        for isolation in ISOLATIONS {
            let flags = format!("{WITH_KEY} {isolation} --timeout 200s");
            for version in ["--http1.1", "--http2"] {
                server.run(&flags, &format!("{CURL} {version} -N https://api.test/events | {{ read one; curl -sS https://api.test/heard; echo $one $(cat); }}")).prints("data: one data: two");
                server.run(&flags, &format!("{CURL} {version} -T - https://api.test/upload <large; echo; {CURL} {version} https://api.test/large | cmp - large")).prints(digest.trim());
            }
            server.run(&flags, "node talk.js").prints("ping\n0 true");
            server.take();
            server.run(&flags, &socket).ok().says("101 Switching").says("Connection: Upgrade").says("b'hi'");
            assert_eq!(server.take_headers("authorization"), [KEY]);
        }
    }

    fn git_pushes_with_a_token_that_it_never_sees_to_one_repository(w) {
        let server = TlsServer::start(w);
        server.with_repositories();
        let flags = "--profile github:read --secret KEY@github.com --allow-http 'POST github.com/me/one.git/git-receive-pack'";
        for (number, isolation) in ISOLATIONS.iter().enumerate() {
            let flags = format!("{flags} {isolation}");
            server.run(&flags, &format!("git clone -q https://github.com/private/one.git copy{number} && git commit -qm {number} --allow-empty && GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git push https://github.com/me/one.git main")).ok().lacks(KEY);
            w.sh("git -C $OUT/repositories/me/one.git log -1 --format=%s main").prints(&number.to_string());
            server.run(&flags, "git push https://github.com/me/two.git main").fails().says("403").says("--allow-http 'POST github.com:443/me/two.git/git-receive-pack'");
            w.sh("git -C $OUT/repositories/me/two.git log -1 --format=%s main").prints("one");
        }
    }

    fn it_works_through_a_company_proxy_and_under_wide_grants(w) {
        let server = TlsServer::start(w);
        let proxy = Server::start("127.0.0.1:3128", |mut client, note| {
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(|line| note(&line));
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let far = TcpStream::connect("127.0.0.1:443").unwrap();
            std::thread::scope(|both| {
                both.spawn(|| std::io::copy(&mut &client, &mut &far).and_then(|_| far.shutdown(std::net::Shutdown::Write)));
                let _ = std::io::copy(&mut &far, &mut &client);
            });
        });
        let clients = format!("{CURL} -f https://api.test/ && node -e 'fetch(\"https://api.test/\", {{headers: {{authorization: `Bearer ${{process.env.KEY}}`}}}})'");
        for isolation in ISOLATIONS {
            for grant in ["", "--allow-read /etc", "--allow-read /", "--audit off --strict"] {
                server.sh(&format!("HTTPS_PROXY=127.0.0.1:3128 {}", w.run_line(&format!("{WITH_KEY} {isolation} {grant}"), &clients))).ok();
                assert_eq!(server.take_headers("authorization"), [0; 2].map(|_| format!("Bearer {KEY}")), "{isolation} {grant}");
            }
        }
        assert!(proxy.connections() == 16 && proxy.seen().starts_with("CONNECT api.test:443"));
    }

    fn the_interceptor_is_confined_replaced_when_it_dies_and_goes_with_its_sandbox(w) {
        let server = TlsServer::start(w);
        let fetch = format!("holdpen exec box {}", quoted(&format!("{CURL} -f https://api.test/")));
        server.sh(&format!("holdpen create box {WITH_KEY} {} && holdpen exec box true", TlsServer::names())).ok();
        let find = || w.sh(&format!("pgrep -P {} -f __intercep[t]", crate::stalls::supervisor(w))).out.trim().to_owned();
        assert_eq!(find(), "");
        server.sh(&fetch).ok();
        let first = find();
        w.as_tester(&format!("grep -h Seccomp: /proc/{first}/task/*/status; ls -l /proc/{first}/fd; tr '\\0' ' ' </proc/{first}/environ")).ok().says("Seccomp:\t2").lacks("Seccomp:\t0").lacks("holdpen/").lacks(KEY);
        server.sh(&format!("kill -9 {first} && sleep 0.2 && {fetch}")).ok();
        let second = find();
        w.sh("holdpen destroy box").ok();
        eventually("it has gone", || w.sh(&format!("grep -q intercept /proc/{second}/cmdline")).status != 0);
    }
}
