//! Joins a command's standard streams to streams of the wire.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use holdpen_model::OrLog;
use holdpen_model::link::Streams;
use holdpen_sys::wait;
use parking_lot::Mutex;

use crate::wire::{WireStream, spawn};

/// A pipe holds no more than this many reads. What comes after is from processes left in the background.
const LAST_READS: usize = 64;

pub struct Output {
    stream: Arc<WireStream>,
    /// `None` once it has ended. Whoever holds it sends, so the bytes keep their order.
    source: Mutex<Option<(Arc<File>, Vec<u8>)>>,
}

/// Returns which streams the command has, and its outputs.
pub fn relay(stdio: Streams, streams: [WireStream; 4]) -> io::Result<([bool; 4], Vec<Arc<Output>>)> {
    let ends = [stdio.input, stdio.output, stdio.errors, stdio.terminal];
    let (in_use, mut outputs) = (ends.each_ref().map(Option::is_some), Vec::new());
    for (index, (end, stream)) in ends.into_iter().zip(streams).enumerate() {
        let Some((end, stream)) = end.map(|end| (Arc::new(File::from(end)), Arc::new(stream))) else {
            continue;
        };
        if index == 0 || index == 3 {
            let (end, stream) = (Arc::clone(&end), Arc::clone(&stream));
            spawn(move || _ = stream.drain_into(end).or_log("pass input to a command"))?;
        }
        if index > 0 {
            let output =
                Arc::new(Output { stream, source: Mutex::new(Some((Arc::clone(&end), vec![0; 64 << 10]))) });
            outputs.push(Arc::clone(&output));
            spawn(
                move || while wait::readable([end.as_fd()], None).is_ok() && output.pass_on().is_some() {},
            )?;
        }
    }
    Ok((in_use, outputs))
}

impl Output {
    /// Whether there was anything to pass on, or `None` once it has ended.
    fn pass_on(&self) -> Option<bool> {
        let mut open = self.source.lock();
        let (source, buffer) = open.as_mut()?;
        if matches!(wait::readable([source.as_fd()], Some(Instant::now())), Ok([false])) {
            return Some(false);
        }
        match source.read(buffer) {
            Ok(length @ 1..) if self.stream.send(&buffer[..length]).is_ok() => return Some(true),
            _ => self.stream.end(),
        }
        // Closing it gives the command the broken pipe that the far reader left.
        open.take().and(None)
    }

    /// Sends what the command has written so far.
    pub fn flush(&self) {
        (0..LAST_READS).find(|_| self.pass_on() != Some(true));
    }
}
