//! A file or an archive of a folder, as a stream of any length.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use holdpen_model::file_method::Archive;
use holdpen_model::text::show;
use walkdir::WalkDir;

/// It never waits for a pipe's other end.
fn open_plain(path: &Path, is_for_writing: bool) -> io::Result<File> {
    let file = File::options()
        .read(!is_for_writing)
        .write(is_for_writing)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    match file.metadata()? {
        facts if facts.is_file() => Ok(file),
        facts if facts.is_dir() => {
            Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder; list it, or use an archive"))
        }
        _ => Err(io::Error::new(ErrorKind::InvalidInput, "it is not a plain file")),
    }
}

pub fn download(path: &Path, archive: Option<Archive>, output: &mut impl Write) -> io::Result<()> {
    match archive {
        None => io::copy(&mut open_plain(path, false)?, output).map(drop),
        Some(Archive::Tar) => pack(path, output).map(drop),
        Some(Archive::TarGz) => pack(path, GzEncoder::new(output, Compression::fast()))?.finish().map(drop),
    }
}

fn pack<W: Write>(top: &Path, output: W) -> io::Result<W> {
    top.read_dir()?;
    let mut archive = tar::Builder::new(output);
    archive.follow_symlinks(false);
    for entry in WalkDir::new(top).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        let name = entry.path().strip_prefix(top).unwrap_or(entry.path());
        // The format has no place for a socket.
        if !entry.file_type().is_socket() {
            archive
                .append_path_with_name(entry.path(), name)
                .map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", show(name))))?;
        }
    }
    archive.into_inner()
}

pub fn upload(path: &Path, archive: Option<Archive>, mode: Option<u32>) -> io::Result<()> {
    let mut input = Pieces { input: io::stdin().lock(), left: 0, has_ended: false };
    let Some(archive) = archive else { return replace(path, mode, &mut input) };
    // The decoder reads as soon as it is made.
    fs::create_dir_all(path).and_then(|()| say_ready())?;
    match archive {
        Archive::Tar => unpack(path, &mut input)?,
        Archive::TarGz => unpack(path, MultiGzDecoder::new(&mut input))?,
    }
    // An archive may end with padding, which its sender is still writing.
    io::copy(&mut input, &mut io::sink()).map(drop)
}

fn unpack(folder: &Path, input: impl Read) -> io::Result<()> {
    unpack_entries(&folder.canonicalize()?, input).map_err(|cause| {
        let deepest = std::iter::successors(Some(&cause as &dyn std::error::Error), |error| error.source())
            .skip(1)
            .last();
        // What no system call has caused is the archive's fault.
        let kind = if matches!(cause.kind(), ErrorKind::Other | ErrorKind::UnexpectedEof) {
            ErrorKind::InvalidInput
        } else {
            cause.kind()
        };
        io::Error::new(kind, deepest.map_or(cause.to_string(), |deepest| format!("{cause}: {deepest}")))
    })
}

/// The crate's own loop would leave out an entry such as `../x` without a word.
fn unpack_entries(folder: &Path, input: impl Read) -> io::Result<()> {
    let place = |mut entry: tar::Entry<'_, _>| match entry.unpack_in(folder)? {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "the archive's entry {} leads out of the folder",
            show(&*entry.path()?)
        ))),
    };
    let (mut archive, mut folders) = (tar::Archive::new(input), Vec::new());
    for entry in archive.entries()? {
        match entry? {
            // Its mode may forbid filling it.
            entry if entry.header().entry_type().is_dir() => folders.push(entry),
            entry => place(entry)?,
        }
    }
    folders.into_iter().rev().try_for_each(place)
}

fn say_ready() -> io::Result<()> {
    io::stdout().write_all(b"\n")
}

fn replace(path: &Path, mode: Option<u32>, input: &mut impl Read) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    // A rename would replace a file that is read-only, too.
    let old = match open_plain(&path, true) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => super::make_parent(&path).map(|()| None)?,
        opened => Some(opened?.metadata()?.permissions().mode()),
    };
    let mut draft =
        tempfile::Builder::new().prefix(".holdpen-").tempfile_in(path.parent().unwrap_or(&path))?;
    say_ready()?;
    io::copy(&mut io::BufReader::with_capacity(64 << 10, input), draft.as_file_mut())?;
    draft.as_file().set_permissions(Permissions::from_mode(mode.or(old).unwrap_or(0o644) & 0o777))?;
    draft.persist(&path).map(drop).map_err(Into::into)
}

struct Pieces<R> {
    input: R,
    left: u64,
    has_ended: bool,
}

impl<R: Read> Read for Pieces<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 && !self.has_ended {
            let mut length = [0; 4];
            self.input.read_exact(&mut length)?;
            self.left = u32::from_be_bytes(length).into();
            self.has_ended = self.left == 0;
        }
        let length = self.input.by_ref().take(self.left).read(buffer)?;
        self.left -= length as u64;
        if length == 0 && self.left > 0 && !buffer.is_empty() {
            Err(ErrorKind::UnexpectedEof.into())
        } else {
            Ok(length)
        }
    }
}
