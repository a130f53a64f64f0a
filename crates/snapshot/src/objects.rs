//! Contents by their SHA-256, shared by all snapshots. None has its name until it is whole and on the disk.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::platform;
use crate::tree::Hash;

/// Left free for the log.
const RESERVE: u64 = 1 << 20;

pub struct Objects(pub PathBuf);

/// New objects. Unless it is committed, they all go with it.
pub struct Intake<'a> {
    objects: &'a Objects,
    folder: TempDir,
    drafts: Mutex<HashMap<Hash, PathBuf>>,
}

/// Returns how many bytes came, and their hash.
pub fn copy_hashing(mut source: impl Read, mut sink: impl Write) -> io::Result<(u64, Hash)> {
    let (mut hasher, mut buffer, mut size) = (Sha256::new(), [0; 32 << 10], 0);
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok((size, hasher.finalize().into())),
            length => {
                hasher.update(&buffer[..length]);
                sink.write_all(&buffer[..length])?;
                size += length as u64;
            }
        }
    }
}

impl Objects {
    pub fn path(&self, hash: &Hash) -> PathBuf {
        self.0.join(hex::encode(&hash[..1])).join(hex::encode(hash))
    }

    pub fn copy_to(&self, hash: &Hash, sink: impl Write) -> io::Result<()> {
        let (_, found) = copy_hashing(File::open(self.path(hash))?, sink)?;
        (found == *hash).then_some(()).ok_or_else(|| io::Error::other("its copy in the snapshot is damaged"))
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

impl Intake<'_> {
    /// No more than `size` bytes of it, since it may be growing.
    pub fn take(&self, mut source: impl Read + Seek, size: u64) -> io::Result<(u64, Hash)> {
        let (length, hash) = copy_hashing(source.by_ref().take(size), io::sink())?;
        if self.drafts.lock().contains_key(&hash)
            || self.objects.path(&hash).metadata().is_ok_and(|metadata| metadata.len() == length)
        {
            return Ok((length, hash));
        }
        if length > RESERVE
            && platform::free_bytes(self.folder.path()).is_some_and(|free| free < length + RESERVE)
        {
            return Err(io::ErrorKind::StorageFull.into());
        }
        source.rewind()?;
        let (draft, path) = tempfile::NamedTempFile::new_in(&self.folder)?.keep()?;
        let (length, hash) = copy_hashing(source.take(size), draft)?;
        self.drafts.lock().insert(hash, path);
        Ok((length, hash))
    }

    pub fn save(&self, value: &impl Serialize) -> io::Result<Hash> {
        let bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
        self.take(io::Cursor::new(&bytes), bytes.len() as u64).map(|(_, hash)| hash)
    }

    /// Returns the bytes that the disk has gained.
    pub fn commit(self) -> io::Result<u64> {
        let drafts = self.drafts.into_inner();
        platform::flush(&drafts.values().cloned().collect::<Vec<_>>())?;
        let name = |(hash, draft): (&Hash, &PathBuf)| {
            let (path, size) = (self.objects.path(hash), draft.metadata()?.len());
            fs::rename(draft, &path).or_else(|_| {
                fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))
                    .and_then(|()| fs::rename(draft, &path))
            })?;
            Ok(size)
        };
        drafts.iter().map(name).sum()
    }
}
