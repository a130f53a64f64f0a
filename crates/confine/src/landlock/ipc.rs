//! System V IPC without a namespace. The broker makes each object, and lets a command use only those. An id travels
//! in a register, so no other thread can change it after the check. Keys are the sandbox's own.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use holdpen_model::OrLog;
use holdpen_sys::ipc::Kind;
use holdpen_trap::{Reply, Trap, errno_of};
use libc::{IPC_CREAT, IPC_EXCL, IPC_PRIVATE, IPC_RMID, IPC_SET, IPC_STAT};
use parking_lot::Mutex;
use rustix::io::{Errno, Result};

/// In the scratch folder. It holds an empty file for each object, named by its kind and id.
const FOLDER: &str = "ipc";
/// The host's own limit is shared with all its programs.
const MOST_OBJECTS: usize = 1024;
/// C libraries may add this bit to a command, for the newer layout of its structure.
const IPC_64: i32 = 0x100;

struct Object {
    key: i32,
    size: u64,
}

pub struct OwnObjects {
    folder: Option<PathBuf>,
    by_id: Mutex<HashMap<(Kind, i32), Object>>,
}

impl OwnObjects {
    pub fn new(scratch: Option<&Path>) -> Self {
        Self { folder: scratch.map(|scratch| scratch.join(FOLDER)), by_id: Mutex::default() }
    }

    pub fn get(&self, trap: Trap<'_>, kind: Kind, key: i32, size: u64, flags: i32) -> Result<Reply> {
        let (folder, mut all) = (self.folder.as_ref().ok_or(Errno::NOSYS)?, self.by_id.lock());
        match all.iter().find(|((own, _), object)| key != IPC_PRIVATE && (*own, object.key) == (kind, key)) {
            Some(_) if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 => return Err(Errno::EXIST),
            Some((_, object)) if size > object.size => return Err(Errno::INVAL),
            Some(((_, id), _)) => return Ok(Reply::Return(*id as usize)),
            None if key != IPC_PRIVATE && flags & IPC_CREAT == 0 => return Err(Errno::NOENT),
            None if all.len() >= MOST_OBJECTS => return Err(Errno::NOSPC),
            None => {}
        }
        let id = trap.act(|| kind.make(size, flags))?;
        if let Err(cause) =
            fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(name(kind, id)), ""))
        {
            kind.remove(id).or_log("remove an IPC object");
            return Err(errno_of(cause));
        }
        all.insert((kind, id), Object { key, size });
        Ok(Reply::Return(id as usize))
    }

    pub fn check(&self, trap: Trap<'_>, kind: Kind, id: i32, command: Option<i32>) -> Result<Reply> {
        let mut all = self.by_id.lock();
        all.get(&(kind, id)).ok_or(Errno::INVAL)?;
        match (kind, command.map(|command| command & !IPC_64)) {
            (_, Some(IPC_RMID)) => {
                trap.act(|| kind.remove(id))?;
                all.remove(&(kind, id));
                self.folder.iter().for_each(|folder| {
                    _ = fs::remove_file(folder.join(name(kind, id))).or_log("forget an IPC object")
                });
                Ok(Reply::DONE)
            }
            // Locking memory, and reading or setting values. The other commands take an index into the host's table.
            (_, None | Some(IPC_SET | IPC_STAT))
            | (Kind::Memory, Some(11 | 12))
            | (Kind::Semaphores, Some(11..=17)) => Ok(Reply::Proceed),
            _ => Err(Errno::INVAL),
        }
    }
}

fn name(kind: Kind, id: i32) -> String {
    format!("{kind:?}{id}")
}

/// In init, which outlives a killed engine.
pub fn remove_all(scratch: &Path) {
    for entry in fs::read_dir(scratch.join(FOLDER)).into_iter().flatten().flatten() {
        let file = entry.file_name().to_string_lossy().into_owned();
        for kind in Kind::ALL {
            if let Some(id) = file.strip_prefix(&format!("{kind:?}")).and_then(|id| id.parse().ok()) {
                kind.remove(id).or_log("remove an IPC object");
            }
        }
    }
}
