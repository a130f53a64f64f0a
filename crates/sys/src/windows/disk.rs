//! Files by their paths. Windows has no modes: a new file takes the rights of its folder.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Component, Path, PathBuf};

use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT,
    GetFileInformationByHandle,
};

pub use std::os::windows::fs::symlink_file as symlink;

/// As `canonicalize`, in the form that users and other programs know.
pub fn real_path(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    let real = path.as_ref().canonicalize()?;
    Ok(match real.to_str().and_then(|text| text.strip_prefix(r"\\?\")) {
        Some(share) if share.starts_with(r"UNC\") => format!(r"\{}", &share[3..]).into(),
        Some(drive) if drive.get(1..2) == Some(":") => drive.into(),
        _ => real,
    })
}

/// Whether the host could take one of its names for another file's, or for a device.
pub fn is_misleading(path: &Path) -> bool {
    path.components().any(|part| {
        let Component::Normal(name) = part else { return false };
        let name = name.to_string_lossy().to_ascii_uppercase();
        let stem = name.split('.').next().unwrap_or_default().trim_end();
        let is_port =
            matches!(stem.as_bytes(), [b'C', b'O', b'M', b'0'..=b'9'] | [b'L', b'P', b'T', b'0'..=b'9']);
        name.contains(':')
            || name.ends_with(['.', ' '])
            || is_port
            || ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem)
    })
}

pub fn with_mode(_mode: u32) -> OpenOptions {
    File::options()
}

pub fn set_mode(_path: &Path, _mode: u32) -> io::Result<()> {
    Ok(())
}

/// It is as private as the folder above, which for a user's profile is enough.
pub fn make_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}

pub fn umask() -> u32 {
    0o022
}

pub fn own_ids() -> Option<(u32, u32)> {
    None
}

pub fn owner(_path: &Path) -> Option<(u32, u32)> {
    None
}

pub fn set_owner(_path: &Path, _owner: (u32, u32)) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

fn facts(file: &File) -> io::Result<BY_HANDLE_FILE_INFORMATION> {
    let mut facts = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the call fills one structure.
    crate::host::succeeded(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &raw mut facts) })
        .map(|()| facts)
}

pub fn inode(path: &Path) -> io::Result<u64> {
    inode_of(&File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?)
}

pub fn inode_of(file: &File) -> io::Result<u64> {
    let facts = facts(file)?;
    Ok((u64::from(facts.nFileIndexHigh) << 32) | u64::from(facts.nFileIndexLow))
}

pub fn is_removed(file: &File) -> bool {
    facts(file).is_ok_and(|facts| facts.nNumberOfLinks == 0)
}

/// No engine can reach a socket of this host.
pub fn is_socket(_kind: fs::FileType) -> bool {
    false
}

pub fn is_device(_kind: fs::FileType) -> bool {
    false
}

/// For a file that has just been opened.
pub fn overwrite(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)
}

pub(crate) fn bytes_taken(facts: &Metadata) -> u64 {
    facts.len()
}

pub(crate) fn open_without_waiting(path: &Path, follows: bool) -> io::Result<File> {
    File::options().read(true).custom_flags(if follows { 0 } else { FILE_FLAG_OPEN_REPARSE_POINT }).open(path)
}

/// Windows gives neither by a path, so the time of modification stands in.
pub fn inode_and_change_time(metadata: &std::fs::Metadata) -> (u64, std::time::SystemTime) {
    (0, metadata.modified().unwrap_or(std::time::UNIX_EPOCH))
}

/// A new file inherits its rights from its folder.
pub fn copy_owner_and_mode(_from: &std::fs::Metadata, _to: &File) -> io::Result<()> {
    Ok(())
}

pub fn has_other_name(path: &Path) -> bool {
    File::open(path).and_then(|file| facts(&file)).is_ok_and(|facts| facts.nNumberOfLinks > 1)
}

pub fn free_bytes(_folder: &Path) -> Option<u64> {
    None
}

pub fn allocate(file: &File, bytes: u64) -> io::Result<()> {
    file.set_len(bytes)
}
