//! Runs the compiled program in an interpreter, for every call number, and holds it to the rules.

use holdpen_model::backend::{Isolation, Machine};
use holdpen_model::policy::{AuditLevel, Call, CallName, Policy};
use holdpen_sys::seccomp::{Instruction, Trapped};
use holdpen_trap::{ReadOnlyCall, allowable, is_decoded, name_of};
use libc::{SECCOMP_RET_ALLOW as ALLOW, SECCOMP_RET_USER_NOTIF as NOTIFY};

use super::arguments::{self, ARGUMENT_RULES, Test};
use super::program::{ARCHITECTURE, MISSING, Refused, WATCHED_DESCRIPTOR, compile, trapped_when};
use super::rules::SyscallFilter;
use crate::plan_tests::Scene;

const COOKIE: u64 = 0x1234_5678_9abc_def0;

/// Classic BPF, as in the kernel's Documentation/networking/filter.rst.
fn interpret(program: &[Instruction], call: &Trapped) -> u32 {
    let halves = call.arguments.iter().flat_map(|argument| [*argument as u32, (argument >> 32) as u32]);
    let data: Vec<u32> =
        [call.number.cast_unsigned(), call.architecture, 0, 0].into_iter().chain(halves).collect();
    let (mut accumulator, mut place) = (0, 0);
    loop {
        let Instruction { code, if_true, if_false, operand } = program[place];
        let branch = |holds: bool| usize::from(if holds { if_true } else { if_false });
        place += 1;
        match code {
            0x20 => accumulator = data[operand as usize / 4],
            0x54 => accumulator &= operand,
            0x05 => place += operand as usize,
            0x15 => place += branch(accumulator == operand),
            0x35 => place += branch(accumulator >= operand),
            0x45 => place += branch(accumulator & operand != 0),
            0x06 => return operand,
            other => panic!("unknown instruction {other:#x}"),
        }
    }
}

fn filters() -> Vec<SyscallFilter> {
    let (scene, mut all) = (Scene::new(""), Vec::new());
    for (isolation, machine) in [
        (Isolation::Namespaces, Machine::Host),
        (Isolation::Landlock, Machine::Host),
        (Isolation::Container, Machine::Own),
    ] {
        for (denied, is_root) in
            [("", false), ("", true), ("exec fork kill exit", false), ("mkdir sockets ioctl stat", true)]
        {
            let mut policy = Policy::default();
            policy.permissions.system_calls.denied =
                denied.split_whitespace().map(|name| name.parse().unwrap()).collect();
            policy.permissions.audit = if is_root { AuditLevel::Full } else { AuditLevel::Changes };
            let mut platform = scene.platform(isolation, machine);
            platform.identity.started_by_root = is_root;
            all.push(SyscallFilter::new(&scene.resolve_on(&policy, &platform), is_root));
        }
    }
    all
}

/// Seeded mixes of the values that this call's tests look for, of their neighbours, and of noise in the high halves.
fn argument_lists(filter: &SyscallFilter, name: &str) -> Vec<[u64; 6]> {
    let mut values: [Vec<u64>; 6] =
        std::array::from_fn(|_| vec![0, 1, WATCHED_DESCRIPTOR as u64, 1 << 32, COOKIE, COOKIE ^ 1 << 40]);
    if ["statx", "newfstatat"].contains(&name) {
        values
            .iter_mut()
            .for_each(|own| own.extend([libc::AT_FDCWD as u64, libc::AT_SYMLINK_NOFOLLOW as u64]));
    }
    let of_rules =
        ARGUMENT_RULES.iter().filter(|rule| rule.calls.contains(&name)).flat_map(|rule| rule.tests);
    for test in of_rules.chain(trapped_when(filter, name).unwrap_or_default()) {
        let (index, own): (usize, Vec<u32>) = match *test {
            Test::AnyBit(index, mask) | Test::NoBit(index, mask) => {
                (index, (0..32).map(|bit| mask & 1 << bit).collect())
            }
            Test::OneOf(index, values) | Test::NoneOf(index, values) => (index, values.into()),
            Test::Masked(index, mask, value) => (index, vec![value, value | !mask]),
            Test::Is(..) => continue,
        };
        values[index]
            .extend(own.into_iter().map(u64::from).flat_map(|value| [value, value + 1, value | 7 << 32]));
    }
    let mut state = 1u64;
    let mut pick = |values: &Vec<u64>| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        values[(state >> 33) as usize % values.len()]
    };
    let count = if values.iter().any(|own| own.len() > 6) { 1500 } else { 24 };
    (0..count).map(|_| values.each_ref().map(&mut pick)).collect()
}

/// What the program must return, worked out from the rules without any BPF.
fn expected(filter: &SyscallFilter, call: &Trapped) -> u32 {
    let Some(name) = name_of(call.number).filter(|name| *name != "clone3") else { return MISSING };
    let is_watched =
        trapped_when(filter, name).is_some_and(|tests| tests.iter().all(|test| test.holds(&call.arguments)));
    let flags = [("statx", 2), ("newfstatat", 3)]
        .iter()
        .find(|(own, _)| *own == name)
        .map(|(_, at)| call.arguments[*at]);
    let is_untrapped_walk = !filter.traps_walks
        && call.arguments[0] as i32 != libc::AT_FDCWD
        && flags.is_some_and(|flags| flags as i32 & libc::AT_SYMLINK_NOFOLLOW != 0);
    match name {
        "execve" | "exit" if call.arguments[5] == COOKIE => ALLOW,
        "rt_sigaction" if call.arguments[1] == 0 && Refused::of(filter, call).is_none() => ALLOW,
        "newfstatat" | "statx" if call.arguments[0] as i32 == WATCHED_DESCRIPTOR => NOTIFY,
        _ if Refused::of(filter, call).is_some() || (is_watched && !is_untrapped_walk) => NOTIFY,
        "sendto" if call.arguments[4] != 0 => NOTIFY,
        "prctl" if call.arguments[0] as i32 == libc::PR_SET_DUMPABLE && !filter.capabilities.has_mounts => {
            libc::SECCOMP_RET_ERRNO
        }
        _ => ALLOW,
    }
}

#[test]
fn the_program_does_what_the_rules_say_for_every_call_number() {
    const X32: i32 = 0x4000_0000;
    for filter in filters() {
        let program = compile(&filter, COOKIE);
        assert!(program.len() <= libc::BPF_MAXINSNS as usize);
        for number in (0..1100).chain(X32..X32 + 550).chain([-1, i32::MIN, i32::MAX]) {
            for arguments in argument_lists(&filter, name_of(number).unwrap_or_default()) {
                let call = Trapped { id: 0, thread: 0, number, architecture: ARCHITECTURE, arguments };
                let action = interpret(&program, &call);
                assert_eq!(
                    action,
                    expected(&filter, &call),
                    "{:?} {arguments:x?} under {filter:?}",
                    name_of(number)
                );
                // A call that is trapped and not refused must be one that the watch can read.
                assert!(
                    action != NOTIFY
                        || Refused::of(&filter, &call).is_some()
                        || is_decoded(name_of(number).unwrap())
                );
                if ReadOnlyCall::of(name_of(number).unwrap_or_default(), &arguments).is_some() {
                    assert_eq!(
                        Refused::is_read_refused(&filter, &call),
                        Refused::of(&filter, &call).is_some()
                    );
                }
                let foreign = Trapped { architecture: 0x4000_0003, ..call };
                assert!(interpret(&program, &foreign) == NOTIFY && Refused::of(&filter, &foreign).is_some());
            }
        }
    }
}

#[test]
fn why_allows_a_call_only_if_the_program_lets_some_use_of_it_through() {
    for filter in filters() {
        for (number, Call { name, .. }) in (0..512).filter_map(|number| Some((number, allowable(number)?))) {
            let is_refused = |arguments| {
                Refused::of(
                    &filter,
                    &Trapped { id: 0, thread: 0, number, architecture: ARCHITECTURE, arguments },
                )
            };
            let has_a_use =
                argument_lists(&filter, name).into_iter().any(|arguments| is_refused(arguments).is_none());
            // What is left of these two makes no namespace and no process.
            let is_kept_for_threads =
                name == "unshare" || (name == "clone" && !filter.decide("fork".parse().unwrap()).0.allowed);
            assert_eq!(
                filter.decide(CallName::Single(name)).0.allowed,
                has_a_use && !is_kept_for_threads,
                "{name} under {filter:?}"
            );
        }
    }
}

#[test]
fn the_constants_are_linuxs() {
    use libc::*;
    let namespaces = CLONE_NEWNS
        | CLONE_NEWUSER
        | CLONE_NEWPID
        | CLONE_NEWNET
        | CLONE_NEWIPC
        | CLONE_NEWUTS
        | CLONE_NEWCGROUP;
    assert_eq!(
        [
            arguments::NEW_NAMESPACE,
            arguments::CLONE_THREAD,
            arguments::CREATING,
            arguments::O_TRUNC,
            arguments::MSG_FASTOPEN
        ],
        [namespaces, CLONE_THREAD, O_CREAT | (O_TMPFILE & !O_DIRECTORY), O_TRUNC, MSG_FASTOPEN]
            .map(i32::cast_unsigned)
    );
    assert_eq!(
        [arguments::NEW_LISTENER, arguments::SET_ID],
        [SECCOMP_FILTER_FLAG_NEW_LISTENER as u32, S_ISUID | S_ISGID]
    );
    assert_eq!(arguments::FAMILIES, [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(i32::cast_unsigned));
    assert_eq!(arguments::TYPING, [TIOCSTI as u32, TIOCLINUX as u32]);
}
