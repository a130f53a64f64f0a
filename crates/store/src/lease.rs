//! A sandbox is live while someone holds its lock. A lock dies with its holder; a process id does not.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use holdpen_model::error::allow_missing;
use holdpen_model::{Error, OrLog, Result};

use crate::StateHome;
use crate::home::CGROUP_NOTE;
use crate::socket::SECRET;

#[derive(Debug)]
pub struct Lease {
    _lock: File,
    lock_path: PathBuf,
    socket_path: PathBuf,
    /// The file was there already, so its last holder died.
    pub was_abandoned: bool,
}

impl Lease {
    /// `None` if another process holds it.
    pub fn take(home: &StateHome, id: &str) -> Result<Option<Self>> {
        let lock_path = home.live().join(format!("{id}.lock"));
        loop {
            let (lock, was_abandoned) = match File::create_new(&lock_path) {
                Ok(lock) => (lock, false),
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {
                    home.make(&home.live())?;
                    continue;
                }
                Err(_) => (File::create(&lock_path).map_err(|cause| home.write_error(cause))?, true),
            };
            match lock.try_lock() {
                // Its last holder may have removed the file since we opened it.
                Ok(()) if holdpen_sys::disk::is_removed(&lock) => {}
                Ok(()) => {
                    return Ok(Some(Self {
                        _lock: lock,
                        lock_path,
                        socket_path: home.socket(id),
                        was_abandoned,
                    }));
                }
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(cause)) => return Err(home.write_error(cause)),
            }
        }
    }

    /// For a sandbox that has no record yet. Only a passing repair can be in the way. A child that is
    /// forked meanwhile shares the lock until it closes its descriptors.
    pub fn take_new(home: &StateHome, id: &str) -> Result<Self> {
        for _ in 0..8000 {
            match Self::take(home, id)? {
                Some(lease) => return Ok(lease),
                None => std::thread::sleep(std::time::Duration::from_millis(1)),
            }
        }
        Err(Error::unavailable(format!("the new sandbox is held by {}", Self::holder(home, id))))
    }

    /// For a message.
    pub fn holder(home: &StateHome, id: &str) -> String {
        let lock = File::open(home.live().join(format!("{id}.lock"))).ok();
        holdpen_sys::locks::culprit(lock.as_ref().and_then(holdpen_sys::others::Other::holding))
    }

    /// The cgroups of a dead holder still have its limits and its counts.
    pub fn remove_cgroups(&self) -> bool {
        holdpen_sys::cgroup::remove_noted(&self.lock_path.with_extension(CGROUP_NOTE))
    }

    /// Gives it up after a clean end. Dropping it instead leaves the sandbox to be repaired.
    pub fn release(self) {
        allow_missing(fs::remove_file(&self.socket_path)).or_log("remove the supervisor's socket");
        allow_missing(fs::remove_file(self.lock_path.with_extension(SECRET)))
            .or_log("remove the supervisor's secret");
        if self.remove_cgroups() {
            allow_missing(fs::remove_file(&self.lock_path)).or_log("remove the lease");
        }
    }
}

impl StateHome {
    /// The sandboxes that are live, or whose supervisor died.
    pub fn leased_ids(&self) -> Vec<String> {
        let names = fs::read_dir(self.live()).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| Some(name.to_str()?.strip_suffix(".lock")?.to_owned())).collect()
    }
}
