//! A file that gets its name only once it is whole.

use std::fs::File;
use std::io;

use cap_std::fs::Dir;
use holdpen_model::OrLog;
use holdpen_sys::handles;

const PREFIX: &str = ".holdpen-";

pub fn name() -> io::Result<String> {
    Ok(format!("{PREFIX}{}", holdpen_sys::random_uuid()?))
}

/// It is locked while it is open, which tells it from one whose writer was killed.
pub fn create(folder: &Dir, name: &str, mode: u32) -> io::Result<File> {
    let file = folder.open_with(name, &handles::creating(mode))?.into_std();
    file.try_lock().or_log("lock a draft");
    Ok(file)
}

/// Removes those that a killed copy has left in the folder.
pub fn remove_abandoned(folder: &Dir) {
    for entry in folder.entries().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_draft = name
            .to_str()
            .and_then(|own| own.strip_prefix(PREFIX))
            .is_some_and(|id| uuid::Uuid::try_parse(id).is_ok());
        let is_abandoned = || {
            folder.open_with(&name, &handles::reading()).is_ok_and(|file| file.into_std().try_lock().is_ok())
        };
        if is_draft && entry.file_type().is_ok_and(|kind| kind.is_file()) && is_abandoned() {
            folder.remove_file(&name).or_log("remove an abandoned draft");
        }
    }
}
