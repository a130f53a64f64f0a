//! The files that a command leaves in its private folders, and that a person would look for on the host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use holdpen_confine::ResolvedPolicy;
use holdpen_model::RawString;
use holdpen_model::rules::Zone;
use holdpen_model::text::{quote, show};
use holdpen_trap::Located;
use parking_lot::Mutex;

const MOST_KEPT: usize = 256;
const MOST_NAMED: usize = 5;
/// What tools keep in a home folder without a dot.
const OF_TOOLS: [&str; 9] =
    ["go", "node_modules", "snap", "R", "perl5", "nltk_data", "sdk", "Library", "tmp"];

/// Each as the user knows it: a name at the top of the home folder, a path in `/tmp`, or a draft.
#[derive(Default)]
pub struct PrivateFiles(Mutex<BTreeSet<PathBuf>>);

impl PrivateFiles {
    pub fn add(&self, policy: &ResolvedPolicy, at: &Located) {
        if let Some(path) = noteworthy(policy, at) {
            let mut all = self.0.lock();
            if all.len() < MOST_KEPT {
                all.insert(path);
            }
        }
    }

    /// Whether a name in the home folder is still there is looked up at the end.
    pub fn remove(&self, policy: &ResolvedPolicy, at: &Located) {
        if let Some(path) = noteworthy(policy, at).filter(|path| *path == at.given) {
            self.0.lock().remove(&path);
        }
    }

    pub fn warnings(&self, policy: &ResolvedPolicy, argv: &[RawString]) -> Vec<String> {
        let is_an_argument = |path: &Path| {
            let words = argv.iter().map(|word| word.as_encoded_bytes()).filter(|word| !word.contains(&b' '));
            words.into_iter().any(|word| word.ends_with(path.as_os_str().as_encoded_bytes()))
        };
        let is_one_off = !policy.platform().paths.owns_workspace();
        let warning = |path: &PathBuf| {
            let (name, folder) = (show(path), quote(&show(path.parent()?)).into_owned());
            match path
                .strip_prefix(policy.home())
                .ok()
                .filter(|_| path.parent() == Some(policy.home()))
                .map(|rest| policy.kept_at(rest))
            {
                Some(Some(kept)) => (is_one_off && kept.symlink_metadata().is_ok()).then(|| {
                    format!(
                        "{name} was written to the sandbox's own home folder; fetch it with: cp -r {} .",
                        quote(&show(&kept))
                    )
                }),
                Some(None) => Some(format!(
                    "{name} was written to the sandbox's own home folder, which is gone; write it into the project"
                )),
                None if path.starts_with("/tmp") && !(is_one_off && is_an_argument(path)) => None,
                None => Some(format!(
                    "{name} was written inside the sandbox only, and is gone; to keep it, add --allow-write {folder}"
                )),
            }
        };
        self.0.lock().iter().filter_map(warning).take(MOST_NAMED).collect()
    }
}

fn noteworthy(policy: &ResolvedPolicy, at: &Located) -> Option<PathBuf> {
    if policy.zone(at.real()) != Zone::Private {
        return None;
    }
    let path = policy.as_on_the_host(at.real());
    match path.strip_prefix(policy.home()).ok().and_then(|rest| rest.iter().next()) {
        Some(top) => {
            let is_a_tools =
                top.as_encoded_bytes().starts_with(b".") || OF_TOOLS.iter().any(|name| top == *name);
            (!is_a_tools).then(|| policy.home().join(top))
        }
        None if path.parent() == Some("/tmp".as_ref()) => Some(path.into_owned()),
        None => path.file_name()?.as_encoded_bytes().starts_with(b".draft-").then(|| at.given.clone()),
    }
}
