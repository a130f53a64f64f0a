//! Makes `stat` and listings agree with `open`. A tool that sees a file and cannot open it gives up, where
//! it would do without one that is absent. Only names depend on this, and a racing thread may learn one.

use std::os::fd::OwnedFd;
use std::path::Path;

use holdpen_model::rules::{Access, Cause, Zone};
use holdpen_sys::seccomp::Answer;
use holdpen_sys::status;
use rustix::fs::{self, MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::{Deputy, by_handle, errno};
use crate::survey::Landmark;
use crate::watch::Trap;
use crate::watch::shapes::PathAt;

impl Trap<'_> {
    pub(in crate::watch) fn look_without_mounts(&self, path: PathAt) -> Result<Answer> {
        let (deputy, call) = (self.watch.deputy.as_ref().ok_or(Errno::NOSYS)?, self.call());
        let follows = match call {
            "newfstatat" | "faccessat2" => self.number(3) & libc::AT_SYMLINK_NOFOLLOW as u32 == 0,
            "statx" => self.number(2) & libc::AT_SYMLINK_NOFOLLOW as u32 == 0,
            _ => !call.starts_with('l') && !call.starts_with("readlink") || call == "listxattr",
        };
        let Ok(Some(located)) = self.locate(path, follows) else { return Ok(Answer::Proceed) };
        let (path, is_nameless) =
            (located.real(), located.real().as_os_str().as_encoded_bytes().ends_with(b" (deleted)"));
        let wanted = || self.number(if call == "access" { 1 } else { 2 });
        let asks_to_write = || call.contains("access") && wanted() & libc::W_OK as u32 != 0;
        let looked = match self.stand_in(deputy, path) {
            _ if located.is_descriptor || is_nameless => Ok(Answer::Proceed),
            _ if !self.survey.shows(path) || self.is_strangers(deputy, path) => Err(Errno::NOENT),
            _ if call.contains("access")
                && self.rules.files.zone(path) == Zone::Denied
                && self.view.exists(&located)
                && wanted() != 0 =>
            {
                Err(Errno::ACCESS)
            }
            _ if asks_to_write()
                && !self.verdict(Access::Write, path).allowed
                && self.view.exists(&located) =>
            {
                Err(Errno::ROFS)
            }
            Some(file) => file.and_then(|file| self.describe(&file)),
            None if located.is_moved => self.view.open(path, false).and_then(|file| self.describe(&file)),
            None => Ok(Answer::Proceed),
        };
        Ok(looked.unwrap_or_else(Answer::Fail))
    }

    fn describe(&self, file: &OwnedFd) -> Result<Answer> {
        match self.call() {
            "stat" | "lstat" => self.write_back(self.argument(1), &status::stat(file).map_err(errno)?),
            "newfstatat" => self.write_back(self.argument(2), &status::stat(file).map_err(errno)?),
            "statx" => {
                self.write_back(self.argument(4), &status::statx(file, self.number(3)).map_err(errno)?)
            }
            "access" | "faccessat" | "faccessat2" => Ok(Answer::Succeed),
            "readlink" | "readlinkat" => Err(Errno::INVAL),
            _ => Ok(Answer::Proceed),
        }
    }

    /// A folder that only leads to a grant is empty.
    pub(super) fn list(&self) -> Result<Answer> {
        let folder = self.caller.path_of(self.number(0).cast_signed())?;
        Ok(if folder.is_absolute() && self.verdict(Access::Read, &folder).cause == Cause::OnTheWay {
            Answer::Succeed
        } else {
            Answer::Proceed
        })
    }

    pub(super) fn stand_in(&self, deputy: &Deputy, path: &Path) -> Option<Result<OwnedFd>> {
        let text = match self.survey.stand_in(path)? {
            Landmark::Generated(name) => crate::wall::generated(
                name,
                self.watch.shared.identity,
                &deputy.caller,
                self.survey.own_home(),
            ),
            Landmark::Text(text) => text.clone(),
            _ => return None,
        };
        let make = || {
            let file = fs::memfd_create("holdpen", MemfdFlags::CLOEXEC)?;
            holdpen_sys::wait::write_all(&file, text.as_bytes()).map_err(errno)?;
            fs::fchmod(&file, Mode::from_raw_mode(0o444))?;
            fs::open(by_handle(&file), OFlags::CLOEXEC, Mode::empty())
        };
        Some(make())
    }
}
