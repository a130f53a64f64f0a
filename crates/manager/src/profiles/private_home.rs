//! Carries an agent's settings into its private home folder, and a login that was made there out to the host.
//!
//! A command may be swapping links in that folder meanwhile, so each step goes by handle and follows none.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use holdpen_model::backend::WorkspaceKind;
use holdpen_model::error::allow_missing;
use holdpen_model::policy::HomeFile;
use holdpen_model::secrets::Interception;
use holdpen_model::text::{decode, encode};
use holdpen_model::{RawPath, RawString};
use holdpen_sys::{disk, files, handles};

use super::merge::merged;
use crate::denials::is_denied;
use crate::{Backend, Sandbox};

pub const LARGEST_FILE: u64 = 64 << 20;

/// The host's text of each copy when that was made, by its place. It tells which side has changed what since.
type Bases = BTreeMap<String, RawString>;

struct PrivateHome {
    folder: Dir,
    /// Set for root, whose commands run as the workspace's owner.
    owner: Option<(u32, u32)>,
}

/// Before a command starts. Returns warnings.
pub fn furnish(home_store: &Path, sandbox: &Sandbox, hidden: Option<&Interception>) -> Vec<String> {
    let Some(home) = PrivateHome::open(home_store, sandbox) else { return Vec::new() };
    let (agent, note) = (&sandbox.policy.settings.agent, home_store.with_extension("copies"));
    let old = saved_bases(home_store);
    let (mut new, mut warnings) = (Bases::new(), Vec::new());
    let mut tell = |file: &Path, outcome: io::Result<()>| {
        warnings
            .extend(outcome.err().map(|cause| format!("the agent lacks {}: {cause}", RawPath::new(file))));
    };
    for HomeFile { place, host } in &agent.copies {
        let copied = read_settings(host, sandbox).and_then(|text| {
            let Some(text) = text else { return Ok(()) };
            let text = match hidden {
                Some(hidden) => with_placeholders(host, text, hidden)?,
                None => text,
            };
            home.refresh(place, old.get(&encode(place)).map(|base| base.as_encoded_bytes()), &text)?;
            new.insert(encode(place), RawString(holdpen_model::spelling::owned(text)));
            Ok(())
        });
        tell(host, copied);
    }
    // The host has dropped these, or the policy denies them now.
    for place in
        old.keys().filter(|place| !new.contains_key(*place)).map(|place| PathBuf::from(decode(place)))
    {
        tell(&place, home.remove(&place));
    }
    for HomeFile { place, .. } in agent.kept.iter().filter(|file| file.host.exists()) {
        tell(place, home.set_aside(place));
    }
    for HomeFile { place, host } in &agent.links {
        tell(host, home.link(place, host));
    }
    if new != old {
        tell(&note, save(&note, &new));
    }
    warnings
}

/// When a `run` has ended. Returns warnings.
pub fn hand_over(home_store: &Path, sandbox: &Sandbox) -> Vec<String> {
    let Some(home) = PrivateHome::open(home_store, sandbox) else { return Vec::new() };
    let (agent, mut warnings) = (&sandbox.policy.settings.agent, Vec::new());
    for file in agent.kept.iter().filter(|file| !is_denied(&sandbox.policy, &file.host)) {
        // Where the host's file was granted, this is no more than the place of its mount.
        let Some(text) = home.read(&file.place).filter(|text| !text.is_empty()) else { continue };
        // It is the copy of another `run`, which has hidden the host's keys.
        if saved_bases(home_store).contains_key(&encode(&file.place)) {
            continue;
        }
        // A program that saves by rename has replaced the link.
        let moved = match agent.links.contains(file) {
            true => std::fs::write(&file.host, text),
            false => create(&file.host, &text),
        };
        match moved.and_then(|()| home.remove(&file.place)) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => {
                warnings.push(format!(
                    "{} stays with this project, since it cannot be saved: {cause}",
                    file.host
                ));
            }
            _ => {}
        }
    }
    warnings
}

fn saved_bases(home_store: &Path) -> Bases {
    let text = std::fs::read(home_store.with_extension("copies")).unwrap_or_default();
    serde_json::from_slice(&text).unwrap_or_default()
}

/// `None` if the host lacks it, or the policy denies it.
fn read_settings(file: &Path, sandbox: &Sandbox) -> io::Result<Option<Vec<u8>>> {
    let Ok(real) = disk::real_path(file) else { return Ok(None) };
    if !real.is_file() || [file, &real].iter().any(|path| is_denied(&sandbox.policy, path)) {
        return Ok(None);
    }
    let is_in_reach = files::lies_in(sandbox.policy.permissions.writable_paths());
    let is_writable_link = |path: &Path| path.is_symlink() && path.parent().is_some_and(&is_in_reach);
    if file.ancestors().any(is_writable_link) && !is_in_reach(file) {
        return Err(io::Error::other("a link in a writable folder leads to it; put the file itself there"));
    }
    files::read_through_no_link(&real, LARGEST_FILE).map(Some)
}

fn with_placeholders(file: &Path, text: Vec<u8>, hidden: &Interception) -> io::Result<Vec<u8>> {
    let mut text = match String::from_utf8(text) {
        Ok(text) => text,
        // Its keys could not have been found and hidden.
        Err(_) if hidden.all_secrets().next().is_some() => {
            return Err(io::Error::other("it is not UTF-8; save it as that"));
        }
        Err(other) => return Ok(other.into_bytes()),
    };
    for login in hidden.logins.iter().filter(|own| own.login.file.0 == file) {
        let mut saved = serde_json::from_str(&text).map_err(|_| io::Error::other("it is not JSON"))?;
        login.hide_in(&mut saved);
        text = format!("{saved:#}");
    }
    Ok(hidden.hide_in(text).into_bytes())
}

fn create(file: &Path, text: &[u8]) -> io::Result<()> {
    file.parent().map(disk::make_private).transpose()?;
    files::private().write(true).create_new(true).open(file)?.write_all(text)
}

fn save(note: &Path, bases: &Bases) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(note.parent().unwrap_or(note))?;
    draft.write_all(&serde_json::to_vec(bases)?)?;
    draft.persist(note).map(drop).map_err(|failure| failure.error)
}

impl PrivateHome {
    fn open(home_store: &Path, sandbox: &Sandbox) -> Option<Self> {
        let is_wanted = !sandbox.policy.settings.agent.profiles.is_empty()
            && sandbox.backend() != Backend::None
            && sandbox.backend().workspace_kind() == WorkspaceKind::InPlace;
        let folder = is_wanted.then(|| handles::open_folder(home_store))?.ok()?;
        let is_root = disk::own_ids().is_some_and(|(user, _)| user == 0);
        Some(Self { folder, owner: disk::owner(&sandbox.root_path).filter(|_| is_root) })
    }

    /// The folder that holds the place, and its last name. What is in the way of a folder is replaced.
    fn parent<'a>(&self, place: &'a Path) -> io::Result<(Dir, &'a Path)> {
        let mut folder = self.folder.try_clone()?;
        for name in place.parent().into_iter().flatten().map(Path::new) {
            if !folder.symlink_metadata(name).is_ok_and(|found| found.is_dir()) {
                allow_missing(folder.remove_file(name))?;
                match handles::make_folder(&folder, name) {
                    Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                    made => made.and_then(|()| self.give(&folder, name))?,
                }
            }
            folder = folder.open_dir_nofollow(name)?;
        }
        Ok((folder, place.file_name().ok_or(ErrorKind::InvalidInput)?.as_ref()))
    }

    fn give(&self, folder: &Dir, name: &Path) -> io::Result<()> {
        self.owner.map_or(Ok(()), |owner| handles::set_owner(folder, name, owner))
    }

    /// The folder that holds the place, if a plain file is there.
    fn holder<'a>(&self, place: &'a Path) -> Option<(Dir, &'a Path)> {
        let mut names = place.parent()?.iter();
        let folder = names
            .try_fold(self.folder.try_clone().ok()?, |outer, name| outer.open_dir_nofollow(name).ok())?;
        let name = Path::new(place.file_name()?);
        folder.symlink_metadata(name).ok()?.is_file().then_some((folder, name))
    }

    fn read(&self, place: &Path) -> Option<Vec<u8>> {
        let ((folder, name), mut text) = (self.holder(place)?, Vec::new());
        let length = folder
            .open_with(name, &handles::reading())
            .ok()?
            .take(LARGEST_FILE)
            .read_to_end(&mut text)
            .ok()?;
        (length < LARGEST_FILE as usize).then_some(text)
    }

    fn remove(&self, place: &Path) -> io::Result<()> {
        self.holder(place).map_or(Ok(()), |(folder, name)| folder.remove_file(name))
    }

    /// A file that was made here before the host had its own would hide that one.
    fn set_aside(&self, place: &Path) -> io::Result<()> {
        match self
            .holder(place)
            .filter(|(folder, name)| folder.metadata(name).is_ok_and(|found| found.len() > 0))
        {
            Some((folder, name)) => folder.rename(name, &folder, name.with_added_extension("old")),
            None => Ok(()),
        }
    }

    fn refresh(&self, place: &Path, base: Option<&[u8]>, host: &[u8]) -> io::Result<()> {
        let text = match self.read(place) {
            Some(_) if base == Some(host) => return Ok(()),
            Some(private) if base != Some(&private) => {
                merged(place, base.unwrap_or_default(), host, &private)
            }
            _ => None,
        };
        self.put(place, |folder, draft| {
            folder.open_with(draft, &handles::creating(0o600))?.write_all(text.as_deref().unwrap_or(host))
        })
    }

    fn link(&self, place: &Path, target: &Path) -> io::Result<()> {
        self.put(place, |folder, draft| handles::make_link(folder, target, draft))
    }

    /// By rename, since another command may be reading it.
    fn put(&self, place: &Path, make: impl FnOnce(&Dir, &str) -> io::Result<()>) -> io::Result<()> {
        let ((folder, name), draft) =
            (self.parent(place)?, format!(".holdpen-{}", holdpen_sys::random_uuid()?));
        make(&folder, &draft)
            .and_then(|()| self.give(&folder, draft.as_ref()))
            .and_then(|()| folder.rename(&draft, &folder, name))
            .inspect_err(|_| _ = folder.remove_file(&draft))
    }
}
