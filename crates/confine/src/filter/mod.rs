//! The seccomp filter: an allow-list of system calls, some of them only with certain arguments.

mod arguments;
#[cfg(target_os = "linux")]
mod bpf;
#[cfg(target_os = "linux")]
mod program;
mod rules;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

#[cfg(target_os = "linux")]
pub use program::{Refused, WATCHED_DESCRIPTOR, compile};
pub use rules::SyscallFilter;
