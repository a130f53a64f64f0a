//! Runs one of the host's programs for a bounded time.

use std::io::{self, ErrorKind, Read};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

const MOST_BYTES: u64 = 16 << 20;

/// As [`Command::output`]. It waits for both outputs to be closed, also by what the program has left running.
pub fn output_within(command: &mut Command, patience: Duration) -> io::Result<Output> {
    let (mut child, deadline) =
        (command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?, Instant::now() + patience);
    let both = [collect(child.stdout.take()), collect(child.stderr.take())].map(|bytes| {
        bytes?.recv_timeout(deadline.saturating_duration_since(Instant::now())).map_err(|_| {
            io::Error::new(ErrorKind::TimedOut, format!("it did not answer within {} s", patience.as_secs()))
        })?
    });
    if both.iter().any(Result::is_err) || !crate::host::ends_by(&mut child, deadline).unwrap_or(true) {
        child.kill()?;
    }
    let ([stdout, stderr], status) = (both, child.wait()?);
    Ok(Output { status, stdout: stdout?, stderr: stderr? })
}

fn collect(source: Option<impl Read + Send + 'static>) -> io::Result<mpsc::Receiver<io::Result<Vec<u8>>>> {
    let ((sender, bytes), source) = (mpsc::channel(), source.ok_or(ErrorKind::BrokenPipe)?);
    let read = move || {
        let mut all = Vec::new();
        let _ = sender.send(source.take(MOST_BYTES).read_to_end(&mut all).map(|_| all));
    };
    std::thread::Builder::new().spawn(read).map(|_| bytes)
}
