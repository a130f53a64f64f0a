//! Random changes to random trees: `diff` lists exactly those, `undo` gives the tree back, and `redo` the changes.

#![cfg(unix)]
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use holdpen_snapshot::{History, Kind, Selection, Tracker, Undo};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NAMES: [&[u8]; 4] = [b"a", b"a b", b"a.\xff", b"z"];

#[derive(Clone, Debug)]
enum Edit {
    Write(u8),
    /// Of the same size, with its time put back.
    Forge,
    Folder,
    Link(PathBuf),
    HardLink(PathBuf),
    Mode(u32),
    Rename(PathBuf),
    Delete,
}

fn path() -> impl Strategy<Value = PathBuf> {
    prop::collection::vec(prop::sample::select(&NAMES[..]), 1..4)
        .prop_map(|names| names.into_iter().map(OsStr::from_bytes).collect())
}

fn edits(most: usize) -> impl Strategy<Value = Vec<(PathBuf, Edit)>> {
    let edit = prop_oneof![
        4 => (0..4u8).prop_map(Edit::Write),
        3 => Just(Edit::Forge),
        3 => Just(Edit::Folder),
        1 => path().prop_map(Edit::Link),
        1 => path().prop_map(Edit::HardLink),
        2 => prop::sample::select(&[0o700, 0o755, 0o1777][..]).prop_map(Edit::Mode),
        2 => path().prop_map(Edit::Rename),
        2 => Just(Edit::Delete),
    ];
    prop::collection::vec((path(), edit), 0..most)
}

/// Many do not apply to the tree as it is, and fail. Links stay within it.
fn apply(root: &Path, edits: &[(PathBuf, Edit)]) {
    for (path, edit) in edits {
        let path = root.join(path);
        let _ = match edit {
            Edit::Write(byte) => fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, vec![*byte; usize::from(*byte)])),
            Edit::Forge => fs::read(&path).and_then(|bytes| {
                let (time, mut file) =
                    (path.metadata()?.modified()?, File::options().write(true).open(&path)?);
                file.write_all(&bytes.iter().map(|byte| byte + 1).collect::<Vec<_>>())?;
                file.set_modified(time)
            }),
            Edit::Folder => fs::create_dir_all(path),
            Edit::Link(target) => symlink(target, path),
            Edit::HardLink(other) => fs::hard_link(root.join(other), path),
            Edit::Mode(mode) => fs::set_permissions(path, Permissions::from_mode(*mode)),
            Edit::Rename(to) => fs::rename(path, root.join(to)),
            Edit::Delete => fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)),
        };
    }
}

fn look(root: &Path) -> BTreeMap<PathBuf, String> {
    let (mut seen, mut waiting) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = waiting.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let contents = metadata.is_file().then(|| fs::read(&path).unwrap());
            seen.insert(
                path.strip_prefix(root).unwrap().into(),
                format!("{:o} {contents:?} {:?}", metadata.permissions().mode(), path.read_link().ok()),
            );
            waiting.extend(metadata.is_dir().then_some(path));
        }
    }
    seen
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn diff_lists_exactly_the_changes_and_undo_takes_them_back(first in edits(40), second in edits(25), has_rested: bool) {
        let scratch = tempfile::tempdir().unwrap();
        let [root, state] = ["root", "state"].map(|name| scratch.path().canonicalize().unwrap().join(name));
        fs::create_dir(&root).unwrap();
        apply(&root, &first);
        // Only then are stamps trusted, and a forgery could pass.
        has_rested.then(|| std::thread::sleep(std::time::Duration::from_millis(25)));
        let (before, open) = (look(&root), || History::open(&state, "id", &|_| {}).unwrap());
        open().take(std::slice::from_ref(&root), None).unwrap();
        // No call is watched here, so all that changes meanwhile counts as the sandbox's.
        let tracker = Tracker::new(&state, "id", Some("nothing is watched"));
        tracker.begin(&|_| {}).unwrap();
        apply(&root, &second);
        has_rested.then(|| std::thread::sleep(std::time::Duration::from_millis(25)));
        tracker.end(&|_| {}, &[]).unwrap();
        let (history, all) = (open(), Selection { workspace: &root, paths: &[], aside: &[] });
        let after = look(&root);

        let kind = |path| match (before.get(path), after.get(path)) {
            (None, _) => Some(Kind::Added),
            (_, None) => Some(Kind::Deleted),
            (old, new) => (old != new).then_some(Kind::Modified),
        };
        let expected: BTreeMap<_, _> = before.keys().chain(after.keys()).filter_map(|path| Some((path.clone(), kind(path)?))).collect();
        let listed: Vec<_> = history.diff(all, None, true).unwrap().into_iter().map(|one| (one.path.0, one.change)).collect();
        prop_assert_eq!(listed.len(), expected.len());
        prop_assert_eq!(listed.into_iter().collect::<BTreeMap<_, _>>(), expected.clone());

        prop_assert!(history.undo(all, &Undo::default(), &|_| true).unwrap().kept.is_empty());
        prop_assert_eq!(look(&root), before);
        prop_assert!(history.diff(all, None, false).unwrap().is_empty());
        if !expected.is_empty() {
            let redo = Undo { redo: true, ..Undo::default() };
            prop_assert!(history.undo(all, &redo, &|_| true).unwrap().kept.is_empty());
            prop_assert_eq!(look(&root), after);
        }
    }
}
