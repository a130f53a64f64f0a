//! Published ports, the host's proxy, and profiles.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::support::network::{NEAR, Server};
use crate::support::{SECRET, eventually};

/// Answers a plain request itself, and in a tunnel speaks as the server would.
fn proxy() -> Server {
    Server::start("127.0.0.1:3128", |stream, note| {
        let mut is_tunnel = false;
        for line in BufReader::new(&stream).lines().map_while(Result::ok) {
            note(&format!("{line}\n"));
            is_tunnel |= line.starts_with("CONNECT");
            if line.is_empty() {
                let rest =
                    if std::mem::take(&mut is_tunnel) { "\r\n" } else { "Content-Length: 7\r\n\r\nproxied" };
                (&stream).write_all(format!("HTTP/1.1 200 OK\r\n{rest}").as_bytes()).unwrap();
            }
        }
    })
}

network_cases! {
    fn a_published_port_is_reached_from_the_hosts_loopback_alone(w) {
        w.write("index.html", "page");
        for address in ["127.0.0.1", "::1"] {
            let _run = w.start(&w.run_line("--publish 9000:8000", &format!("exec python3 -m http.server -b {address} 8000")));
            eventually("it answers", || w.sh("curl -s 127.0.0.1:9000").out == "page");
            w.sh("curl -sS [::1]:9000").prints("page");
            assert!(TcpStream::connect((NEAR, 9000)).is_err());
            if TcpStream::connect("127.0.0.1:8000").is_ok() {
                w.run("--json", "true").says("servers are open to the host's loopback");
            }
            w.run("--publish 9000", "touch started").exits(125).says("--publish 0:9000");
            assert!(!w.has("started"));
        }
    }

    fn a_live_sandbox_gains_and_loses_a_published_port(w) {
        w.sh("holdpen create box && holdpen exec box 'echo page >index.html; python3 -m http.server 8000 &'").ok();
        let port = w.sh("holdpen allow box --publish 0:8000 --json").json()["ports"][0].clone();
        let fetch = format!("curl -s {}", port["url"].as_str().unwrap());
        eventually("it answers", || w.sh(&fetch).out == "page\n");
        w.sh("holdpen revoke box --publish 0:8000").ok();
        w.sh(&fetch).fails();
        w.exec("box", "curl -sS localhost:8000").prints("page");
    }

    fn the_hosts_proxy_is_used_and_no_proxy_is_honoured(w) {
        let (proxy, direct) = (proxy(), Server::http(&format!("{NEAR}:8443"), "direct"));
        w.write("hosts", format!("{NEAR} far.test near.test\n"));
        let run = |script: &str| w.with_mounts("mount --bind hosts /etc/hosts", &format!(
            "HTTPS_PROXY=http://me:{SECRET}@127.0.0.1:3128 HTTP_PROXY=127.0.0.1:3128 NO_PROXY=near.test {}",
            w.run_line("--allowed-hosts far.test,near.test", script)));
        run("env; curl -sS far.test:8443").ok().says("proxied").lacks(SECRET).lacks("3128");
        assert!(proxy.seen().starts_with("CONNECT far.test:8443 ") && proxy.seen().contains("Proxy-Authorization: Basic "));
        run("curl -sS far.test/a").prints("proxied");
        assert!(proxy.seen().contains("GET http://far.test/a "));
        run("curl -sS near.test:8443").prints("direct");
        run("curl -sS unlisted.test:8443 || curl -sS 127.0.0.1:3128").fails();
        assert_eq!((proxy.connections(), direct.connections()), (2, 1));
    }

    fn a_profile_follows_the_users_mirror_without_its_token(w) {
        let mirror = Server::http("127.0.0.1:4873", "{}");
        w.write("../.npmrc", format!("registry=http://me:{SECRET}@mirror.test:4873/\r\n//mirror.test:4873/:_authToken={SECRET}\r\n"));
        w.sh(&format!("mkdir -p ~/.config/pip ~/.cargo && printf '[global]\\nindex-url = http://me:{SECRET}@mirror.test:4873/simple\\n' >~/.config/pip/pip.conf")).ok();
        w.write("../.cargo/config.toml", format!("[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = 'sparse+http://mirror.test:4873/'\n[registry]\ntoken = '{SECRET}'"));
        for name in ["npm", "pypi", "crates"] {
            w.sh(&format!("holdpen profiles {name}")).ok().says("mirror.test:4873").lacks(SECRET);
        }
        let flags = "--profile npm,pypi,crates --add-host mirror.test:127.0.0.1";
        w.run(flags, "npm ping; env; cat /etc/npmrc /etc/pip.conf /.cargo/config.toml ~/.npmrc").says("PONG").says("mirror.test:4873/simple").lacks(SECRET);
        assert!(mirror.seen().contains("/-/ping") && !mirror.seen().to_lowercase().contains("authorization"));
    }

    fn the_projects_own_settings_open_no_host(w) {
        let server = Server::http("127.0.0.1:4873", "{}");
        w.write(".npmrc", "registry=http://planted.test:4873/\n");
        w.run("--profile npm --add-host planted.test:127.0.0.1", "npm ping --fetch-retries 0").fails().says("--allowed-hosts planted.test");
        assert_eq!(server.connections(), 0);
        w.sh("holdpen profiles").ok().says("github").says("go");
        w.run("--profile nmp", "true").exits(125).says("npm");
    }
}
