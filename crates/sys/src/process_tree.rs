//! The sandbox's processes, as `/proc` shows them.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Signal, pidfd_send_signal};

use crate::identity::Identity;
use crate::proc_text::{Stat, size};

/// `/proc` counts CPU time in these, on every architecture that we support.
const TICK: u64 = 10;
const FORK_WITHOUT_EXEC: u64 = 0x40;
/// `status` lists every group of the user, and Linux allows 65,536.
const LONGEST_FILE: u64 = 1 << 20;

pub struct ProcessTree {
    pub proc: OwnedFd,
    /// Any folder of the file system that holds the private folders in memory.
    pub in_memory: Option<OwnedFd>,
    /// Where `/proc` is the host's, the sandbox is what lies beneath this process.
    pub init: Option<u32>,
}

/// A process of a command.
pub struct Member {
    pub pid: u32,
    /// Once the first thread has ended, only another shows the memory and the descriptors.
    living_thread: u32,
    pub is_stopped: bool,
    pub threads: u64,
    /// It has started no program since its fork, so it may share pages with its parent.
    pub is_fork: bool,
}

#[derive(Default)]
pub struct Census {
    /// Parents come first, until ids wrap round.
    pub members: Vec<Member>,
    pub stubs: u64,
    /// Of the living, and of all whom they or we have reaped.
    pub cpu_time: u64,
}

#[derive(Default)]
pub struct OpenFiles {
    /// Device and inode.
    pub all: HashSet<(u64, u64)>,
    /// Those on a disk that have no name.
    pub nameless: Vec<OwnedFd>,
    pub bytes_in_memory: u64,
    /// By inode.
    pub sockets: HashSet<u64>,
    /// A process keeps its descriptors from us.
    pub is_partial: bool,
}

impl ProcessTree {
    fn numbers_in(&self, folder: &str) -> rustix::io::Result<(OwnedFd, Vec<u32>)> {
        let folder = fs::openat(&self.proc, folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let entries = Dir::read_from(&folder)?.map_while(Result::ok);
        Ok((folder, entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect()))
    }

    fn pids(&self) -> Vec<u32> {
        match self.init {
            Some(init) => crate::descendants::with_all_beneath(&self.proc, vec![init]),
            None => crate::or_log(self.numbers_in("."), "list the sandbox's processes")
                .map_or_else(Vec::new, |(_, pids)| pids),
        }
    }

    fn read(&self, pid: u32, file: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        let opened = fs::openat(&self.proc, format!("{pid}/{file}"), OFlags::CLOEXEC, Mode::empty()).ok()?;
        File::from(opened).take(LONGEST_FILE).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    fn stat(&self, pid: u32) -> Option<Stat> {
        Stat::parse(&self.read(pid, "stat")?)
    }

    pub fn census(&self) -> Census {
        let (mut census, init) = (Census::default(), self.init.unwrap_or(1));
        for pid in self.pids() {
            let Some(stat) = self.stat(pid) else { continue };
            census.cpu_time += stat.time_of_reaped * TICK;
            if stat.parent == init {
                census.stubs += 1;
            } else if pid != init {
                census.cpu_time += stat.own_time * TICK;
                census.members.push(self.member(pid, &stat));
            }
        }
        census
    }

    fn member(&self, pid: u32, stat: &Stat) -> Member {
        let other = || {
            let (_, threads) = self.numbers_in(&format!("{pid}/task")).ok()?;
            let mut states = threads.into_iter().filter_map(|id| Some((id, self.stat(id)?.state)));
            states.find(|(_, state)| *state != 'Z')
        };
        let (living_thread, state) =
            (stat.state == 'Z' && stat.threads > 1).then(other).flatten().unwrap_or((pid, stat.state));
        let is_fork = stat.flags & FORK_WITHOUT_EXEC != 0;
        Member { pid, living_thread, is_stopped: state == 'T', threads: stat.threads, is_fork }
    }

    /// Resident, shared and swapped bytes. Unless `exactly`, which is slow, a page counts for each process
    /// that shares it. The second figure is the most that can have been counted twice.
    pub fn memory(&self, census: &Census, exactly: bool) -> (u64, u64) {
        let (mut private, mut shared, mut of_forks) = (0, 0, 0);
        for member in &census.members {
            let sizes = |file, [resident, swapped, shared]: [&str; 3]| {
                let text = self.read(member.living_thread, file)?;
                let size = |key| size(&text, key);
                Some((size(resident)? + size(swapped).unwrap_or(0), size(shared).unwrap_or(0)))
            };
            let exact =
                exactly.then(|| sizes("smaps_rollup", ["Pss_Anon", "SwapPss", "Pss_Shmem"])).flatten();
            let (own, with_others) =
                exact.or_else(|| sizes("status", ["RssAnon", "VmSwap", "RssShmem"])).unwrap_or_default();
            private += own;
            shared += with_others;
            of_forks += if member.is_fork { own } else { 0 };
        }
        let in_files = self
            .in_memory
            .as_ref()
            .and_then(|folder| fs::fstatvfs(folder).ok())
            .map_or(0, |metadata| (metadata.f_blocks - metadata.f_bfree) * metadata.f_frsize);
        // Mapped files are among both.
        (private + shared.max(in_files), of_forks + shared)
    }

    /// What the processes have open. Where root may not look into them, it looks as their user.
    pub fn open_files(&self, identity: Identity) -> OpenFiles {
        let whole = || Some(self.list_open_files()).filter(|open| !open.is_partial).ok_or(Errno::ACCESS);
        identity.peering(whole).unwrap_or_else(|_| self.list_open_files())
    }

    fn list_open_files(&self) -> OpenFiles {
        let mut open = OpenFiles::default();
        for Member { living_thread, .. } in &self.census().members {
            let (folder, descriptors) = match self.numbers_in(&format!("{living_thread}/fd")) {
                Ok(listed) => listed,
                Err(error) => {
                    open.is_partial |= error == Errno::ACCESS;
                    continue;
                }
            };
            for name in descriptors.iter().map(u32::to_string) {
                let Ok(metadata) = fs::statat(&folder, &name, AtFlags::empty()) else { continue };
                open.sockets.extend(
                    (FileType::from_raw_mode(metadata.st_mode) == FileType::Socket)
                        .then_some(metadata.st_ino),
                );
                let is_file = FileType::from_raw_mode(metadata.st_mode) == FileType::RegularFile;
                if !is_file || !open.all.insert((metadata.st_dev, metadata.st_ino)) || metadata.st_nlink > 0 {
                    continue;
                }
                match fs::readlinkat(&folder, &name, Vec::new()) {
                    Ok(path) if path.as_bytes().starts_with(b"/memfd:") => {
                        open.bytes_in_memory += metadata.st_blocks as u64 * 512
                    }
                    Ok(path) if path.as_bytes().starts_with(b"/dev/") => {}
                    _ => open.nameless.extend(fs::openat(
                        &folder,
                        &name,
                        OFlags::PATH | OFlags::CLOEXEC,
                        Mode::empty(),
                    )),
                }
            }
        }
        open
    }

    /// The paths that the processes hold open for writing.
    pub fn written_files(&self, identity: Identity) -> Vec<PathBuf> {
        let list = |Member { living_thread, .. }: &Member| {
            let (folder, descriptors) = self.numbers_in(&format!("{living_thread}/fd"))?;
            let mut paths = Vec::new();
            for name in descriptors.iter().map(u32::to_string) {
                // The link's own mode tells how the file was opened.
                let link = fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW);
                if link.is_ok_and(|link| link.st_mode & Mode::WUSR.bits() != 0) {
                    match fs::readlinkat(&folder, &name, Vec::new()) {
                        Ok(path) => paths.push(PathBuf::from(OsString::from_vec(path.into_bytes()))),
                        Err(Errno::NOENT) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
            Ok(paths)
        };
        let members = self.census().members;
        let all = members.iter().flat_map(|member| identity.peering(|| list(member)).unwrap_or_default());
        all.filter(|path| path.is_absolute()).collect::<HashSet<PathBuf>>().into_iter().collect()
    }

    pub fn signal(&self, pid: u32, signal: Signal) {
        let process =
            fs::openat(&self.proc, pid.to_string(), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        crate::or_log(process.and_then(|process| pidfd_send_signal(process, signal)), "signal a process");
    }
}
