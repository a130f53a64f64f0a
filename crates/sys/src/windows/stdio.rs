//! This process's standard streams.

use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, FromRawHandle, IntoRawHandle};

use windows_sys::Win32::Foundation::{CloseHandle, CompareObjectHandles};
use windows_sys::Win32::System::Console::{
    GetStdHandle, STD_ERROR_HANDLE, STD_HANDLE, STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, SetStdHandle,
};

use crate::host::succeeded;

pub type Borrowed<'a> = BorrowedHandle<'a>;
pub type Stream = Borrowed<'static>;

fn standard(which: STD_HANDLE) -> Stream {
    // SAFETY: it may be null or invalid. Only `silence` closes one, while none is in use.
    unsafe { BorrowedHandle::borrow_raw(GetStdHandle(which)) }
}

pub fn stdin() -> Stream {
    standard(STD_INPUT_HANDLE)
}

pub fn stdout() -> Stream {
    standard(STD_OUTPUT_HANDLE)
}

pub fn stderr() -> Stream {
    standard(STD_ERROR_HANDLE)
}

pub(crate) fn with_file<T>(stream: impl AsHandle, work: impl FnOnce(&File) -> T) -> T {
    // SAFETY: the handle is borrowed for longer than the file lives, and the file never closes it.
    work(&ManuallyDrop::new(unsafe { File::from_raw_handle(stream.as_handle().as_raw_handle()) }))
}

/// Any bytes, where the standard library would give a console only UTF-8.
pub fn write_all(stream: impl AsHandle, bytes: &[u8]) -> io::Result<()> {
    crate::tty::prepare_screen(&stream);
    with_file(stream, |mut file| file.write_all(bytes))
}

pub fn is_folder(stream: Stream) -> bool {
    with_file(stream, File::metadata).is_ok_and(|facts| facts.is_dir())
}

pub fn are_outputs_joined() -> bool {
    // SAFETY: the call touches no memory.
    unsafe { CompareObjectHandles(stdout().as_raw_handle(), stderr().as_raw_handle()) != 0 }
}

/// Only a write would tell of it, so this never returns.
pub fn await_hang_up(_output: impl AsHandle) {
    loop {
        std::thread::park();
    }
}

pub fn most_descriptors() -> Option<u64> {
    None
}

/// Windows has no low limit.
pub fn allow_many_descriptors() {}

/// Points the three standard streams at `NUL`. Call it before anything keeps one.
pub fn silence() -> io::Result<()> {
    for which in [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE] {
        let (old, null) = (standard(which), File::options().read(true).write(true).open("NUL")?);
        // SAFETY: the new handle is given up for good, and nothing finds the old one any more.
        unsafe {
            succeeded(SetStdHandle(which, null.into_raw_handle()))?;
            CloseHandle(old.as_raw_handle());
        }
    }
    Ok(())
}
