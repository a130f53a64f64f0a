//! Looks at, makes, moves and removes whatever a command of the sandbox could.

use holdpen_model::file_method::{FileFacts, FileMethod};
use holdpen_model::{ErrorCode, RawPath, Result};
use serde::de::DeserializeOwned;

use super::call::{A_LONG_LIST, Call, SUCCESS, Success};
use crate::macros::{params, results};

params! {
    pub struct At {
        session_id: String,
        /// Absolute, or from the workspace or `~`.
        path: RawPath,
    }
    pub struct ListFiles {
        session_id: String,
        path: RawPath,
        /// 1 by default, and 0 for all. No link is followed.
        depth: Option<usize>,
    }
    pub struct Remove {
        session_id: String,
        path: RawPath,
        /// Also a folder that is not empty.
        recursive: Option<bool>,
    }
    pub struct Rename {
        session_id: String,
        path: RawPath,
        new_path: RawPath,
    }
}

results! {
    pub struct Exists {
        exists: bool,
    }
    pub struct Made {
        /// It was missing.
        created: bool,
    }
    pub struct Listing {
        files: Vec<FileFacts>,
    }
}

fn carry_out<T: DeserializeOwned>(call: &Call<'_>, session_id: &str, method: &FileMethod) -> Result<T> {
    call.on(session_id, |manager, sandbox| manager.file_method(&sandbox, method))
}

pub fn stat(call: &Call<'_>, At { session_id, path }: At) -> Result<FileFacts> {
    carry_out(call, &session_id, &FileMethod::Stat(path))
}

pub fn exists(call: &Call<'_>, at: At) -> Result<Exists> {
    match stat(call, at) {
        Err(error) if matches!(error.code, ErrorCode::FileNotFound | ErrorCode::NotADirectory) => {
            Ok(Exists { exists: false })
        }
        found => found.map(|_| Exists { exists: true }),
    }
}

pub fn make_folder(call: &Call<'_>, At { session_id, path }: At) -> Result<Made> {
    carry_out(call, &session_id, &FileMethod::MakeFolder(path)).map(|created| Made { created })
}

pub fn list(call: &Call<'_>, ListFiles { session_id, path, depth }: ListFiles) -> Result<Listing> {
    call.make_room(A_LONG_LIST * 2)?;
    let depth = depth.map_or(1, |depth| if depth == 0 { usize::MAX } else { depth });
    carry_out(call, &session_id, &FileMethod::List { path, depth }).map(|files| Listing { files })
}

pub fn remove(call: &Call<'_>, Remove { session_id, path, recursive }: Remove) -> Result<Success> {
    carry_out(call, &session_id, &FileMethod::Remove { path, recursive: recursive == Some(true) })
        .map(|()| SUCCESS)
}

pub fn rename(call: &Call<'_>, Rename { session_id, path, new_path }: Rename) -> Result<Success> {
    carry_out(call, &session_id, &FileMethod::Rename { from: path, to: new_path }).map(|()| SUCCESS)
}
