//! Finds a command's program inside the wall, and starts it under the filter.

use std::ffi::{CString, OsStr};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use holdpen_model::command::{NOT_FOUND, NOT_RUNNABLE};
use holdpen_model::text::show;
use holdpen_model::{Error, RawPath, Result};
use holdpen_sys::launch::{Failure, Launched, Program, launch};
use holdpen_sys::seccomp::Instruction;
use rustix::fs::{Access, access};

use crate::messages::ExecSpec;

pub struct Prepared {
    name: String,
    path: Option<PathBuf>,
    argv: Vec<CString>,
    env: Vec<CString>,
    filter: Vec<Instruction>,
    exec_cookie: u64,
}

pub enum Outcome {
    Started { launched: Launched, program: RawPath },
    NotRunnable { code: i32, message: String, program: Option<RawPath> },
}

impl Prepared {
    pub fn new(spec: &ExecSpec) -> Result<Self> {
        let name: &OsStr = spec.argv.first().ok_or_else(|| Error::invalid("name a command to run"))?;
        let search_path = spec.env.get("PATH").map_or(OsStr::new("/usr/bin:/bin"), |path| path);
        let pair = |(name, value): (&String, &holdpen_model::RawString)| {
            [name.as_bytes(), value.as_bytes()].join(&b'=')
        };

        Ok(Self {
            name: show(name),
            path: find(name, search_path).map(|found| spec.cwd.join(found).components().collect()),
            argv: spec.argv.iter().map(|word| c_string(word.as_bytes())).collect::<Result<_>>()?,
            env: spec.env.iter().map(pair).map(c_string).collect::<Result<_>>()?,
            filter: spec.filter.program.iter().copied().map(Instruction::from).collect(),
            exec_cookie: spec.filter.exec_cookie,
        })
    }

    pub fn start(self, foreground_of: Option<&OwnedFd>, cgroups: &[OwnedFd]) -> Result<Outcome> {
        let Some(program) = &self.path else { return Ok(self.not_runnable(&ErrorKind::NotFound.into())) };
        let started = launch(&Program {
            path: &c_string(program.as_os_str().as_bytes())?,
            argv: &self.argv,
            env: &self.env,
            filter: &self.filter,
            exec_cookie: self.exec_cookie,
            cgroups,
            foreground_of: foreground_of.map(AsFd::as_fd),
        });
        match started {
            Ok(launched) => Ok(Outcome::Started { launched, program: RawPath::new(program) }),
            Err(Failure::Filter(cause) | Failure::Cgroup(cause))
                if cause.kind() == ErrorKind::OutOfMemory =>
            {
                Ok(self.not_runnable(&cause))
            }
            Err(Failure::Cgroup(cause)) => Err(Error::unavailable(format!(
                "cannot join the sandbox's cgroup: {cause}; run `holdpen doctor`"
            ))),
            Err(Failure::Program(cause)) => Ok(self.not_runnable(&cause)),
            Err(Failure::Filter(cause)) if cause.kind() == ErrorKind::ResourceBusy => {
                Err(Error::unavailable(
                    "another program already holds this process's one seccomp listener; start holdpen outside that \
                 sandbox, and on WSL use NAT networking in place of mirrored",
                ))
            }
            Err(Failure::Filter(cause)) => Err(Error::unavailable(format!(
                "cannot apply the seccomp filter: {cause}; run `holdpen doctor`"
            ))),
        }
    }

    fn not_runnable(&self, cause: &io::Error) -> Outcome {
        let name = &self.name;
        let (code, message) = match cause.kind() {
            ErrorKind::NotFound if self.path.as_deref().is_some_and(Path::exists) => (
                NOT_RUNNABLE,
                format!("{name}: its interpreter is not in the sandbox; grant it with --allow-read"),
            ),
            ErrorKind::NotFound if name.contains(' ') => (
                NOT_FOUND,
                format!("{name}: command not found; no shell is used, so give each argument apart"),
            ),
            ErrorKind::NotFound => (
                NOT_FOUND,
                format!(
                    "{name}: command not found in the sandbox; install it, or grant it with --allow-read"
                ),
            ),
            ErrorKind::OutOfMemory => (
                NOT_RUNNABLE,
                format!("Quota exceeded: memory ({name} cannot even start); raise it with --memory"),
            ),
            _ => (NOT_RUNNABLE, format!("{name}: {cause}")),
        };
        Outcome::NotRunnable { code, message, program: self.path.as_ref().map(RawPath::new) }
    }
}

/// As a shell does: the first file that can be run, or else the first that cannot.
fn find(name: &OsStr, search_path: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let mut files =
        std::env::split_paths(search_path).map(|folder| folder.join(name)).filter(|path| path.is_file());
    let first = files.next()?;
    let can_run = |path: &PathBuf| access(path, Access::EXEC_OK).is_ok();
    Some(if can_run(&first) { first } else { files.find(can_run).unwrap_or(first) })
}

fn c_string(bytes: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(bytes).map_err(|_| Error::invalid("an argument or a variable holds NUL; remove it"))
}
