//! One output of a detached command, on the disk. Its newest part is a file, the part before that has `.1` added to
//! its name, and `.cut` holds the number of bytes that came before those.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use holdpen_model::bytes::Base64;
use holdpen_model::{Context, Result};
use holdpen_store::StateHome;
use serde::{Deserialize, Serialize};

/// A log keeps between one and two times this much of its end.
const PART: u64 = 8 << 20;
const LONGEST_PIECE: u64 = 256 << 10;

pub struct OutputLog {
    path: PathBuf,
    file: Option<File>,
    /// The lengths of what is gone, of the older part, and of the newer one.
    lengths: [u64; 3],
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Piece {
    pub content: Base64,
    /// Where the next read starts.
    pub end: u64,
    /// How many bytes after the offset that was asked for are no longer kept.
    pub skipped: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Output {
    /// Standard output, with a terminal's, and standard error.
    pub pieces: [Piece; 2],
    /// Nothing comes after these.
    pub is_done: bool,
}

impl Output {
    pub fn read(logs: &[OutputLog; 2], offsets: [u64; 2], has_ended: bool) -> Result<Self> {
        let [output, errors] =
            [0, 1].map(|index| logs[index].read(offsets[index]).cannot("read the command's output"));
        let pieces = [output?, errors?];
        let is_done = has_ended && pieces.iter().zip(logs).all(|(piece, log)| piece.end == log.length());
        Ok(Self { pieces, is_done })
    }
}

impl OutputLog {
    pub fn both(home: &StateHome, sandbox_id: &str, command: u64) -> [Self; 2] {
        ["out", "err"].map(|name| {
            let path = home.command_log(sandbox_id, command, name);
            let length = |path: &Path| path.metadata().map_or(0, |facts| facts.len());
            let gone =
                fs::read_to_string(path.with_added_extension("cut")).ok().and_then(|text| text.parse().ok());
            let lengths = [gone.unwrap_or(0), length(&path.with_added_extension("1")), length(&path)];
            Self { path, file: None, lengths }
        })
    }

    pub fn length(&self) -> u64 {
        self.lengths.iter().sum()
    }

    /// Bytes before this offset go with the next write. 0 where none do.
    pub fn start_after_next_write(&self) -> u64 {
        let [gone, older, newer] = self.lengths;
        if newer >= PART { gone + older } else { 0 }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let [gone, older, newer @ (PART..)] = self.lengths {
            if older > 0 {
                fs::write(self.path.with_added_extension("cut"), (gone + older).to_string())?;
            }
            fs::rename(&self.path, self.path.with_added_extension("1"))?;
            (self.file, self.lengths) = (None, [gone + older, newer, 0]);
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(File::create(&self.path)?),
        };
        let written = file.write_all(bytes);
        self.lengths[2] =
            if written.is_ok() { self.lengths[2] + bytes.len() as u64 } else { file.stream_position()? };
        written
    }

    fn read(&self, offset: u64) -> io::Result<Piece> {
        let ([gone, older, _], mut content) = (self.lengths, Vec::new());
        let start = offset.clamp(gone, self.length());
        if start < self.length() {
            let (mut part, within) = match start.checked_sub(gone + older) {
                Some(within) => (File::open(&self.path)?, within),
                None => (File::open(self.path.with_added_extension("1"))?, start - gone),
            };
            part.seek(SeekFrom::Start(within))?;
            if part.take(LONGEST_PIECE).read_to_end(&mut content)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(Piece {
            end: start + content.len() as u64,
            content: Base64(content),
            skipped: start.saturating_sub(offset),
        })
    }
}
