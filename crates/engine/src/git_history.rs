//! Tells whether a file's text is in a commit that a repository had before the sandbox began.
//!
//! A command can write anything in the repository. But it cannot set a file's change time back, so a ref that is older
//! than the sandbox is the user's, unless an earlier sandbox was running then. Each object on the way from there is
//! checked against its hash.

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use holdpen_model::OrLog;
use holdpen_sys::identity::Identity;
use holdpen_sys::{disk, files};

const MOST_REFS: usize = 20_000;
const LONGEST_REF: u64 = 65;
const LARGEST_OBJECT: u64 = 16 << 20;
/// The command's other calls wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct History {
    pub root: PathBuf,
    git_folder: PathBuf,
    /// Each with the time at which its ref was written.
    tips: Vec<(String, SystemTime)>,
}

impl History {
    /// Of the repository that holds the folder, by its refs as they are now.
    pub fn around(folder: &Path, untouched_before: SystemTime) -> Option<Self> {
        let root = folder.ancestors().find(|up| up.join(".git").exists())?.to_owned();
        let follow = |start: &Path, file: &str, prefix: &str| {
            let text = String::from_utf8(files::read_regular(&start.join(file), 4096).ok()?).ok()?;
            Some(start.join(text.strip_prefix(prefix)?.trim_end()))
        };
        let own = follow(&root, ".git", "gitdir: ").unwrap_or_else(|| root.join(".git"));
        let git_folder = follow(&own, "commondir", "").unwrap_or_else(|| own.clone());
        let (mut tips, mut waiting) =
            (Vec::new(), vec![git_folder.join("packed-refs"), git_folder.join("refs"), own.join("HEAD")]);
        for _ in 0..MOST_REFS {
            let Some(path) = waiting.pop() else { break };
            let text = files::read_unlinked(
                &path,
                if path == git_folder.join("packed-refs") { LARGEST_OBJECT } else { LONGEST_REF },
            );
            // Its time is taken after its text, which could otherwise be newer.
            let Ok(metadata) = path.symlink_metadata() else { continue };
            let written = disk::inode_and_change_time(&metadata).1;
            if metadata.is_dir() {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                waiting
                    .extend(entries.take(MOST_REFS.saturating_sub(waiting.len())).map(|entry| entry.path()));
            } else if let Some(text) = text.ok().filter(|_| written < untouched_before) {
                tips.extend(
                    String::from_utf8_lossy(&text).lines().filter_map(id_at_start).map(|id| (id, written)),
                );
            }
        }
        Some(Self { root, git_folder, tips })
    }

    /// Without `text`: whether any such commit has the path at all. `git` is the program that reads the objects,
    /// and a ref that was written between a pair of `doubted` times does not count.
    pub fn has(
        &self,
        git: &Path,
        identity: Identity,
        doubted: &[(SystemTime, SystemTime)],
        path: &Path,
        text: Option<&[u8]>,
    ) -> bool {
        let is_trusted =
            |written: &SystemTime| !doubted.iter().any(|(start, end)| (start..=end).contains(&written));
        let tips = self.tips.iter().filter(|(_, written)| is_trusted(written)).map(|(id, _)| id.clone());
        let search = || {
            let path = path.strip_prefix(&self.root).map_err(io::Error::other)?;
            let (mut objects, deadline) =
                (Objects::open(git, identity, &self.git_folder)?, Instant::now() + PATIENCE);
            let (mut waiting, mut seen): (VecDeque<String>, HashSet<String>) =
                (tips.collect(), HashSet::new());
            while let Some(id) = waiting.pop_front().filter(|_| Instant::now() < deadline) {
                let Some(commit) = seen.insert(id.clone()).then(|| objects.read(&id)).transpose()?.flatten()
                else {
                    continue;
                };
                for line in String::from_utf8_lossy(&commit).lines().take_while(|line| !line.is_empty()) {
                    match line.split_once(' ') {
                        // A tag names its commit as `object`.
                        Some(("parent" | "object", other)) => waiting.extend(id_at_start(other)),
                        Some(("tree", tree)) => {
                            let found = objects.entry(tree, path, &mut seen)?;
                            if found.is_some_and(|found| {
                                text.is_none_or(|text| hash("blob", text, found.len()) == found)
                            }) {
                                return Ok(true);
                            }
                        }
                        _ => {}
                    }
                }
            }
            io::Result::Ok(false)
        };
        !self.tips.is_empty() && search().or_log("search the repository's history") == Some(true)
    }
}

fn id_at_start(line: &str) -> Option<String> {
    let word = line.split(' ').next()?;
    (matches!(word.len(), 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| word.to_owned())
}

/// SHA-1 or SHA-256, by the `length` of an id.
fn hash(kind: &str, contents: &[u8], length: usize) -> String {
    let whole = [format!("{kind} {}\0", contents.len()).as_bytes(), contents].concat();
    match length {
        40 => hex::encode(<sha1::Sha1 as sha1::Digest>::digest(whole)),
        _ => hex::encode(<sha2::Sha256 as sha2::Digest>::digest(whole)),
    }
}

/// A running `git cat-file --batch`.
struct Objects {
    child: Child,
    stream: BufReader<UnixStream>,
}

impl Objects {
    fn open(git: &Path, identity: Identity, git_folder: &Path) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        let mut command = Command::new(git);
        command
            .arg0("git")
            .args(["--no-replace-objects", "-c", "core.fsmonitor=false", "cat-file", "--batch"])
            .current_dir("/");
        // For a missing object git would fetch, by a program that the repository's settings name. No protocol is allowed.
        command
            .env_clear()
            .env("GIT_DIR", git_folder)
            .env("GIT_ALLOW_PROTOCOL", "")
            .env("GIT_NO_LAZY_FETCH", "1");
        if identity.switches {
            command.uid(identity.user).gid(identity.group);
        }
        let child = command
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { child, stream: BufReader::new(ours) })
    }

    /// `None` if it is missing, or is not what its id says.
    fn read(&mut self, id: &str) -> io::Result<Option<Vec<u8>>> {
        self.stream.get_ref().write_all(format!("{id}\n").as_bytes())?;
        let mut header = String::new();
        self.stream.by_ref().take(256).read_line(&mut header)?;
        let [_, kind, size] = header.split_whitespace().collect::<Vec<_>>()[..] else { return Ok(None) };
        let size = size
            .parse::<u64>()
            .ok()
            .filter(|size| *size <= LARGEST_OBJECT)
            .ok_or(io::ErrorKind::FileTooLarge)?;
        let mut contents = vec![0; size as usize + 1];
        self.stream.read_exact(&mut contents)?;
        contents.pop();
        Ok((hash(kind, &contents, id.len()) == id).then_some(contents))
    }

    /// The id at a path of a tree. A tree that has been `seen` at its place is not searched again.
    fn entry(&mut self, tree: &str, path: &Path, seen: &mut HashSet<String>) -> io::Result<Option<String>> {
        let mut id = tree.to_owned();
        for (depth, name) in path.iter().enumerate() {
            let is_new = id_at_start(&id).is_some() && seen.insert(format!("{depth} {id}"));
            let Some(entries) = is_new.then(|| self.read(&id)).transpose()?.flatten() else {
                return Ok(None);
            };
            let Some(found) = find(&entries, name.as_encoded_bytes(), id.len() / 2) else { return Ok(None) };
            id = hex::encode(found);
        }
        Ok(Some(id))
    }
}

/// Each entry is a mode, a space, a name, NUL, and an id of this many bytes. A link's text is no file's.
fn find<'a>(mut entries: &'a [u8], name: &[u8], id_length: usize) -> Option<&'a [u8]> {
    loop {
        let (label, rest) = entries.split_at(entries.iter().position(|byte| *byte == 0)?);
        let (id, rest) = rest[1..].split_at_checked(id_length)?;
        if label.splitn(2, |byte| *byte == b' ').nth(1) == Some(name) {
            return (!label.starts_with(b"120000")).then_some(id);
        }
        entries = rest;
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).or_log("end git");
    }
}
