//! JSON-RPC, MCP and the console. They translate to and from the manager, and decide nothing.

mod console;
mod envelope;
mod http;
mod lines;
mod mcp;
mod methods;
mod metrics;
mod news;
mod service;
mod session;
#[cfg_attr(not(target_os = "linux"), path = "socket_elsewhere.rs")]
mod socket;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use holdpen_manager::Sources;
use holdpen_model::{Context, Result};
use holdpen_sys::signals::{SIGHUP, SIGINT, SIGTERM, SignalReader};
use rustix::fd::AsFd;

pub use mcp::{McpSandbox, mcp};
pub use methods::schema;
use service::Service;

pub struct Transports {
    pub stdio: bool,
    pub socket: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    /// Whether `listen` may be other than loopback.
    pub cleartext: bool,
    pub metrics: Option<SocketAddr>,
}

/// Returns when standard input has ended, or a signal asks for it. `say` is told where it listens.
pub fn serve(owner: &str, placement: Sources, transports: Transports, say: &dyn Fn(&str)) -> Result<()> {
    let (finish, finished) = mpsc::channel();
    on_signal(finish.clone())?;
    let service = Service::start(owner, placement)?;
    if let Some(address) = transports.metrics {
        say(&format!("health and metrics on http://{}", metrics::listen(&service, address)?));
    }
    let socket = transports.socket.map(|path| socket::Socket::listen(&service, &path)).transpose()?;
    socket.iter().for_each(|socket| say(&format!("listening on {}", socket.path.display())));
    if let Some(address) = transports.listen {
        let door = http::listen(&service, address, transports.cleartext, axum::Router::new())?;
        let token = if door.made_token { format!(" with the token {}", door.token) } else { String::new() };
        say(&format!("listening on http://{}/rpc{token}", door.address));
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
    let door = http::listen(&service, address, false, console::routes()?)?;
    let token: String = url::form_urlencoded::byte_serialize(door.token.as_bytes()).collect();
    show(&format!("http://{}/?token={token}", door.address))?;
    let _ = finished.recv();
    service.close();
    Ok(())
}

/// Call it before this process has a second thread.
fn on_signal(finish: mpsc::Sender<()>) -> Result<()> {
    let mut wanted = vec![SIGINT, SIGTERM, SIGHUP];
    wanted.retain(|signal| !holdpen_sys::signals::is_ignored(*signal));
    let signals = SignalReader::new(&wanted).cannot("take over the signals")?;
    spawn(move || {
        let _ = holdpen_sys::wait::readable([signals.as_fd()], None);
        let _ = finish.send(());
    })
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().spawn(work).map(drop).cannot("start a thread")
}
