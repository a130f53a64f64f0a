//! Which paths a Landlock ruleset covers, and so what the kernel lets a command do by itself.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use holdpen_model::RawPath;
use holdpen_model::spelling::steps;

use crate::plan::{Right, Rule};

#[derive(Default)]
pub struct Coverage {
    rules: HashMap<OsString, Vec<(Right, Option<u64>)>>,
}

impl Coverage {
    pub fn of(rules: &[Rule]) -> Self {
        let mut coverage = Self::default();
        for rule in rules {
            coverage.add(&rule.path, rule.right, rule.inode);
        }
        coverage
    }

    pub fn add(&mut self, path: &Path, right: Right, inode: Option<u64>) {
        self.rules.entry(path.into()).or_default().push((right, inode));
    }

    pub fn rules(&self) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (path, given) in &self.rules {
            rules.extend(given.iter().map(|&(right, inode)| Rule { path: RawPath::new(path), right, inode }));
        }
        rules
    }

    /// As the files were when the rules were made.
    pub fn has_rule_over(&self, path: &Path, right: Right) -> bool {
        self.finds(path, right, |_, _| true)
    }

    /// As the files are now: a rule on a folder that has since been moved or replaced no longer counts. Without any
    /// rule there is no ruleset, and the kernel refuses nothing.
    pub fn covers(&self, path: &Path, right: Right) -> bool {
        let is_still_there =
            |place: &Path, inode| place.symlink_metadata().is_ok_and(|metadata| metadata.ino() == inode);
        self.rules.is_empty()
            || self.finds(path, right, |_, _| false)
            || self.finds(path, right, is_still_there)
    }

    fn finds(&self, path: &Path, wanted: Right, counts: impl Fn(&Path, u64) -> bool) -> bool {
        // From the top, since most paths lie deep beneath their rule.
        let bytes = path.as_os_str().as_encoded_bytes();
        [bytes.len().min(1)].into_iter().chain(steps(path).map(|(_, end)| end)).any(|end| {
            let up = Path::new(OsStr::from_bytes(&bytes[..end]));
            let mut given = self.rules.get(up.as_os_str()).into_iter().flatten();
            given.any(|(right, inode)| right.includes(wanted) && inode.is_none_or(|inode| counts(up, inode)))
        })
    }
}
