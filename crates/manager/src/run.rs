//! A sandbox for one command. The calling process is its supervisor.

use std::cell::Cell;
use std::sync::Arc;

use holdpen_model::backend::WorkspaceKind;

use holdpen_model::policy::{Defaults, EnvValues, PolicyBuilder};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::show;
use holdpen_model::{Context, Error, ErrorCode, RawPath, Result};
use holdpen_snapshot::fork::Relocation;
use holdpen_snapshot::{History, Tally};
use holdpen_store::{Lease, StateHome, Store};
use holdpen_store::{Mark, Purpose};
use holdpen_supervisor::{Prepared, SocketServer, SupervisedCommand, Supervisor, reserve_ports};

use crate::placement::place;
use crate::profiles::private_home;
use crate::repository::Repository;
use crate::{
    Backend, HostEnvironment, Job, Snapshot, Sources, forks, git_settings, run_fork, snapshots, upkeep,
};

#[doc(hidden)]
pub struct OneOff {
    pub sandbox: Sandbox,
    pub command: Arc<SupervisedCommand>,
    /// What its agent's profile has to say when it has ended.
    pub afterwards: Option<String>,
    supervisor: Arc<Supervisor>,
    server: Arc<SocketServer>,
    lease: Lease,
    serving: std::sync::Once,
    user_home: std::path::PathBuf,
    home: StateHome,
    /// What its snapshot has added to the disk.
    added: Cell<u64>,
}

/// A run whose policy has been read, and whose fork has been made.
#[doc(hidden)]
pub struct RunPlan {
    home: StateHome,
    host_env: HostEnvironment,
    sandbox: Sandbox,
    values: EnvValues,
    relocation: Relocation,
    half_made: HalfMade,
}

/// Removes a fork's copy, unless its sandbox has been recorded.
struct HalfMade(Option<(StateHome, Mark)>);

impl Drop for HalfMade {
    fn drop(&mut self) {
        if let Some((_, making)) =
            self.0.take().filter(|(home, making)| forks::remove_half_made(home, &making.id))
        {
            making.end();
        }
    }
}

impl RunPlan {
    pub fn new(home: StateHome, sources: Sources) -> Result<Self> {
        let host_env = HostEnvironment::of_this_process()?;
        let workspace = host_env.folders_under(sources.backend.unwrap_or(Backend::OF_THIS_HOST)).current;
        let id = holdpen_sys::random_uuid().cannot("draw an id")?;
        let mut builder = policy(sources, &host_env)?;
        crate::secrets::given::keep(&id, std::mem::take(&mut builder.secret_values));
        let (mut policy, values) = builder.finish()?;
        holdpen_backends::settle(&mut policy)?;
        let name = format!("run-{}", &id[..8]);
        let sandbox = Sandbox {
            one_off: true,
            ..Sandbox::new(id, name, policy, &workspace, &host_env.folders.current)
        };
        Ok(Self {
            home,
            host_env,
            sandbox,
            values,
            relocation: Relocation::default(),
            half_made: HalfMade(None),
        })
    }

    /// Has it work on a copy of the project. Call it before this process has a second thread.
    pub fn forked(mut self) -> Result<Self> {
        let store = Store::open(&self.home)?;
        forks::remove_abandoned(&self.home, &|id| {
            store.sandbox(id).is_err_and(|error| error.code == ErrorCode::WorkspaceNotFound)
        });
        // A connection to SQLite must not be open across a fork of this process.
        drop(store);
        self.half_made.0 = Some((self.home.clone(), Purpose::Making.begin(&self.home, &self.sandbox.id)?));
        self.relocation = run_fork::enter(&self.home, &mut self.sandbox, &self.host_env)?;
        self.host_env.relocate(&self.relocation);
        self.values.values_mut().for_each(|value| value.0 = self.relocation.apply(&value.0));
        Ok(self)
    }
}

impl OneOff {
    /// Does all but start the command. Call it before this process has a second thread.
    pub fn prepare(plan: RunPlan, mut job: Job) -> Result<Self> {
        let RunPlan { home, host_env, mut sandbox, values, relocation, mut half_made } = plan;
        let (home, backend) = (&home, sandbox.backend());
        let afterwards = host_env.complete(&mut job.argv, &sandbox.policy.settings.profiles)?;
        if sandbox.policy.settings.fork.is_some() {
            job.argv.iter_mut().for_each(|word| *word = relocation.apply(&word));
        }
        reserve_ports(&mut sandbox)?;

        let (place, paths) = (place(home, &sandbox), home.paths(&sandbox));
        // Its cgroup is noted beside the lease, which is how a repair finds it after a kill.
        // And only its lease keeps `cleanup` from a pod that has no record yet.
        let early_lease = (place.wants_cgroup() || backend.workspace_kind() == WorkspaceKind::Pod)
            .then(|| Lease::take_new(home, &sandbox.id))
            .transpose()?;
        let mut engine = place.start()?;
        if backend.workspace_kind() == WorkspaceKind::InPlace {
            home.make(&paths.home_store)?;
        }
        job.programs.extend(job.argv.first().and_then(|name| host_env.program_to_lend(&sandbox, name)));
        let mut invocation = host_env.invocation(&sandbox, &values, job);
        host_env.intercept(&sandbox, &mut invocation)?;
        git_settings::bring(&mut invocation.caller, &paths.home_store, &sandbox, &host_env);
        invocation.caller.warnings.extend(private_home::furnish(
            &paths.home_store,
            &sandbox,
            invocation.interception.as_deref(),
        ));
        let prepared = Prepared::first(&*engine, &sandbox.policy, invocation.clone());
        let store = Store::open(home);
        // Only now, so that init has had its time while we had other work.
        let prepared = if engine.confirm()? {
            prepared?
        } else {
            Prepared::first(&*engine, &sandbox.policy, invocation)?
        };
        let store = store?;
        let lease = early_lease.map_or_else(|| Lease::take_new(home, &sandbox.id), Ok)?;
        let server = SocketServer::bind(home, &sandbox.id)?;
        let supervisor = Supervisor::new(&sandbox, store, engine)?;
        let command = supervisor.enrol_first(&sandbox, prepared)?;
        half_made.0.take().into_iter().for_each(|(_, making)| making.end());
        supervisor.tracker().begin(&|_| {})?;
        Ok(Self {
            sandbox,
            command,
            afterwards,
            supervisor,
            server,
            lease,
            serving: std::sync::Once::new(),
            user_home: host_env.folders.home,
            home: home.clone(),
            added: Cell::new(0),
        })
    }

    /// If its policy asks for one. Where that fails, the command is over.
    pub fn take_snapshot(&self) -> Result<Option<Snapshot>> {
        let take = || {
            let roots = snapshots::roots(&self.home, &self.sandbox, &self.user_home)?;
            if roots.is_empty() && self.sandbox.policy.settings.fork.is_some() {
                return Ok(None);
            }
            let history = History::open(self.home.root(), &self.sandbox.id, &snapshots::tell_progress)?;
            let taken = history
                .supervised(|tracking| Ok(self.supervisor.flush_writes(tracking)))
                .take(&roots, None)?;
            self.added.set(taken.new_bytes);
            self.supervisor
                .with_store(|store| snapshots::log_taking(store, &self.sandbox, &taken))
                .map(|()| Some(taken))
        };
        let taken = if self.sandbox.policy.settings.snapshot { take() } else { Ok(None) };
        taken.map_err(|error| self.command.refuse_start(error))
    }

    /// Once the command has finished: what it has changed since its snapshot, if it has one.
    pub fn count_changes(&self) -> Result<Option<Tally>> {
        if !History::exists(self.home.root(), &self.sandbox.id) {
            return Ok(None);
        }
        // Whoever holds its snapshots now may be waiting for an answer.
        self.serve()?;
        let tally =
            self.supervisor.tracker().end(&snapshots::tell_progress, &snapshots::aside(&self.sandbox))?;
        Ok(tally.inspect(|tally| self.added.update(|added| added + tally.new_bytes)))
    }

    /// Once the command has finished: gives the host a login that was made inside. Returns warnings.
    pub fn hand_over(&self) -> Vec<String> {
        private_home::hand_over(&self.home.paths(&self.sandbox).home_store, &self.sandbox)
    }

    /// What the user is to be told once, about the state folder.
    pub fn take_notice(&self) -> Option<String> {
        upkeep::take_notice(&self.home)
    }

    /// Starts to write the log and to answer other callers. A command that has ended needs neither.
    pub fn serve(&self) -> Result<()> {
        let (server, supervisor) = (Arc::clone(&self.server), Arc::clone(&self.supervisor));
        let mut spawned = Ok(());
        self.serving.call_once(|| {
            spawned = std::thread::Builder::new().spawn(move || server.serve(&supervisor)).map(drop)
        });
        spawned.cannot("start a thread")
    }

    /// Call it once the command has finished. If its result was not saved, the next call repairs that.
    pub fn finish(self) {
        // After a longer one, the next start does this while its command runs.
        if !self.serving.is_completed() {
            self.supervisor.with_store(Store::tidy);
        }
        if self.supervisor.is_at_rest() {
            self.lease.release();
        }
        self.supervisor.await_hooks();
        self.supervisor.part_with_engine();
        // A child of this process would see the fork's copy in the project's place.
        if self.sandbox.policy.settings.fork.as_ref().is_none_or(|fork| !fork.is_mounted) {
            upkeep::after_use(&self.home, self.added.get());
        }
        // This process is about to end, which closes everything sooner.
        std::mem::forget(self.supervisor);
    }
}

pub(crate) fn policy(sources: Sources, host_env: &HostEnvironment) -> Result<PolicyBuilder> {
    let backend = sources.backend.unwrap_or(Backend::OF_THIS_HOST);
    let folders = &host_env.folders_under(backend);
    let mut builder = PolicyBuilder::new(Defaults::Run, &folders.current, folders.clone());
    sources.build(&mut builder, host_env)?;
    if backend.workspace_kind() == WorkspaceKind::Pod {
        return Ok(builder);
    }
    let keeps_default = builder.keeps_default_grant;
    let is_wide = |home: std::path::PathBuf| home.starts_with(&folders.current);
    if folders.current.parent().is_none() || holdpen_sys::disk::real_path(&folders.home).is_ok_and(is_wide) {
        return Err(Error::invalid(format!(
            "`run` would open all of {} to the command, with your keys and settings; change to a project \
             folder first, and grant more with --allow-read or --allow-write",
            show(&folders.current)
        )));
    }
    if let Some(repository) = keeps_default.then(|| Repository::around(folders)).flatten() {
        let files = &mut builder.policy.permissions.file_system;
        files.read.extend((repository.root != folders.current).then_some(RawPath(repository.root)));
        // A read grant of it is meant to make it read-only.
        let git_folder = RawPath(repository.git_folder);
        let is_named =
            |grant: &RawPath| holdpen_sys::disk::real_path(grant).is_ok_and(|real| real == git_folder.0);
        files.write.extend((!files.read.iter().any(is_named)).then_some(git_folder));
    }
    Ok(builder)
}
