//! Single files and folders. A command may be swapping links meanwhile, so each is opened by handles, through
//! no link at all.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use holdpen_model::OrLog;
use holdpen_model::text::encode;
use holdpen_sys::handles::{self, open_folder};
use serde::{Deserialize, Serialize};

use super::{Around, draft};

/// As base64, this much still fits a message of the server.
const LARGEST_READ: u64 = 46 << 20;
const MOST_LISTED: usize = 200_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    pub is_folder: bool,
    pub size: u64,
    pub modified_at: SystemTime,
}

pub fn read(real: &Path, output: &mut dyn Write) -> io::Result<()> {
    let (folder, name) = real.parent().zip(real.file_name()).unwrap_or((real, ".".as_ref()));
    let file = open_folder(folder)?.open_with(name, &handles::reading())?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder; list it"));
    } else if !metadata.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a plain file"));
    } else if metadata.len() > LARGEST_READ {
        return Err(io::Error::new(
            ErrorKind::FileTooLarge,
            "it is larger than 46 MiB; download it, or copy it out",
        ));
    }
    check_mode(&metadata, 0o444)?;
    io::copy(&mut file.take(LARGEST_READ), output).map(drop)
}

/// Root may do anything here, and no command may.
fn check_mode(metadata: &cap_std::fs::Metadata, wanted: u32) -> io::Result<()> {
    match handles::mode_of(metadata) & wanted {
        0 => Err(io::Error::new(ErrorKind::PermissionDenied, "its mode forbids that")),
        _ => Ok(()),
    }
}

pub fn make_folder(real: &Path, around: &Around<'_>) -> io::Result<Dir> {
    let mut nearest = real.ancestors().map(|up| (up, open_folder(up)));
    let (top, opened) = nearest
        .find(|(_, opened)| !opened.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::NotFound))
        .ok_or(ErrorKind::NotFound)?;
    let mut path = top.to_owned();
    real.iter().skip(top.iter().count()).try_fold(opened?, |folder, name| {
        path.push(name);
        match around(&path, &mut || handles::make_folder(&folder, name.as_ref())) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
            _ => folder.open_dir_nofollow(name),
        }
    })
}

pub fn replace(
    real: &Path,
    length: u64,
    mode: u32,
    input: &mut dyn BufRead,
    around: &Around<'_>,
) -> io::Result<i64> {
    let (parent, name) = real.parent().zip(real.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let (folder, draft) = (make_folder(parent, around)?, draft::name()?);
    let old = folder.symlink_metadata(name).ok();
    old.iter().filter(|old| old.is_file()).try_for_each(|old| check_mode(old, 0o222))?;
    check_mode(&folder.dir_metadata()?, 0o222)?;
    let mode = old.as_ref().filter(|old| old.is_file()).map_or(mode, handles::mode_of);
    let mut file = draft::create(&folder, &draft, mode)?;
    let written = super::copy_exactly(input, length, &mut file)
        .and_then(|()| file.sync_data())
        .and_then(|()| around(real, &mut || folder.rename(&draft, &folder, name)));
    written.inspect_err(|_| _ = folder.remove_file(&draft).or_log("remove a partly written file"))?;
    Ok(handles::bytes_taken(&cap_std::fs::Metadata::from_file(&file)?)
        - old.as_ref().map_or(0, handles::bytes_taken))
}

pub fn list(real: &Path) -> io::Result<Vec<Listed>> {
    let mut files = Vec::new();
    for entry in open_folder(real)?.entries()? {
        let entry = entry?;
        let Ok(metadata) = entry.metadata() else { continue };
        if files.len() >= MOST_LISTED {
            return Err(io::Error::new(
                ErrorKind::FileTooLarge,
                "it has more than 200,000 entries; list it with a command",
            ));
        }
        files.push(Listed {
            name: encode(entry.file_name()),
            is_folder: metadata.is_dir(),
            size: metadata.len(),
            modified_at: metadata.modified().map_or(UNIX_EPOCH, |time| time.into_std().max(UNIX_EPOCH)),
        });
    }
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}
