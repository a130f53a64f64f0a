//! A network with nothing on it but a case's own servers.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::thread::UnshareFlags;

use super::World;

/// Addresses kept for documentation. The case's loopback device has them, and rules take them as public.
pub const NEAR: &str = "192.0.2.10";
pub const NEAR_V6: &str = "2001:db8::10";
/// Allows `api.test`, and leads it to the host's loopback.
pub const API: &str = "--allowed-hosts api.test --add-host api.test:127.0.0.1";

/// Only this thread changes its network, with the threads and processes that it starts.
pub fn apart(world: &World, case: impl FnOnce() + Send) {
    let isolated = || {
        holdpen_sys::process::unshare_namespaces(UnshareFlags::NEWNET).expect("this case needs root");
        let addresses = format!("ip address add {NEAR} dev lo && ip address add {NEAR_V6} dev lo nodad");
        world.as_tester(&format!("ip link set lo up && {addresses}")).ok();
        case();
    };
    thread::scope(|scope| scope.spawn(isolated).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// What a server has seen: one text for each connection.
#[derive(Clone, Default)]
pub struct Server(Arc<Mutex<Vec<String>>>, u16);

impl Server {
    /// `talk` gets the connection, and a way to note what it reads.
    pub fn start(address: &str, talk: impl Fn(TcpStream, &dyn Fn(&str)) + Send + Sync + 'static) -> Self {
        let (listener, talk) = (TcpListener::bind(address).unwrap(), Arc::new(talk));
        let server = Self(Arc::default(), listener.local_addr().unwrap().port());
        let seen = server.clone();
        thread::spawn(move || {
            for (index, stream) in listener.incoming().flatten().enumerate() {
                let (seen, talk) = (seen.clone(), Arc::clone(&talk));
                seen.0.lock().unwrap().push(String::new());
                thread::spawn(move || talk(stream, &|text| seen.0.lock().unwrap()[index].push_str(text)));
            }
        });
        server
    }

    /// Answers each request with this body.
    pub fn http(address: &str, body: impl Into<String>) -> Self {
        let body = body.into();
        Self::start(address, move |stream, note| {
            let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            for line in BufReader::new(&stream).split(b'\n').map_while(Result::ok) {
                note(&format!("{}\n", String::from_utf8_lossy(&line)));
                if line == b"\r" {
                    let _ = (&stream).write_all(reply.as_bytes());
                }
            }
        })
    }

    pub fn echo(address: &str) -> Self {
        Self::start(address, |stream, _| drop(std::io::copy(&mut &stream, &mut &stream)))
    }

    /// An npm registry that has only this package, in the version 1.0.0.
    pub fn npm_registry(name: &'static str, archive: Vec<u8>) -> Self {
        Self::start("127.0.0.1:0", move |stream, note| {
            let (port, mut path) = (stream.local_addr().unwrap().port(), String::new());
            let version = serde_json::json!({ "name": name, "version": "1.0.0", "dist": { "tarball": format!("http://registry.test:{port}/{name}.tgz") } });
            let index = serde_json::json!({ "name": name, "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } }).to_string();
            for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                if let Some(rest) = line.strip_prefix("GET ") {
                    note(&line);
                    path = rest.split(' ').next().unwrap().into();
                } else if line.is_empty() {
                    let body = if path.ends_with(".tgz") { &archive } else { index.as_bytes() };
                    let _ = (&stream).write_all(
                        &[
                            format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(),
                            body,
                        ]
                        .concat(),
                    );
                }
            }
        })
    }

    pub fn port(&self) -> u16 {
        self.1
    }

    pub fn connections(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn seen(&self) -> String {
        self.0.lock().unwrap().concat()
    }
}
