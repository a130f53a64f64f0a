//! System calls by number and by name. Policies use the names of x86-64 on every architecture.

use std::sync::OnceLock;

use holdpen_model::policy::Call;
use syscalls::Sysno;

pub fn name_of(number: i32) -> Option<&'static str> {
    let name = Sysno::new(usize::try_from(number).ok()?)?.name();
    Some(if name == "fstatat" { "newfstatat" } else { name })
}

/// `None` for a call that this architecture lacks.
pub fn number_of(name: &str) -> Option<usize> {
    let name = if cfg!(target_arch = "aarch64") && name == "newfstatat" { "fstatat" } else { name };
    name.parse::<Sysno>().ok().map(|call| call.id() as usize)
}

/// The call with this number, if any policy can allow it. The search is slow, so its result is kept.
pub fn allowable(number: i32) -> Option<Call> {
    static KNOWN: [OnceLock<Box<Option<Call>>>; 512] = [const { OnceLock::new() }; 512];
    let find = || name_of(number).and_then(Call::named);
    KNOWN.get(number as usize).map_or_else(find, |place| **place.get_or_init(|| Box::new(find())))
}
