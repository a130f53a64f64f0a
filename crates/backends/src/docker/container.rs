//! One sandbox's container. It holds nothing that the host lacks, so one that no longer fits is replaced.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use holdpen_model::backend::Backend;
use holdpen_model::command::Invocation;
use holdpen_model::link::{Launch, Limits, Process};
use holdpen_model::policy::{Policy, QuotaKind};
use holdpen_model::sandbox::SandboxPaths;
use holdpen_model::text::{decode, encode, show};

use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_sys::disk;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::installation::{Installation, Packages};
use super::mounts::{self, Mount};
use super::{Docker, LABEL, name};
use crate::Place;
use crate::launcher::Launcher;

const ENGINE: &str = "/.holdpen/holdpen";
const SPEC_LABEL: &str = "holdpen.shape";

pub struct Container {
    docker: Docker,
    sandbox_id: String,
    one_off: bool,
    paths: SandboxPaths,
    image: Option<String>,
    engine: PathBuf,
    /// What the next engine's container must be like.
    wanted: Mutex<ContainerSpec>,
    /// The limit on memory, and the id of the container whose own limit follows it.
    memory: Mutex<(Option<u64>, Option<String>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct ContainerSpec {
    mounts: Vec<Mount>,
    packages: BTreeSet<String>,
    /// The packages of its agents. An image that the user has chosen must bring its own.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    agents: BTreeSet<String>,
}

fn memory_flags(limit: Option<u64>) -> [String; 4] {
    let bytes = limit.map_or(1 << 50, crate::launcher::container_memory_limit).to_string();
    ["--memory".into(), bytes.clone(), "--memory-swap".into(), bytes]
}

impl Container {
    pub fn new(place: &Place<'_>) -> Result<Self> {
        let (sandbox, paths) = (place.sandbox, place.paths.clone());
        Ok(Self {
            docker: Docker::of(&sandbox.policy)?,
            sandbox_id: sandbox.id.clone(),
            one_off: sandbox.one_off,
            image: sandbox.policy.settings.placement.image.clone(),
            engine: keep_engine(&(place.engine_file)()?, &paths.state)
                .cannot("copy the engine to the state folder")?,
            paths,
            wanted: Mutex::default(),
            memory: Mutex::new((sandbox.policy.quota.get(QuotaKind::Memory), None)),
        })
    }

    /// Whoever owns the workspace, so that new files are theirs too.
    fn user(&self) -> Result<String> {
        // Docker opens the files of Windows to every user.
        let Some((user, group)) = disk::own_ids() else { return Ok("1000:1000".into()) };
        if user != 0 {
            // A rootless daemon shows its user's files as root's.
            return Ok(if self.docker.is_rootless() { "0:0".into() } else { format!("{user}:{group}") });
        }
        let (user, group) =
            disk::owner(&self.paths.workspace).ok_or_else(|| Error::failed("cannot open the workspace"))?;
        disk::set_owner(&self.paths.home_store, (user, group)).cannot("hand over the private home folder")?;
        Ok(format!("{user}:{group}"))
    }

    /// The words of `docker run` up to the engine's own.
    fn run(&self, spec: &ContainerSpec, how: &[&str]) -> Result<Vec<String>> {
        let image =
            self.docker.with_packages(&self.docker.image(self.image.as_deref())?, &spec.packages, None)?;
        let image = self.docker.with_agents(&image, &spec.agents)?;
        let labels = [
            format!("{LABEL}={}", self.sandbox_id),
            format!("{SPEC_LABEL}={}", serde_json::to_string(spec).cannot("write JSON")?),
        ];
        let (name, user) = (name(&self.sandbox_id), self.user()?);
        let own = [
            "run",
            "--name",
            &name,
            "--label",
            &labels[0],
            "--label",
            &labels[1],
            "--user",
            &user,
            "--entrypoint",
            ENGINE,
        ];
        let rest = ["--workdir", "/", "--shm-size", "1g", "--no-healthcheck"];
        let mut words: Vec<String> = [&own[..], &rest, &self.docker.without_privilege(), how]
            .concat()
            .into_iter()
            .map(str::to_owned)
            .collect();
        words.extend(self.memory.lock().0.iter().flat_map(|limit| memory_flags(Some(*limit))));
        for mount in &spec.mounts {
            words.extend(["--mount".into(), mount.flag()?]);
        }
        if spec.mounts.iter().all(|mount| !mount.target.starts_with("/tmp")) {
            words.extend(["--tmpfs", "/tmp:exec,mode=1777"].map(str::to_owned));
        }
        words.push(image);
        Ok(words)
    }
}

impl Launcher for Container {
    fn backend(&self) -> Backend {
        Backend::Docker
    }

    fn translate(&self, path: &Path) -> Result<PathBuf> {
        crate::wsl::linux_path(&encode(path), None).map(|path| decode(&path).into())
    }

    fn suits(&self, policy: &mut Policy, invocation: &mut Invocation, is_busy: bool) -> Result<bool> {
        let mut mounts = mounts::plan(policy, &self.paths, invocation)?;
        mounts.push(Mount::new(&self.engine, ENGINE.as_ref(), false));
        let agents =
            policy.settings.agent.packages.iter().filter(|_| self.image.is_none()).cloned().collect();
        let needed = ContainerSpec { mounts, packages: Packages::of(&self.paths).read()?, agents };
        let mut present = self.wanted.lock();
        if !is_busy {
            return Ok(std::mem::replace(&mut *present, needed.clone()) == needed);
        }
        match needed.mounts.iter().find(|mount| !present.mounts.iter().any(|held| held.holds(mount))) {
            None => Ok(true),
            Some(Mount { source, .. }) => Err(Error::failed(format!(
                "a running container cannot gain {source}; wait for the sandbox's commands to end, or `holdpen stop` it"
            ))),
        }
    }

    fn command(&self) -> Result<Command> {
        let (docker, spec) = (&self.docker, self.wanted.lock().clone());
        if self.one_off {
            let words = self.run(&spec, &["--interactive", "--rm", "--log-driver", "none"])?;
            return Ok(docker.command(words.into_iter().chain([crate::WORD.into()])));
        }
        let fits = |label: &String| serde_json::from_str(label).is_ok_and(|own: ContainerSpec| own == spec);
        let id = match docker.find(&self.sandbox_id)? {
            Some(found) if found.running && found.labels.get(SPEC_LABEL).is_some_and(fits) => {
                // The limit may have changed while no supervisor was there.
                docker
                    .ask(
                        ["update".into()]
                            .into_iter()
                            .chain(memory_flags(self.memory.lock().0))
                            .chain([found.id.clone()]),
                    )
                    .or_log("update the container's memory limit");
                found.id
            }
            _ => {
                docker.remove(&self.sandbox_id)?;
                docker.ask(self.run(&spec, &["--detach"])?.into_iter().chain([crate::IDLE_WORD.into()]))?
            }
        };
        self.memory.lock().1 = Some(id.clone());
        Ok(docker.command(["exec", "--interactive", &id, ENGINE, crate::WORD]))
    }

    fn take_over(&self, launch: &Launch<'_>, is_busy: bool) -> Result<Option<Arc<dyn Process>>> {
        let Some(names) = Installation::asked_for(&launch.invocation.argv)? else { return Ok(None) };
        if is_busy {
            return Err(Error::failed(
                "a system package replaces the container; wait for the sandbox's commands to end, or `holdpen stop` it",
            ));
        }
        Ok(Some(Installation::new(self.docker.clone(), self.image.clone(), Packages::of(&self.paths), names)))
    }

    fn set_limits(&self, limits: &Limits) {
        let (limit, container) = &mut *self.memory.lock();
        if let (true, Some(id)) = (std::mem::replace(limit, limits.memory) != limits.memory, container) {
            // The meter holds the limit either way.
            self.docker
                .ask(["update".into()].into_iter().chain(memory_flags(*limit)).chain([id.clone()]))
                .or_log("update the container's memory limit");
        }
    }
}

/// A copy in the state folder, which every kind of Docker can mount, and which no upgrade changes under a container.
fn keep_engine(engine: &Path, state: &Path) -> std::io::Result<PathBuf> {
    let (metadata, folder) = (engine.metadata()?, disk::real_path(state)?.join("engines"));
    let age = metadata.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    let kept =
        folder.join(format!("holdpen-{:x}-{:x}{:x}", metadata.len(), age.as_secs(), age.subsec_nanos()));
    if !kept.exists() {
        fs::create_dir_all(&folder)?;
        let draft = kept.with_extension(std::process::id().to_string());
        fs::copy(engine, &draft)
            .map_err(|cause| std::io::Error::other(format!("{}: {cause}", show(engine))))?;
        fs::rename(&draft, &kept)?;
        // A container that runs an older one keeps its file.
        let older = fs::read_dir(&folder)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.with_extension("") != kept);
        for path in older {
            fs::remove_file(path).or_log("remove an older copy of the engine");
        }
    }
    Ok(kept)
}
