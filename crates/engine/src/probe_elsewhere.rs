//! In place of the probe, on a host that is not Linux. No engine runs there.

use holdpen_model::backend::{Backend, Isolation};
use holdpen_model::{Error, Result};

pub use crate::check::Check;

pub fn needs_linux() -> Error {
    Error::unavailable(format!(
        "the backends native, firejail and none need a Linux host; use `--backend {}`",
        Backend::OF_THIS_HOST
    ))
}

/// The kernel that matters is the backend's, which only a trial run can tell of.
pub fn kernel_checks(_found: Option<Isolation>) -> Vec<Check> {
    Vec::new()
}

pub fn require(_isolation: Option<Isolation>) -> Result<()> {
    Err(needs_linux())
}

pub fn apparmor_profile() -> Result<String> {
    Err(Error::invalid("only Linux has AppArmor; run `holdpen doctor` without that flag"))
}
