//! Copies of stored sandboxes, and the way back for the changes of any fork.

use std::path::{Path, PathBuf};

use holdpen_confine::{Extras, ResolvedPolicy};
use holdpen_model::audit::{Action, Draft};
use holdpen_model::policy::{self, ForkedFolder};
use holdpen_model::rules::Access;
use holdpen_model::sandbox::Usage;
use holdpen_model::text::{printable, show};
use holdpen_model::{Context, Error, ErrorCode, OrLog, RawPath, Result, git_config};
use holdpen_snapshot::fork::{Applied, Apply, Copies, Fork, Guard, Relocation, copy_folder};
use holdpen_snapshot::{Difference, Saved, Selection};
use holdpen_store::Purpose;
use holdpen_store::StateHome;
use holdpen_supervisor::reserve_ports;
use holdpen_sys::locks::{self, Held};
use holdpen_sys::tree;
use serde_json::json;

use crate::lifecycle::check_name;
use crate::{Manager, Sandbox, secrets, snapshots};

/// Starts the name of the snapshot that `apply` takes. The start of the fork's id follows.
const BEFORE_APPLY: &str = "before-apply-";

pub(crate) fn tell_copying(seen: u64) {
    holdpen_backends::tell(&format!("copying: {seen} files so far"));
}

pub(crate) fn warn_of_gaps(left_out: &[PathBuf]) {
    if let Some(first) = left_out.first() {
        let (count, first) = (left_out.len(), show(first));
        holdpen_backends::tell(&format!(
            "warning: the fork lacks {count} paths that cannot be read, such as {first}"
        ));
    }
}

/// Removes the half-made copies of a `fork` or a `run --fork` that was killed.
pub(crate) fn remove_abandoned(home: &StateHome, is_unknown: &dyn Fn(&str) -> bool) {
    for making in Purpose::Making
        .abandoned(home)
        .into_iter()
        .filter(|own| home.fork(&own.id).exists() && is_unknown(&own.id))
    {
        if remove_half_made(home, &making.id) {
            making.end();
        }
    }
}

pub(crate) fn remove_half_made(home: &StateHome, id: &str) -> bool {
    [home.sandbox(id), home.fork(id)]
        .iter()
        .all(|folder| tree::remove(folder).or_log("remove a half-made fork").is_some())
}

/// The files that no command could change in the project.
struct Protection(ResolvedPolicy);

impl Guard for Protection {
    fn objection(&self, path: &Path, is_link: bool, contents: Option<&[u8]>) -> Option<String> {
        let verdict = match (self.0.git_config(path), contents) {
            (Some(_), Some(after)) if !is_link => {
                let before = holdpen_sys::files::read_through_no_link(path, git_config::LARGEST_FILE);
                self.0.decide_save(path, &before.unwrap_or_default(), after)
            }
            (Some(_), _) => return Some("git takes settings from it".into()),
            (None, _) => self.0.decide_file(Access::Write, path),
        };
        let hides_one = || is_link && !self.0.files().guarded_beneath(path).is_empty();
        (!verdict.allowed)
            .then(|| verdict.reason())
            .or_else(|| hides_one().then(|| "it is a link in the place of protected files".into()))
    }
}

impl Manager {
    /// A new stored sandbox with the policy of this one, and copies of its workspace and its home folder. Commands may
    /// be running. The host's folders that it may write are not copied, so both sandboxes share them.
    pub fn fork(&self, parent: &Sandbox, name: &str) -> Result<Sandbox> {
        check_name(name)?;
        snapshots::require_near(parent).map_err(|_| {
            Error::invalid(
                "a pod's workspace is not on this machine, so it cannot be forked; use `holdpen cp`",
            )
        })?;
        if parent.one_off {
            return Err(Error::invalid(
                "only a stored sandbox can be forked; for a project, use `holdpen run --fork`",
            ));
        }
        parent.check_active()?;
        let (home, id) = (self.home(), holdpen_sys::random_uuid().cannot("draw an id")?);
        remove_abandoned(home, &|id| self.is_unknown(id));
        let making = Purpose::Making.begin(home, &id)?;
        let made = self
            .copy_sandbox(parent, &id, name)
            .and_then(|sandbox| self.store.write(|writer| writer.insert(&sandbox)).map(|()| sandbox));
        if made.is_ok() || !self.is_unknown(&id) || remove_half_made(home, &id) {
            making.end();
        }
        let sandbox = made?;
        secrets::given::keep(&sandbox.id, secrets::given::of(&parent.id));
        sandbox.policy.settings.snapshot.then(|| self.snapshot(&sandbox)).transpose()?;
        Ok(sandbox)
    }

    fn copy_sandbox(&self, parent: &Sandbox, id: &str, name: &str) -> Result<Sandbox> {
        let (home, mut policy) = (self.home(), parent.policy.clone());
        let (from, to) = (home.sandbox(&parent.id), home.sandbox(id));
        let (original, copy) = (snapshots::workspace(parent), to.join("workspace"));
        let relocation =
            Relocation::new(&[(parent.root_path.0.clone(), copy.clone()), (from.clone(), to.clone())]);
        policy.map_paths(&|path| Ok(relocation.apply(path).into()))?;
        // The parent has those ports of the host.
        policy.permissions.network.publish.iter_mut().for_each(|mapping| mapping.host_port = 0);
        policy.settings.approved_once.clear();
        (policy.settings.labels, policy.settings.expires_at) = Default::default();
        let folders = vec![ForkedFolder { original: RawPath::new(&original), copy: RawPath::new(&copy) }];
        policy.settings.fork =
            Some(policy::Fork { folders, is_mounted: false, parent: Some(parent.id.clone()) });
        let mut sandbox = Sandbox::new(id.into(), name.into(), policy, &copy, &parent.origin);
        let storage = self.measured(&parent.id)?.resource_usage.storage;
        (sandbox.owner, sandbox.resource_usage) =
            (parent.owner.clone(), Usage { storage, peak_storage: storage, ..Usage::default() });
        reserve_ports(&mut sandbox)?;

        [home.fork(id), to.join("tmp"), to.join("logs")].iter().try_for_each(|folder| home.make(folder))?;
        let copies = Copies { folders: &[(original, copy)], left_out: "".as_ref(), is_elsewhere: true };
        warn_of_gaps(&Fork::make(&home.fork(id), &copies, &tell_copying)?.1);
        copy_folder(&from.join("home"), &to.join("home"), &relocation, &tell_copying)?;
        for note in crate::cleanup::NOTES.map(|ending| Path::new("home").with_extension(ending)) {
            holdpen_model::error::allow_missing(std::fs::copy(from.join(&note), to.join(&note)).map(drop))
                .map_err(|cause| home.write_error(cause))?;
        }
        let mut values = self.values(&parent.id)?;
        values.values_mut().for_each(|value| value.0 = relocation.apply(&value.0));
        self.save_values(id, &values).map(|()| sandbox)
    }

    /// What [`Manager::apply`] has yet to bring over.
    pub fn diff_of_fork(
        &self,
        sandbox: &Sandbox,
        paths: &[PathBuf],
        with_patches: bool,
    ) -> Result<Vec<Difference>> {
        let (fork, workspace) = (self.open_fork(sandbox)?, project_of(sandbox));
        let paths = snapshots::resolve_all(&fork.originals(), &workspace, paths);
        fork.diff(Selection { workspace: &workspace, paths: &paths, aside: &[] }, with_patches)
    }

    /// Brings a fork's files and commits into the project or the sandbox that it was copied from: those beneath these
    /// paths, or all. A protected file comes only if it is named. [`Manager::undo`] takes it back: of the fork if that
    /// is a `run`, and otherwise of its parent.
    pub fn apply(&self, sandbox: &Sandbox, paths: &[PathBuf]) -> Result<Applied> {
        self.open_fork(sandbox)?;
        if sandbox.one_off && self.is_busy(&sandbox.id)? {
            return Err(Error::failed(format!(
                "its command still runs; wait for that, or `holdpen stop {:.8}`",
                sandbox.id
            )));
        }
        let target = match sandbox.policy.settings.fork.as_ref().and_then(|fork| fork.parent.as_ref()) {
            Some(parent) => self
                .find_usable(parent)
                .and_then(|own| own.check_active().map(|()| own))
                .map_err(|error| error.within("its parent"))?,
            None => sandbox.clone(),
        };
        // Opened anew under these locks, so that each `apply` starts from the last one's result.
        let (_turn, history) = (self.take_turn_at_applying()?, snapshots::history(self.home(), &target.id)?);
        let (fork, workspace) = (self.open_fork(sandbox)?, project_of(sandbox));
        let (paths, label) =
            (snapshots::resolve_all(&fork.originals(), &workspace, paths), format!("{:.8}", sandbox.id));
        let asked = Apply {
            selection: Selection { workspace: &workspace, paths: &paths, aside: &[] },
            label: &label,
            guard: &self.protection(&target, &fork.originals())?,
            snapshot: &format!("{BEFORE_APPLY}{label}"),
            keeps_all: !target.one_off,
        };
        let applied = fork.apply(&history, &asked)?;
        drop(history);
        let details = json!({ "operation": "apply", "fork": sandbox.id, "applied": applied.applied.len(), "refs": applied.refs,
            "conflicts": applied.conflicts.len(), "kept": applied.kept.len() });
        let entry = Draft::new(Action::FileWrite, holdpen_model::text::encode(&workspace), &details);
        self.store.write(|writer| writer.append(&target.id, &[entry]))?;
        if !target.one_off {
            self.recount_storage(&target.id)?;
        }
        Ok(applied)
    }

    /// Two forks of one project would each overwrite what the other has just merged.
    fn take_turn_at_applying(&self) -> Result<std::fs::File> {
        let lock = std::fs::File::create(self.home().forks().with_extension("lock"));
        lock.and_then(|file| locks::exclusive(file, Held::ForLong))
            .map_err(|cause| self.home().write_error(cause))
    }

    /// The target's policy for the originals, where no `--unprotect` counts: that was given for a copy.
    fn protection(&self, target: &Sandbox, originals: &[PathBuf]) -> Result<Protection> {
        let mut target = target.clone();
        if let Some(fork) = target.policy.settings.fork.take().filter(|_| target.one_off) {
            let folders: Vec<_> = fork.folders.into_iter().map(|own| (own.copy.0, own.original.0)).collect();
            let way_back = Relocation::new(&folders);
            target.policy.map_paths(&|path| Ok(way_back.apply(path).into()))?;
            target.root_path = target.origin.clone();
        }
        target.policy.settings.placement = Default::default();
        let files = &mut target.policy.permissions.file_system;
        files.unprotected.clear();
        files.read.clear();
        files.write.extend(originals.iter().map(RawPath::new));
        let question = self.question(&target, Access::Write, ".".as_ref());
        question.resolve(Extras { finds_glob_matches: true, ..Extras::default() }).map(Protection)
    }

    /// The folders of the forks before whose `apply` these snapshots were taken.
    pub(crate) fn applied_forks(&self, snapshots: &[Saved]) -> Vec<PathBuf> {
        let forks = snapshots.iter().filter_map(|own| {
            self.store.find(own.name.as_ref()?.strip_prefix(BEFORE_APPLY)?, "".as_ref()).ok()
        });
        forks.map(|own| self.home().fork(&own.id)).collect()
    }

    /// What the last `apply` of a `run --fork` has brought into the project.
    pub(crate) fn diff_of_apply(&self, sandbox: &Sandbox) -> Vec<Difference> {
        self.diff_to(sandbox, &format!("{BEFORE_APPLY}{:.8}", sandbox.id), &[], false).unwrap_or_default()
    }

    /// Whether it is a fork that has not been removed.
    #[doc(hidden)]
    pub fn has_copy(&self, sandbox: &Sandbox) -> bool {
        sandbox.policy.settings.fork.is_some() && self.home().fork(&sandbox.id).exists()
    }

    fn open_fork(&self, sandbox: &Sandbox) -> Result<Fork<'static>> {
        if self.has_copy(sandbox) {
            return Fork::open(&self.home().fork(&sandbox.id), &snapshots::tell_progress);
        }
        let name = printable(&sandbox.name);
        let message = match self.newest_here(&|own| self.has_copy(own)) {
            _ if sandbox.policy.settings.fork.is_some() => {
                format!("the fork {name} has been destroyed, and its copy with it")
            }
            Ok(Some(other)) => format!(
                "{name} is no fork; the newest fork of this folder is {}, so use {:.8}",
                printable(&other.name),
                other.id
            ),
            _ => format!("{name} is no fork; make one with `holdpen run --fork` or `holdpen fork`"),
        };
        Err(Error::new(ErrorCode::FileNotFound, message))
    }
}

/// Where the paths of a fork's changes start.
fn project_of(sandbox: &Sandbox) -> PathBuf {
    let stored = sandbox
        .policy
        .settings
        .fork
        .as_ref()
        .filter(|_| !sandbox.one_off)
        .and_then(|fork| fork.folders.first());
    stored.map_or_else(|| snapshots::workspace(sandbox), |own| own.original.0.clone())
}
