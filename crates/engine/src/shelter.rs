//! The private folders of a sandbox that has no mounts. They lie at their own paths, and variables name them.

#[cfg(target_os = "linux")]
mod making;

use std::path::PathBuf;

use holdpen_model::backend::Machine;
use holdpen_model::sandbox::SandboxPaths;

pub const SHARED_MEMORY: &str = "/dev/shm";

#[derive(Debug)]
pub struct Shelter {
    pub home: PathBuf,
    pub tmp: Option<PathBuf>,
    /// What lies here stands in for `/dev/shm`.
    pub shared_memory: Option<PathBuf>,
    /// It holds those that go with the sandbox's processes, and has a short path, as sockets need.
    pub scratch: Option<PathBuf>,
    /// The machine is a container that holds nothing else.
    pub owns_machine: bool,
    /// The machine has no route, so a datagram cannot leave it whatever its sender asks.
    pub has_datagrams: bool,
    pub has_landlock: bool,
}

impl Shelter {
    /// Without the folders that only a live sandbox has.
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
            owns_machine,
            has_datagrams: owns_machine,
            has_landlock: true,
        }
    }

    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.home].into_iter().chain(&self.tmp).chain(&self.shared_memory)
    }

    /// What `TMPDIR` is set to.
    pub fn short_tmp(&self) -> Option<PathBuf> {
        self.scratch.as_ref().map(|scratch| scratch.join("tmp"))
    }
}
