//! The least that watching can cost. It traps each `openat` of a program, reads the path, and lets the call go on.

use std::ffi::CString;

use anyhow::{Context, Result, bail};
use holdpen_sys::launch::{Program, launch};
use holdpen_sys::process::read_memory;
use holdpen_sys::seccomp::{Instruction, Listener, Response};
use rustix::process::{WaitOptions, waitpid};

/// Of `struct seccomp_data`, whose first word is the call's number.
const LOAD_NUMBER: Instruction = instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0);
const FILTER: [Instruction; 4] = [
    LOAD_NUMBER,
    instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_openat as u32),
    instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF),
    instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
];

const fn instruction(code: u32, if_false: u8, operand: u32) -> Instruction {
    Instruction { code: code as u16, if_true: 0, if_false, operand }
}

/// Returns the program's status.
pub fn main(words: &[String]) -> Result<i32> {
    let texts = |words: Vec<String>| words.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>();
    let name = words.first().context("name a program")?;
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&search_path).map(|folder| folder.join(name)).find(|path| path.is_file());
    rustix::thread::set_no_new_privs(true)?;
    let Ok(launched) = launch(&Program {
        path: &CString::new(found.context("no such program")?.into_os_string().into_encoded_bytes())?,
        argv: &texts(words.to_vec())?,
        env: &texts(std::env::vars().map(|(name, value)| format!("{name}={value}")).collect())?,
        filter: &FILTER,
        exec_cookie: 0,
        foreground_of: None,
        cgroups: &[],
    }) else {
        bail!("cannot start {name}");
    };
    let listener = Listener::new(launched.listener.context("no listener")?);
    std::thread::spawn(move || {
        while let Ok(Some(call)) = listener.receive() {
            _ = std::hint::black_box(read_memory(call.thread, call.arguments[1], &mut [0; 256]));
            _ = listener.respond(call.id, Response::Proceed);
        }
    });
    let ended = waitpid(Some(launched.pid), WaitOptions::empty())?;
    Ok(ended.and_then(|(_, status)| status.exit_status()).unwrap_or(1))
}
