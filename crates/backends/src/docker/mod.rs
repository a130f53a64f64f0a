//! The engine in a container, by way of the `docker` command.

mod container;
mod images;
mod installation;
mod mounts;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::process::Command;
use std::sync::OnceLock;

use holdpen_model::backend::Backend;
use holdpen_model::policy::Policy;
use holdpen_model::text::printable;
use holdpen_model::{Context, Error, OrLog, Result};
use serde::Deserialize;

pub use container::Container;

use crate::launcher::{Tool, output};

pub const PROGRAM: &str = if cfg!(windows) { "docker.exe" } else { "docker" };
/// Its value is the sandbox's id. No container without it is ever changed.
const LABEL: &str = "holdpen.sandbox";

#[derive(Clone)]
pub struct Docker {
    tool: Tool,
    host: Option<String>,
    /// What `docker info` says of the daemon's security options and its folder. It is asked once.
    info: OnceLock<String>,
}

#[derive(Deserialize)]
pub struct Found {
    pub id: String,
    running: bool,
    labels: HashMap<String, String>,
}

/// The socket of the user's daemon, which must answer.
pub fn find_daemon(policy: &Policy) -> Result<String> {
    let mut docker = Docker { tool: Tool::find(PROGRAM, policy)?, host: None, info: OnceLock::new() };
    let named = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
    let host = named
        .map_or_else(|| docker.ask(["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]), Ok)?;
    if !host.starts_with("unix://") && !host.starts_with("npipe://") {
        return Err(Error::unavailable(
            "the Docker daemon is not on this machine, so it cannot mount the workspace; unset DOCKER_HOST, or `docker context use default`",
        ));
    }
    docker.host = Some(host.clone());
    match docker.ask(["version", "--format", "{{.Server.Os}}"]) {
        Ok(system) if system == "linux" => Ok(host),
        Ok(_) => Err(Error::unavailable("Docker is set to Windows containers; switch it to Linux ones")),
        Err(cause) => Err(Error::unavailable(format!(
            "no Docker daemon answers at {}; start it, and see that you may use its socket ({}). {cause}",
            printable(&host),
            crate::alternatives(Backend::Docker)
        ))),
    }
}

/// What a program of the sandbox's image prints.
pub fn ask_image(policy: &Policy, program: &str, arguments: &[&str]) -> Result<String> {
    let docker = Docker::of(policy)?;
    let image = docker.image(policy.settings.placement.image.as_deref())?;
    docker.ask(
        [&["run", "--rm", "--entrypoint", program], &docker.without_privilege()[..], &[&image], arguments]
            .concat(),
    )
}

impl Docker {
    pub fn of(policy: &Policy) -> Result<Self> {
        Ok(Self {
            tool: Tool::find(PROGRAM, policy)?,
            host: policy.settings.placement.docker_host.clone(),
            info: OnceLock::new(),
        })
    }

    fn info(&self) -> &str {
        let ask = || {
            self.ask(["info", "--format", "{{.DockerRootDir}} {{.SecurityOptions}}"])
                .or_log("ask about the daemon")
        };
        self.info.get_or_init(|| ask().unwrap_or_default())
    }

    fn is_rootless(&self) -> bool {
        self.info().contains("name=rootless")
    }

    /// The flags of every container that runs a sandbox's code.
    fn without_privilege(&self) -> Vec<&'static str> {
        // Under the AppArmor profile of the snap, no container can start with this flag. The engine sets it for each
        // command in any case.
        let is_snap = self.info().starts_with("/var/snap/");
        let no_new_privileges = ["--security-opt", "no-new-privileges"].into_iter().filter(|_| !is_snap);
        ["--cap-drop", "ALL", "--network", "none"].into_iter().chain(no_new_privileges).collect()
    }

    fn command(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.tool.command(arguments);
        if let Some(host) = &self.host {
            command.env("DOCKER_HOST", host).env_remove("DOCKER_CONTEXT");
        }
        command
    }

    /// What it prints, without the last newline.
    fn ask(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        let said = output(&mut self.command(arguments))?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        match said.status.success() {
            true => Ok(text(&said.stdout)),
            false => Err(Error::unavailable(format!(
                "docker says: {}",
                printable(&text(&said.stderr).replace('\n', " "))
            ))),
        }
    }

    fn labelled(&self, sandbox_id: &str) -> Result<Vec<String>> {
        let listed = self.ask([
            "ps",
            "--all",
            "--quiet",
            "--no-trunc",
            "--filter",
            &format!("label={LABEL}={sandbox_id}"),
        ])?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    /// A copy that someone has committed and started inherits the label, but not the name.
    pub fn find(&self, sandbox_id: &str) -> Result<Option<Found>> {
        let format = r#"{"id":"{{.Id}}","running":{{.State.Running}},"labels":{{json .Config.Labels}}}"#;
        match self.ask(["container", "inspect", "--format", format, &name(sandbox_id)]) {
            Ok(said) => {
                let found: Found =
                    serde_json::from_str(&said).cannot("read what docker says of the container")?;
                Ok(Some(found).filter(|found| found.labels.get(LABEL).is_some_and(|id| id == sandbox_id)))
            }
            // Only a daemon that answers can say that there is none.
            Err(_) => self.labelled(sandbox_id).map(|_| None),
        }
    }

    pub fn remove(&self, sandbox_id: &str) -> Result<()> {
        let Some(Found { id, .. }) = self.find(sandbox_id)? else { return Ok(()) };
        // Someone else may be removing it too.
        for _ in 0..50 {
            if self.ask(["rm", "--force", "--volumes", &id]).is_ok() || self.find(sandbox_id)?.is_none() {
                return Ok(());
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        self.ask(["rm", "--force", "--volumes", &id]).map(drop)
    }
}

fn name(sandbox_id: &str) -> String {
    format!("holdpen-{sandbox_id}")
}
