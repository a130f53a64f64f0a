//! Tries whether a Landlock rule works on the workspace's file system. On Docker Desktop's `fakeowner` mounts the
//! kernel takes the rule, and then refuses everything beneath it.

use std::fs;
use std::path::Path;

use holdpen_model::text::show;
use holdpen_model::{Context, Error, RawPath};
use rustix::process::{WaitOptions, waitpid};

use crate::confinement::SetUpError;
use crate::plan::{Right, Rule, Ruleset};

const REFUSED: i32 = 3;

/// On the host it is spared where the file system is one of Linux's own, since it costs a fork.
pub fn try_a_rule(workspace: &Path, is_in_container: bool) -> Result<(), SetUpError> {
    if !is_in_container && holdpen_sys::host::is_native_folder(workspace) {
        return Ok(());
    }
    let workspace = workspace.canonicalize().cannot("open the workspace")?;
    let child = holdpen_sys::process::fork(|| {
        let entries = fs::read_dir(&workspace).into_iter().flatten().flatten().take(100);
        let file = entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
            .map(|entry| entry.path())
            .next();
        let opens = || {
            [&workspace].into_iter().chain(&file).map(|path| fs::File::open(path).is_ok()).collect::<Vec<_>>()
        };
        let (before, rule) =
            (opens(), Rule { path: RawPath::new(&workspace), right: Right::Read, inode: None });
        match (Ruleset { rules: vec![rule], closes_tcp: true }).restrict(None) {
            Ok(()) if opens() == before => 0,
            Ok(()) => REFUSED,
            Err(_) => 1,
        }
    });
    let ended = child
        .and_then(|child| Ok(waitpid(Some(child), WaitOptions::empty())?))
        .cannot("try a Landlock rule")?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        Some(REFUSED) => {
            let error = Error::unavailable(format!(
                "Landlock refuses {} even with a rule for it, as on Docker Desktop's shared folders; keep the project in a \
                 volume, or start holdpen outside the container with `--backend docker`",
                show(&workspace)
            ));
            Err(SetUpError { error, is_lasting: true })
        }
        _ => Err(Error::unavailable("cannot try a Landlock rule; run `holdpen doctor`").into()),
    }
}
