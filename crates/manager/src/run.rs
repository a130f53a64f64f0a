//! A sandbox for one command. The calling process is its supervisor.

use std::sync::Arc;

use holdpen_engine::Init;
use holdpen_model::backend::WorkspaceKind;

use holdpen_model::policy::{Defaults, EnvValues, Policy, PolicyBuilder};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::show;
use holdpen_model::{Context, Error, RawPath, Result};
use holdpen_store::{Lease, StateHome, Store};
use holdpen_supervisor::{Prepared, SocketServer, SupervisedCommand, Supervisor, reserve_ports};

use crate::placement::place;
use crate::repository::Repository;
use crate::{Backend, HostEnvironment, Isolation, Job, Snapshot, Sources, git_settings, snapshots};

#[doc(hidden)]
pub struct OneOff {
    pub sandbox: Sandbox,
    pub command: Arc<SupervisedCommand>,
    supervisor: Arc<Supervisor>,
    server: Arc<SocketServer>,
    lease: Lease,
    serving: std::sync::Once,
    user_home: std::path::PathBuf,
    has_snapshot: std::cell::Cell<bool>,
}

impl OneOff {
    /// The namespaces take longest, so they are begun first, unless a limit may need a cgroup before them.
    pub fn head_start(sources: &Sources) -> Option<Result<Init>> {
        let sets_no_limit =
            sources.file.is_none() && sources.quota_json.is_none() && sources.flags.quota.0.is_empty();
        let wants_namespaces = sources.backend.unwrap_or(Backend::OF_THIS_HOST) == Backend::Native
            && sources.isolation != Some(Isolation::Landlock);
        (sets_no_limit && wants_namespaces).then(|| Init::early(".".as_ref()))
    }

    /// Does all but start the command. Call it before this process has a second thread.
    pub fn prepare(
        home: &StateHome,
        sources: Sources,
        mut job: Job,
        init: Option<Result<Init>>,
    ) -> Result<Self> {
        let host_env = HostEnvironment::of_this_process()?;
        let current = &host_env.folders.current;
        let backend = sources.backend.unwrap_or(Backend::OF_THIS_HOST);
        let workspace = host_env.folders_under(backend).current;
        let (mut policy, values) = policy(sources, &host_env)?;
        holdpen_backends::settle(&mut policy)?;
        if job.argv.is_empty() {
            job.argv = host_env.program_of(&policy.settings.profiles)?;
        }
        let id = uuid::Uuid::new_v4().to_string();
        let name = format!("run-{}", &id[..8]);
        let mut sandbox = Sandbox { one_off: true, ..Sandbox::new(id, name, policy, &workspace, current) };
        reserve_ports(&mut sandbox)?;

        let (place, paths) = (place(home, &sandbox), home.paths(&sandbox));
        // Its cgroup is noted beside the lease, which is how a repair finds it after a kill.
        // And only its lease keeps `cleanup` from a pod that has no record yet.
        let early_lease = (place.wants_cgroup() || backend.workspace_kind() == WorkspaceKind::Pod)
            .then(|| Lease::take_new(home, &sandbox.id))
            .transpose()?;
        let mut engine = place.start(init)?;
        if backend.workspace_kind() == WorkspaceKind::InPlace {
            home.make(&paths.home_store)?;
        }
        job.programs.extend(job.argv.first().and_then(|name| host_env.program_to_lend(&sandbox, name)));
        let mut invocation = host_env.invocation(&sandbox, &values, job);
        git_settings::bring(&mut invocation.caller, &paths.home_store, &sandbox, &host_env);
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
        Ok(Self {
            sandbox,
            command,
            supervisor,
            server,
            lease,
            serving: std::sync::Once::new(),
            user_home: host_env.folders.home,
            has_snapshot: false.into(),
        })
    }

    /// If its policy asks for one. Where that fails, the command is over.
    pub fn take_snapshot(&self) -> Result<Option<Snapshot>> {
        let take = |store: &Store| {
            let taken = snapshots::take(store, &self.sandbox, &self.user_home)?;
            snapshots::history(store.home(), &self.sandbox.id)?.note_start(true).map(|()| taken)
        };
        let taken =
            self.sandbox.policy.settings.snapshot.then(|| self.supervisor.with_store(take)).transpose();
        self.has_snapshot.set(matches!(taken, Ok(Some(_))));
        taken.map_err(|error| self.command.refuse_start(error))
    }

    /// Once the command has finished: how many paths differ from its snapshot.
    pub fn count_changes(&self) -> Option<Result<usize>> {
        let home =
            self.has_snapshot.get().then(|| self.supervisor.with_store(|store| store.home().clone()))?;
        Some(snapshots::history(&home, &self.sandbox.id).and_then(|history| history.note_end()))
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
        if self.supervisor.is_at_rest() {
            self.lease.release();
        }
        self.supervisor.await_hooks();
        self.supervisor.part_with_engine();
        // This process is about to end, which closes everything sooner.
        std::mem::forget(self.supervisor);
    }
}

fn policy(sources: Sources, host_env: &HostEnvironment) -> Result<(Policy, EnvValues)> {
    let backend = sources.backend.unwrap_or(Backend::OF_THIS_HOST);
    let folders = &host_env.folders_under(backend);
    let mut builder = PolicyBuilder::new(Defaults::Run, &folders.current, folders.clone());
    sources.build(&mut builder, host_env)?;
    if backend.workspace_kind() == WorkspaceKind::Pod {
        return builder.finish();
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
        files.write.push(RawPath(repository.git_folder));
    }
    builder.finish()
}
