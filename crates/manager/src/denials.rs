//! Whether a denial covers a host file that holdpen itself would carry into a sandbox.

use std::path::Path;

use holdpen_model::policy::{Denial, Policy, SYSTEM_FOLDERS};
use holdpen_model::rules::{Access, FileRules};

/// Whether one of the user's denials covers it.
pub fn is_denied(policy: &Policy, file: &Path) -> bool {
    let is_default = |denial: &Denial| matches!(denial, Denial::Path(path) if SYSTEM_FOLDERS.iter().any(|own| path == *own));
    policy.permissions.file_system.denied.iter().any(|denial| !is_default(denial) && covers(denial, file))
}

pub fn covers(denial: &Denial, file: &Path) -> bool {
    match denial {
        Denial::Path(path) => file.starts_with(path),
        Denial::Glob(glob) => {
            let mut rules = FileRules::default();
            rules.deny_globs(glob.base.as_deref(), std::slice::from_ref(glob)).is_err()
                || rules.is_closed(Access::Read, file)
        }
    }
}
