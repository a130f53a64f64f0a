//! One connection's line to the supervisor.

use std::io;
use std::sync::Arc;

use rustix::fd::OwnedFd;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
#[cfg(windows)]
use tokio::net::TcpStream as Socket;
#[cfg(unix)]
use tokio::net::UnixStream as Socket;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::messages::Question;

#[derive(Clone)]
pub struct Control(Arc<Mutex<BufReader<Socket>>>);

/// Nobody else speaks while it is held. A question must not be dropped before its answer, so ask in a task of its own.
pub struct Turn(OwnedMutexGuard<BufReader<Socket>>);

impl Control {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(Self(Arc::new(Mutex::new(BufReader::with_capacity(1024, Socket::from_std(socket.into())?)))))
    }

    pub async fn turn(&self) -> Turn {
        Turn(Arc::clone(&self.0).lock_owned().await)
    }

    /// It does not wait, since another request may hold the turn until a person has answered.
    pub fn tell(&self, notice: Question) {
        let control = self.clone();
        tokio::spawn(async move { control.turn().await.send(&notice).await });
    }
}

impl Turn {
    async fn send(&mut self, question: &Question) -> io::Result<()> {
        let mut line = serde_json::to_vec(question)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, question: &Question) -> io::Result<T> {
        self.send(question).await?;
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).await?;
        Ok(serde_json::from_slice(&line)?)
    }
}
