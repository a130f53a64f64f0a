//! Without mounts, `/tmp/NAME` is kept in the sandbox's private folder, and the broker makes each call on it. But only
//! the kernel can enter a folder or start a program. For those, the host's `/tmp/NAME` becomes a link to the private
//! one, until the sandbox ends. The same goes for `/dev/shm`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use holdpen_model::OrLog;
use holdpen_model::spelling::borrowed;
use holdpen_trap::{Trap, errno_of};
use rustix::io::{Errno, Result};

use crate::platform::SHARED_MEMORY;

/// In the scratch folder, where no command can write. It holds each link and its target, ended by NUL.
const LIST: &str = "links";
const LONGEST_LIST: u64 = 1 << 20;

pub struct TmpLinks {
    pub scratch: Option<PathBuf>,
}

impl TmpLinks {
    pub fn make(&self, trap: Trap<'_>, link: &Path, target: &Path) -> Result<()> {
        let is_shared = link.parent().is_some_and(|folder| folder == "/tmp" || folder == SHARED_MEMORY);
        let Some(scratch) = self.scratch.as_ref().filter(|_| is_shared) else { return Ok(()) };
        if link.symlink_metadata().is_ok() {
            return fs::read_link(link).is_ok_and(|found| found == target).then_some(()).ok_or(Errno::ACCESS);
        }
        let mut list =
            File::options().create(true).append(true).open(scratch.join(LIST)).map_err(errno_of)?;
        if list.metadata().map_err(errno_of)?.len() > LONGEST_LIST {
            return Err(Errno::NOSPC);
        }
        let [link_bytes, target_bytes] = [link, target].map(|path| path.as_os_str().as_encoded_bytes());
        list.write_all(&[link_bytes, b"\0", target_bytes, b"\0"].concat()).map_err(errno_of)?;
        trap.act(|| rustix::fs::symlink(target, link))
    }
}

/// In init, which outlives a killed engine.
pub fn remove_all(scratch: &Path) {
    let Ok(list) = fs::read(scratch.join(LIST)) else { return };
    let paths: Vec<_> = list.split(|byte| *byte == 0).map(borrowed).collect();
    for [link, target] in paths.as_chunks().0 {
        if fs::read_link(link).is_ok_and(|found| found.as_os_str() == &**target) {
            fs::remove_file(link).or_log("remove a link in /tmp");
        }
    }
}
