//! Tells what a build has made. Such a file must not look newer than the sources that the project ends up with.

use std::io::Read;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::fork::relocation::is_output;
use crate::patch::LARGEST_TEXT;
use crate::root::Root;

pub struct Outputs(Vec<(Root, Gitignore)>);

impl Outputs {
    pub fn of<'a>(copies: impl Iterator<Item = &'a Root>) -> Self {
        let rules = |copy: &Root| {
            let text = copy.read(&copy.in_tree(&copy.0.join(".gitignore"))?, LARGEST_TEXT >> 5).ok()?;
            let mut rules = GitignoreBuilder::new(&copy.0);
            // git skips a line that it cannot read too.
            String::from_utf8_lossy(&text).lines().for_each(|line| _ = rules.add_line(None, line));
            Some((copy.clone(), rules.build().ok()?))
        };
        Self(copies.filter_map(rules).collect())
    }

    /// `is_source` is set for a file whose earlier text was kept for a merge.
    pub fn has(&self, copy: &Root, path: &str, is_source: bool) -> bool {
        let is_ignored = |(own, rules): &(Root, Gitignore)| {
            own == copy && rules.matched_path_or_any_parents(copy.on_host(path), false).is_ignore()
        };
        let is_compiled = || {
            let mut start = [0; 4];
            copy.open(path).and_then(|(mut file, _)| file.read_exact(&mut start)).is_ok()
                && [b"\x7fELF", b"!<ar", b"\xca\xfe\xba\xbe"].contains(&&start)
        };
        (is_output(path) && !is_source) || self.0.iter().any(is_ignored) || is_compiled()
    }
}
