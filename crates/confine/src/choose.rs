//! Chooses a sandbox's isolation. `auto` takes a weaker one only where this machine does not allow the stronger.

use std::path::Path;
use std::sync::Arc;

use holdpen_model::backend::{Isolation, Machine};
use holdpen_model::command::SANDBOX_VARIABLE;
use holdpen_model::link::Setup;
use holdpen_model::text::show;
use holdpen_model::{Context, Error, Result};
use holdpen_sys::identity::Identity;

use crate::confinement::{Confinement, SetUpError};
use crate::landlock::{Landlock, trial};
use crate::namespaces::Namespaces;
use crate::platform::landlock_version;
use crate::ruleset::OLDEST_VERSION;

pub use crate::namespaces::availability::{blocking_setting, fix as namespace_fix};

/// The one to try first.
pub fn first(setup: &Setup) -> Result<Arc<dyn Confinement>> {
    match (setup.isolation, setup.machine) {
        (Some(Isolation::Namespaces), _) | (None, Machine::Host | Machine::Guest) => {
            namespaces(&setup.paths.workspace)
        }
        _ => without_namespaces(setup),
    }
}

/// For when the first could not be set up.
pub fn fallback(setup: &Setup, failed: Isolation, failure: SetUpError) -> Result<Arc<dyn Confinement>> {
    if failed != Isolation::Namespaces || setup.isolation.is_some() || !failure.is_lasting {
        return Err(failure.error);
    }
    log::debug!("auto takes landlock: {}", failure.error);
    without_namespaces(setup)
}

fn namespaces(workspace: &Path) -> Result<Arc<dyn Confinement>> {
    refuse_nesting()?;
    require_landlock().map_err(|failure| failure.error)?;
    Ok(Arc::new(Namespaces::new(identity(workspace)?)))
}

fn without_namespaces(setup: &Setup) -> Result<Arc<dyn Confinement>> {
    let (identity, owns_machine) = (identity(&setup.paths.workspace)?, setup.machine == Machine::Own);
    let landlock = || {
        refuse_nesting()?;
        require_landlock()?;
        trial::try_a_rule(&setup.paths.workspace, owns_machine)
    };
    let isolation = match setup.isolation {
        Some(Isolation::None) => Isolation::None,
        Some(Isolation::Container) if owns_machine => Isolation::Container,
        _ => match landlock() {
            Ok(()) => Isolation::Landlock,
            Err(SetUpError { error, is_lasting: true }) if owns_machine && setup.isolation.is_none() => {
                log::debug!("auto takes container: {error}");
                Isolation::Container
            }
            Err(failure) => return Err(failure.error),
        },
    };
    Ok(Arc::new(Landlock::new(setup, isolation, identity)?))
}

/// Whether a sandbox on this machine can have this isolation, or without one any, as far as settings tell.
pub fn check(isolation: Option<Isolation>) -> Result<()> {
    match (isolation, blocking_setting()) {
        (Some(Isolation::None), _) => Ok(()),
        (Some(Isolation::Namespaces), Some(fix)) => Err(Error::unavailable(format!(
            "cannot have namespaces: a setting blocks them; use `--isolation auto`, or {fix}"
        ))),
        _ => require_landlock().map_err(|failure| failure.error),
    }
}

/// What to do on a kernel without Landlock. A container shares that kernel, so it helps only if seccomp is fit.
pub fn landlock_fix() -> String {
    let kernel = "use Linux 5.19 or later (on Ubuntu 22.04, the package linux-generic-hwe-22.04), and add `landlock` to \
                  the `lsm=` list of its boot line";
    match holdpen_sys::seccomp::features() {
        Ok(_) => format!("{kernel}. Of the backends with a wall, only docker works without it"),
        Err(_) => format!("{kernel}. Its seccomp is too old for a container to help"),
    }
}

fn require_landlock() -> Result<(), SetUpError> {
    match landlock_version() {
        OLDEST_VERSION.. => Ok(()),
        _ => {
            let error = Error::unavailable(format!(
                "this kernel lacks Landlock version {OLDEST_VERSION}; {}",
                landlock_fix()
            ));
            Err(SetUpError { error, is_lasting: true })
        }
    }
}

fn identity(workspace: &Path) -> Result<Identity> {
    Identity::for_workspace(workspace).cannot(format_args!("open the workspace {}", show(workspace)))
}

fn refuse_nesting() -> Result<()> {
    std::env::var_os(SANDBOX_VARIABLE).map_or(Ok(()), |_| {
        Err(Error::unavailable(
            "holdpen cannot start a sandbox inside another, because Linux allows a process one seccomp \
             listener; run the command as it is, since it is already confined",
        ))
    })
}
