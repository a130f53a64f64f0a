//! The Unix socket of `serve --socket`.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use holdpen_model::error::allow_missing;
use holdpen_model::text::show;
use holdpen_model::{Context, ErrorCode, OrLog, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::lines::{read, write};
use crate::service::Service;
use crate::threads::spawn;

/// Dropping it removes the file.
pub struct Socket {
    pub path: PathBuf,
}

impl Socket {
    pub fn listen(service: &Arc<Service>, path: &Path) -> Result<Self> {
        let step =
            format!("listen on {}; stop the server that has it, or choose another short path", show(path));
        let (listener, service) =
            (bind(path).cannot_as(ErrorCode::ConfigInvalid, step)?, Arc::clone(service));
        spawn(move || {
            for stream in listener.incoming() {
                match stream {
                    Ok(stream) if is_the_users(&stream) => {
                        _ = converse(&service, stream).or_log("serve a client")
                    }
                    Ok(_) => {}
                    Err(_) => std::thread::sleep(std::time::Duration::from_millis(10)),
                }
            }
        })?;
        Ok(Self { path: path.to_owned() })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        allow_missing(fs::remove_file(&self.path)).or_log("remove the server's socket");
    }
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path).is_err_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // The file takes this mode, so it is never open to others.
    rustix::fs::fchmod(&socket, rustix::fs::Mode::from_raw_mode(0o600))?;
    net::bind(&socket, &SocketAddrUnix::new(std::path::absolute(path)?)?)?;
    net::listen(&socket, 128)?;
    Ok(socket.into())
}

/// A sandbox runs as the user too, and may have been granted the socket. But it has a PID namespace of its own,
/// or else its socket has been given a name.
fn is_the_users(stream: &UnixStream) -> bool {
    let depth = |process: &str| {
        let status = fs::read(format!("/proc/{process}/status")).ok()?;
        let ids = status.split(|byte| *byte == b'\n').find(|line| line.starts_with(b"NSpid:"))?;
        Some(ids.split(|byte| *byte == b'\t').count())
    };
    stream.peer_addr().is_ok_and(|peer| peer.is_unnamed())
        && net::sockopt::socket_peercred(stream).is_ok_and(|peer| {
            peer.uid == rustix::process::geteuid()
                && depth(&peer.pid.to_string()).is_some_and(|theirs| Some(theirs) == depth("self"))
        })
}

fn converse(service: &Arc<Service>, stream: UnixStream) -> Result<()> {
    let (service, session) = (Arc::clone(service), service.join());
    spawn(move || {
        std::thread::scope(|scope| {
            if std::thread::Builder::new()
                .spawn_scoped(scope, || read(&service, &session, &stream, stream.as_fd()))
                .is_ok()
            {
                write(&session, stream.as_fd());
            }
            service.leave(&session);
            stream.shutdown(Shutdown::Both).or_log("shut down a client's socket");
        });
    })
}
