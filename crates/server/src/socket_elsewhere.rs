//! Refuses `serve --socket` off Linux, where a sandbox that connects looks like its user.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use holdpen_model::{Error, Result};

use crate::service::Service;

pub struct Socket {
    pub path: PathBuf,
}

impl Socket {
    pub fn listen(_service: &Arc<Service>, _path: &Path) -> Result<Self> {
        Err(Error::invalid(
            "only Linux can tell a sandbox from its user on a socket; serve on standard input, or use --listen",
        ))
    }
}
