//! Makes and removes the objects of System V IPC.

use rustix::io::{Errno, Result};

use crate::checked;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Memory,
    Semaphores,
    Queue,
}

fn errno(returned: libc::c_int) -> Result<i32> {
    checked(returned).map_err(|cause| Errno::from_io_error(&cause).unwrap_or(Errno::IO))
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Semaphores, Self::Queue];

    /// A new object without a key. `size` is in bytes or in semaphores.
    pub fn make(self, size: u64, flags: i32) -> Result<i32> {
        // SAFETY: these calls take only integers.
        errno(unsafe {
            match self {
                Self::Memory => libc::shmget(libc::IPC_PRIVATE, size as usize, flags),
                Self::Semaphores => libc::semget(libc::IPC_PRIVATE, size as i32, flags),
                Self::Queue => libc::msgget(libc::IPC_PRIVATE, flags),
            }
        })
    }

    pub fn remove(self, id: i32) -> Result<()> {
        // SAFETY: with `IPC_RMID`, none of them reads or writes a buffer.
        let removed = unsafe {
            match self {
                Self::Memory => libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()),
                Self::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
                Self::Queue => libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()),
            }
        };
        errno(removed).map(drop)
    }
}
