//! Makes, changes and ends stored sandboxes.

use std::fs;
use std::io::{ErrorKind, Write};

use holdpen_backends::file_ops::{FileOperation, Runner};
use holdpen_model::audit::{Action, Draft};
use holdpen_model::backend::{POD_FILES, WorkspaceKind};
use holdpen_model::policy::{Defaults, EnvValues, Layout, PolicyBuilder, QuotaLayer};
use holdpen_model::sandbox::{Sandbox, Status, Usage};
use holdpen_model::text::show;
use holdpen_model::time::Timestamp;
use holdpen_model::{Context, Error, ErrorCode, OrLog, RawPath, Result};
use holdpen_store::Purpose;
use holdpen_supervisor::client::Client;
use holdpen_supervisor::reserve_ports;
use holdpen_sys::tree;
use serde_json::json;

use crate::copy::transfer;
use crate::layout::{Folders, Python};
use crate::placement::place;
use crate::{Backend, Direction, Job, Manager, Sources, secrets};

const LONGEST_NAME: usize = 1024;

pub(crate) fn check_name(name: &str) -> Result<()> {
    match name.trim().is_empty() || name.len() > LONGEST_NAME {
        true => Err(Error::invalid(format!("give the sandbox a name of 1 to {LONGEST_NAME} bytes"))),
        false => Ok(()),
    }
}

impl Manager {
    /// An empty sandbox, as `holdpen create` makes it.
    pub fn create(&self, name: &str, sources: Sources) -> Result<Sandbox> {
        self.make(name, Defaults::Create, sources)
    }

    /// A sandbox for an app, as `sandbox:create` makes it. It has wider quotas and folders for packages,
    /// and reaches the user's npm and PyPI registries.
    pub fn create_workspace(&self, name: &str, sources: Sources) -> Result<Sandbox> {
        self.make(name, Defaults::Workspace, sources.with_registries())
    }

    #[doc(hidden)]
    pub fn make(&self, name: &str, defaults: Defaults, sources: Sources) -> Result<Sandbox> {
        check_name(name)?;
        let (id, backend) = (
            holdpen_sys::random_uuid().cannot("draw an id")?,
            sources.backend.unwrap_or(Backend::OF_THIS_HOST),
        );
        let (own, folders) = (self.home().sandbox(&id), self.host_env.folders_under(backend));
        let workspace = if backend.workspace_kind() == WorkspaceKind::Pod {
            folders.current.clone()
        } else {
            own.join("workspace")
        };
        let mut builder = PolicyBuilder::new(defaults, &workspace, folders);
        sources.build(&mut builder, &self.host_env)?;
        let given = std::mem::take(&mut builder.secret_values);
        let (policy, values) = builder.finish()?;
        let mut sandbox =
            Sandbox::new(id, name.to_owned(), policy, &workspace, &self.host_env.folders.current);
        if let Some(ceiling) = self.ceiling(&sandbox.clone())? {
            ceiling.restore_denials(&mut sandbox.policy);
        }
        self.check_ceiling(&sandbox, &values, None)?;
        secrets::check_rules(&sandbox.policy)?;
        holdpen_backends::settle(&mut sandbox.policy)?;
        sandbox.owner = self.owner.clone().unwrap_or(sandbox.owner);
        reserve_ports(&mut sandbox)?;

        // If this process is killed, the mark without its lock tells `cleanup` that nobody has used the sandbox.
        let making = Purpose::Making.begin(self.home(), &sandbox.id)?;
        let made = self.furnish(&sandbox, defaults == Defaults::Workspace, &values).and_then(|layout| {
            sandbox.policy.settings.layout = layout;
            self.store.write(|writer| writer.insert(&sandbox))
        });
        let is_lost = made.is_err() && self.store.sandbox(&sandbox.id).is_err();
        // A cluster that has refused or not answered has nothing of it, or else `cleanup` finds that.
        if !is_lost
            || holdpen_backends::release(&Sandbox { status: Status::Destroyed, ..sandbox.clone() }).is_ok()
        {
            making.end();
        }
        if is_lost {
            tree::remove(&own).or_log("remove a half-made sandbox");
        }
        made?;
        secrets::given::keep(&sandbox.id, given);
        if sandbox.policy.settings.snapshot {
            self.snapshot(&sandbox)
                .inspect_err(|_| _ = self.destroy(&sandbox.id).or_log("destroy a half-made sandbox"))?;
        }
        Ok(sandbox)
    }

    /// Makes all that a new sandbox has besides its record.
    fn furnish(&self, sandbox: &Sandbox, has_layout: bool, values: &EnvValues) -> Result<Option<Layout>> {
        let own = self.home().sandbox(&sandbox.id);
        let folders: &[&str] = if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
            &["logs"]
        } else {
            &["workspace", "home", "tmp", "logs"]
        };
        folders.iter().try_for_each(|name| self.home().make(&own.join(name)))?;
        self.save_values(&sandbox.id, values)?;
        let trial =
            self.host_env.invocation(sandbox, values, Job { argv: vec!["/bin/sh".into()], ..Job::default() });
        place(self.home(), sandbox)
            .provide(&trial, |runner| has_layout.then(|| self.lay_out(sandbox, runner)).transpose())
    }

    fn lay_out(&self, sandbox: &Sandbox, runner: &Runner<'_>) -> Result<Layout> {
        let python = Python::find(&sandbox.policy, runner);
        let here = self.home().sandbox(&sandbox.id).join("workspace");
        self.home().make(&here)?;
        Folders::of(&here).make(python.as_ref()).map_err(|cause| self.home().write_error(cause))?;
        if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
            transfer(runner, &sandbox.root_path, Direction::In, ".".as_ref(), &here.join("."))?
                .cannot("lay out the workspace")?;
            tree::remove(&here).map_err(|cause| self.home().write_error(cause))?;
        }
        Ok(Layout { python: python.as_ref().map(Python::folder) })
    }

    /// Takes effect at once. `reset` zeroes the lifetime counters and the peaks.
    #[doc(hidden)]
    pub fn set_quota(&self, id: &str, changes: &QuotaLayer, reset: bool) -> Result<Sandbox> {
        if reset {
            self.refuse_tenant("counting a quota from zero")?;
        }
        let (sandbox, values) = (self.measured(id)?, self.values(id)?);
        let own = if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
            POD_FILES.into()
        } else {
            self.home().sandbox(id)
        };
        let own_files: u64 = if reset {
            self.runner(&sandbox).run(FileOperation::Size(RawPath(own)))?.unwrap_or(0)
        } else {
            0
        };
        self.edit(id, |sandbox| {
            let before = sandbox.policy.clone();
            sandbox.policy.quota.apply(changes);
            self.check_ceiling(sandbox, &values, Some((&before, &values)))?;
            if reset {
                // What still lies in its own folders stays counted.
                let storage = sandbox.resource_usage.storage.min(own_files);
                sandbox.resource_usage = Usage { storage, peak_storage: storage, ..Usage::default() };
            }
            Ok(())
        })
        .and_then(|sandbox| self.reload(id).map(|_| sandbox))
    }

    /// For what the host puts into the workspace. Otherwise deleting it inside would earn credit.
    pub(crate) fn charge_storage(&self, id: &str, growth: i64) -> Result<()> {
        self.store.write(|writer| {
            let mut sandbox = writer.sandbox(id)?;
            let usage = &mut sandbox.resource_usage;
            usage.observe(usage.memory, usage.processes, usage.storage.saturating_add_signed(growth));
            writer.update(&sandbox)
        })
    }

    /// For after an `undo`, which no meter has seen. What the sandbox's own folders lack no longer counts.
    pub(crate) fn recount_storage(&self, id: &str) -> Result<()> {
        let (sandbox, own) = (self.measured(id)?, tree::size(&self.home().sandbox(id)));
        let has_no_other =
            sandbox.policy.permissions.file_system.write.iter().all(|grant| *grant == sandbox.root_path);
        match has_no_other {
            true => self.charge_storage(id, own.cast_signed() - sandbox.resource_usage.storage.cast_signed()),
            false => Ok(()),
        }
    }

    /// Saves and logs a change.
    pub(crate) fn edit(&self, id: &str, change: impl FnOnce(&mut Sandbox) -> Result<()>) -> Result<Sandbox> {
        self.store.write(|writer| {
            let old = writer.sandbox(id)?;
            old.check_not_destroyed()?;
            let mut new = Sandbox { last_accessed_at: Timestamp::now(), ..old.clone() };
            change(&mut new)?;
            let (before, after) = (&old.policy, &new.policy);
            if (&before.permissions, &before.settings) != (&after.permissions, &after.settings) {
                let details = json!({ "permissions": after.permissions, "settings": after.settings });
                writer.append(id, &[Draft::new(Action::SetPermissions, &new.name, &details)])?;
            }
            if before.quota != after.quota || old.resource_usage != new.resource_usage {
                let details = json!({ "quota": after.quota, "resourceUsage": new.resource_usage });
                writer.append(id, &[Draft::new(Action::SetQuota, &new.name, &details)])?;
            }
            writer.update(&new).map(|()| new)
        })
    }

    /// Tells the supervisor of a saved change. Returns the grants that a running command lacks.
    pub(crate) fn reload(&self, id: &str) -> Result<Vec<String>> {
        let lacking =
            Client::connect(self.home(), id).and_then(|client| client.map(Client::reload).transpose());
        let lacking = lacking
            .map_err(|error| error.within("the change is saved, but its running commands may not have it"))?;
        Ok(lacking.unwrap_or_default())
    }

    /// Ends it even if it is busy, and keeps its log. Returns the bytes that its folders held.
    pub fn destroy(&self, id: &str) -> Result<u64> {
        // If this process is killed, the next call finds the mark without its lock.
        let mark = self.store.sandbox(id).and_then(|own| Purpose::Destroying.begin(self.home(), &own.id));
        let outcome = self.store.with_room(|| {
            // Marked first, so that no new command can start while the old ones are ended.
            let marked = self.mark_destroyed(id);
            // Where not even that fits on the disk, its files must make the room.
            let is_put_off = marked.as_ref().is_err_and(|error| error.code == ErrorCode::SandboxUnavailable)
                && self.home().is_full();
            if !is_put_off {
                marked?;
            }
            self.stop(id)?;
            secrets::given::forget(id);
            let freed = self.remove_folders(id)?;
            crate::upkeep::after_use(self.home(), 0);
            if is_put_off { self.mark_destroyed(id).map(|()| freed) } else { Ok(freed) }
        });
        mark.map(holdpen_store::Mark::end).or_log("mark a sandbox that is being destroyed");
        outcome
    }

    fn mark_destroyed(&self, id: &str) -> Result<()> {
        self.store.write(|writer| {
            let mut sandbox = writer.sandbox(id)?;
            // The copy of a `run --fork` outlasts its command, and an earlier `destroy` may have been cut short.
            let has_remains = self.has_copy(&sandbox)
                || self.home().sandbox(id).exists()
                || self.home().leased_ids().contains(&sandbox.id);
            if !has_remains {
                sandbox.check_not_destroyed()?;
            }
            writer.mark_destroyed(&mut sandbox, "asked for")
        })
    }

    fn remove_folders(&self, id: &str) -> Result<u64> {
        let remove = |folder: &std::path::PathBuf| {
            let step = format!("remove {}; `holdpen cleanup` tries again", show(folder));
            tree::remove(folder).cannot_as(ErrorCode::CleanupFailed, step)
        };
        // Half a copy would look like a fork that has deleted the rest, so it loses its name first.
        let (fork, removed) = (self.home().fork(id), self.home().fork(id).with_extension("removed"));
        holdpen_model::error::allow_missing(fs::rename(fork, &removed))
            .map_err(|cause| self.home().write_error(cause))?;
        [self.home().sandbox(id), removed].iter().map(remove).sum()
    }

    /// The values of `--env NAME=VALUE`. They stay out of the database, which people share.
    pub(crate) fn values(&self, id: &str) -> Result<EnvValues> {
        let path = self.home().sandbox(id).join("env.json");
        match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(EnvValues::new()),
            read => read
                .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
                .cannot(format_args!("read {}", show(&path))),
        }
    }

    pub(crate) fn save_values(&self, id: &str, values: &EnvValues) -> Result<()> {
        let path = self.home().sandbox(id).join("env.json");
        if values.is_empty() && !path.exists() {
            return Ok(());
        }
        let draft = path.with_added_extension("new");
        let write = || {
            let mut file =
                holdpen_sys::files::private().write(true).create(true).truncate(true).open(&draft)?;
            file.write_all(&serde_json::to_vec(values)?)?;
            file.sync_all().and_then(|()| fs::rename(&draft, &path))
        };
        write().map_err(|cause| self.home().write_error(cause))
    }
}
