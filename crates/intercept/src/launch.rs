//! Starts the interceptor when a connection first needs it, and hands connections over.

use std::io;
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use holdpen_model::OrLog;
use holdpen_sys::channel::Channel;
use holdpen_sys::local::{self, Socket};
use holdpen_sys::{child, host};
use parking_lot::Mutex;
use rustix::fd::AsFd;

use crate::messages::Opening;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Interceptor(Mutex<Option<Running>>);

/// It ends when its channel closes.
struct Running {
    process: Child,
    channel: Channel,
    roots: String,
}

impl Interceptor {
    /// Returns the socket on which it asks about this connection.
    pub fn hand_over(&self, client: &TcpStream, server: &TcpStream, roots: &str) -> io::Result<Socket> {
        let ((ours, theirs), mut running) = (local::pair()?, self.0.lock());
        let send = |mut own: Running| {
            let opening = Opening { roots: (own.roots != roots).then(|| roots.into()) };
            own.channel.send_with(&opening, &[client.as_fd(), server.as_fd(), theirs.as_fd()])?;
            opening.roots.into_iter().for_each(|roots| own.roots = roots);
            Ok::<_, io::Error>(own)
        };
        let reused = running.take().and_then(|own| send(own).or_log("reach the interceptor"));
        *running = Some(reused.map_or_else(|| send(Running::start()?), Ok)?);
        Ok(ours)
    }
}

impl Running {
    fn start() -> io::Result<Self> {
        let mut command = Command::new(host::own_program()?);
        let vital = child::VITAL_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        child::keep_apart(&mut command).arg(crate::WORD).env_clear().envs(vital).current_dir("/");
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (process, socket) = child::start_linked(command)?;
        log::debug!("started the interceptor as process {}", process.id());
        let running = Self { process, channel: Channel::new(socket), roots: String::new() };
        running.channel.socket().set_read_timeout(Some(PATIENCE))?;
        running.channel.socket().set_write_timeout(Some(PATIENCE))?;
        let ready: Result<(), String> =
            running.channel.receive()?.unwrap_or_else(|| Err("it has died".into()));
        ready.map(|()| running).map_err(io::Error::other)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).or_log("end the interceptor");
    }
}
