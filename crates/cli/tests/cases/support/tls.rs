//! A TLS server with a CA of the case's own, behind every name that the case uses.

use serde_json::Value;

use super::world::Background;
use super::{Ran, World, eventually};

/// A dummy. `$KEY` holds it outside.
pub const KEY: &str = "sk-DummyRealValue0123456789abcdefXYZ";
/// Gives the key to `api.test`, and allows `other.test` too.
pub const WITH_KEY: &str = "--allowed-hosts api.test,other.test --secret KEY@api.test";
const NAMES: &str = "api.test other.test github.com api.github.com registry.npmjs.org registry.yarnpkg.com pypi.org \
    api.anthropic.com claude.ai platform.claude.com mcp-proxy.anthropic.com api.openai.com auth.openai.com chatgpt.com \
    generativelanguage.googleapis.com";

pub struct TlsServer<'a> {
    w: &'a World,
    _process: Background,
}

impl World {
    /// Makes `ca.pem`, `server.pem` and `server.key` in `$OUT`.
    pub fn with_certificates(&self) {
        let names: String = NAMES.split_whitespace().map(|name| format!("DNS:{name},")).collect();
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        self.sh(&format!(
            "cd $OUT && {new} -subj /CN=own -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem && \
             {new} -subj /CN=server -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
             -addext subjectAltName={names}DNS:localhost,IP:127.0.0.1 -keyout server.key -out server.pem"
        ))
        .ok();
    }
}

impl<'a> TlsServer<'a> {
    /// Only for a case that has a network of its own.
    pub fn start(w: &'a World) -> Self {
        w.with_certificates();
        w.as_tester("echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start").ok();
        w.write(w.outside.join("server.js"), include_str!("tls_server.js"));
        w.write(w.outside.join("seen"), "");
        let process = w.start(&format!("env -C $OUT node server.js {KEY}"));
        eventually("it listens", || std::net::TcpStream::connect("127.0.0.1:443").is_ok());
        Self { w, _process: process }
    }

    /// The flag that leads each of its names to it.
    pub fn names() -> String {
        format!(
            "--add-host {}",
            NAMES.split_whitespace().map(|name| format!("{name}:127.0.0.1")).collect::<Vec<_>>().join(",")
        )
    }

    /// As for a user who trusts the CA, and has the key.
    pub fn line(&self, script: &str) -> String {
        format!("env SSL_CERT_FILE=$OUT/ca.pem KEY={KEY} sh -c {}", super::quoted(script))
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.w.sh(&self.line(script))
    }

    pub fn run(&self, flags: &str, script: &str) -> Ran {
        self.sh(&self.w.run_line(&format!("{} {flags}", Self::names()), script))
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Value> {
        let seen = self.w.read(self.w.outside.join("seen"));
        self.w.write(self.w.outside.join("seen"), "");
        seen.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The same, each as its method and its target.
    pub fn take_lines(&self) -> Vec<String> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.take().iter().map(|one| format!("{} {}", text(&one["method"]), text(&one["url"]))).collect()
    }

    /// The same, each as this header.
    pub fn take_headers(&self, name: &str) -> Vec<String> {
        self.take().iter().map(|one| one["headers"][name].as_str().unwrap_or_default().to_owned()).collect()
    }

    /// Serves the project as `/me/NAME.git`, and as `/private/NAME.git` to those who have the key.
    pub fn with_repositories(&self) {
        self.w.with_repository();
        self.w.sh("for name in me/one me/two private/one; do git clone -q --bare . $OUT/repositories/$name.git; done").ok();
    }
}
