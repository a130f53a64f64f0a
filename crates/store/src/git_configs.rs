//! What the git settings files in a sandbox's writable grants held, so that a setting that runs a program can be
//! disabled if it gets past the watch. The record is kept beside the lease, for a repair after `kill -9`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use holdpen_model::audit::{Action, Draft};
use holdpen_model::git_config::{self, Setting};
use holdpen_model::text::{encode, printable, show};
use holdpen_model::{OrLog, RawPath};
use holdpen_sys::{disk, files, handles};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::StateHome;

const GIT_NOTE: &str = "git";
/// A live supervisor touches the note this often. So after a kill, its time tells when the commands ended.
pub const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
pub struct GitConfigs {
    /// The writable grants, without links.
    pub writable: BTreeSet<RawPath>,
    files: BTreeMap<RawPath, Known>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Known {
    /// Hashes of the user's own risky settings, whose values may hold a token.
    own: BTreeSet<String>,
    /// `None` while it does not exist.
    stamp: Option<Stamp>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    born: Option<SystemTime>,
    changed: SystemTime,
}

/// How a file came to differ.
#[derive(Clone, Copy)]
pub struct Edit {
    /// Another file has taken its name, as when git saves it. Otherwise it was written in place, or is new.
    pub is_replaced: bool,
    pub time: SystemTime,
}

pub struct Finding {
    pub path: PathBuf,
    pub message: String,
}

impl Finding {
    pub fn entry(&self) -> Draft {
        Draft::new(
            Action::Alert,
            encode(&self.path),
            &json!({ "type": "git-setting", "message": self.message }),
        )
    }
}

impl GitConfigs {
    pub fn len(&self) -> usize {
        self.files.len()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Takes what the file holds now as the user's own. Returns whether it is new to the record.
    pub fn track(&mut self, path: &Path) -> bool {
        let is_new = !self.files.contains_key(&RawPath::new(path));
        if is_new {
            let stamp = stamp(path);
            let risks = stamp.and_then(|_| self.risks(path).ok()).map(|(_, risks)| risks).unwrap_or_default();
            self.files.insert(RawPath::new(path), Known { own: risks.iter().map(hash).collect(), stamp });
        }
        is_new
    }

    pub fn untrack(&mut self, unprotected: &[PathBuf]) {
        self.files.retain(|path, _| !unprotected.iter().any(|own| path.starts_with(own)));
    }

    /// For a folder that is about to be renamed. Returns whether it holds a file of the record.
    pub fn follow(&mut self, from: &Path, to: &Path) -> bool {
        let beneath = self.files.range(RawPath::new(from)..).take_while(|(path, _)| path.starts_with(from));
        let moved = |(path, known): (&RawPath, &Known)| {
            let rest = path.strip_prefix(from).ok().filter(|rest| *rest != "")?;
            Some((RawPath(to.join(rest)), Known { stamp: None, ..known.clone() }))
        };
        let moved: Vec<_> = beneath.filter_map(moved).collect();
        let holds_any = !moved.is_empty();
        for (path, known) in moved {
            self.files.entry(path).or_insert(known);
        }
        holds_any
    }

    /// Disables each new risky setting whose edit `may_be_the_sandboxs`, and takes the others as the user's.
    /// Unless it is `thorough`, it reads only the files whose times have changed. Also returns whether any had.
    pub fn check(
        &mut self,
        thorough: bool,
        may_be_the_sandboxs: impl Fn(Edit) -> bool,
    ) -> (Vec<Finding>, bool) {
        let (mut findings, mut changed) = (Vec::new(), Vec::new());
        for (path, known) in &self.files {
            let now = stamp(path);
            let Some(new) = now.filter(|_| thorough || now != known.stamp) else { continue };
            let is_replaced = known.stamp.is_some_and(|old| (old.inode, old.born) != (new.inode, new.born));
            let (is_suspect, mut own) =
                (may_be_the_sandboxs(Edit { is_replaced, time: new.changed }), known.own.clone());
            let mut report = |what: &str, done: io::Result<&str>| {
                let outcome = done.map_or_else(
                    |cause| {
                        format!("it could not be disabled ({cause}), so check it before you use git here")
                    },
                    String::from,
                );
                findings.push(Finding {
                    path: path.0.clone(),
                    message: format!("{path} {what}, which can make git run a program; {outcome}"),
                });
            };
            match self.risks(path) {
                Ok((_, risks)) if !is_suspect => own = risks.iter().map(hash).collect(),
                Ok((text, mut added)) => {
                    added.retain(|setting| !own.contains(&hash(setting)));
                    let keys: Vec<&str> = added.iter().take(10).map(|setting| setting.key.as_str()).collect();
                    match keys[..] {
                        [] => {}
                        // It has no comments.
                        ["commondir"] => report("came to name another git folder", move_aside(path)),
                        _ => report(
                            &format!("came to set {}", printable(&keys.join(", "))),
                            replace(path, &git_config::disable(&text, &added)),
                        ),
                    }
                }
                Err(_) if is_suspect && now != known.stamp => {
                    report("became a link, or another file that cannot be checked", move_aside(path))
                }
                Err(cause) => log::debug!("cannot check {}: {cause}", show(path)),
            }
            changed.extend(
                (now != known.stamp || own != known.own).then(|| (path.clone(), Known { own, stamp: now })),
            );
        }
        let has_changed = !changed.is_empty();
        self.files.extend(changed);
        (findings, has_changed)
    }

    /// No link is followed, since a command could lead one to a file that it may not read or write.
    fn risks(&self, path: &Path) -> io::Result<(Vec<u8>, Vec<Setting>)> {
        let text = files::read_through_no_link(path, git_config::LARGEST_FILE)?;
        let risks = git_config::risks(path, &text, &|folder| {
            self.writable.iter().any(|grant| folder.starts_with(grant))
        });
        Ok((text, risks))
    }

    pub fn save(&self, home: &StateHome, id: &str) -> io::Result<()> {
        let (note, draft) = (note(home, id), note(home, id).with_added_extension("new"));
        files::private()
            .write(true)
            .create(true)
            .truncate(true)
            .open(&draft)?
            .write_all(&serde_json::to_vec(self)?)?;
        std::fs::rename(draft, note)
    }

    /// For when no command is left that could change a file.
    pub fn forget(home: &StateHome, id: &str) {
        holdpen_model::error::allow_missing(std::fs::remove_file(note(home, id)))
            .or_log("remove the note of git's settings");
    }

    /// For a sandbox whose supervisor has died. A file that was changed well after that is the user's.
    pub(crate) fn check_after_a_kill(home: &StateHome, id: &str) -> Vec<Finding> {
        let note = note(home, id);
        let Ok(last_alive) = note.metadata().and_then(|metadata| metadata.modified()) else {
            return Vec::new();
        };
        let saved = std::fs::read(&note).and_then(|bytes| Ok(serde_json::from_slice::<Self>(&bytes)?));
        let check = |mut saved: Self| saved.check(true, |edit| edit.time <= last_alive + HEARTBEAT * 2).0;
        saved.or_log("read the note of git's settings").map(check).unwrap_or_default()
    }
}

fn note(home: &StateHome, id: &str) -> PathBuf {
    home.live().join(id).with_extension(GIT_NOTE)
}

fn hash(Setting { key, value, .. }: &Setting) -> String {
    hex::encode(Sha256::digest(format!("{}:{key}{value}", key.len())))
}

fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = path.symlink_metadata().ok()?;
    let (inode, changed) = disk::inode_and_change_time(&metadata);
    Some(Stamp { inode, born: metadata.created().ok(), changed })
}

/// By rename, so that a descriptor that a command has kept open no longer leads to it.
fn replace(path: &Path, text: &[u8]) -> io::Result<&'static str> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let (folder, draft) =
        (handles::open_folder(folder)?, format!("holdpen-{}", hex::encode(holdpen_sys::random::<8>()?)));
    let old = folder.open_with(name, &handles::reading())?.into_std().metadata()?;
    let mut new = folder.open_with(&draft, &handles::creating(0o600))?.into_std();
    let written = new
        .write_all(text)
        .and_then(|()| disk::copy_owner_and_mode(&old, &new))
        .and_then(|()| new.sync_all());
    written
        .and_then(|()| folder.rename(&draft, &folder, name))
        .inspect_err(|_| _ = folder.remove_file(&draft).or_log("remove a draft"))?;
    Ok(
        "that is now a comment there. If you meant it, take the comment mark away, or use --unprotect on that file",
    )
}

fn move_aside(path: &Path) -> io::Result<&'static str> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let (folder, ending) =
        (handles::open_folder(folder)?, format!("disabled-{}", hex::encode(holdpen_sys::random::<4>()?)));
    folder.rename(name, &folder, Path::new(name).with_added_extension(ending))?;
    Ok("it has been renamed, with `.disabled` added")
}
