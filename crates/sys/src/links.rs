//! Resolves links a component at a time, in any view of the files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// The absolute `path` without links, `.` or `..`. Missing components stay as they are written.
pub fn resolve(
    path: &Path,
    follow_last: bool,
    mut read_link: impl FnMut(&Path) -> Option<PathBuf>,
) -> PathBuf {
    let mut waiting: Vec<OsString> = path.iter().rev().map(ToOwned::to_owned).collect();
    let mut real = PathBuf::from("/");
    let mut followed = 0;
    while let Some(name) = waiting.pop() {
        match name.as_encoded_bytes() {
            // On Windows the drive stays.
            [one] if std::path::is_separator(char::from(*one)) => real.push(name),
            b"." => {}
            b".." => drop(real.pop()),
            _ => {
                real.push(name);
                let follows =
                    real.has_root() && followed < MOST_LINKS && (follow_last || !waiting.is_empty());
                if let Some(target) = follows.then(|| read_link(&real)).flatten() {
                    followed += 1;
                    real.pop();
                    waiting.extend(target.iter().rev().map(ToOwned::to_owned));
                } else if !cfg!(target_os = "linux") {
                    respell(&mut real);
                }
            }
        }
    }
    real
}

/// Gives a file the name that it has on the disk, so that no other case or short name gets past its rules.
fn respell(path: &mut PathBuf) {
    if path.is_absolute()
        && let Ok(real) = crate::disk::real_path(&path)
        // A link that is not to be followed may lie on the way.
        && !path.ancestors().any(Path::is_symlink)
    {
        *path = real;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn links(path: &Path) -> Option<PathBuf> {
        [("/a/up", "../b/c"), ("/loop", "/loop")]
            .iter()
            .find(|(link, _)| path == *link)
            .map(|(_, to)| to.into())
    }

    #[test]
    fn a_parent_step_applies_after_the_link() {
        assert_eq!(resolve("/a/up/../x".as_ref(), true, links), Path::new("/b/x"));
        assert_eq!(resolve("/a/up".as_ref(), false, links), Path::new("/a/up"));
    }

    #[test]
    fn a_loop_ends() {
        assert_eq!(resolve("/loop/x".as_ref(), true, links), Path::new("/loop/x"));
    }
}
