//! JSON-RPC, MCP, E2B's API and the console. They translate to and from the manager, and decide nothing.

mod budget;
mod cancellations;
mod console;
mod counters;
mod dispatch;
mod e2b;
mod envelope;
mod events;
mod http;
mod kernels;
mod lines;
mod macros;
mod mcp;
mod methods;
mod metrics;
mod service;
mod session;
mod shape;
mod signals;
#[cfg_attr(not(target_os = "linux"), path = "socket_elsewhere.rs")]
mod socket;
mod spool;
mod streams;
mod threads;
mod tls;
mod workspace;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use holdpen_manager::Sources;
use holdpen_model::Result;

pub use mcp::{McpSandbox, mcp};
pub use methods::schema;
use service::Service;
use signals::on_signal;

pub struct Transports {
    pub stdio: bool,
    pub socket: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    /// Whether `listen` may be other than loopback.
    pub cleartext: bool,
    /// A chain of certificates and its key, in PEM.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub metrics: Option<SocketAddr>,
    pub e2b: Option<SocketAddr>,
}

/// Returns when standard input has ended, or a signal asks for it. `say` is told where it listens.
pub fn serve(owner: &str, policy: Sources, transports: Transports, say: &dyn Fn(&str)) -> Result<()> {
    let (finish, finished) = mpsc::channel();
    on_signal(finish.clone())?;
    let service = Service::start(owner, policy)?;
    service.with_manager(|manager| manager.check_server_policy(&service.policy))?;
    let tls = transports.tls.map(|(chain, key)| tls::acceptor(&chain, &key)).transpose()?;
    if let Some(address) = transports.metrics {
        say(&format!("health and metrics on http://{}", metrics::listen(&service, address)?));
    }
    let socket = transports.socket.map(|path| socket::Socket::listen(&service, &path)).transpose()?;
    socket.iter().for_each(|socket| say(&format!("listening on {}", socket.path.display())));
    if let Some(address) = transports.listen {
        let endpoint = http::listen(&service, address, transports.cleartext, tls, axum::Router::new())?;
        let token =
            if endpoint.made_token { format!(" with the token {}", endpoint.token) } else { String::new() };
        say(&format!("listening on {}://{}/rpc{token}", endpoint.scheme, endpoint.address));
    }
    if let Some(address) = transports.e2b {
        say(&e2b::listen(&service, address)?);
    }
    if transports.stdio {
        lines::serve_stdio(Arc::clone(&service), finish)?;
    }
    let _ = finished.recv();
    service.close();
    Ok(())
}

/// Returns when a signal asks for it. `show` gets the page's address, which holds the token.
pub fn console(address: SocketAddr, show: &dyn Fn(&str) -> Result<()>) -> Result<()> {
    let (finish, finished) = mpsc::channel();
    on_signal(finish)?;
    let service = Service::start("*", Sources::default())?;
    let endpoint = http::listen(&service, address, false, None, console::routes()?)?;
    let token: String = url::form_urlencoded::byte_serialize(endpoint.token.as_bytes()).collect();
    show(&format!("http://{}/?token={token}", endpoint.address))?;
    let _ = finished.recv();
    service.close();
    Ok(())
}
