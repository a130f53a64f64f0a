//! A grant beneath a lasting private folder is mounted on an empty file or folder there. Left behind, that
//! would pass for the host's file in a later command that has no such grant. So each is noted, and removed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use holdpen_model::sandbox::SandboxPaths;
use rustix::fs::{self, AtFlags, CWD, FileType};

use super::mounts::{Builder, open, open_parent};
use super::plan::{Ground, Plan, Source};
use crate::identity::Identity;
use crate::survey::Survey;

/// A shared lock on the note. Removing a point would unmount it under any command that still runs.
pub struct Points(File);

impl Points {
    pub fn claim(paths: &SandboxPaths, plan: &Plan) -> io::Result<Self> {
        Self::claim_as(paths, ["points", "links"], in_stores(plan))
    }

    /// Without mounts, what is granted beneath the real home is linked into the private one.
    pub fn link(
        paths: &SandboxPaths,
        survey: &Survey,
        identity: Identity,
        claimed: Option<&Self>,
    ) -> io::Result<Option<Self>> {
        let Some(home) = survey.shelter.as_ref().map(|shelter| &shelter.home) else { return Ok(None) };
        let links = survey.links_in_home();
        let wanted: BTreeSet<PathBuf> = links.iter().map(|(name, _)| home.join(name)).collect();
        let new = match claimed {
            Some(points) => points.write(wanted.difference(&points.read()?)).map(|()| None)?,
            // A container cannot reach the note, and no other isolation uses its home.
            None if survey.shelter.as_ref().is_some_and(|shelter| shelter.owns_machine) => None,
            None => Some(Self::claim_as(paths, ["links", "points"], wanted)?),
        };
        let builder = Builder::new(identity, open(CWD, home)?);
        // A command that has spoilt its own home still has the real paths.
        links.iter().for_each(|(name, target)| drop(builder.link(name, target, Ground::Private)));
        Ok(new)
    }

    /// What a command of the other isolation has left would be in the way, so that note is cleared too.
    fn claim_as(
        paths: &SandboxPaths,
        [own, other]: [&str; 2],
        wanted: BTreeSet<PathBuf>,
    ) -> io::Result<Self> {
        if let Ok(note) = File::options().read(true).append(true).open(paths.home_store.with_extension(other))
            && note.try_lock().is_ok()
        {
            let stale = Self(note);
            stale.read()?.iter().for_each(|point| remove(paths, point));
            stale.0.set_len(0)?;
        }
        let points = Self(
            File::options()
                .read(true)
                .append(true)
                .create(true)
                .open(paths.home_store.with_extension(own))?,
        );
        let is_alone = points.0.try_lock().is_ok();
        let mut noted = points.read()?;
        if is_alone && !noted.is_subset(&wanted) {
            noted.difference(&wanted).for_each(|point| remove(paths, point));
            points.0.set_len(0)?;
            noted.clear();
        }
        points.0.lock_shared()?;
        points.write(wanted.difference(&noted)).map(|()| points)
    }

    pub fn add(&self, plan: &Plan) -> io::Result<()> {
        self.write(in_stores(plan).difference(&self.read()?))
    }

    fn read(&self) -> io::Result<BTreeSet<PathBuf>> {
        let mut bytes = vec![0; self.0.metadata()?.len() as usize];
        let length = rustix::io::pread(&self.0, &mut bytes, 0)?;
        let paths = bytes[..length].split(|byte| *byte == 0).filter(|path| !path.is_empty());
        Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
    }

    fn write<'a>(&self, points: impl Iterator<Item = &'a PathBuf>) -> io::Result<()> {
        let bytes: Vec<u8> =
            points.flat_map(|point| point.as_os_str().as_bytes().iter().copied().chain([0])).collect();
        (&self.0).write_all(&bytes)
    }
}

/// Where the plan's points lie on the host.
fn in_stores(plan: &Plan) -> BTreeSet<PathBuf> {
    let stores = plan.steps.iter().filter_map(|step| match &step.source {
        Source::Stored(store) => Some((&step.path, store)),
        _ => None,
    });
    let stores: Vec<_> = stores.collect();
    let on_host = |path: &Path| {
        stores.iter().rev().find_map(|(top, store)| {
            Some(store.join(path.strip_prefix(top).ok().filter(|rest| *rest != "")?))
        })
    };
    plan.steps
        .iter()
        .filter(|step| step.ground == Ground::Private)
        .filter_map(|step| on_host(&step.path))
        .collect()
}

/// With the folders that held only it. Whatever a command has put in its place stays.
fn remove(paths: &SandboxPaths, point: &Path) {
    let Some(store) =
        paths.tmp_store.iter().chain([&paths.home_store]).find(|store| point.starts_with(store))
    else {
        return;
    };
    let unlink = |path: &Path| -> io::Result<()> {
        let (folder, name) = open_parent(CWD, path)?;
        let facts = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        match FileType::from_raw_mode(facts.st_mode) {
            FileType::Directory => Ok(fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?),
            kind if kind == FileType::Symlink || facts.st_size == 0 => {
                Ok(fs::unlinkat(folder, name, AtFlags::empty())?)
            }
            _ => Err(io::ErrorKind::AlreadyExists.into()),
        }
    };
    let _ = point.ancestors().take_while(|up| *up != store.0).try_for_each(unlink);
}
