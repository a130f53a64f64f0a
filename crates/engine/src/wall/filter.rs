//! The seccomp allow-list. A refused call goes to the watch, which records it and fails it from its
//! registers alone. Without a watch it fails too, so each refusal here belongs to the wall.

use holdpen_model::policy::{AuditLevel, Call, Quota, QuotaKind, SystemCalls};
use holdpen_sys::seccomp::{Instruction, Trapped};
use libc::{SECCOMP_RET_ALLOW as ALLOW, SECCOMP_RET_USER_NOTIF as NOTIFY};
use rustix::io::Errno;

use syscalls::Sysno;

use super::bpf::{self, Test, Treatment};
use super::misuses::{FAST_OPEN, MISUSES, Misuse, SET_ID_FILE, SUBVOLUMES, SYSTEM_V, WRITING, When};
use crate::identity::Identity;
use crate::survey::Survey;
use crate::watch::{Aim, Duty, Shape, SocketCall};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

const MISSING: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
/// Programs expect that calls from this number on may be missing, and fall back to older ones.
const FIRST_RECENT: i32 = 424;

/// Programs try these to learn what they may use, and do without them.
const PROBED: &str = "subvolumes pidfd_send_signal MSG_FASTOPEN io_uring_setup userfaultfd perf_event_open keyctl statmount listmount openat2 move_pages \
    getxattrat setxattrat listxattrat removexattrat file_getattr lsm_get_self_attr lsm_list_modules";

#[derive(Debug)]
pub struct FilterRules {
    calls: SystemCalls,
    started_by_root: bool,
    is_exposed: bool,
    is_among_others: bool,
    lacks_datagrams: bool,
    watches_reads: bool,
    watches_looks: bool,
    weighs_allocations: bool,
}

pub struct Refused {
    pub name: &'static str,
    /// What a policy would have to allow, if one can.
    pub call: Option<Call>,
    pub errno: Errno,
    pub is_probe: bool,
}

impl FilterRules {
    pub fn new(survey: &Survey, identity: Identity, quota: &Quota) -> Self {
        let permissions = &survey.rules.permissions;
        Self {
            calls: permissions.system_calls.clone(),
            started_by_root: identity.started_by_root,
            weighs_allocations: quota.get(QuotaKind::Storage).is_some(),
            is_exposed: survey.shelter.is_some(),
            is_among_others: survey.shelter.as_ref().is_some_and(|shelter| !shelter.owns_machine),
            lacks_datagrams: survey.shelter.as_ref().is_some_and(|shelter| !shelter.has_datagrams),
            watches_reads: survey.shelter.is_some()
                || survey.has_denials
                || permissions.may_widen()
                || permissions.audit == AuditLevel::Full,
            watches_looks: survey.shelter.is_some() || permissions.may_widen(),
        }
    }

    /// `password` lets the command's own start pass, which is never an `exec`.
    pub fn compile(&self, password: u64) -> Vec<Instruction> {
        let mut by_number = vec![Treatment::always(MISSING); Sysno::last().id() as usize + 2];
        for known in Sysno::iter() {
            by_number[known.id() as usize].otherwise = NOTIFY;
        }
        for call in Call::allowable() {
            if let Some(number) = number_of(call.name) {
                by_number[number] = self.treat(call);
            }
        }
        // Its flags lie in memory too. C libraries fall back to `clone`.
        by_number[Sysno::clone3.id() as usize] = Treatment::always(MISSING);
        for call in [Sysno::execve, Sysno::exit] {
            let treatment = &mut by_number[call.id() as usize];
            if treatment.otherwise != ALLOW {
                treatment.cases.push((vec![Test::Is(5, password)], ALLOW));
            }
        }
        bpf::compile(ARCHITECTURE, NOTIFY, &by_number)
    }

    fn treat(&self, call: Call) -> Treatment {
        if !self.allows(call) {
            return Treatment::always(NOTIFY);
        }
        let misuses = self.misuses(call.name).map(|(_, _, tests, _)| (tests.to_vec(), NOTIFY));
        let mut treatment = Treatment { cases: misuses.collect(), otherwise: ALLOW };
        // The watch can read no process that is not dumpable, so the request is taken and not followed.
        if self.is_exposed && call.name == "prctl" {
            treatment
                .cases
                .push((vec![Test::OneOf(0, &[libc::PR_SET_DUMPABLE as u32])], libc::SECCOMP_RET_ERRNO));
        }
        match Shape::of(call.name) {
            None => {}
            Some(Shape::Deputy(_)) if !self.is_exposed => {}
            // Only in the forms that musl's resolver uses.
            Some(Shape::Deputy(Duty::Receive { .. })) if !self.lacks_datagrams => {}
            Some(Shape::Deputy(Duty::Receive { has_header: true })) => {
                treatment.cases.push((vec![Test::OneOf(2, &[0])], NOTIFY))
            }
            Some(Shape::Deputy(Duty::Receive { has_header: false })) => {
                treatment.cases.push((vec![Test::OneOf(3, &[0]), Test::NoneOf(4, &[0])], NOTIFY))
            }
            Some(Shape::Deputy(Duty::Aim(Aim::Owner))) => {
                treatment.cases.push((vec![Test::OneOf(1, &[libc::F_SETOWN as u32])], NOTIFY))
            }
            Some(Shape::Deputy(Duty::Aim(Aim::Process))) => {
                treatment.cases.push((vec![Test::NoneOf(0, &[0])], NOTIFY))
            }
            Some(Shape::Open { flags, .. }) if !self.watches_reads => {
                treatment.cases.push((vec![Test::AnyBit(flags, WRITING)], NOTIFY));
            }
            Some(Shape::Allocate) if !self.weighs_allocations => {}
            Some(Shape::Look { .. }) if !self.watches_looks => {}
            // C libraries make `fstat` so, and its path is then empty.
            Some(Shape::Look { flags: Some(flags), .. }) => {
                treatment.cases.push((vec![Test::NoBit(flags, libc::AT_EMPTY_PATH as u32)], NOTIFY));
            }
            Some(Shape::Socket(SocketCall::SendTo)) => {
                treatment.cases.push((vec![Test::Is(4, 0)], ALLOW));
                treatment.otherwise = NOTIFY;
            }
            Some(_) => treatment = Treatment::always(NOTIFY),
        }
        treatment
    }

    /// Why a trapped call must fail, if it must.
    pub fn refusal(&self, trapped: &Trapped, call: Option<Call>) -> Option<Refused> {
        let refused = |name: &'static str, call: Option<Call>| {
            let errno = match name {
                "socket" if call.is_none() => Errno::AFNOSUPPORT,
                SET_ID_FILE => Errno::PERM,
                FAST_OPEN => Errno::OPNOTSUPP,
                SYSTEM_V => Errno::NOSYS,
                SUBVOLUMES => Errno::NOTTY,
                _ if call.is_none() && trapped.number >= FIRST_RECENT => Errno::NOSYS,
                _ => Errno::PERM,
            };
            let is_probe =
                errno == Errno::AFNOSUPPORT || (call.is_none() && PROBED.split(' ').any(|one| one == name));
            Some(Refused { name, call, errno, is_probe })
        };
        if trapped.architecture != ARCHITECTURE {
            return Some(Refused { name: "foreign ABI", call: None, errno: Errno::NOSYS, is_probe: false });
        }
        let Some(call) = call else { return refused(call_name(trapped.number).unwrap_or("unknown"), None) };
        if !self.allows(call) {
            return refused(call.label(), Some(call));
        }
        let mut misuses = self.misuses(call.name);
        match misuses.find(|(_, _, tests, _)| tests.iter().all(|test| test.holds(&trapped.arguments)))? {
            (_, When::Without(needed), _, name) => refused(name, Call::named(needed)),
            (.., name) => refused(name, None),
        }
    }

    /// `clone` always passes here, since a thread is never a `fork`.
    fn allows(&self, call: Call) -> bool {
        call.name == "clone" || self.calls.allows(call)
    }

    fn misuses(&self, name: &'static str) -> impl Iterator<Item = &Misuse> {
        MISUSES.iter().filter(move |(call, when, ..)| {
            *call == name
                && match when {
                    When::Always => true,
                    When::StartedByRoot => self.started_by_root,
                    When::Exposed => self.is_exposed,
                    When::AmongOthers => self.is_among_others,
                    When::Without(needed) => !Call::named(needed).is_some_and(|call| self.calls.allows(call)),
                }
        })
    }
}

/// The name that policies use for this architecture's call.
pub fn call_name(number: i32) -> Option<&'static str> {
    let name = Sysno::new(usize::try_from(number).ok()?)?.name();
    Some(if name == "fstatat" { "newfstatat" } else { name })
}

fn number_of(name: &str) -> Option<usize> {
    let name = if cfg!(target_arch = "aarch64") && name == "newfstatat" { "fstatat" } else { name };
    name.parse::<Sysno>().ok().map(|call| call.id() as usize)
}
