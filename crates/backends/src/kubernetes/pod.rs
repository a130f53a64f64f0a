//! One sandbox's pod. All that matters lies in its claim, so a pod that has ended is replaced.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use holdpen_model::backend::Backend;
use holdpen_model::command::Invocation;
use holdpen_model::link::Limits;
use holdpen_model::policy::{Policy, QuotaKind};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::{decode, encode, printable};
use holdpen_model::{Context, Error, OrLog, Result};
use parking_lot::Mutex;
use serde_json::Value;

use super::api::{Api, CLAIMS, PODS, text};
use super::objects::{self, FIRST, MAIN, MEMORY_NOTE, Objects};
use super::readiness::{self, Stage};
use super::{Registry, await_removal, find_own};
use crate::Place;
use crate::launcher::{Launcher, container_memory_limit};

/// A large image may have to be pulled, or a node added.
const START_TIME: Duration = Duration::from_secs(600);
/// How long a pod may stand still before its events are read.
const GLANCE: Duration = Duration::from_secs(10);

pub struct Pod {
    api: Api,
    sandbox: Sandbox,
    state_id: String,
    engine_file: fn() -> Result<PathBuf>,
    /// The memory limit that the quota calls for, and the one that the pod has.
    memory: Mutex<(Option<u64>, Option<u64>)>,
    has_started: AtomicBool,
}

impl Pod {
    pub fn new(place: &Place<'_>) -> Result<Self> {
        let (sandbox, api) = (place.sandbox.clone(), super::api_of(&place.sandbox.policy)?);
        Ok(Self {
            state_id: Registry::of(&place.state).enter(&api.cluster)?,
            memory: Mutex::new((
                sandbox.policy.quota.get(QuotaKind::Memory).map(container_memory_limit),
                None,
            )),
            engine_file: place.engine_file,
            has_started: AtomicBool::new(false),
            api,
            sandbox,
        })
    }

    fn objects(&self) -> Objects<'_> {
        Objects { sandbox: &self.sandbox, cluster: &self.api.cluster, state_id: &self.state_id }
    }

    pub fn make_claim(&self) -> Result<()> {
        self.api.create(CLAIMS, &self.objects().claim()).map(drop)
    }

    /// One that runs or is starting.
    fn find_or_make(&self) -> Result<Value> {
        let (id, wanted) = (&self.sandbox.id, self.memory.lock().0);
        if !self.sandbox.one_off {
            if let Some(pod) = find_own(&self.api, PODS, id)? {
                if !matches!(readiness::stage(&pod), Stage::Failed(_))
                    && has_room(memory_limit_of(&pod), wanted)
                {
                    return Ok(pod);
                }
                self.api.delete(PODS, &pod).and_then(|()| await_removal(&self.api, PODS, &pod))?;
            }
            if find_own(&self.api, CLAIMS, id)?
                .is_none_or(|claim| !claim["metadata"]["deletionTimestamp"].is_null())
            {
                return Err(Error::unavailable(format!(
                    "the claim {} has been deleted, and the workspace with it; restore it, or destroy this sandbox",
                    objects::claim_name(id)
                )));
            }
        }
        self.has_started.store(true, Ordering::Relaxed);
        self.api.create(PODS, &self.objects().pod(wanted))
    }

    fn await_start(&self, mut pod: Value) -> Result<()> {
        let (began, mut watch, mut upload) = (Instant::now(), None, None::<Result<()>>);
        let name = objects::pod_name(&self.sandbox.id);
        let refusal =
            |why: &str| Error::unavailable(format!("the pod {name} cannot start: {}", printable(why)));
        loop {
            match readiness::stage(&pod) {
                Stage::Ready => return Ok(()),
                Stage::Failed(why) => return Err(refusal(&why)),
                // It fails too where the image had an engine of its own, and the container has ended.
                Stage::WantsEngine if upload.is_none() && self.api.cluster.engine_image.is_none() => {
                    upload = Some(self.send_engine());
                }
                Stage::WantsEngine | Stage::Waiting => {}
            }
            let open = watch.take().map_or_else(|| self.api.watch(PODS, &pod, START_TIME), Ok)?;
            match open.states.recv_timeout(GLANCE) {
                Ok(next) => {
                    (pod, watch) = (next, Some(open));
                    continue;
                }
                Err(RecvTimeoutError::Timeout) => watch = Some(open),
                Err(RecvTimeoutError::Disconnected) => {
                    std::thread::sleep(GLANCE / 10);
                    pod = self.api.find(PODS, &name)?.unwrap_or_default();
                    if began.elapsed() < GLANCE || readiness::stage(&pod) == Stage::Ready {
                        continue;
                    }
                }
            }
            if let (Stage::WantsEngine, Some(Err(error))) = (readiness::stage(&pod), &upload) {
                return Err(error.clone().within("cannot send the engine to the pod"));
            }
            let (why, has_hope) = readiness::obstacle(&pod, &self.events(&pod)?)
                .unwrap_or(("it is still starting".into(), true));
            if !has_hope || began.elapsed() > START_TIME {
                return Err(refusal(&why));
            }
            crate::tell(&format!("waiting for the pod: {}", printable(&why)));
        }
    }

    fn events(&self, pod: &Value) -> Result<Vec<Value>> {
        let of = |key: &str, value: &str| {
            self.api.list("events", &format!("fieldSelector=involvedObject.{key}={value}"))
        };
        Ok([of("uid", text(&pod["metadata"]["uid"]))?, of("name", &objects::claim_name(&self.sandbox.id))?]
            .concat())
    }

    fn send_engine(&self) -> Result<()> {
        let file = File::open((self.engine_file)()?).cannot("open the engine")?;
        let length = file.metadata().cannot("open the engine")?.len().to_string();
        let words = ["/bin/sh", "-c", objects::RECEIVE_ENGINE, "sh", &objects::engine_path(), &length];
        self.api.upload(&objects::pod_name(&self.sandbox.id), FIRST, &words, file)
    }

    fn remove(&self) {
        if let Ok(Some(pod)) = find_own(&self.api, PODS, &self.sandbox.id) {
            // `cleanup` finds what is left.
            self.api.delete(PODS, &pod).or_log("delete the pod");
        }
    }
}

fn memory_limit_of(pod: &Value) -> Option<u64> {
    text(&pod["metadata"]["annotations"][MEMORY_NOTE]).parse().ok()
}

fn has_room(present: Option<u64>, wanted: Option<u64>) -> bool {
    present.is_none_or(|present| wanted.is_some_and(|wanted| wanted <= present))
}

impl Launcher for Pod {
    fn backend(&self) -> Backend {
        Backend::Kubernetes
    }

    fn translate(&self, path: &Path) -> Result<PathBuf> {
        let spelt = || crate::wsl::linux_path(&encode(path).replace('\\', "/"), None);
        if cfg!(windows) { spelt().map(|path| decode(&path).into()) } else { Ok(path.into()) }
    }

    fn suits(&self, _policy: &mut Policy, _invocation: &mut Invocation, is_busy: bool) -> Result<bool> {
        let (wanted, present) = *self.memory.lock();
        Ok(is_busy || has_room(present, wanted))
    }

    fn command(&self) -> Result<Command> {
        let pod = self.find_or_make()?;
        self.memory.lock().1 = memory_limit_of(&pod);
        self.await_start(pod).inspect_err(|_| self.remove())?;
        Ok(self.api.exec(&objects::pod_name(&self.sandbox.id), MAIN, &[&objects::engine_path(), crate::WORD]))
    }

    fn set_limits(&self, limits: &Limits) {
        self.memory.lock().0 = limits.memory.map(container_memory_limit);
    }

    fn part(&self) {
        if self.sandbox.one_off && self.has_started.swap(false, Ordering::Relaxed) {
            self.remove();
        }
    }
}
