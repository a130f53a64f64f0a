//! Carries out one [`FileMethod`]. This runs inside the wall, so it needs no care about links or rules.

mod listing;
mod transfer;
mod watch;

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use holdpen_model::file_method::FileMethod;
use holdpen_model::{Error, ErrorCode, OrLog, RawPath};

pub fn main(request: &OsStr) -> i32 {
    let Ok(method) = serde_json::from_slice(request.as_encoded_bytes()) else { return 2 };
    let Err(cause) = carry_out(&method) else { return 0 };
    let (step, usual) = match method {
        FileMethod::Stat(path) | FileMethod::Download { path, .. } => {
            (format!("read {path}"), ErrorCode::ExecutionFailed)
        }
        FileMethod::List { path, .. } => (format!("list {path}"), ErrorCode::ExecutionFailed),
        FileMethod::Watch { path, .. } => (format!("watch {path}"), ErrorCode::ExecutionFailed),
        FileMethod::MakeFolder(path) => (format!("make {path}"), ErrorCode::FileWriteFailed),
        FileMethod::Remove { path, .. } => (format!("remove {path}"), ErrorCode::FileWriteFailed),
        FileMethod::Rename { from, to } => (format!("rename {from} to {to}"), ErrorCode::FileWriteFailed),
        FileMethod::Upload { path, .. } => (format!("write {path}"), ErrorCode::FileWriteFailed),
    };
    let error =
        Error::new(ErrorCode::of_file(cause.kind()).unwrap_or(usual), format!("cannot {step}: {cause}"));
    serde_json::to_writer(io::stderr(), &error).or_log("report a failure");
    1
}

fn carry_out(method: &FileMethod) -> io::Result<()> {
    // Rust's own standard output would look for the ends of lines.
    let mut output =
        BufWriter::with_capacity(64 << 10, fs::File::from(io::stdout().as_fd().try_clone_to_owned()?));
    match method {
        FileMethod::Stat(path) => serde_json::to_writer(&mut output, &listing::facts(&place(path), path)?)?,
        FileMethod::List { path, depth } => {
            serde_json::to_writer(&mut output, &listing::list(&place(path), *depth)?)?
        }
        FileMethod::MakeFolder(path) => {
            let was_missing = !place(path).is_dir();
            fs::create_dir_all(place(path)).and_then(|()| write!(output, "{was_missing}"))?;
        }
        FileMethod::Remove { path, recursive } => remove(&place(path), *recursive)?,
        FileMethod::Rename { from, to } => rename(&place(from), &place(to))?,
        FileMethod::Download { path, archive } => transfer::download(&place(path), *archive, &mut output)?,
        FileMethod::Upload { path, archive, mode } => transfer::upload(&place(path), *archive, *mode)?,
        FileMethod::Watch { path, recursive } => watch::follow(&place(path), *recursive, &mut output)?,
    }
    output.flush()
}

fn place(path: &RawPath) -> PathBuf {
    match path.strip_prefix("~").ok().zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest).components().collect(),
        None => Path::new(".").join(path),
    }
}

fn remove(path: &Path, recursive: bool) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        fs::remove_file(path)
    } else if std::env::current_dir()?.starts_with(path.canonicalize()?) {
        // An empty path in a caller's variable would otherwise take everything.
        Err(io::Error::new(ErrorKind::InvalidInput, "that is the whole workspace; name what is in it"))
    } else if recursive {
        fs::remove_dir_all(path)
    } else {
        fs::remove_dir(path)
    }
}

fn make_parent(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path)).map_err(|cause| {
        if cause.kind() == ErrorKind::AlreadyExists { ErrorKind::NotADirectory.into() } else { cause }
    })
}

fn rename(from: &Path, to: &Path) -> io::Result<()> {
    from.symlink_metadata().and_then(|_| make_parent(to))?;
    match fs::rename(from, to) {
        // `/tmp`, the home folder and the workspace may each be a mount of its own.
        Err(cause) if cause.kind() == ErrorKind::CrossesDevices => {
            let moved = std::process::Command::new("/bin/mv").arg("-fT").args([from, to]).output()?;
            let said = String::from_utf8_lossy(&moved.stderr);
            if moved.status.success() { Ok(()) } else { Err(io::Error::other(said.trim())) }
        }
        renamed => renamed,
    }
}
