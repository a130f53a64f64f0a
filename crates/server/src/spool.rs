//! Bytes that wait, for their turn or for a client to read them. All but a few wait on the disk, in a file without a name.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::path::Path;

use tempfile::SpooledTempFile;

pub const MOST_IN_MEMORY: usize = 32 << 10;

pub struct Spool {
    bytes: SpooledTempFile,
    length: usize,
    /// A write past it fails with [`io::ErrorKind::FileTooLarge`].
    limit: usize,
}

impl Spool {
    pub fn new(folder: &Path, limit: usize) -> Self {
        Self { bytes: SpooledTempFile::new_in(MOST_IN_MEMORY, folder), length: 0, limit }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn room(&self) -> usize {
        self.limit - self.length
    }

    pub fn truncate(&mut self, length: usize) -> io::Result<()> {
        self.length = length;
        self.bytes.set_len(length as u64).and_then(|()| self.bytes.seek(SeekFrom::End(0))).map(drop)
    }

    /// From its start. Nothing is written after this.
    pub fn reader(&mut self) -> io::Result<impl BufRead> {
        self.bytes.rewind()?;
        Ok(io::BufReader::with_capacity(self.length.clamp(1, 64 << 10), &mut self.bytes))
    }

    pub fn into_bytes(mut self) -> io::Result<Vec<u8>> {
        let mut all = Vec::with_capacity(self.length + 1);
        self.bytes.rewind().and_then(|()| self.bytes.read_to_end(&mut all)).map(|_| all)
    }

    pub fn into_chunks(mut self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let (mut failure, size) = (self.bytes.rewind().err(), self.length.min(256 << 10));
        std::iter::from_fn(move || {
            let mut chunk = Vec::with_capacity(size + 1);
            let read = failure
                .take()
                .map_or_else(|| (&mut self.bytes).take(size as u64).read_to_end(&mut chunk), Err);
            read.map(|length| (length > 0).then_some(chunk)).transpose()
        })
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > self.room() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes).inspect(|written| self.length += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
