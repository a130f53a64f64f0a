//! The first process of a sandbox. It holds any namespaces, forks a stub for each command, and ends
//! commands. It has one thread, and no command can signal or read it.

mod errands;
mod helper;
mod program;
pub mod stage;
mod strays;
mod streams;
mod stub;

use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use holdpen_model::backend::Isolation;
use holdpen_model::{Context, Error, Result};
use holdpen_sys::channel::Channel;
use holdpen_sys::signals::SignalReader;
use holdpen_sys::{process, signals, wait};
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions, kill_process, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, UnshareFlags, remove_capability_from_bounding_set};

use crate::identity::Identity;
use crate::orders::{FromStub, ToInit};
use crate::{probe, wall};

struct Stub {
    command: u64,
    pid: Pid,
    deadline: Option<Instant>,
    /// Closing it tells the engine that every process of the command is gone.
    _channel: Channel,
}

pub fn in_namespaces(engine: &Channel, identity: Identity) -> i32 {
    serve(engine, true, || set_up_namespaces(engine, identity))
}

/// Nothing ends with it here, so it clears up before it leaves.
pub fn on_the_host(engine: &Channel, isolation: Isolation, scratch: Option<&Path>) -> i32 {
    let status = serve(engine, false, || {
        signals::block_all();
        rustix::process::set_child_subreaper(Some(Pid::INIT)).cannot("adopt orphans")?;
        set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("hide init's memory")?;
        if isolation != Isolation::Landlock {
            return Ok(());
        }
        // Only root may. For everyone, `no_new_privs` holds the same line.
        let _ = empty_the_bounding_set();
        wall::keep_signals_in()
    });
    strays::kill_adopted(&[]);
    scratch.map(holdpen_sys::tree::remove);
    status
}

fn serve(engine: &Channel, has_namespaces: bool, set_up: impl FnOnce() -> Result<()>) -> i32 {
    // Among them is the engine's end of our lifeline, so without this we might never end.
    if process::close_other_descriptors(&[engine.as_fd()]).is_err() {
        return 1;
    }
    let ready = leave_the_caller().and_then(|()| set_up()).map_err(|error| Error::unavailable(error.message));
    let _ = engine.send(&ready);
    let Ok(children) = SignalReader::new(&[libc::SIGCHLD]) else { return 1 };
    let mut stubs: Vec<Stub> = Vec::new();
    loop {
        let deadline = stubs.iter().filter_map(|stub| stub.deadline).min();
        let Ok([has_order, has_news]) = wait::readable([engine.as_fd(), children.as_fd()], deadline) else {
            return 1;
        };
        if has_order {
            match engine.receive_with() {
                Ok(Some((ToInit::Fork { command }, descriptors))) => {
                    let channels = descriptors.into_iter().map(Channel::new);
                    stubs.extend(
                        channels.filter_map(|channel| fork_stub(command, channel, &ready, has_namespaces)),
                    );
                }
                Ok(Some((ToInit::KillAfter { command, delay }, _))) => {
                    let deadline =
                        delay.and_then(|delay| Instant::now().checked_add(Duration::from_millis(delay)));
                    stubs
                        .iter_mut()
                        .filter(|stub| stub.command == command)
                        .for_each(|stub| stub.deadline = deadline);
                }
                Ok(Some((ToInit::Fetch(errand), _))) => {
                    let opened =
                        ready.clone().and_then(|()| errands::run(errand).cannot("reach into the sandbox"));
                    let _ =
                        engine.send_with(&opened.as_ref().map(drop), opened.as_deref().unwrap_or_default());
                }
                Ok(Some((ToInit::Help, descriptors))) => {
                    descriptors
                        .into_iter()
                        .map(Channel::new)
                        .for_each(|channel| drop(process::fork(|| helper::main(&channel))));
                }
                Ok(Some((ToInit::Mapped, _))) => {}
                Ok(None) | Err(_) => return 0,
            }
        }
        for stub in &mut stubs {
            if stub.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
                let _ = kill_process(stub.pid, Signal::KILL);
            }
        }
        if has_news {
            children.take();
            reap(&mut stubs, has_namespaces);
        }
    }
}

fn leave_the_caller() -> Result<()> {
    process::silence_standard_streams().cannot("close the standard streams")?;
    process::replace_arguments("holdpen");
    signals::reset_all();
    rustix::process::setsid().map(drop).cannot("leave the terminal's session")
}

fn set_up_namespaces(engine: &Channel, identity: Identity) -> Result<()> {
    let namespaces = UnshareFlags::NEWNS
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWCGROUP;
    process::unshare_namespaces(namespaces)
        .map_err(|cause| probe::no_namespaces("create namespaces", &cause))?;
    holdpen_sys::net::raise_loopback().map_err(|cause| probe::no_namespaces("raise the loopback", &cause))?;
    empty_the_bounding_set().cannot("drop capabilities")?;
    engine.receive::<ToInit>().cannot("wait for the user map")?;
    // Only now, since the maps of a process that cannot dump belong to root.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("hide init's memory")?;
    stage::build(identity)
}

/// No program started from here on can gain a capability, even as root.
fn empty_the_bounding_set() -> rustix::io::Result<()> {
    let mut capabilities = (0..64).map(|number| CapabilitySet::from_bits_retain(1 << number));
    match capabilities.try_for_each(remove_capability_from_bounding_set) {
        Err(rustix::io::Errno::INVAL) => Ok(()),
        other => other,
    }
}

fn fork_stub(command: u64, channel: Channel, ready: &Result<()>, has_namespaces: bool) -> Option<Stub> {
    let init_on_the_host = (!has_namespaces).then(rustix::process::getpid);
    match ready.clone().and_then(|()| {
        process::fork(|| stub::main(&channel, init_on_the_host)).cannot("fork for the command")
    }) {
        Ok(pid) => Some(Stub { command, pid, deadline: None, _channel: channel }),
        Err(error) => {
            let _ = channel.send(&FromStub::Failed(error));
            None
        }
    }
}

fn reap(stubs: &mut Vec<Stub>, has_namespaces: bool) {
    let mut killed = Vec::new();
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        let Some(index) = stubs.iter().position(|stub| stub.pid == pid) else { continue };
        if status.stopped() {
            let _ = kill_process(pid, Signal::CONT);
            continue;
        }
        let stub = stubs.swap_remove(index);
        // A stub exits with 0 only when it has no descendant left.
        if status.exit_status() != Some(0) {
            killed.push(stub);
        }
    }
    if !killed.is_empty() {
        let living: Vec<Pid> = stubs.iter().map(|stub| stub.pid).collect();
        if !has_namespaces {
            strays::kill_adopted(&living);
        } else if strays::kill(&living) == strays::Swept::Everything {
            stubs.clear();
        }
    }
}
