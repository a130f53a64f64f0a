//! Some tools write a project's own path into their files. In a copy that lies elsewhere, those would lead back.

use std::path::{Path, PathBuf};

use holdpen_model::rules::is_output_folder;
use holdpen_model::text::{decode, encode};
use serde::{Deserialize, Serialize};

/// Each folder and where it is now, as [`encode`] spells them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Relocation(Vec<(String, String)>);

impl Relocation {
    pub fn new(folders: &[(PathBuf, PathBuf)]) -> Self {
        Self(folders.iter().map(|(from, to)| (encode(from), encode(to))).collect())
    }

    #[must_use]
    pub fn reversed(&self) -> Self {
        Self(self.0.iter().map(|(from, to)| (to.clone(), from.clone())).collect())
    }

    /// Replaces each folder's path wherever it stands whole, or starts a longer one.
    pub fn apply(&self, text: impl AsRef<std::ffi::OsStr>) -> std::ffi::OsString {
        let is_of_a_name = |c: char| c.is_alphanumeric() || "-_.+@~".contains(c);
        let (text, mut moved) = (encode(text), String::new());
        let mut rest = text.as_str();
        while let Some(next) = rest.chars().next() {
            let is_here = |(from, _): &&(String, String)| {
                rest.strip_prefix(from.as_str()).is_some_and(|after| !after.starts_with(is_of_a_name))
                    && !moved.ends_with(is_of_a_name)
            };
            let (taken, put) = self
                .0
                .iter()
                .find(is_here)
                .map_or((next.len_utf8(), &rest[..next.len_utf8()]), |(from, to)| (from.len(), to));
            moved.push_str(put);
            rest = &rest[taken..];
        }
        decode(&moved)
    }

    /// By its path in a tree: a script or a path file of a Python environment or of `node_modules`, or one of git's
    /// pointers between a worktree and its repository.
    pub(super) fn applies_to(&self, path: &str) -> bool {
        let mut names = path.rsplit('/');
        let (name, folder) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
        let is_of_packages = || {
            folder == ".bin"
                || (folder == "site-packages"
                    && (name.ends_with(".pth")
                        || name.ends_with(".egg-link")
                        || name.starts_with("__editable__")))
        };
        !self.0.is_empty() && (matches!(name, ".git" | "gitdir" | "pyvenv.cfg") || is_of_packages())
    }

    /// The same for a file that lies on the disk, where its neighbours tell a Python environment's `bin` from another.
    pub(super) fn applies_at(&self, path: &str, on_host: &Path) -> bool {
        let is_script = || {
            on_host
                .parent()
                .is_some_and(|bin| bin.ends_with("bin") && bin.with_file_name("pyvenv.cfg").exists())
        };
        self.applies_to(path) || (!self.0.is_empty() && is_script())
    }

    pub(super) fn of_text(&self, bytes: Vec<u8>) -> Vec<u8> {
        String::from_utf8(bytes)
            .map_or_else(|other| other.into_bytes(), |text| self.apply(text).into_encoded_bytes())
    }

    /// A link elsewhere may be in a commit, and must stay as it is.
    pub(super) fn of_link(&self, path: &str, target: &str) -> String {
        match is_output(path) {
            true => encode(self.apply(decode(target))),
            false => target.into(),
        }
    }
}

/// By its path in a tree.
pub(super) fn is_output(path: &str) -> bool {
    path.split('/')
        .rev()
        .skip(1)
        .take(path.matches('/').count().saturating_sub(1))
        .any(|name| is_output_folder(name.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_path_is_replaced() {
        let relocation = Relocation::new(&[("/a/app".into(), "/f/app".into())]);
        let moved = relocation.apply("#!/a/app/bin:/a/app2:/b/a/app:'/a/app'");
        assert_eq!(moved, "#!/f/app/bin:/a/app2:/b/a/app:'/f/app'");
        assert!(is_output("p/build/a") && !is_output("build/a") && !is_output("p/build"));
    }
}
