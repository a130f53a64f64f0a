//! git's settings files: what they say, and which settings can make git run a program. git itself is not
//! asked that, since it would obey them.

pub mod carried;
mod risks;
mod syntax;

use std::path::{Path, PathBuf};

pub use risks::{added_risks, disable, may_run, risks};
pub use syntax::{Setting, parse, settings};

use crate::text::decode;

/// No real one comes near this.
pub const LARGEST_FILE: u64 = 1 << 20;
/// The files of a git folder that git takes settings from. `commondir` names another folder to take them from.
pub const FILE_NAMES: [&str; 3] = ["config", "config.worktree", "commondir"];

pub fn has_settings_name(path: &Path) -> bool {
    path.file_name().is_some_and(|name| FILE_NAMES.iter().any(|known| name == *known))
}

/// By its path alone: the git folder of a repository, of a linked worktree or of a submodule.
pub fn is_git_folder(folder: &Path) -> bool {
    // A branch may be named `config` too.
    let mut above = folder.ancestors().take_while(|up| !up.ends_with("refs"));
    folder.ends_with(".git")
        || folder.parent().is_some_and(|up| up.ends_with(".git/worktrees"))
        || above.any(|up| up.ends_with(".git/modules"))
}

/// The files that `config` includes, on any condition.
pub fn includes(config: &Path, text: &[u8], home: &Path) -> Vec<PathBuf> {
    let is_include = |Setting { key, .. }: &Setting| {
        key == "include.path" || (key.starts_with("includeif.") && key.ends_with(".path"))
    };
    let place = |setting: Setting| {
        let path = PathBuf::from(decode(&setting.value));
        path.strip_prefix("~").map_or_else(|_| config.with_file_name("").join(&path), |rest| home.join(rest))
    };
    settings(text).into_iter().filter(is_include).map(place).collect()
}
