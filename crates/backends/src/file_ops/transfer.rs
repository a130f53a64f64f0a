//! A tree as a stream. A command may be swapping links meanwhile, so all goes through folder handles, links are
//! copied as links, and nothing is opened that could block. The reader trusts no name in the stream.

use std::ffi::OsStr;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::path::{Component, Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use holdpen_model::text::show;
use holdpen_model::{OrLog, RawPath, RawString};
use holdpen_sys::{disk, handles};
use serde::{Deserialize, Serialize};

use super::{Around, copy_exactly, draft, read_line, write_line};

const DEEPEST: usize = 256;
const CHUNK: u64 = 256 << 10;

/// One end of a copy.
#[derive(Debug, Serialize, Deserialize)]
pub struct End {
    /// The folder that `path` starts in, and may not leave.
    pub root: Option<RawPath>,
    pub path: RawPath,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Unpacked {
    /// The names of special files.
    pub left_out: Vec<String>,
    /// The bytes written, less those replaced.
    pub growth: i64,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    /// Its entries follow, and then `null`.
    Folder,
    /// Its chunks follow, each after its length, and then 0.
    File {
        mode: u32,
    },
    Link(RawPath),
    Special,
}

type Entry = (RawString, Kind);

impl End {
    fn open(&self, folder: &Path) -> io::Result<Dir> {
        match &self.root {
            Some(root) => Dir::open_ambient_dir(root, ambient_authority())?.open_dir(folder),
            None => Dir::open_ambient_dir(folder, ambient_authority()),
        }
    }

    fn split(&self) -> Option<(&Path, &OsStr)> {
        self.path.parent().zip(self.path.file_name())
    }
}

pub fn pack(source: &End, is_whole: bool, output: &mut dyn Write) -> io::Result<()> {
    let (folder, name) = source.split().filter(|_| is_whole).unwrap_or((&source.path, ".".as_ref()));
    pack_entry(&source.open(folder)?, name, DEEPEST, output)?;
    output.flush()
}

fn descend(depth_left: usize) -> io::Result<usize> {
    depth_left.checked_sub(1).ok_or_else(|| io::Error::other("it is nested too deeply"))
}

fn pack_entry(folder: &Dir, name: &OsStr, depth_left: usize, output: &mut dyn Write) -> io::Result<()> {
    let metadata = folder.symlink_metadata(name)?;
    let mut announce = |kind| write_line(output, &(RawString::new(name), kind));
    if metadata.is_dir() {
        let (depth_left, folder) = (descend(depth_left)?, folder.open_dir_nofollow(name)?);
        let names: Vec<_> =
            folder.entries()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        announce(Kind::Folder)?;
        names.iter().try_for_each(|name| pack_entry(&folder, name, depth_left, output))?;
        write_line(output, &None::<Entry>)
    } else if metadata.is_file() {
        let (mut file, mut chunk) =
            (folder.open_with(name, &handles::reading())?.take(metadata.len()), Vec::new());
        announce(Kind::File { mode: handles::mode_of(&metadata) })?;
        while file.by_ref().take(CHUNK).read_to_end(&mut chunk)? > 0 {
            write_line(output, &chunk.len()).and_then(|()| output.write_all(&chunk))?;
            chunk.clear();
        }
        write_line(output, &0)
    } else if metadata.is_symlink() {
        announce(Kind::Link(RawPath(folder.read_link_contents(name)?)))
    } else {
        announce(Kind::Special)
    }
}

pub fn unpack(
    destination: &End,
    name: Option<&OsStr>,
    input: &mut dyn BufRead,
    around: &Around<'_>,
) -> io::Result<Unpacked> {
    let (_, kind): Entry = read_line(input)?;
    // The next copy to that path would go wherever a command has pointed it.
    if destination.root.is_none() && matches!(kind, Kind::Link(_)) {
        return Err(io::Error::other("it is a link; name what it leads to"));
    }
    let must_be_folder = destination.path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let (folder, path, name) = match (destination.open(&destination.path), destination.split()) {
        (Ok(folder), _) => (folder, &*destination.path, name.unwrap_or(".".as_ref())),
        (Err(cause), _) if must_be_folder && !matches!(kind, Kind::Folder) => return Err(cause),
        (Err(_), Some((path, name))) => (destination.open(path)?, path, name),
        (Err(cause), None) => return Err(cause),
    };
    let path = disk::real_path(destination.root.as_deref().unwrap_or(".".as_ref()).join(path))?;
    draft::remove_abandoned(&folder);
    let mut unpacker = Unpacker { input, around, unpacked: Unpacked::default() };
    unpacker.take(&folder, &path, name, kind, DEEPEST).map(|()| unpacker.unpacked)
}

struct Unpacker<'a> {
    input: &'a mut dyn BufRead,
    around: &'a Around<'a>,
    unpacked: Unpacked,
}

impl Unpacker<'_> {
    /// `parent` is the path of the folder.
    fn take(
        &mut self,
        folder: &Dir,
        parent: &Path,
        name: &OsStr,
        kind: Kind,
        depth_left: usize,
    ) -> io::Result<()> {
        let (draft, path) = (draft::name()?, parent.join(name));
        let written = match kind {
            Kind::Folder => {
                let depth_left = descend(depth_left)?;
                if !folder.is_dir(name) {
                    let made = (self.around)(&path, &mut || folder.create_dir(name));
                    made.or_else(|cause| if folder.is_dir(name) { Ok(()) } else { Err(cause) })?;
                }
                let folder = folder.open_dir_nofollow(name)?;
                draft::remove_abandoned(&folder);
                let path: PathBuf = path.components().collect();
                while let Some((name, kind)) = read_line::<Option<Entry>>(self.input)? {
                    self.take(&folder, &path, one_name(&name)?, kind, depth_left)?;
                }
                return Ok(());
            }
            Kind::Special => {
                self.unpacked.left_out.push(show(name));
                return Ok(());
            }
            Kind::Link(target) => handles::make_link(folder, &target, &draft).map(|()| None),
            Kind::File { mode } => draft::create(folder, &draft, mode).and_then(|mut file| {
                while let length @ 1.. = read_line(self.input)? {
                    copy_exactly(self.input, length, &mut file)?;
                }
                Ok(Some(file))
            }),
        };
        let size = |name: &OsStr| {
            folder.symlink_metadata(name).map_or(0, |metadata| handles::bytes_taken(&metadata))
        };
        self.unpacked.growth += size(draft.as_ref()) - size(name);
        written
            .and_then(|_locked| (self.around)(&path, &mut || folder.rename(&draft, folder, name)))
            .inspect_err(|_| _ = folder.remove_file(&draft).or_log("remove a partly written file"))
    }
}

fn one_name(name: &OsStr) -> io::Result<&OsStr> {
    match Path::new(name).components().next() {
        Some(Component::Normal(whole)) if whole == name && !disk::is_misleading(name.as_ref()) => Ok(name),
        _ => Err(io::Error::new(
            ErrorKind::InvalidData,
            format!("`{}` cannot be a file's name here", show(name)),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_can_name_nothing_outside_its_folder() {
        let top = std::env::temp_dir().join(draft::name().expect("a name"));
        std::fs::create_dir_all(top.join("in")).expect("a folder");
        let put = |name: &str| {
            let stream =
                format!("[\".\",\"Folder\"]\n[{name:?},{{\"File\":{{\"mode\":420}}}}]\n1\nx0\nnull\n");
            unpack(
                &End { root: None, path: RawPath(top.join("in")) },
                None,
                &mut stream.as_bytes(),
                &|_, write| write(),
            )
            .is_ok()
        };
        let outside = top.join("out").display().to_string();
        assert_eq!(
            ["plain", "../out", &outside, "a/b", "..", ".", ""].map(put),
            [true, false, false, false, false, false, false]
        );
        assert!(top.join("in/plain").exists() && !top.join("out").exists());
        std::fs::remove_dir_all(top).expect("its removal");
    }
}
