//! Which hosts a command reaches, and what passes.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};

use serde_json::json;

use crate::support::network::{API, NEAR, NEAR_V6, Server};
use crate::support::{eventually, python};

const BLOCKED: &str = "Network blocked: host not allowed";

network_cases! {
    fn every_kind_of_client_reaches_an_allowed_name(w) {
        Server::http("127.0.0.1:80", "pong");
        w.run(API, "env | grep -i proxy; curl -sS http://api.test").prints("pong");
        w.run(API, r#"node -e 'fetch("http://api.test").then(r => r.text()).then(console.log)'"#).prints("pong");
        w.run(API, &python("import urllib.request as u; print(u.urlopen('http://api.test').read().decode())")).prints("pong");

        Server::start("127.0.0.1:25", |mut stream, _| stream.write_all(b"220 ready").unwrap());
        w.run(API, &python("import socket; print(socket.create_connection(('api.test', 25)).recv(99).decode())")).prints("220 ready");

        w.with_repository();
        w.sh("git clone -q --bare . $OUT/repo && git -C $OUT/repo update-server-info").ok();
        let _git = w.start("python3 -m http.server -b 127.0.0.1 -d $OUT 8000");
        eventually("it listens", || TcpStream::connect("127.0.0.1:8000").is_ok());
        w.run(API, "git clone -q http://api.test:8000/repo copy && cat copy/src/a").prints("one");
    }

    fn addresses_and_ranges_of_both_families_are_reached(w) {
        Server::http(&format!("{NEAR}:80"), "four");
        Server::http(&format!("[{NEAR_V6}]:80"), "six");
        let both = format!("curl -sS http://{NEAR} && curl -sS http://[{NEAR_V6}]");
        w.run(&format!("--allowed-hosts {NEAR},[{NEAR_V6}]:80"), &both).prints("foursix");
        w.run("--allowed-hosts 192.0.2.0/24,2001:db8::/32", &both).prints("foursix");
        w.run("--allowed-hosts 192.0.2.0/24", &both).fails().says("four").lacks("six").says(BLOCKED);
        w.run(&format!("--allowed-hosts six.test --add-host six.test:{NEAR_V6}"), "curl -sS six.test").prints("six");
    }

    fn a_tls_client_sees_the_servers_own_certificate(w) {
        w.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api.test \
              -addext subjectAltName=DNS:api.test,DNS:other.test -keyout $OUT/key -out own.crt").ok();
        let _server = w.start("openssl s_server -quiet -www -accept 127.0.0.1:8443 -key $OUT/key -cert own.crt");
        eventually("it listens", || TcpStream::connect("127.0.0.1:8443").is_ok());
        let fetch = "openssl s_client -connect api.test:8443 -servername api.test </dev/null 2>&1 | openssl x509";
        w.run(API, fetch).prints(&w.read("own.crt"));
        w.run(API, "curl -sS --cacert own.crt https://api.test:8443").ok().says("s_server");

        let other = "curl -sS --cacert own.crt --connect-to other.test:8443:api.test:8443 https://other.test:8443";
        w.run(API, other).fails().says(BLOCKED).says("other.test:8443").lacks("s_server");
        w.run(&format!("{API} --allowed-hosts other.test"), other).ok().says("s_server");
    }

    fn what_is_not_listed_fails_is_recorded_and_reaches_nobody(w) {
        let servers = ["127.0.0.1:80", "127.0.0.1:81", &format!("{NEAR}:80")].map(|address| Server::http(address, "pong"));
        let one_port = "--allowed-hosts api.test:80 --add-host api.test:127.0.0.1,other.test:127.0.0.1";
        for (flags, url, target) in [
            ("--add-host api.test:127.0.0.1", "api.test", "api.test"),
            (one_port, "other.test", "other.test"),
            (one_port, "api.test:81", "api.test:81"),
            (one_port, NEAR, &format!("{NEAR}:80")),
            ("", NEAR, &format!("{NEAR}:80")),
        ] {
            w.run(flags, &format!("curl -sS {url}")).fails().says(BLOCKED).says(&format!("--allowed-hosts {target}"));
            assert_eq!(w.targets("last --denied").last().unwrap(), target);
        }
        assert_eq!(servers.each_ref().map(Server::connections), [0, 0, 0]);
        w.run(one_port, "curl -sS api.test").prints("pong");
    }

    fn udp_never_leaves_even_for_an_allowed_host(w) {
        let listener = UdpSocket::bind((NEAR, 5353)).unwrap();
        let address = format!("('{NEAR}', 5353)");
        for send in [format!("sendto(b'x', {address})"), format!("sendmsg([b'x'], [], 0, {address})"), format!("connect({address})")] {
            let program = python(&format!("import socket; socket.socket(type=socket.SOCK_DGRAM).{send}"));
            w.run(&format!("--allowed-hosts {NEAR}"), &program).fails().says("only TCP");
        }
        w.sh(&python(&format!("import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'host', {address})"))).ok();
        assert_eq!(listener.recv(&mut [0; 9]).unwrap(), 4, "the host's own packet comes first");
    }

    fn every_spelling_of_a_host_gets_one_verdict(w) {
        let server = Server::http(&format!("{NEAR}:80"), "pong");
        let aliases = format!("--add-host api.test:{NEAR},bücher.test:{NEAR}");
        let reach = |host: &str| python(&format!("import socket; s = socket.create_connection(('{host}', 80)); s.send(b'\\r\\n'); s.recv(1)"));
        let mapped = format!("::ffff:{NEAR}");
        let spellings = [("API.test.", "api.TEST"), ("api.test", "api.test."), ("BÜCHER.test", "xn--bcher-kva.test"),
            ("xn--bcher-kva.test", "bücher.test"), (NEAR, &mapped), (&mapped, NEAR)];
        for (rule, asked) in spellings {
            w.run(&format!("{aliases} --allowed-hosts '*' --denied-hosts {rule}"), &reach(asked)).fails().says(BLOCKED);
        }
        assert_eq!(server.connections(), 0);
        for (rule, asked) in spellings {
            w.run(&format!("{aliases} --allowed-hosts {rule}"), &reach(asked)).ok();
        }
        assert_eq!(server.connections(), spellings.len());
    }

    fn a_denial_within_a_wildcard_holds_and_why_agrees(w) {
        let servers = ["127.0.0.1:80", "127.0.0.1:81"].map(|address| Server::http(address, "pong"));
        w.sh("holdpen create box --allowed-hosts '*.a.test' --denied-hosts 'b.a.test,*.a.test:81' \
              --add-host a.test:127.0.0.1,b.a.test:127.0.0.1,c.a.test:127.0.0.1").ok();
        for (target, allowed) in [("c.a.test:80", true), ("b.a.test:80", false), ("c.a.test:81", false), ("a.test:80", false)] {
            assert_eq!(w.exec("box", &format!("curl -s {target}")).out == "pong", allowed, "{target}");
            assert_eq!(w.sh(&format!("holdpen why box network:access {target} --json")).json()["allowed"], allowed);
        }
        assert_eq!(servers.each_ref().map(Server::connections), [1, 0]);
    }

    fn another_name_in_a_request_is_refused(w) {
        let server = Server::http("127.0.0.1:80", "pong");
        let second = "curl -sS api.test/one --next -sS -H 'Host: other.test' api.test/two";
        w.run(API, second).fails().says("pong").says(BLOCKED).says("other.test");
        assert!(server.seen().contains("/one") && !server.seen().contains("other.test"));
        w.run(&format!("{API} --allowed-hosts other.test"), second).prints("pongpong");
    }

    fn a_port_of_the_hosts_loopback_opens_alone(w) {
        let (_, other) = (Server::http("127.0.0.1:5432", "host"), Server::http("127.0.0.1:5433", "other"));
        for rule in ["localhost:5432", "127.0.0.1:5432"] {
            w.run(&format!("--allowed-hosts {rule}"), "curl -sS localhost:5432 127.0.0.1:5432 localhost:5433").fails().says("hosthost");
        }
        w.run("--allowed-hosts 'localhost,*'", "curl -sS localhost:5432 || curl -sS localhost:5433").fails().lacks("hosthost");
        assert_eq!(other.connections(), 0);
    }

    fn a_wildcard_does_not_follow_a_name_to_the_hosts_loopback(w) {
        let server = Server::http("127.0.0.1:80", "pong");
        w.write("hosts", format!("127.0.0.1 in.a.test\n{NEAR} out.a.test\n"));
        Server::http(&format!("{NEAR}:80"), "public");
        let curl = |flags: &str, host: &str| w.with_mounts("mount --bind hosts /etc/hosts", &w.run_line(flags, &format!("curl -sS {host}")));
        curl("--allowed-hosts '*.a.test'", "out.a.test").prints("public");
        curl("--allowed-hosts '*.a.test'", "in.a.test").fails().says("a loopback address");
        assert_eq!(server.connections(), 0);
        curl("--allowed-hosts '*.a.test,127.0.0.1:80'", "in.a.test").prints("pong");
    }

    fn a_half_close_gets_the_whole_reply_and_a_closed_port_fails(w) {
        Server::start("127.0.0.1:7", |mut stream, _| {
            let mut all = Vec::new();
            stream.read_to_end(&mut all).and_then(|_| stream.write_all(&all)).unwrap();
        });
        w.run(API, &python(r#"
            import os, socket
            data, s = os.urandom(20_000_000), socket.create_connection(("api.test", 7))
            s.sendall(b"\0" + data); s.shutdown(socket.SHUT_WR)
            print(s.makefile("rb").read() == b"\0" + data)"#)).prints("True");
        let closed = w.log("last --action connect").pop().unwrap()["details"].clone();
        let figures = ["host", "port", "bytesSent", "bytesReceived"].map(|key| closed[key].clone());
        assert_eq!(figures, [json!("api.test"), json!(7), json!(20_000_001), json!(20_000_001)]);
        assert!(w.targets("last --action dns").contains(&"api.test".into()));

        w.run(API, &python("import socket; socket.create_connection(('api.test', 9))")).fails().says("ConnectionRefusedError");
        w.run(API, "curl -sS api.test:9").fails().says("cannot reach api.test:9");
    }

    fn the_last_bytes_of_a_command_that_has_ended_arrive(w) {
        let server = Server::start("127.0.0.1:9", |stream, note| note(&std::io::copy(&mut &stream, &mut std::io::sink()).unwrap().to_string()));
        w.run(API, &python("import socket; socket.create_connection(('api.test', 9)).sendall(bytes(9_000_000))")).ok();
        eventually("the server has read to the end", || !server.seen().is_empty());
        assert_eq!(server.seen(), "9000000");
    }

    fn a_connection_that_is_silent_for_minutes_stays_up(w) {
        Server::echo("127.0.0.1:7");
        w.sh(&format!("holdpen create box {API}")).ok();
        w.exec("box", &python(r#"
            import socket, time
            s = socket.create_connection(("api.test", 7))
            time.sleep(121); s.send(b"1"); print(s.recv(1))"#)).prints("b'1'");
    }

    fn a_server_inside_and_a_host_outside_share_a_port(w) {
        let outside = Server::http("127.0.0.1:8000", "outside ");
        let serve = "echo inside >index.html; python3 -m http.server -b 0.0.0.0 8000 2>requests >/dev/null & \
                     until curl -s 127.0.0.1:8000 >/dev/null; do sleep 0.05; done";
        for first in ["true", "curl -s api.test:8000 >/dev/null"] {
            w.run(API, &format!("{first}; {serve}; curl -sS api.test:8000/out 127.0.0.1:8000/?in")).prints("outside inside");
            assert!(!w.read("requests").contains("/out") && !outside.seen().contains("?in"));
        }
    }

    fn allow_and_revoke_act_on_a_live_command(w) {
        Server::echo("127.0.0.1:7");
        let root = w.sh("holdpen create box --add-host api.test:127.0.0.1 --json").json()["rootPath"].as_str().unwrap().to_owned();
        w.sh(&format!("holdpen exec box --detach -- {}", python(r#"
            import socket, time
            while True:
                try: s = socket.create_connection(("api.test", 7)); break
                except OSError: open("refused", "w"); time.sleep(0.05)
            s.send(b"1"); s.recv(1); open("reached", "w")
            try: s.recv(1)
            except ConnectionResetError: print("cut")
            try: socket.create_connection(("api.test", 7))
            except OSError: print("refused again")"#))).ok();
        w.wait_for(&format!("{root}/refused"));
        w.sh("holdpen allow box --allowed-hosts api.test").ok();
        w.wait_for(&format!("{root}/reached"));
        w.sh("holdpen revoke box --allowed-hosts api.test").ok();
        assert_eq!(w.sh("holdpen wait box 1 --json").json()["stdout"], "cut\nrefused again\n");
    }
}
