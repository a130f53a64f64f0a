//! What a fork and its project last had in common. A merge needs it, to tell which side has changed what.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use holdpen_model::RawPath;
use holdpen_model::error::allow_missing;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::relocation::Relocation;
use crate::contents;
use crate::record::write_whole;
use crate::root::Root;
use crate::tree::{Content, Hash, Node, Tree, folders_above};

const FORMAT: u32 = 1;
const BASE: &str = "base";
const EARLIER_BASE: &str = "base.earlier";
/// Starts the name of the base as it was before an `undo`. That one's id follows.
const BEFORE_UNDO: &str = "base.before-undo-";
const MERGES: &str = "merges";

/// This is stored, field by field.
#[derive(Serialize, Deserialize)]
pub struct Base {
    format: u32,
    pub parts: Vec<Part>,
    pub relocation: Relocation,
    /// Where each text lies in their file, while this is on the disk.
    pub texts: HashMap<Hash, (u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    pub original: Root,
    pub copy: Root,
    /// Its stamps are the copy's. For a file that was not read, the original's stamp stands for the hash.
    pub tree: Tree,
}

/// What `apply` has merged. Merging it a second time would put markers round markers.
#[derive(Default, Serialize, Deserialize)]
pub struct Merges {
    /// An `apply` has begun, and has not ended.
    pub is_under_way: bool,
    /// For each file of the project: the hash of the result, and whether that has conflicts.
    pub results: BTreeMap<RawPath, (Hash, bool)>,
}

/// The base's small text files, one after another in one file. That costs a fork far less than an object for each.
pub struct Texts(Mutex<Pack>);

struct Pack {
    file: BufWriter<File>,
    length: u64,
    places: HashMap<Hash, (u64, u64)>,
}

impl Base {
    pub fn new(relocation: Relocation) -> Self {
        Self { format: FORMAT, parts: Vec::new(), relocation, texts: HashMap::new() }
    }

    pub fn read(folder: &Path) -> io::Result<Self> {
        Self::read_file(&folder.join(BASE))
    }

    fn read_file(path: &Path) -> io::Result<Self> {
        let bytes = fs::read(path)?;
        match postcard::take_from_bytes::<u32>(&bytes).map_err(io::Error::other)?.0 {
            FORMAT => postcard::from_bytes(&bytes).map_err(io::Error::other),
            _ => Err(io::Error::other("a newer holdpen made it; upgrade holdpen")),
        }
    }

    /// The one that it replaces is kept.
    pub fn save(&mut self, folder: &Path, texts: &Texts) -> io::Result<()> {
        let mut pack = texts.0.lock();
        pack.file.flush()?;
        std::mem::swap(&mut self.texts, &mut pack.places);
        let bytes = postcard::to_stdvec(self).map_err(io::Error::other);
        std::mem::swap(&mut self.texts, &mut pack.places);
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(BEFORE_UNDO) {
                fs::remove_file(entry.path())?;
            }
        }
        match fs::read(folder.join(BASE)) {
            // Like the copies, the first is not flushed. No work is in them yet.
            Err(cause) if cause.kind() == ErrorKind::NotFound => fs::write(folder.join(BASE), bytes?),
            earlier => write_whole(&folder.join(EARLIER_BASE), &earlier?)
                .and_then(|()| write_whole(&folder.join(BASE), &bytes?)),
        }
    }

    /// To what it was before the last `apply`: for these paths of the project, or for all.
    pub fn step_back(folder: &Path, undo: &str, only: Option<&[PathBuf]>) -> io::Result<()> {
        if !folder.join(EARLIER_BASE).exists() {
            return Ok(());
        }
        let (mut base, earlier) = (Self::read(folder)?, Self::read_file(&folder.join(EARLIER_BASE))?);
        write_whole(&folder.join(format!("{BEFORE_UNDO}{undo}")), &fs::read(folder.join(BASE))?)?;
        for (part, earlier) in base.parts.iter_mut().zip(earlier.parts) {
            let Some(paths) = only else {
                *part = earlier;
                continue;
            };
            for path in paths.iter().filter_map(|path| earlier.original.in_tree(path)) {
                let lost_folders =
                    folders_above(&path).filter(|own| !own.is_empty() && part.tree.get(own).is_none());
                for own in lost_folders.chain([path.as_str()]).collect::<Vec<_>>() {
                    part.tree.set(own, earlier.tree.item(own).cloned());
                }
            }
        }
        let mut merges = Merges::read(folder)?;
        merges.results.retain(|path, _| only.is_some_and(|paths| !paths.contains(&path.0)));
        merges.is_under_way = false;
        merges.save(folder)?;
        write_whole(&folder.join(BASE), &postcard::to_stdvec(&base).map_err(io::Error::other)?)
    }

    pub fn step_forward(folder: &Path, undo: &str) -> io::Result<()> {
        allow_missing(fs::rename(folder.join(format!("{BEFORE_UNDO}{undo}")), folder.join(BASE)))
    }
}

impl Merges {
    pub fn read(folder: &Path) -> io::Result<Self> {
        match fs::read(folder.join(MERGES)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Self::default()),
            bytes => postcard::from_bytes(&bytes?).map_err(io::Error::other),
        }
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        write_whole(&folder.join(MERGES), &postcard::to_stdvec(self).map_err(io::Error::other)?)
    }
}

impl Texts {
    pub fn open(folder: &Path, places: HashMap<Hash, (u64, u64)>) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(folder.join("texts"))?;
        let length = file.metadata()?.len();
        Ok(Self(Mutex::new(Pack { file: BufWriter::with_capacity(1 << 20, file), length, places })))
    }

    pub fn add(&self, hash: Hash, text: &[u8]) -> io::Result<()> {
        let pack = &mut *self.0.lock();
        if !pack.places.contains_key(&hash) {
            pack.file.write_all(text)?;
            pack.places.insert(hash, (pack.length, text.len() as u64));
            pack.length += text.len() as u64;
        }
        Ok(())
    }

    pub fn has(&self, node: Option<&Node>) -> bool {
        matches!(node, Some(Node { content: Content::File { hash, .. }, .. }) if self.0.lock().places.contains_key(hash))
    }

    pub fn read(&self, hash: &Hash, most: u64) -> io::Result<Vec<u8>> {
        let pack = &mut *self.0.lock();
        let (start, length) =
            pack.places.get(hash).filter(|(_, length)| *length <= most).ok_or(ErrorKind::InvalidInput)?;
        let mut text = vec![0; *length as usize];
        pack.file.seek(SeekFrom::Start(*start))?;
        pack.file.get_ref().read_exact(&mut text)?;
        (contents::hash(&text) == *hash).then_some(text).ok_or_else(|| ErrorKind::InvalidData.into())
    }
}

pub fn is_text(bytes: &[u8]) -> bool {
    !bytes.contains(&0)
}
