//! Finds the folders that ignore letter case, where `.ENV` is `.env`. The engine is always a Linux program, but
//! a grant may be a share of macOS or Windows, or a casefold folder of ext4.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use holdpen_model::policy::{Approval, Denial, Policy, SYSTEM_FOLDERS};
use holdpen_model::spelling::owned;

use super::host_files::HostFiles;
use crate::platform::Platform;

/// Tries each grant, and the folder of each denial.
pub fn host_files(policy: &Policy, platform: &Platform) -> HostFiles {
    let (mut host, files) = (HostFiles::default(), &policy.permissions.file_system);
    let grants =
        files.read.iter().chain(&files.write).chain([&platform.paths.workspace]).map(|path| path.0.clone());
    let approved = policy.permissions.approved.iter().filter_map(Approval::path);
    let of_denials = files.denied.iter().filter_map(|denial| match denial {
        Denial::Path(path) if SYSTEM_FOLDERS.iter().any(|folder| path == *folder) => None,
        Denial::Path(path) => path.parent().map(Path::to_owned),
        Denial::Glob(glob) => glob.base.clone(),
    });
    let found = grants.chain(approved).chain(of_denials).map(|path| host.find(&path));
    let folders: BTreeSet<PathBuf> =
        found.filter(|found| found.is_folder()).map(|found| found.real).collect();
    for folder in &folders {
        if !host.ignoring_case.iter().any(|top| folder.starts_with(top))
            && ignores_case(folder).unwrap_or_else(|| holdpen_sys::host::may_ignore_case(folder))
        {
            // The folder's own name has other spellings too, if the one above it ignores case.
            let above = folder.ancestors().skip(1).take_while(|up| ignores_case(up) == Some(true));
            let top = above.last().unwrap_or(folder);
            log::debug!("{} ignores letter case", top.display());
            host.ignoring_case.retain(|other| !other.starts_with(top));
            host.ignoring_case.push(top.to_owned());
        }
    }
    host
}

/// Asks for one of the folder's names in the other case, so nothing is created. `None` if no name has a letter.
fn ignores_case(folder: &Path) -> Option<bool> {
    let names = || fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let exists = |name: &OsStr| folder.join(name).symlink_metadata().is_ok();
    names().find_map(|name| {
        let other = Some(in_other_case(&name)).filter(|other| *other != name)?;
        if exists(&other) {
            return Some(!names().any(|listed| listed == other));
        }
        // A name that has gone meanwhile shows nothing.
        exists(&name).then_some(false)
    })
}

fn in_other_case(name: &OsStr) -> OsString {
    owned(
        name.as_encoded_bytes()
            .iter()
            .map(|byte| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte })
            .collect(),
    )
}
