//! The engine under firejail. The wall is still the engine's: firejail confines nothing once it finds
//! itself in another sandbox.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use holdpen_model::backend::Backend;
use holdpen_model::{Context, RawPath, Result};

use crate::Place;
use crate::launcher::{Launcher, Tool};

pub const PROGRAM: &str = "firejail";

const PASSED_ON: [&str; 4] = ["PATH", "HOME", "HOLDPEN_LOG", holdpen_model::command::SANDBOX_VARIABLE];

pub struct Firejail {
    tool: Tool,
    profile: Option<RawPath>,
    engine: PathBuf,
}

impl Firejail {
    pub fn new(place: &Place<'_>) -> Result<Self> {
        let policy = &place.sandbox.policy;
        Ok(Self {
            tool: Tool::find(PROGRAM, policy)?,
            profile: policy.settings.placement.firejail_profile.clone(),
            engine: (place.engine_file)()?.canonicalize().cannot("find holdpen's own file")?,
        })
    }
}

impl Launcher for Firejail {
    fn backend(&self) -> Backend {
        Backend::Firejail
    }

    fn command(&self) -> Result<Command> {
        let mut profile = OsString::from(if self.profile.is_some() { "--profile=" } else { "--noprofile" });
        profile.extend(self.profile.iter().map(|file| file.as_os_str()));
        // By default it hides or freezes these, where a workspace may lie.
        let mut command = self.tool.command(["--quiet", "--keep-var-tmp", "--writable-var"]);
        // The engine would inherit them all, and a secret may be among them.
        for (name, _) in std::env::vars_os().filter(|(name, _)| !PASSED_ON.iter().any(|own| name == own)) {
            command.env_remove(name);
        }
        command.arg(profile).arg("--").arg(&self.engine).arg(crate::WORD);
        Ok(command)
    }
}
