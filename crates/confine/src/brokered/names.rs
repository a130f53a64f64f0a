//! Makes, moves and deletes names.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;

use holdpen_sys::no_links;
use holdpen_trap::{Located, Syscall, Trap};
use rustix::fs::{self, AtFlags, CWD, FileType, RenameFlags};
use rustix::io::{Errno, Result};

use super::open::NewMode;
use super::rights::{changeable, plain_file};
use crate::policy::ResolvedPolicy;

/// Each name is reached by a handle on its folder, which is opened through no link.
pub fn change(policy: &ResolvedPolicy, trap: Trap<'_>, call: &Syscall) -> Result<()> {
    let on = |at: &Located, work: &dyn Fn(&OwnedFd, &OsStr) -> Result<()>| {
        trap.act(|| trap.view.open_entry(at).and_then(|(folder, name)| work(&folder, &name)))
    };
    match call {
        Syscall::Make { at, is_folder, mode } => {
            let (kind, mode) = (
                FileType::from_raw_mode(if mode & libc::S_IFMT == 0 { libc::S_IFREG } else { *mode }),
                NewMode::of(trap, *mode)?,
            );
            on(at, &|folder, name| {
                match kind {
                    _ if *is_folder => fs::mkdirat(folder, name, mode.requested),
                    FileType::Fifo | FileType::RegularFile => {
                        fs::mknodat(folder, name, kind, mode.requested, 0)
                    }
                    _ => Err(Errno::PERM),
                }?;
                mode.correct(|| no_links::open(folder, name.as_ref()))
            })
        }
        Syscall::Delete { at, is_folder } => on(at, &|folder, name| {
            fs::unlinkat(folder, name, if *is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })
        }),
        Syscall::Symlink { target, at } => on(at, &|folder, name| fs::symlinkat(target, folder, name)),
        Syscall::Rename { from, to, flags } => on(from, &|old_folder, old_name| {
            let (folder, name) = trap.view.open_entry(to)?;
            fs::renameat_with(old_folder, old_name, folder, name, RenameFlags::from_bits_retain(*flags))
        }),
        Syscall::Link { from, to } => match from.named_descriptor() {
            // So a file that was made with O_TMPFILE gets its name.
            Some(descriptor) => {
                let handle = changeable(policy, trap, descriptor).and_then(plain_file)?;
                on(to, &|folder, name| {
                    fs::linkat(CWD, no_links::path_to(&handle), folder, name, AtFlags::SYMLINK_FOLLOW)
                })
            }
            None => on(from, &|old_folder, old_name| {
                let (folder, name) = trap.view.open_entry(to)?;
                fs::linkat(old_folder, old_name, folder, name, AtFlags::empty())
            }),
        },
        _ => Err(Errno::NOSYS),
    }
}
