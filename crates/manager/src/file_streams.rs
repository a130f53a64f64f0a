//! The caller's side of a [`FileMethod`].

use std::io::Write;
use std::time::{Duration, Instant};

use holdpen_model::file_method::{self, FileMethod};
use holdpen_model::link::Streams;
use holdpen_model::rules::{Access, Refusal};
use holdpen_model::{Context, Error, ErrorCode, Result};
use holdpen_supervisor::client::Attached;
use holdpen_supervisor::{CommandHandle, Update};
use holdpen_sys::wait;
use rustix::buffer::spare_capacity;
use rustix::event::PollFlags;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Errno;
use serde::de::DeserializeOwned;

use crate::{Job, Manager, Sandbox};

/// For one step. It may be held for a person, or by a suspension.
const PATIENCE: Duration = Duration::from_secs(600);
const PIECE: usize = 1 << 20;
const LONGEST_ANSWER: usize = 32 << 20;

/// Dropping it ends the operation at once.
#[doc(hidden)]
pub struct FileStream {
    command: Attached,
    streams: Streams,
    outcome: Option<Result<()>>,
}

impl Manager {
    /// An upload and a watch have begun, or failed, when this returns.
    #[doc(hidden)]
    pub fn open_file_stream(&self, sandbox: &Sandbox, method: &FileMethod) -> Result<FileStream> {
        sandbox.check_active()?;
        let request = serde_json::to_string(method).cannot("write the request")?;
        if request.len() > 64 << 10 {
            return Err(Error::invalid("the path is longer than 4,095 bytes; correct it"));
        }
        match method {
            FileMethod::Stat(path) => self.clear_look(sandbox, Access::Read, path)?,
            FileMethod::Rename { from, to } => {
                [from, to].iter().try_for_each(|path| self.clear_look(sandbox, Access::Write, path))?
            }
            FileMethod::Remove { path, .. }
            | FileMethod::MakeFolder(path)
            | FileMethod::Upload { path, .. } => self.clear_look(sandbox, Access::Write, path)?,
            FileMethod::List { .. } | FileMethod::Download { .. } | FileMethod::Watch { .. } => {}
        }
        let argv = ["holdpen", file_method::WORD, &request].map(Into::into).into();
        let mut invocation = self.host_env.invocation(
            sandbox,
            &Default::default(),
            Job { argv, timeout: Some(None), ..Job::default() },
        );
        invocation.is_file_method = true;
        let (command, streams) = self.wake(sandbox)?.start(invocation, false, None)?;
        streams
            .input
            .iter()
            .try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))
            .cannot("open the stream")?;
        let mut stream = FileStream { command, streams, outcome: None };
        if let FileMethod::Upload { .. } | FileMethod::Watch { .. } = method {
            stream.read(1, PATIENCE)?.filter(|ready| !ready.is_empty()).ok_or_else(stalled)?;
        }
        Ok(stream)
    }

    /// For one that answers with JSON, or with nothing.
    #[doc(hidden)]
    pub fn file_method<T: DeserializeOwned>(&self, sandbox: &Sandbox, method: &FileMethod) -> Result<T> {
        let mut answer = Vec::new();
        self.open_file_stream(sandbox, method)?.read_all(LONGEST_ANSWER, &mut answer)?;
        serde_json::from_slice(if answer.is_empty() { b"null" } else { &answer }).cannot("read the answer")
    }
}

fn stalled() -> Error {
    Error::failed("the file operation has not moved for ten minutes; see whether the sandbox is suspended")
}

/// Adds what comes within this time, up to the capacity. `false` at the end.
fn fill(source: Option<&OwnedFd>, bytes: &mut Vec<u8>, mut patience: Duration) -> bool {
    let Some(source) = source else { return false };
    while bytes.len() < bytes.capacity()
        && wait::readable([source.as_fd()], Some(Instant::now() + patience)).is_ok_and(|[ready]| ready)
    {
        if !matches!(
            rustix::io::read(source, spare_capacity(bytes)),
            Ok(1..) | Err(Errno::AGAIN | Errno::INTR)
        ) {
            return false;
        }
        // A pipe holds little, and its writer needs a moment to fill it again.
        patience = Duration::from_millis(2);
    }
    true
}

impl FileStream {
    /// `None` after the last byte of an operation that has succeeded.
    pub fn read(&mut self, most: usize, patience: Duration) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::with_capacity(most);
        if fill(self.streams.output.as_ref(), &mut bytes, patience) || !bytes.is_empty() {
            return Ok(Some(bytes));
        }
        self.finish().map(|()| None)
    }

    pub fn read_all(mut self, most: usize, sink: &mut impl Write) -> Result<()> {
        let mut left = most;
        while let Some(piece) = self.read(PIECE, PATIENCE)? {
            left = left.checked_sub(piece.len()).ok_or_else(|| {
                Error::new(
                    ErrorCode::FileTooLarge,
                    format!("it is larger than {} MiB; download it, or ask for less", most >> 20),
                )
            })?;
            if piece.is_empty() {
                return Err(stalled());
            }
            sink.write_all(&piece).cannot("keep the file")?;
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        bytes.chunks(PIECE).try_for_each(|piece| {
            self.put(&(piece.len() as u32).to_be_bytes()).and_then(|()| self.put(piece))
        })
    }

    /// Ends an upload, which only now replaces its file.
    pub fn commit(&mut self) -> Result<()> {
        self.put(&[0; 4]).and_then(|()| self.finish())
    }

    pub fn has_ended(&self) -> bool {
        wait::readable([self.command.updates()], Some(Instant::now())).is_ok_and(|[ended]| ended)
    }

    /// Gives an upload the time to remove its draft.
    pub fn abandon(mut self) {
        if self.streams.input.take().is_some() {
            self.streams.output = None;
            let _ = self.finish_within(Duration::from_secs(2));
        }
    }

    fn put(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let written = self.streams.input.as_ref().ok_or(Errno::BADF).and_then(|pipe| {
                match wait::ready([(pipe.as_fd(), PollFlags::OUT)], Some(Instant::now() + PATIENCE)) {
                    Ok([true]) => rustix::io::write(pipe, bytes),
                    _ => Err(Errno::TIMEDOUT),
                }
            });
            match written {
                Ok(length) => bytes = &bytes[length..],
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(Errno::TIMEDOUT) => return Err(stalled()),
                Err(_) => return self.finish().and(Err(Error::invalid("this stream takes no more bytes"))),
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let outcome = self.outcome.take().unwrap_or_else(|| self.finish_within(PATIENCE));
        self.outcome.insert(outcome).clone()
    }

    fn finish_within(&mut self, patience: Duration) -> Result<()> {
        self.streams.input = None;
        let deadline = Instant::now() + patience;
        let result = loop {
            if !wait::readable([self.command.updates()], Some(deadline))
                .cannot("wait for the file operation")?[0]
            {
                return Err(stalled());
            } else if let Update::Finished { result, .. } = self.command.next()? {
                break result;
            }
        };
        if result.exit_code == 0 {
            return Ok(());
        }
        let mut said = Vec::with_capacity(64 << 10);
        fill(self.streams.errors.as_ref(), &mut said, Duration::from_millis(100));
        // Under `explain`, a line about a refusal comes first.
        let own =
            said.split(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice::<Error>(line).ok());
        // To a command, what the wall hides is only missing.
        Err(match (result.denials.last().map(Refusal::summary), result.error, own) {
            (_, Some(why), _) if why.to_lowercase().contains("quota") => {
                Error::new(ErrorCode::QuotaExceeded, why)
            }
            (_, Some(why), _) => Error::failed(why),
            (Some(refusal), ..) => Error::new(ErrorCode::PermissionDenied, refusal),
            (.., Some(own)) => own,
            _ => Error::failed(format!("the file operation has ended with status {}", result.exit_code)),
        })
    }
}
