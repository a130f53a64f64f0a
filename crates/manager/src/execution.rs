//! A command whose streams are this process's to feed and to read.

use holdpen_model::command::{CommandResult, NOT_FOUND, NOT_RUNNABLE};
use holdpen_model::link::Streams;
use holdpen_model::sandbox::Sandbox;
use holdpen_model::{Context, Result};
use holdpen_supervisor::client::Attached;
use holdpen_supervisor::{CommandHandle, Update};
use holdpen_sys::wait;
use rustix::buffer::spare_capacity;
use rustix::event::PollFlags;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Errno;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Job, Manager};

const CHUNK: usize = 64 << 10;
/// A pipe holds no more chunks than this. What comes after is from processes left in the background.
const LAST_CHUNKS: usize = 16;

/// One of a command's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

#[derive(Default)]
#[doc(hidden)]
pub struct Captured {
    pub bytes: Vec<u8>,
    pub is_cut: bool,
}

impl Captured {
    pub const MOST: usize = 16 << 20;

    pub fn push(&mut self, bytes: &[u8]) {
        let room = Self::MOST - self.bytes.len();
        self.is_cut |= bytes.len() > room;
        self.bytes.extend(&bytes[..bytes.len().min(room)]);
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

/// A command that has ended, with up to 16 MiB of each output.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Finished {
    /// Its status, what it used, and what it was refused.
    #[serde(flatten)]
    pub result: CommandResult,
    /// Bytes that are not UTF-8 are replaced.
    pub stdout: String,
    /// The same for standard error.
    pub stderr: String,
    /// Repeats `stdout`.
    output: String,
    /// Whether an output was longer than what is here.
    pub truncated: bool,
}

impl Finished {
    #[doc(hidden)]
    pub fn new(result: CommandResult, output: &Captured, errors: &Captured) -> Self {
        let truncated = output.is_cut || errors.is_cut;
        // As a shell would have said it.
        let has_not_run = errors.bytes.is_empty() && [NOT_RUNNABLE, NOT_FOUND].contains(&result.exit_code);
        let stderr = result
            .error
            .as_ref()
            .filter(|_| has_not_run)
            .map_or_else(|| errors.text(), |why| format!("{why}\n"));
        Self { result, stdout: output.text(), stderr, output: output.text(), truncated }
    }
}

/// A running command. Dropping it ends the command.
pub struct Execution {
    command: Attached,
    streams: Streams,
}

impl Manager {
    /// Starts a command, without a shell. It first waits for any approval that the start needs.
    pub fn start(&self, sandbox: &Sandbox, job: Job) -> Result<Execution> {
        self.exec(sandbox, job, false).map(|(command, streams)| Execution { command, streams })
    }
}

impl Execution {
    /// Its number within the sandbox, for [`Manager::kill`].
    pub fn command_id(&self) -> u64 {
        self.command.command_id
    }

    /// Feeds it `input`, hands over all its output as it comes, and waits for its end.
    pub fn finish(self, input: &[u8], mut on_output: impl FnMut(Stream, &[u8])) -> Result<Finished> {
        let mut captured = [Captured::default(), Captured::default()];
        let result = self.follow(input, |stream, bytes| {
            captured[stream as usize].push(bytes);
            on_output(stream, bytes);
        })?;
        Ok(Finished::new(result, &captured[0], &captured[1]))
    }

    /// The same, where none of its output is kept.
    pub fn follow(self, mut input: &[u8], mut on_output: impl FnMut(Stream, &[u8])) -> Result<CommandResult> {
        let (command, Streams { input: mut feed, output, errors, .. }) = (self.command, self.streams);
        let (mut sources, mut buffer) = ([output, errors], Vec::with_capacity(CHUNK));
        let mut take = |index: usize, source: &mut Option<OwnedFd>| {
            buffer.clear();
            source.take_if(|open| {
                !matches!(
                    rustix::io::read(open, spare_capacity(&mut buffer)),
                    Ok(1..) | Err(Errno::AGAIN | Errno::INTR)
                )
            });
            if !buffer.is_empty() {
                on_output([Stream::Stdout, Stream::Stderr][index], &buffer);
            }
        };
        feed.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true)).cannot("feed the command")?;
        let (result, leaves_processes) = loop {
            feed.take_if(|_| input.is_empty());
            let updates = (command.updates(), PollFlags::IN);
            let waits = [(&sources[0], PollFlags::IN), (&sources[1], PollFlags::IN), (&feed, PollFlags::OUT)];
            let [first, second, third] =
                waits.map(|(end, event)| end.as_ref().map_or(updates, |end| (end.as_fd(), event)));
            let ready = wait::ready([first, second, third, updates], None).cannot("wait for the command")?;
            sources
                .iter_mut()
                .enumerate()
                .filter(|(index, _)| ready[*index])
                .for_each(|(index, source)| take(index, source));
            match feed.as_ref().filter(|_| ready[2]).map(|pipe| rustix::io::write(pipe, input)) {
                Some(Ok(written)) => input = &input[written..],
                None | Some(Err(Errno::AGAIN | Errno::INTR)) => {}
                Some(Err(_)) => input = &[],
            }
            if ready[3]
                && let Update::Finished { result, leaves_processes } = command.next()?
            {
                break (*result, leaves_processes);
            }
        };
        for (index, source) in sources.iter_mut().enumerate() {
            for _ in 0..LAST_CHUNKS {
                if !source.as_ref().is_some_and(wait::has_more) {
                    break;
                }
                take(index, source);
            }
        }
        if leaves_processes {
            let [output, errors] = sources;
            command.hand_back(Streams { output, errors, ..Streams::default() });
        }
        Ok(result)
    }
}
