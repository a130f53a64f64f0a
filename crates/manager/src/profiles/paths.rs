//! Expands a profile's path: `${NAME:-default}` at its start, one `{a,b}`, and `*` in its last name.

use std::path::{Path, PathBuf};

use holdpen_model::text::{decode, encode};
use holdpen_model::{RawPath, Result};

use crate::HostEnvironment;

/// Where the private home folder has a stand-in for each folder that a variable names outside the real one.
const STAND_INS: &str = ".holdpen";

pub struct Expanded {
    pub host: PathBuf,
    /// Where a program looks for it, relative to its home folder.
    pub place: Option<PathBuf>,
    /// The variable that has said where it is, with the place that it must name inside.
    pub variable: Option<(String, PathBuf)>,
}

impl HostEnvironment {
    pub(crate) fn expand_all(&self, written: &[RawPath]) -> Result<Vec<Expanded>> {
        let each = written.iter().map(|path| self.expand(&encode(path)));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    pub(super) fn expand(&self, written: &str) -> Result<Vec<Expanded>> {
        let parts = written.strip_prefix("${").and_then(|rest| rest.split_once('}'));
        let parts = parts.and_then(|(inner, rest)| Some((inner.split_once(":-")?, rest)));
        let (set, written) = match parts {
            Some(((name, default), rest)) => match self.variable(name) {
                Some(value) => (Some((name, self.folders.absolute(value.as_ref())?)), format!(".{rest}")),
                None => (None, format!("{default}{rest}")),
            },
            None => (None, written.to_owned()),
        };
        let mut folders = self.folders.clone();
        let variable = set.map(|(name, folder)| {
            let place = folder
                .strip_prefix(&folders.home)
                .map_or_else(|_| Path::new(STAND_INS).join(name), PathBuf::from);
            folders.current = folder;
            (name.to_owned(), place)
        });
        let mut paths = vec![folders.absolute(decode(&written).as_ref())?];
        // A real name may hold these characters too.
        if paths[0].symlink_metadata().is_err() {
            paths.clear();
            for one in alternatives(&written) {
                paths.extend(matches(folders.absolute(decode(&one).as_ref())?));
            }
        }
        let place = |host: &Path| match &variable {
            Some((_, place)) => host.strip_prefix(&folders.current).ok().map(|rest| place.join(rest)),
            None => host.strip_prefix(&folders.home).ok().map(PathBuf::from),
        };
        Ok(paths
            .into_iter()
            .map(|host| Expanded { place: place(&host), host, variable: variable.clone() })
            .collect())
    }
}

fn alternatives(written: &str) -> Vec<String> {
    match written.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?))) {
        Some((start, (inner, end))) => inner.split(',').map(|one| format!("{start}{one}{end}")).collect(),
        None => vec![written.into()],
    }
}

/// As in a shell, `*` matches no hidden name.
fn matches(path: PathBuf) -> Vec<PathBuf> {
    let Some((start, end)) = path.file_name().and_then(|name| name.to_str()?.split_once('*')) else {
        return vec![path];
    };
    let fits = |name: &str| {
        name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end) && !rest.starts_with('.'))
    };
    let entries = path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let mut found: Vec<PathBuf> = entries
        .filter(|entry| entry.file_name().to_str().is_some_and(fits))
        .map(|entry| entry.path())
        .collect();
    found.sort();
    found
}
