//! git keeps parts of some repositories elsewhere. It takes a part that is closed for a missing one, and never opens
//! it, so no refusal would name the flag.

use std::path::{Path, PathBuf};

use holdpen_model::rules::Zone;
use holdpen_model::text::{decode, quote, show};

use super::draft::Draft;

pub fn warn_of_closed_parts(draft: &mut Draft) {
    let marker = draft.policy.workspace.join(".git");
    let found = draft.host.find(&marker);
    let own = match found.kind {
        None => return,
        Some(_) if found.is_folder() => Some(found.real),
        Some(_) => pointers(&found.real, &draft.policy.workspace, "gitdir: ").pop(),
    };
    let Some(own) = own else { return };
    let shared = pointers(&own.join("commondir"), &own, "").pop().unwrap_or(own);
    let objects = shared.join("objects");
    let borrowed = pointers(&objects.join("info/alternates"), &objects, "");
    for (path, flag) in
        [(shared, "--allow-write")].into_iter().chain(borrowed.into_iter().map(|path| (path, "--allow-read")))
    {
        // A command can write these pointers, and must not get us to suggest any folder that it likes.
        let real = draft.host.find(&path).real;
        let is_gits =
            || real.join("HEAD").is_file() || (real.ends_with("objects") && real.join("pack").is_dir());
        if matches!(draft.zone(&real), Zone::Outside | Zone::Private) && is_gits() {
            let path = show(&real);
            draft.warn(format!(
                "git keeps a part of this repository in {path}; if you expect that, add {flag} {}",
                quote(&path)
            ));
        }
    }
}

/// The paths that a file names, one on each line.
fn pointers(file: &Path, start: &Path, prefix: &str) -> Vec<PathBuf> {
    let text = String::from_utf8(holdpen_sys::files::read_regular(file, 1 << 16).unwrap_or_default())
        .unwrap_or_default();
    text.lines().take(8).filter_map(|line| Some(start.join(decode(line.strip_prefix(prefix)?)))).collect()
}
