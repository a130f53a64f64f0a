//! A file as envd describes it.

use holdpen_model::file_method::{FileFacts, FileKind};
use serde_json::{Value, json};

use super::caller::{Inside, own_path, shown_path};
use super::exchange::{Failure, Outcome};

pub fn describe(path: &str, facts: Value) -> Outcome<Value> {
    let facts: FileFacts =
        serde_json::from_value(facts).map_err(|cause| Failure::invalid(cause.to_string()))?;
    let ((path, name), is_link) = (shown_path(path), facts.kind == FileKind::Link);
    let kind = match facts.target_type.unwrap_or(facts.kind) {
        FileKind::Folder => "FILE_TYPE_DIRECTORY",
        FileKind::Link => "FILE_TYPE_SYMLINK",
        // The SDKs would leave out an entry of any other type.
        FileKind::File | FileKind::Special => "FILE_TYPE_FILE",
    };
    let first = if is_link {
        'L'
    } else if facts.kind == FileKind::Folder {
        'd'
    } else {
        '-'
    };
    let letters = "rwxrwxrwx"
        .chars()
        .zip((0..9).rev())
        .map(|(letter, bit)| if facts.mode >> bit & 1 == 1 { letter } else { '-' });
    let owner = if facts.is_own { "user" } else { "other" };
    Ok(json!({
        "name": name,
        "path": path,
        "type": kind,
        "size": facts.size.to_string(),
        "mode": facts.mode & 0o777,
        "permissions": std::iter::once(first).chain(letters).collect::<String>(),
        "owner": owner,
        "group": owner,
        "modifiedTime": facts.modified_at,
        "symlinkTarget": facts.target,
        "isSymlink": is_link,
    }))
}

pub fn stat(inside: &Inside<'_>, path: &str) -> Outcome<Value> {
    describe(path, inside.ask("stat", json!({ "path": own_path(path) }))?)
}
