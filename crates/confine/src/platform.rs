//! What a policy is resolved for: the sandbox's folders, its user, and what its isolation can enforce.

use std::path::{Path, PathBuf};

use holdpen_model::backend::{Isolation, Machine};
use holdpen_model::sandbox::SandboxPaths;
use holdpen_sys::identity::Identity;

pub(crate) const SHARED_MEMORY: &str = "/dev/shm";
/// The devices that every sandbox has, by their names in `/dev`, and the links beside them.
pub(crate) const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
pub(crate) const DEVICE_LINKS: [(&str, &str); 5] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

#[derive(Clone, Debug)]
pub struct Platform {
    pub paths: SandboxPaths,
    pub identity: Identity,
    pub capabilities: Capabilities,
    /// `None` where mounts put the private folders at their usual paths.
    pub(crate) private: Option<PrivateDirectories>,
    pub(crate) host_name: String,
}

/// What an isolation can do on this kernel. What it cannot enforce is left to the watch, as a guardrail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capabilities {
    pub isolation: Isolation,
    /// Without one, nothing is refused, watched or counted against storage.
    pub has_wall: bool,
    /// No datagram can leave the sandbox, so it may use UDP on its own loopback.
    pub has_datagrams: bool,
    /// Linux counts `RLIMIT_NPROC` for each user namespace, so here that counts only the sandbox's processes.
    pub counts_own_processes: bool,
    /// Each grant is a mount, and Linux moves no file from one mount to another.
    pub separates_grants: bool,
    pub(crate) has_mounts: bool,
    pub(crate) has_ruleset: bool,
    /// The machine is a container that holds nothing but this sandbox.
    pub(crate) owns_machine: bool,
    landlock_version: u32,
}

/// The private folders of a sandbox without mounts. They lie at paths of their own, and variables name them.
#[derive(Clone, Debug)]
pub(crate) struct PrivateDirectories {
    pub home: PathBuf,
    pub tmp: Option<PathBuf>,
    /// The broker leads paths beneath `/dev/shm` here, as it leads those beneath `/tmp` to `tmp`.
    pub shared_memory: Option<PathBuf>,
    /// A folder in the host's `/tmp`, which is removed when the sandbox's last process has ended.
    pub scratch: Option<PathBuf>,
}

impl Platform {
    /// For questions about a sandbox that need not be running. Without an isolation, the strongest is assumed.
    pub fn predicted(paths: SandboxPaths, isolation: Option<Isolation>, machine: Machine) -> Self {
        let capabilities = Capabilities::of(isolation.unwrap_or(Isolation::Namespaces), machine);
        let started_by_root = holdpen_sys::disk::own_ids().is_some_and(|(user, _)| user == 0);
        Self {
            private: (!capabilities.has_mounts).then(|| PrivateDirectories::lasting(&paths, machine)),
            paths,
            identity: Identity { started_by_root, ..Identity::default() },
            capabilities,
            host_name: String::new(),
        }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn live(
        paths: &SandboxPaths,
        identity: Identity,
        capabilities: Capabilities,
        private: Option<PrivateDirectories>,
    ) -> Self {
        let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self { paths: paths.clone(), identity, capabilities, private, host_name }
    }

    /// Whether a socket that the host binds in a grant stays closed without a mount over it. The broker sees to that
    /// where there are no mounts. Landlock does too, but takes the sockets of a sandbox's other commands for the host's.
    pub fn walls_host_sockets(&self) -> bool {
        !self.capabilities.has_mounts
            || (self.capabilities.landlock_judges_sockets() && !self.paths.owns_workspace())
    }

    /// Whether a running command can gain a path. A running container can gain no mount.
    pub fn gains_paths(&self) -> bool {
        !self.capabilities.owns_machine
    }

    /// Whether the broker must make every `openat2`. Its flags lie in memory, where the filter cannot test them.
    pub(crate) fn brokers_openat2(&self) -> bool {
        self.identity.started_by_root || !self.capabilities.walls_truncation()
    }
}

impl Capabilities {
    pub(crate) fn of(isolation: Isolation, machine: Machine) -> Self {
        let (has_mounts, owns_machine) = (isolation == Isolation::Namespaces, machine == Machine::Own);
        let has_ruleset = has_mounts || isolation == Isolation::Landlock;
        Self {
            isolation,
            has_wall: isolation != Isolation::None,
            has_datagrams: has_mounts || owns_machine,
            counts_own_processes: has_mounts,
            separates_grants: has_mounts,
            has_mounts,
            has_ruleset,
            owns_machine,
            landlock_version: if has_ruleset { landlock_version() } else { 0 },
        }
    }

    /// Before its third version, Landlock lets `O_TRUNC` empty a file that is opened only for reading.
    pub(crate) fn walls_truncation(self) -> bool {
        self.has_mounts || !self.has_ruleset || self.landlock_version >= 3
    }

    pub(crate) fn walls_signals(self) -> bool {
        self.has_mounts || self.landlock_version >= 6
    }

    /// From its ninth version, Landlock can refuse a connection to a Unix socket by its path.
    pub(crate) fn landlock_judges_sockets(self) -> bool {
        self.landlock_version >= 9
    }
}

/// 0 where there is none.
pub(crate) fn landlock_version() -> u32 {
    #[cfg(target_os = "linux")]
    return holdpen_sys::seccomp::landlock_version().unwrap_or(0);
    #[cfg(not(target_os = "linux"))]
    return 0;
}

impl PrivateDirectories {
    /// Those that a sandbox has even while it is not running.
    pub fn lasting(paths: &SandboxPaths, machine: Machine) -> Self {
        let owns_machine = machine == Machine::Own;
        Self {
            home: paths.home_store.0.clone(),
            tmp: if owns_machine {
                Some("/tmp".into())
            } else {
                paths.tmp_store.clone().map(|store| store.0)
            },
            shared_memory: owns_machine.then(|| SHARED_MEMORY.into()),
            scratch: None,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Path> {
        [&self.home].into_iter().chain(&self.tmp).chain(&self.shared_memory).map(PathBuf::as_path)
    }

    /// What `TMPDIR` is set to. It is short, since a socket's path may have only 107 bytes.
    pub fn short_tmp(&self) -> Option<PathBuf> {
        self.scratch.as_ref().map(|scratch| scratch.join("tmp"))
    }
}
