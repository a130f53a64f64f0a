//! The sandbox's processes, as `/proc` shows them.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Signal, pidfd_send_signal};

/// `/proc` counts CPU time in these, on every architecture that we support.
const TICK: u64 = 10;
const FORK_WITHOUT_EXEC: u64 = 0x40;

pub struct Tree {
    pub proc: OwnedFd,
    /// Any folder of the file system that holds the private folders in memory.
    pub in_memory: Option<OwnedFd>,
    /// Where `/proc` is the host's, the sandbox is what lies beneath this process.
    pub init: Option<u32>,
}

/// A process of a command.
pub struct Member {
    pub pid: u32,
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

impl Tree {
    fn numbers_in(&self, folder: &str) -> rustix::io::Result<(OwnedFd, Vec<u32>)> {
        let folder = fs::openat(&self.proc, folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let entries = Dir::read_from(&folder)?.map_while(Result::ok);
        Ok((folder, entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect()))
    }

    fn pids(&self) -> Vec<u32> {
        match self.init {
            Some(init) => crate::descendants::with_all_beneath(&self.proc, vec![init]),
            None => self.numbers_in(".").map(|(_, pids)| pids).unwrap_or_default(),
        }
    }

    fn read(&self, pid: u32, file: &str) -> Option<String> {
        let mut bytes = [0; 4096];
        let opened = fs::openat(&self.proc, format!("{pid}/{file}"), OFlags::CLOEXEC, Mode::empty()).ok()?;
        let length = File::from(opened).read(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }

    pub fn census(&self) -> Census {
        let mut census = Census::default();
        for pid in self.pids() {
            let stat = self.read(pid, "stat").unwrap_or_default();
            // The name before the last bracket is the process's to choose. proc(5) counts from 1.
            let fields: Vec<&str> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
            let Some(state) = fields.first() else { continue };
            let field =
                |number: usize| fields.get(number - 3).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0);
            census.cpu_time += (field(16) + field(17)) * TICK;
            match field(4) {
                _ if pid == self.init.unwrap_or(1) => {}
                parent if parent == u64::from(self.init.unwrap_or(1)) => census.stubs += 1,
                _ => {
                    census.cpu_time += (field(14) + field(15)) * TICK;
                    census.members.push(Member {
                        pid,
                        is_stopped: *state == "T",
                        threads: field(20),
                        is_fork: field(9) & FORK_WITHOUT_EXEC != 0,
                    });
                }
            }
        }
        census
    }

    /// Resident, shared and swapped bytes. Unless `exactly`, which is slow, a page counts for each process
    /// that shares it. The second figure is the most that can have been counted twice.
    pub fn memory(&self, census: &Census, exactly: bool) -> (u64, u64) {
        let (mut private, mut shared, mut of_forks) = (0, 0, 0);
        for Member { pid, is_fork, .. } in &census.members {
            let exact = exactly
                .then(|| self.read(*pid, "smaps_rollup"))
                .flatten()
                .filter(|text| text.contains("Pss_Anon"));
            let text = exact.or_else(|| self.status(*pid)).unwrap_or_default();
            for (key, value) in text.lines().filter_map(|line| line.split_once(':')) {
                let bytes = || value.trim_end_matches("kB").trim().parse::<u64>().unwrap_or(0) << 10;
                match key {
                    "RssAnon" | "VmSwap" | "Pss_Anon" | "SwapPss" => {
                        (private, of_forks) =
                            (private + bytes(), of_forks + if *is_fork { bytes() } else { 0 })
                    }
                    "RssShmem" | "Pss_Shmem" => shared += bytes(),
                    _ => {}
                }
            }
        }
        let in_files = self
            .in_memory
            .as_ref()
            .and_then(|folder| fs::fstatvfs(folder).ok())
            .map_or(0, |facts| (facts.f_blocks - facts.f_bfree) * facts.f_frsize);
        // Mapped files are among both.
        (private + shared.max(in_files), of_forks + shared)
    }

    /// Once the first thread has ended, only the others show the process's memory.
    fn status(&self, pid: u32) -> Option<String> {
        let has_memory = |text: &String| text.contains("RssAnon");
        self.read(pid, "status").filter(has_memory).or_else(|| {
            let (_, threads) = self.numbers_in(&format!("{pid}/task")).ok()?;
            self.read(*threads.last()?, "status")
        })
    }

    pub fn open_files(&self, census: &Census) -> OpenFiles {
        let mut open = OpenFiles::default();
        for Member { pid, .. } in &census.members {
            let (folder, descriptors) = match self.numbers_in(&format!("{pid}/fd")) {
                Ok(listed) => listed,
                Err(error) => {
                    open.is_partial |= error == Errno::ACCESS;
                    continue;
                }
            };
            for name in descriptors.iter().map(u32::to_string) {
                let Ok(facts) = fs::statat(&folder, &name, AtFlags::empty()) else { continue };
                open.sockets.extend(
                    (FileType::from_raw_mode(facts.st_mode) == FileType::Socket).then_some(facts.st_ino),
                );
                let is_file = FileType::from_raw_mode(facts.st_mode) == FileType::RegularFile;
                if !is_file || !open.all.insert((facts.st_dev, facts.st_ino)) || facts.st_nlink > 0 {
                    continue;
                }
                match fs::readlinkat(&folder, &name, Vec::new()) {
                    Ok(path) if path.as_bytes().starts_with(b"/memfd:") => {
                        open.bytes_in_memory += facts.st_blocks as u64 * 512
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

    pub fn signal(&self, pid: u32, signal: Signal) {
        let process =
            fs::openat(&self.proc, pid.to_string(), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let _ = process.and_then(|process| pidfd_send_signal(process, signal));
    }
}
