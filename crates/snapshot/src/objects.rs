//! Contents by their hash, shared by all snapshots. None has its name until it is whole and on the disk.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::contents::{self, LARGE, copy_hashing};
use crate::platform;
use crate::tree::{Content, Hash};

/// Left free for the log.
pub const RESERVE: u64 = 1 << 20;

pub struct Objects(pub PathBuf);

/// New objects. Unless it is committed, they all go with it.
pub struct Intake<'a> {
    objects: &'a Objects,
    folder: TempDir,
    drafts: Mutex<HashMap<Hash, PathBuf>>,
}

impl Objects {
    pub fn path(&self, hash: &Hash) -> PathBuf {
        self.0.join(hex::encode(&hash[..1])).join(hex::encode(hash))
    }

    pub fn has(&self, hash: &Hash, size: u64) -> bool {
        self.path(hash).metadata().is_ok_and(|metadata| metadata.len() == size)
    }

    pub fn copy_to(&self, hash: &Hash, sink: &File) -> io::Result<()> {
        let object = File::open(self.path(hash))?;
        let (size, found) = copy_hashing(&object, object.metadata()?.len(), Some(sink))?;
        (found == *hash || (size > LARGE && contents::plain_hash(&object)? == *hash))
            .then_some(())
            .ok_or_else(damaged)
    }

    /// Of at most [`LARGE`] bytes, it is checked against its hash.
    pub fn read(&self, hash: &Hash, most: u64) -> io::Result<Vec<u8>> {
        let bytes = contents::read_whole(File::open(self.path(hash))?, most)?;
        (bytes.len() as u64 > LARGE || contents::hash(&bytes) == *hash).then_some(bytes).ok_or_else(damaged)
    }

    pub fn load<T: DeserializeOwned>(&self, hash: &Hash) -> io::Result<T> {
        postcard::from_bytes(&fs::read(self.path(hash))?).map_err(io::Error::other)
    }

    pub fn intake(&self) -> io::Result<Intake<'_>> {
        Ok(Intake {
            objects: self,
            folder: tempfile::Builder::new().prefix("new-").tempdir_in(&self.0)?,
            drafts: Mutex::default(),
        })
    }
}

fn damaged() -> io::Error {
    io::Error::other("its copy in the snapshot is damaged")
}

impl Intake<'_> {
    /// No more than `size` bytes of it, since it may be growing.
    pub fn take(&self, source: &File, size: u64) -> io::Result<Content> {
        let (length, hash) = copy_hashing(source, size, None)?;
        if self.has(&hash, length) {
            return Ok(Content::File { size: length, hash });
        }
        if length > RESERVE
            && holdpen_sys::disk::free_bytes(self.folder.path())
                .is_some_and(|free| free < platform::bytes_taken(source) + RESERVE)
        {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let (draft, path) = tempfile::NamedTempFile::new_in(&self.folder)?.keep()?;
        let (size, hash) = copy_hashing(source, size, Some(&draft))?;
        self.drafts.lock().insert(hash, path);
        Ok(Content::File { size, hash })
    }

    pub fn take_bytes(&self, bytes: &[u8]) -> io::Result<Hash> {
        let hash = contents::hash(bytes);
        if !self.has(&hash, bytes.len() as u64) {
            let (mut draft, path) = tempfile::NamedTempFile::new_in(&self.folder)?.keep()?;
            draft.write_all(bytes)?;
            self.drafts.lock().insert(hash, path);
        }
        Ok(hash)
    }

    pub fn save(&self, value: &impl Serialize) -> io::Result<Hash> {
        self.take_bytes(&postcard::to_stdvec(value).map_err(io::Error::other)?)
    }

    fn has(&self, hash: &Hash, size: u64) -> bool {
        self.drafts.lock().contains_key(hash) || self.objects.has(hash, size)
    }

    /// Returns the bytes that the disk has gained.
    pub fn commit(self) -> io::Result<u64> {
        let drafts = self.drafts.into_inner();
        platform::flush(&drafts.values().cloned().collect::<Vec<_>>())?;
        let name = |(hash, draft): (&Hash, &PathBuf)| {
            let (path, size) = (self.objects.path(hash), platform::bytes_taken(&File::open(draft)?));
            fs::rename(draft, &path).or_else(|_| {
                fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))
                    .and_then(|()| fs::rename(draft, &path))
            })?;
            Ok(size)
        };
        drafts.iter().map(name).sum()
    }
}
