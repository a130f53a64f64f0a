//! A trapped call's six registers, and the paths, addresses and strings that they point to.

use std::cell::{Cell, RefCell};
use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};

use holdpen_sys::seccomp::Trapped;
use rustix::io::{Errno, Result};

use crate::address::Address;
use crate::thread::CallingThread;
use crate::view::{Follow, Located, Relocate, View};

pub(crate) const LONGEST_PATH: usize = 4096;
const LONGEST_ADDRESS: usize = 128;

pub struct Arguments<'a> {
    registers: [u64; 6],
    pub(crate) thread: &'a CallingThread,
    pub(crate) view: &'a View,
    relocate: Relocate<'a>,
    /// Of all that has been read. Registers that the call does not use hold anything, so they are left out.
    hasher: RefCell<DefaultHasher>,
    socket: Cell<Option<i32>>,
}

impl<'a> Arguments<'a> {
    pub fn new(trapped: &Trapped, thread: &'a CallingThread, view: &'a View, relocate: Relocate<'a>) -> Self {
        let arguments = Self {
            registers: trapped.arguments,
            thread,
            view,
            relocate,
            hasher: RefCell::default(),
            socket: Cell::default(),
        };
        arguments.noted(trapped.number);
        arguments
    }

    /// The same for a call and its repeat after a signal.
    pub fn fingerprint(&self) -> u64 {
        // After `EINTR` a program may try again with a new socket, which has the old one's number.
        let socket = self.socket.get().map(|socket| self.thread.handle(socket).and_then(rustix::fs::fstat));
        self.noted(socket.and_then(Result::ok).map(|metadata| metadata.st_ino));
        self.hasher.borrow().finish()
    }

    pub(crate) fn noted<T: Hash>(&self, value: T) -> T {
        value.hash(&mut *self.hasher.borrow_mut());
        value
    }

    pub(crate) fn pointer(&self, index: usize) -> u64 {
        self.registers[index]
    }

    pub(crate) fn long(&self, index: usize) -> u64 {
        self.noted(self.registers[index])
    }

    /// Linux reads only the low half of a register that holds an `int`.
    pub(crate) fn unsigned(&self, index: usize) -> u32 {
        self.noted(self.registers[index] as u32)
    }

    pub(crate) fn int(&self, index: usize) -> i32 {
        self.unsigned(index).cast_signed()
    }

    /// The descriptor in the first register.
    pub(crate) fn socket(&self) -> i32 {
        self.socket.set(Some(self.int(0)));
        self.int(0)
    }

    pub(crate) fn string(&self, index: usize, limit: usize) -> Result<OsString> {
        self.thread.string(self.pointer(index), limit).map(|text| self.noted(text))
    }

    /// A path that starts from the current folder.
    pub(crate) fn path(&self, index: usize, follow: Follow) -> Result<Located> {
        self.locate(libc::AT_FDCWD, &self.string(index, LONGEST_PATH)?, follow)
    }

    /// A folder's descriptor, and a path in the next register.
    pub(crate) fn path_at(&self, index: usize, follow: Follow) -> Result<Located> {
        self.locate(self.int(index), &self.string(index + 1, LONGEST_PATH)?, follow)
    }

    /// The same, for a call that takes `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`.
    pub(crate) fn path_with_flags(&self, index: usize, flags: i32) -> Result<Located> {
        let name = self.string(index + 1, LONGEST_PATH)?;
        if name.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return self.descriptor(index);
        }
        let follow = if flags & libc::AT_SYMLINK_NOFOLLOW == 0 { Follow::Yes } else { Follow::No };
        self.locate(self.int(index), &name, follow)
    }

    /// The file that a descriptor is open on.
    pub(crate) fn descriptor(&self, index: usize) -> Result<Located> {
        Located::of_descriptor(self.thread, self.int(index))
    }

    pub(crate) fn locate(&self, folder: i32, name: &OsStr, follow: Follow) -> Result<Located> {
        Ok(self.settled(self.view.locate(self.thread, folder, name, follow)?))
    }

    /// For `RESOLVE_IN_ROOT`.
    pub(crate) fn locate_in_root(&self, folder: i32, name: &OsStr, follow: Follow) -> Result<Located> {
        Ok(self.settled(self.view.locate_in_root(self.thread, folder, name, follow)?))
    }

    fn settled(&self, located: Located) -> Located {
        self.noted(located.given.as_os_str());
        self.view.relocate(self.thread, located, self.relocate)
    }

    pub(crate) fn address(&self, pointer: u64, length: u32, follow: Follow) -> Result<Address> {
        let mut buffer = [0; LONGEST_ADDRESS];
        let bytes = buffer.get_mut(..length as usize).ok_or(Errno::INVAL)?;
        self.thread.bytes(pointer, bytes)?;
        Address::parse(self.noted(bytes), |name| self.locate(libc::AT_FDCWD, name, follow))
    }

    /// The addresses of `count` message headers that lie `stride` bytes apart. One for a connected socket has none.
    pub(crate) fn message_addresses(&self, first: u64, count: u64, stride: u64) -> Result<Vec<Address>> {
        let (mut addresses, mut last) = (Vec::new(), (0, 0));
        for header in (0..count).map(|index| first.wrapping_add(index * stride)) {
            let mut start = [0; 12];
            self.thread.bytes(header, &mut start)?;
            let [name @ .., a, b, c, d] = start;
            // Linux cuts a header's address to the longest that there is.
            let place =
                (u64::from_ne_bytes(name), u32::from_ne_bytes([a, b, c, d]).min(LONGEST_ADDRESS as u32));
            if place.0 != 0 && std::mem::replace(&mut last, place) != place {
                addresses.push(self.address(place.0, place.1, Follow::Yes)?);
            }
        }
        Ok(addresses)
    }
}
