//! The commands of a stored sandbox, by way of its supervisor.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use holdpen_backends::file_ops::{FileOperation, Runner};
use holdpen_model::backend::{POD_LENT, WorkspaceKind};
use holdpen_model::command::{CommandResult, CommandStatus};
use holdpen_model::link::Streams;
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::sandbox::{Sandbox, Status};
use holdpen_model::text::show;
use holdpen_model::{Context, Error, OrLog, RawPath, Result};
use holdpen_snapshot::FileWrites;
use holdpen_store::{Lease, StateHome};
use holdpen_supervisor::client::{Attached, Client};
use holdpen_supervisor::{Output, OutputLog, closed_input};
use sha2::{Digest, Sha256};

use crate::profiles::private_home;
use crate::{Job, Manager, daemon, git_settings};

/// How long a supervisor gets to stop by itself, and then to die.
const STOP_TIME: Duration = Duration::from_secs(5);
const START_TIME: Duration = Duration::from_secs(9);
const MEASURING_TIME: Duration = Duration::from_secs(2);
const MOST_MEASURED_AT_ONCE: usize = 16;
const LARGEST_LENT: u64 = 256 << 20;
const PAUSE: Duration = Duration::from_millis(2);

impl Manager {
    #[doc(hidden)]
    pub fn exec(&self, sandbox: &Sandbox, mut job: Job, detached: bool) -> Result<(Attached, Streams)> {
        sandbox.check_active()?;
        let sandbox = &*self.with_profiles_known(sandbox)?;
        if detached {
            job.timeout.get_or_insert(None);
            job.wiring.lacks_input = !job.wiring.keeps_input;
        }
        // A program named by its path may be any host file, and whoever wrote the line may not be the user.
        let on_path = job.argv.first().filter(|name| !name.as_encoded_bytes().contains(&b'/'));
        job.programs.extend(on_path.and_then(|name| self.host_env.program_to_lend(sandbox, name)));
        if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
            self.send_programs(sandbox, &mut job)?;
        }
        let home_store = self.home().paths(sandbox).home_store;
        if sandbox.one_off {
            return self.exec_beside(sandbox, job, detached);
        }
        let (client, cancel) = (self.wake(sandbox)?, job.cancel.take());
        let mut invocation = self.host_env.invocation(sandbox, &self.values(&sandbox.id)?, job);
        self.host_env.intercept(sandbox, &mut invocation)?;
        git_settings::bring(&mut invocation.caller, &home_store, sandbox, &self.host_env);
        invocation.caller.warnings.extend(private_home::furnish(
            &home_store,
            sandbox,
            invocation.interception.as_deref(),
        ));
        client.start(invocation, detached, cancel.as_deref())
    }

    /// A second command for a `run`, whose supervisor gives it the variables of the first.
    fn exec_beside(&self, run: &Sandbox, job: Job, detached: bool) -> Result<(Attached, Streams)> {
        if detached {
            return Err(Error::invalid(
                "a `run` keeps no output, so it has no --detach; use another terminal",
            ));
        }
        let client = Client::connect(self.home(), &run.id)?;
        let client = client.ok_or_else(|| Error::failed("its `run` has just ended; start another"))?;
        let mut run = run.clone();
        run.policy.permissions.env.clear();
        run.policy.permissions.secrets.clear();
        run.policy.settings.secret_sources.clear();
        run.policy.settings.agent.with_keys.clear();
        let mut invocation = self.host_env.invocation(&run, &Default::default(), job);
        self.host_env.intercept(&run, &mut invocation)?;
        client.start(invocation, false, None)
    }

    /// Who works on the sandbox's files.
    pub(crate) fn runner<'a>(&'a self, sandbox: &'a Sandbox) -> Runner<'a> {
        let connect =
            || self.wake(sandbox).and_then(|client| Ok((client.open_file_channel()?, Box::new(client) as _)));
        if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
            Runner::Engine(Box::new(connect))
        } else {
            Runner::Here
        }
    }

    /// The same for an operation that writes, so that `undo` knows it for the sandbox's.
    pub(crate) fn writer<'a>(&'a self, sandbox: &'a Sandbox) -> Result<Runner<'a>> {
        Ok(match FileWrites::begin(self.home().root(), &sandbox.id)? {
            Some(writes) => Runner::Noting(Box::new(move |path, write| writes.around(path, write))),
            None => self.runner(sandbox),
        })
    }

    /// A pod gets copies of the host files that are lent to a command.
    fn send_programs(&self, sandbox: &Sandbox, job: &mut Job) -> Result<()> {
        for program in &mut job.programs {
            let step = format!("send {} to the pod", show(&*program));
            let bytes = holdpen_sys::files::read_regular(program, LARGEST_LENT).cannot(&step)?;
            let folder = format!("{POD_LENT}/{}", hex::encode(&Sha256::digest(&bytes)[..16]));
            let copy = Path::new(&folder).join(program.file_name().unwrap_or_default());
            let replace =
                FileOperation::Replace { path: RawPath::new(&copy), length: bytes.len() as u64, mode: 0o755 };
            self.runner(sandbox)
                .run_with::<i64>(replace, &mut &*bytes, &mut std::io::sink())?
                .cannot(&step)?;
            job.argv
                .iter_mut()
                .filter(|word| *word == program.as_os_str())
                .for_each(|word| *word = copy.clone().into());
            *program = copy;
        }
        Ok(())
    }

    /// Connects to the sandbox's supervisor, and starts one if there is none.
    pub(crate) fn wake(&self, sandbox: &Sandbox) -> Result<Client> {
        let deadline = Instant::now() + START_TIME;
        loop {
            if let Some(client) = Client::connect(self.home(), &sandbox.id)? {
                return Ok(client);
            }
            // Only after that try, since our own start may take any time.
            if Instant::now() >= deadline {
                break;
            }
            // Another is starting or leaving.
            if !daemon::spawn(self.home(), sandbox)? {
                sleep(PAUSE * 5);
            }
        }
        let holder = Lease::holder(self.home(), &sandbox.id);
        Err(Error::unavailable(format!(
            "the sandbox's supervisor does not start, since it is held by {holder}, or use `holdpen stop`"
        )))
    }

    /// The sandbox with its present figures. One whose supervisor does not answer has its saved ones.
    pub fn measured(&self, id: &str) -> Result<Sandbox> {
        save_figures(self.home(), id);
        self.store.sandbox(id)
    }

    /// As [`Manager::list`], with the present figures of those that are live.
    pub fn list_measured(&self, with_runs: bool) -> Result<Vec<Sandbox>> {
        let (home, mut live) = (self.home(), self.home().leased_ids());
        live.retain(|id| self.store.sandbox(id).is_ok_and(|sandbox| !sandbox.one_off && self.sees(&sandbox)));
        // Side by side, and for a bounded time, so that silent ones do not add up.
        let deadline = Instant::now() + MEASURING_TIME * 2;
        std::thread::scope(|scope| {
            for part in live.chunks(live.len().div_ceil(MOST_MEASURED_AT_ONCE).max(1)) {
                let measure = move || {
                    part.iter()
                        .take_while(|_| Instant::now() < deadline)
                        .for_each(|id| save_figures(home, id))
                };
                std::thread::Builder::new().spawn_scoped(scope, measure).or_log("start a thread");
            }
        });
        self.list(with_runs)
    }

    /// Only a supervisor knows, so one is started. For a destroyed sandbox it is what held them last.
    #[doc(hidden)]
    pub fn quota_holders(&self, id: &str) -> Result<BTreeMap<QuotaKind, Holder>> {
        let sandbox = self.store.sandbox(id)?;
        if sandbox.status != Status::Destroyed {
            return self.wake(&sandbox)?.measure(START_TIME);
        }
        Ok(self.store.last_result(id).map(|result| result.quota_held_by).unwrap_or_default())
    }

    /// The id of its Docker container, while it has one.
    pub fn container_id(&self, sandbox: &Sandbox) -> Option<String> {
        holdpen_backends::container_id(sandbox)
    }

    /// The name of its Kubernetes pod, whether or not that runs now.
    pub fn pod_name(&self, sandbox: &Sandbox) -> Option<String> {
        holdpen_backends::pod_name(sandbox)
    }

    /// Whether any of its processes lives.
    pub fn is_busy(&self, id: &str) -> Result<bool> {
        self.store.is_busy(id)
    }

    /// Ends its processes, removes its container or pod if it has one, and keeps its files.
    pub fn stop(&self, id: &str) -> Result<()> {
        let (started, mut asked) = (Instant::now(), None);
        while started.elapsed() < STOP_TIME * 2 {
            if let Some(lease) = Lease::take(self.home(), id)? {
                if lease.was_abandoned {
                    self.store.repair(id, &lease)?;
                }
                let released =
                    self.store.sandbox(id).map_or(Ok(()), |sandbox| holdpen_backends::release(&sandbox));
                lease.release();
                return released;
            }
            let by_force = started.elapsed() > STOP_TIME;
            if asked.is_none() || by_force {
                asked = Client::stop(self.home(), id, by_force);
            }
            sleep(PAUSE);
        }
        Err(Error::failed("the sandbox's supervisor does not end, even when killed; try again"))
    }

    /// Without a signal, it kills every process of the command and waits for that.
    pub fn kill(&self, id: &str, command: u64, signal: Option<i32>) -> Result<()> {
        self.store.command(id, command)?;
        Client::connect(self.home(), id)?.map_or(Ok(()), |client| client.kill(command, signal))
    }

    /// What a detached command has printed from these offsets on. It waits so long at most for there to be any.
    #[doc(hidden)]
    pub fn read_output(
        &self,
        id: &str,
        command: u64,
        offsets: [u64; 2],
        patience: Duration,
    ) -> Result<Output> {
        self.store.command(id, command)?;
        let live = Client::connect(self.home(), id)?
            .map(|client| client.read(command, offsets, patience))
            .transpose()?;
        live.flatten()
            .map_or_else(|| Output::read(&OutputLog::both(self.home(), id, command), offsets, true), Ok)
    }

    #[doc(hidden)]
    pub fn feed(&self, id: &str, command: u64, bytes: &[u8], closes: bool) -> Result<()> {
        Client::connect(self.home(), id)?.ok_or_else(closed_input)?.feed(command, bytes, closes)
    }

    #[doc(hidden)]
    pub fn resize(&self, id: &str, command: u64, rows: u16, columns: u16) -> Result<()> {
        let client =
            Client::connect(self.home(), id)?.ok_or_else(|| Error::failed("the command has ended"))?;
        client.resize(command, rows, columns)
    }

    /// Waits for a command's end, by its number.
    pub fn wait(&self, id: &str, command: u64) -> Result<CommandResult> {
        loop {
            let record = self.store.command(id, command)?;
            match (record.result, record.status) {
                (Some(result), _) => return Ok(result),
                (None, CommandStatus::Running) => {}
                (None, _) => {
                    return Err(Error::failed(format!(
                        "command {command} was lost when its supervisor died; start it again"
                    )));
                }
            }
            Client::connect(self.home(), id)?.map(|client| client.wait(command)).transpose()?;
            if self.store.command(id, command)?.result.is_none() {
                sleep(PAUSE * 10);
                match Lease::take(self.home(), id)? {
                    Some(lease) => self.store.repair(id, &lease).map(|()| lease.release())?,
                    None => continue,
                }
            }
        }
    }
}

fn save_figures(home: &StateHome, id: &str) {
    let client = Client::connect_within(home, id, MEASURING_TIME);
    if let Err(error) =
        client.and_then(|client| client.map(|client| client.measure(MEASURING_TIME)).transpose())
    {
        holdpen_backends::tell(&format!(
            "the figures of {id:.8} are those that it saved last: {}",
            error.message
        ));
    }
}
