//! What is known of files without opening them. A link is shown as itself.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use holdpen_model::RawPath;
use holdpen_model::file_method::{FileFacts, FileKind, MOST_LISTED};
use walkdir::WalkDir;

fn kind_of(metadata: &std::fs::Metadata) -> FileKind {
    match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Folder,
        kind if kind.is_symlink() => FileKind::Link,
        _ => FileKind::Special,
    }
}

pub fn facts(path: &Path, shown_as: &Path) -> io::Result<FileFacts> {
    let metadata = path.symlink_metadata()?;
    let at_its_end = metadata.is_symlink().then(|| path.metadata().ok()).flatten();
    Ok(FileFacts {
        path: RawPath::new(shown_as),
        kind: kind_of(&metadata),
        size: metadata.len(),
        mode: metadata.mode() & 0o7777,
        modified_at: metadata.modified()?.max(UNIX_EPOCH).into(),
        target: metadata.is_symlink().then(|| path.read_link().map(RawPath)).transpose()?,
        target_type: at_its_end.as_ref().map(kind_of),
        target_size: at_its_end.map(|end| end.len()),
        is_own: metadata.uid() == rustix::process::geteuid().as_raw(),
        error: None,
    })
}

/// By name, with each folder before its entries.
pub fn list(top: &Path, depth: usize) -> io::Result<Vec<FileFacts>> {
    top.read_dir()?;
    let mut all: Vec<FileFacts> = Vec::new();
    for entry in WalkDir::new(top).min_depth(1).max_depth(depth.max(1)).sort_by_file_name() {
        match entry
            .map_err(io::Error::from)
            .and_then(|own| facts(own.path(), own.path().strip_prefix(top).unwrap_or(own.path())))
        {
            Ok(_) if all.len() == MOST_LISTED => {
                return Err(io::Error::new(
                    ErrorKind::FileTooLarge,
                    "it has more than 100,000 entries; give a lower depth",
                ));
            }
            Ok(facts) => all.push(facts),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) => match all.last_mut().filter(|last| last.kind == FileKind::Folder) {
                Some(folder) => folder.error = Some(cause.to_string()),
                None => return Err(cause),
            },
        }
    }
    Ok(all)
}
