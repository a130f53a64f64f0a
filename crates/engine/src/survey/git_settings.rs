//! git saves its settings by rename, so no mount can guard them. They are compared afterwards.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use holdpen_model::git_config;
use holdpen_model::text::{printable, show};

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Debug)]
pub struct GitSettings {
    folder: PathBuf,
    before: BTreeSet<String>,
}

impl GitSettings {
    pub fn read(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), before: risky_settings(folder) }
    }

    pub fn changes(&self) -> Vec<String> {
        let warn = |setting: &String| {
            format!("{setting}; check it before you use git here, which may run a program")
        };
        risky_settings(&self.folder).difference(&self.before).take(10).map(warn).collect()
    }
}

fn risky_settings(folder: &Path) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for name in ["config", "config.worktree", "commondir"] {
        let path = folder.join(name);
        // What is read here is quoted, so no link may lead to a file that the command cannot read.
        let text = match holdpen_sys::files::read_through_no_link(&path, LARGEST_FILE) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => continue,
            Err(error) => {
                let cause = path
                    .read_link()
                    .map_or_else(|_| error.to_string(), |target| format!("it is a link to {}", show(target)));
                found.insert(format!("{} can no longer be read: {cause}", show(&path)));
                continue;
            }
        };
        let settings = match name {
            "commondir" => vec![("the git folder".into(), text.trim().into())],
            _ => git_config::parse(&text)
                .into_iter()
                .filter(|(key, value)| git_config::may_run(key, value))
                .collect(),
        };
        let describe =
            |(key, value)| format!("{} now sets {}", show(&path), printable(&format!("{key} to `{value}`")));
        found.extend(settings.into_iter().map(describe));
    }
    found
}
