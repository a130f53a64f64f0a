//! Reads the thread that made a trapped call. All that comes from it is hostile, and may change
//! as soon as it has been read.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use holdpen_model::audit::Actor;
use holdpen_model::text::encode;
use holdpen_sys::identity::Identity;
use holdpen_sys::process::{process_id_within, read_memory};
use holdpen_sys::{descendants, proc_text};
use rustix::fs::{CWD, Mode, OFlags, readlinkat};
use rustix::io::{Errno, Result};
use rustix::path::DecInt;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Linux's own limit for one argument.
const LONGEST_ARGUMENT: usize = 128 << 10;
const MOST_ARGUMENT_BYTES: usize = 256 << 10;
pub(crate) const PAGE: u64 = 4096;

/// seccomp does not report exits, so what is known of a thread is forgotten before its id can be reused.
pub(crate) const MEMORY_SPAN: Duration = Duration::from_millis(100);
const MOST_REMEMBERED: usize = 64;

pub struct CallingThread {
    pub(crate) thread: u32,
    identity: Identity,
    pub actor: Actor,
    /// Its `/proc/PID/fd`.
    descriptors: OnceCell<Result<OwnedFd>>,
    namespace: Option<Rc<OwnedFd>>,
}

/// The threads that have made calls lately. Looking one up costs more than judging a call.
pub struct ThreadCache {
    identity: Identity,
    known: HashMap<u32, Rc<CallingThread>>,
    since: Instant,
    /// The sandbox's PID namespace, which no command can leave.
    namespace: Option<Rc<OwnedFd>>,
}

impl ThreadCache {
    pub fn new(identity: Identity) -> Self {
        Self { identity, known: HashMap::new(), since: Instant::now(), namespace: None }
    }

    pub fn get(&mut self, thread: u32) -> Rc<CallingThread> {
        if self.known.len() >= MOST_REMEMBERED || self.since.elapsed() > MEMORY_SPAN {
            self.clear();
        }
        if self.namespace.is_none() {
            self.namespace =
                rustix::fs::open(format!("/proc/{thread}/ns/pid"), OFlags::CLOEXEC, Mode::empty())
                    .ok()
                    .map(Rc::new);
        }
        Rc::clone(
            self.known.entry(thread).or_insert_with(|| {
                Rc::new(CallingThread::new(thread, self.identity, self.namespace.as_ref()))
            }),
        )
    }

    /// For when a process is about to become another program.
    pub fn clear(&mut self) {
        self.known.clear();
        self.since = Instant::now();
    }
}

impl CallingThread {
    fn new(thread: u32, identity: Identity, namespace: Option<&Rc<OwnedFd>>) -> Self {
        let quickly = namespace.and_then(|namespace| process_id_within(namespace.as_fd(), thread).ok());
        let pid = quickly.or_else(|| process_ids(thread).pop()).unwrap_or(0);
        let program = identity
            .peering(|| read_link(CWD, format!("/proc/{thread}/exe")))
            .map(encode)
            .unwrap_or_default()
            .into();
        Self {
            thread,
            identity,
            actor: Actor { pid, program },
            descriptors: OnceCell::new(),
            namespace: namespace.cloned(),
        }
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn bytes(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        let read = match read_memory(self.thread, address, buffer)
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::FAULT))
        {
            // A container's filter may refuse `process_vm_readv`, and still allow `/proc/PID/mem`.
            Err(Errno::PERM | Errno::NOSYS) => {
                rustix::io::pread(self.open("mem", OFlags::RDONLY)?, &mut *buffer, address)
                    .map_err(|_| Errno::FAULT)
            }
            read => read,
        };
        (read? == buffer.len()).then_some(()).ok_or(Errno::FAULT)
    }

    /// A file of its own `/proc` folder.
    pub fn open(&self, name: &str, flags: OFlags) -> Result<OwnedFd> {
        self.identity.peering(|| {
            rustix::fs::open(format!("/proc/{}/{name}", self.thread), flags | OFlags::CLOEXEC, Mode::empty())
        })
    }

    /// A handle on what one of its descriptors is open on.
    pub fn handle(&self, descriptor: i32) -> Result<OwnedFd> {
        self.open_link(descriptor, OFlags::PATH)
    }

    /// Opens the link that `/proc` has for a descriptor, or for the current folder.
    pub(crate) fn open_link(&self, descriptor: i32, flags: OFlags) -> Result<OwnedFd> {
        let name = if descriptor == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{descriptor}") };
        self.open(&name, flags).map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
    }

    pub fn umask(&self) -> Result<u32> {
        proc_text::umask(&std::fs::read(format!("/proc/{}/status", self.thread)).map_err(|_| Errno::SRCH)?)
            .ok_or(Errno::SRCH)
    }

    pub fn word(&self, address: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        self.bytes(address, &mut bytes).map(|()| u64::from_ne_bytes(bytes))
    }

    /// The word at the address, and some that follow it in the same page.
    fn words(&self, address: u64) -> Result<Vec<u64>> {
        let bytes = &mut [0; 256][..((PAGE - address % PAGE) as usize).clamp(8, 256)];
        self.bytes(address, bytes)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
    }

    /// A NUL-terminated string. It is read by pages, since the next may not be mapped.
    pub fn string(&self, address: u64, limit: usize) -> Result<OsString> {
        let mut text = Vec::new();
        while text.len() < limit {
            let (start, next) = (text.len(), address.wrapping_add(text.len() as u64));
            let wanted =
                ((PAGE - next % PAGE) as usize).min(limit - start).min(if start == 0 { 256 } else { limit });
            text.resize(start + wanted, 0);
            self.bytes(next, &mut text[start..])?;
            if let Some(end) = text[start..].iter().position(|byte| *byte == 0) {
                text.truncate(start + end);
                return Ok(OsString::from_vec(text));
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// The arguments of a program start. A long list is cut between two, and then ends with `…`.
    pub fn arguments(&self, list: u64) -> Result<Vec<String>> {
        let (mut arguments, mut size) = (Vec::new(), 0);
        let mut pointers = Vec::new().into_iter();
        while list != 0 && size < MOST_ARGUMENT_BYTES {
            if pointers.len() == 0 {
                pointers = self.words(list.wrapping_add(8 * arguments.len() as u64))?.into_iter();
            }
            let pointer = pointers.next().unwrap_or(0);
            if pointer == 0 {
                break;
            }
            let argument = self.string(pointer, LONGEST_ARGUMENT);
            let argument =
                argument.map_err(|errno| if errno == Errno::NAMETOOLONG { Errno::TOOBIG } else { errno })?;
            size += argument.len() + 8;
            arguments.push(encode(argument));
        }
        arguments.extend((size >= MOST_ARGUMENT_BYTES).then(|| "…".to_owned()));
        Ok(arguments)
    }

    /// The path of a descriptor, or of the current folder, as the sandbox sees it.
    pub fn path_of(&self, descriptor: i32) -> Result<PathBuf> {
        if descriptor == libc::AT_FDCWD {
            return self.own_link("cwd".as_ref());
        }
        let folder =
            self.descriptors.get_or_init(|| self.open("fd", OFlags::PATH)).as_ref().map_err(|errno| *errno);
        match folder.and_then(|folder| self.identity.peering(|| read_link(folder, DecInt::new(descriptor)))) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            // The folder is root's once a process has made itself non-dumpable.
            Err(Errno::ACCESS) => {
                read_link(CWD, format!("/proc/self/fd/{}", self.borrow(descriptor)?.as_raw_fd()))
            }
            other => other,
        }
    }

    /// A link in the caller's own `/proc` folder.
    pub fn own_link(&self, name: &std::path::Path) -> Result<PathBuf> {
        self.identity.peering(|| read_link(CWD, PathBuf::from(format!("/proc/{}", self.thread)).join(name)))
    }

    /// A copy of one of its descriptors, which shares the open file or socket.
    pub fn borrow(&self, descriptor: i32) -> Result<OwnedFd> {
        if descriptor < 0 {
            return Err(Errno::BADF);
        }
        pidfd_getfd(self.process()?, descriptor, PidfdGetfdFlags::empty())
    }

    /// A pidfd.
    pub fn process(&self) -> Result<OwnedFd> {
        let process = process_ids(self.thread).first().and_then(|id| Pid::from_raw(id.cast_signed()));
        pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())
    }

    /// Its process and the ancestors of that, each as its id on the host and its start time.
    pub fn lineage(&self) -> impl Iterator<Item = (u32, u64)> {
        let mut next = process_ids(self.thread).first().copied();
        std::iter::from_fn(move || {
            let pid = next?;
            let stat = descendants::stat(pid)?;
            next = Some(stat.parent);
            Some((pid, stat.started_at))
        })
    }

    /// Whether its command line holds this word, and not just as a part of a longer one.
    pub fn was_started_with(&self, word: &[u8]) -> bool {
        let line = std::fs::read(format!("/proc/{}/cmdline", self.thread)).unwrap_or_default();
        // The first word is the program's own name, which its settings folder often has too.
        let line = line.splitn(2, |byte| *byte == 0).nth(1).unwrap_or_default();
        let is_of_a_name = |byte: Option<&u8>| {
            byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte))
        };
        let is_whole = |start: usize| {
            !is_of_a_name(line[..start].last())
                && !line.get(start + word.len()).is_some_and(u8::is_ascii_alphanumeric)
        };
        !word.is_empty()
            && line.windows(word.len()).enumerate().any(|(start, own)| own == word && is_whole(start))
    }

    /// The parent of its process, by the id that the sandbox sees.
    pub fn parent(&self) -> Option<u32> {
        let parent = descendants::stat(self.thread)?.parent;
        match &self.namespace {
            Some(namespace) => process_id_within(namespace.as_fd(), parent).ok(),
            None => None,
        }
        .or_else(|| process_ids(parent).pop())
    }
}

/// The id of a thread's process in each PID namespace, from ours inwards.
fn process_ids(thread: u32) -> Vec<u32> {
    let status = std::fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
    let ids = proc_text::value(&status, "NStgid").unwrap_or_default().split_whitespace();
    ids.filter_map(|id| id.parse().ok()).collect()
}

pub fn read_link(folder: impl rustix::fd::AsFd, name: impl rustix::path::Arg) -> Result<PathBuf> {
    readlinkat(folder, name, Vec::new()).map(|target| OsString::from_vec(target.into_bytes()).into())
}
