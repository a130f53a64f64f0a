//! The supervisor of a stored sandbox: a `holdpen` process that stays while the sandbox is in use.

use std::process::{Command, Stdio};
use std::sync::Arc;

use holdpen_model::backend::WorkspaceKind;
use holdpen_model::command::SANDBOX_VARIABLE;
use holdpen_model::{Context, Error, ErrorCode, OrLog, Result};
use holdpen_store::{Lease, StateHome, Store};
use holdpen_supervisor::{SocketServer, Supervisor};
use holdpen_sys::{child, host, stdio};

/// The hidden first argument that makes `holdpen` a supervisor.
pub const WORD: &str = "__supervise";

/// Holds the level of holdpen's own diagnostics.
pub const LOG_VARIABLE: &str = "HOLDPEN_LOG";

/// The variables that a supervisor inherits. The last two are for a backend's own program.
const PASSED_ON: [&str; 4] =
    [SANDBOX_VARIABLE, LOG_VARIABLE, "DOCKER_CONFIG", crate::placement::ENGINE_VARIABLE];

/// It may have to repair the record, and wait for its init.
const START_TIME: std::time::Duration = std::time::Duration::from_secs(90);

static IS_HOLDPEN: std::sync::OnceLock<()> = std::sync::OnceLock::new();

/// Called by `holdpen` itself. Any other program that uses this library has to find one.
pub fn use_this_program() {
    IS_HOLDPEN.get_or_init(|| ());
}

pub(crate) fn program() -> Result<std::path::PathBuf> {
    if IS_HOLDPEN.get().is_some() {
        return host::own_program().cannot("find holdpen's own file");
    }
    let name = std::env::var_os("HOLDPEN_BIN").unwrap_or_else(|| "holdpen".into());
    let found = crate::HostEnvironment::of_this_process()?.find_program(&name);
    found.ok_or_else(|| {
        Error::unavailable("`holdpen` is not on PATH; install it, or set HOLDPEN_BIN to its path")
    })
}

/// holdpen's file, and the path by which it was started, which may be a link.
pub(crate) fn names_of_program(host_env: &crate::HostEnvironment) -> Vec<std::path::PathBuf> {
    if IS_HOLDPEN.get().is_none() {
        return program().into_iter().collect();
    }
    let started_as = std::env::args_os().next().and_then(|name| host_env.find_program(&name));
    std::env::current_exe().into_iter().chain(started_as).collect()
}

/// Returns once it answers, or with `false` if another process holds the sandbox.
pub(crate) fn spawn(home: &StateHome, sandbox: &crate::Sandbox) -> Result<bool> {
    // A cluster's login may need any variable, and no command of a pod runs on this machine.
    let for_kubectl =
        std::env::vars_os().filter(|_| sandbox.backend().workspace_kind() == WorkspaceKind::Pod);
    let mut supervisor = Command::new(program()?);
    child::keep_apart(&mut supervisor)
        .args([WORD, &sandbox.id])
        .env_clear()
        .envs(for_kubectl)
        .env("HOLDPEN_HOME", home.named())
        .envs(
            PASSED_ON
                .iter()
                .chain(child::VITAL_VARIABLES)
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        )
        .current_dir("/")
        .stdin(Stdio::null());
    let started = holdpen_sys::programs::output_within(&mut supervisor, START_TIME)
        .cannot_as(ErrorCode::SandboxUnavailable, "start the sandbox's supervisor")?;
    serde_json::from_slice(&started.stdout).unwrap_or_else(|_| {
        let said = String::from_utf8_lossy(&started.stderr);
        Err(Error::unavailable(format!(
            "the sandbox's supervisor died at its start; run `holdpen doctor`. {said}"
        )))
    })
}

/// Leaves its caller, prints whether it is ready, and serves.
pub fn main(id: &str) -> i32 {
    let serve = || {
        let ready = start(id);
        let report = ready.as_ref().map(Option::is_some);
        stdio::write_all(std::io::stdout(), &serde_json::to_vec(&report).unwrap_or_default())
            .or_log("tell the caller that the supervisor is ready");
        stdio::silence().or_log("close the standard streams");
        if let Ok(Some((lease, server, supervisor))) = ready {
            server.serve(&supervisor);
            // Otherwise the next caller repairs the record.
            if supervisor.is_at_rest() {
                lease.release();
            }
            supervisor.await_hooks();
            // Opening one destroys this sandbox, if it was temporary and its app has died.
            crate::Manager::open()
                .map(|manager| crate::upkeep::after_use(manager.home(), 0))
                .or_log("tidy up");
        }
        0
    };
    i32::from(host::in_background(serve).is_err())
}

type Started = (Lease, Arc<SocketServer>, Arc<Supervisor>);

fn start(id: &str) -> Result<Option<Started>> {
    host::leave_caller().cannot("leave the caller's session")?;
    let home = StateHome::from_environment()?;
    let Some(lease) = Lease::take(&home, id)? else { return Ok(None) };
    let store = Store::open(&home)?;
    if lease.was_abandoned {
        store.repair(id, &lease)?;
    }
    let sandbox = store.sandbox(id)?;
    sandbox.check_not_destroyed()?;
    let started = crate::placement::place(&home, &sandbox).start();
    let confirmed = started.and_then(|mut engine| engine.confirm().map(|_| engine));
    let engine = confirmed.map_err(|error| match sandbox.policy.settings.chosen_isolation {
        Some(kept) => error.within(format_args!("this sandbox keeps the isolation {kept} that it first had")),
        None => error,
    })?;
    let server = SocketServer::bind(&home, id)?;
    let supervisor = Supervisor::new(&sandbox, store, engine)?;
    Ok(Some((lease, server, supervisor)))
}
