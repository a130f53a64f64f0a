//! Leads `http://PORT-ID.localhost` to that port of that sandbox. As with E2B, to know the id is enough. It has a port
//! of its own, so that no page of a sandbox shares an origin with the API.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use holdpen_model::{Context, Error, OrLog, Result};
use serde_json::json;

use super::lifecycle::NAME_START;
use crate::methods::{self, Call};
use crate::service::Service;

const CLOSED: &str = "the sandbox's port is not open";
const LONGEST_HEAD: usize = 32 << 10;
const MOST_CONNECTIONS: usize = 1024;
const MOST_PORTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(30);

/// Returns its port.
pub fn listen(service: &Arc<Service>, address: IpAddr) -> Result<u16> {
    let (listener, address) = crate::http::bind((address, 0).into())?;
    listener.set_nonblocking(false).cannot("listen for previews")?;
    // Each connection holds a copy, so its count is theirs.
    let service = Arc::new(Arc::clone(service));
    crate::threads::spawn(move || {
        for client in
            listener.incoming().flatten().filter(|_| Arc::strong_count(&service) <= MOST_CONNECTIONS)
        {
            let service = Arc::clone(&service);
            crate::threads::spawn(move || _ = relay(&service, &client).or_log("pass on a preview"))
                .or_log("take a connection");
        }
    })?;
    Ok(address.port())
}

fn relay(service: &Arc<Service>, mut client: &TcpStream) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    let (head, host) = read_head(client)?;
    let refuse = |mut client: &TcpStream, why: &str| {
        write!(
            client,
            "HTTP/1.1 502 Bad Gateway\r\ncontent-type: text/plain\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{why}",
            why.len()
        )
    };
    let server = match publish(service, &host) {
        Ok(port) => TcpStream::connect(("127.0.0.1", port)),
        Err(error) => return refuse(client, &error.message),
    };
    let Ok(server) = server else { return refuse(client, CLOSED) };
    [client, &server]
        .iter()
        .try_for_each(|stream| stream.set_nodelay(true).and(stream.set_read_timeout(None)))?;
    let (from_client, to_server) = (client.try_clone()?, server.try_clone()?);
    let forward = move || {
        let _ = io::copy(&mut head.as_slice().chain(from_client), &mut &to_server);
        let _ = to_server.shutdown(Shutdown::Write);
    };
    crate::threads::spawn(forward).map_err(io::Error::other)?;
    let answered = match server.peek(&mut [0]) {
        Ok(1..) => io::copy(&mut &server, &mut client).map(drop),
        _ => refuse(client, CLOSED),
    };
    client.shutdown(Shutdown::Both).and(answered)
}

/// With its `Host`.
fn read_head(mut client: &TcpStream) -> io::Result<(Vec<u8>, String)> {
    let (mut head, mut length) = (vec![0; LONGEST_HEAD], 0);
    loop {
        length += Some(client.read(&mut head[length..])?)
            .filter(|count| *count > 0)
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&head[..length]).map_err(io::Error::other)?.is_complete() {
            let host = request.headers.iter().find(|own| own.name.eq_ignore_ascii_case("host"));
            let host = String::from_utf8_lossy(host.map_or(b"", |own| own.value)).into_owned();
            return Ok((head[..length].into(), host));
        }
    }
}

/// Returns the port of the host.
fn publish(service: &Arc<Service>, host: &str) -> Result<u16> {
    let missing = || Error::invalid("the sandbox was not found");
    let (port, id) =
        host.split_once(".localhost").and_then(|(name, _)| name.split_once('-')).ok_or_else(missing)?;
    let port: u16 = port.parse().map_err(|_| missing())?;
    let find = || {
        let sandbox = service.with_manager(|manager| manager.sandbox_by_id(id)).ok();
        sandbox
            .filter(|own| own.name.starts_with(NAME_START) && own.check_not_destroyed().is_ok())
            .ok_or_else(missing)
    };
    let published = |sandbox: &holdpen_manager::Sandbox| {
        sandbox.ports.iter().find(|own| own.port == port).map(|own| own.host_port)
    };
    let sandbox = find()?;
    if let Some(host_port) = published(&sandbox) {
        return Ok(host_port);
    } else if sandbox.ports.len() >= MOST_PORTS {
        return Err(Error::invalid(format!("this sandbox has {MOST_PORTS} ports already; use one of those")));
    }
    let (tenant, mut call) = (
        service
            .tokens()
            .into_iter()
            .find(|token| token.owner == sandbox.owner && token.owner != service.owner),
        Call::new(service, None),
    );
    call.tenant = tenant.as_ref();
    // Of two first visits at once, one may fail to publish what the other has.
    let outcome = methods::invoke(&call, "sandbox:publish", json!({ "sessionId": id, "port": port }), None);
    published(&find()?).ok_or_else(|| outcome.err().map_or_else(missing, Error::from))
}
