//! Finds, pulls and builds images. A build is one container that is committed, so it needs no builder plug-in.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader};
use std::process::Child;

use holdpen_model::text::printable;
use holdpen_model::{Context, Error, OrLog, Result};
use sha2::{Digest, Sha256};

use super::Docker;

const DEFAULT: &str = "holdpen-default:2";
/// Debian's own Node is too old for the agents.
const DEFAULT_BASE: &str = "node:22-bookworm-slim";
const DEFAULT_PACKAGES: [&str; 6] =
    ["ca-certificates", "curl", "git", "python3", "python3-pip", "python3-venv"];

/// The packages are its arguments, and never part of its text.
const INSTALL: &str = r#"if command -v apt-get >/dev/null; then
  export DEBIAN_FRONTEND=noninteractive
  apt-get update && apt-get install -y --no-install-recommends -- "$@" && apt-get clean
elif command -v apk >/dev/null; then apk add --no-cache -- "$@"
else
  manager=$(command -v dnf || command -v microdnf || command -v yum) || { echo "the image has no package manager" >&2; exit 1; }
  "$manager" install -y "$@"
fi"#;

/// Its arguments are the `package`s of profiles. Each of PyPI's gets an environment of its own.
const INSTALL_AGENTS: &str = r#"set -e; count=0
for package; do
  case $package in
    npm:*) npm install --global --prefix /usr/local --no-audit --no-fund -- "${package#npm:}" ;;
    pip:*) count=$((count + 1)); own=/opt/holdpen-$count
      python3 -m venv $own && $own/bin/pip install --no-cache-dir -- "${package#pip:}"
      for program in $own/bin/*; do command -v "${program##*/}" >/dev/null || ln -s "$program" /usr/local/bin; done ;;
    *) echo "write the profile's package as npm:NAME or pip:NAME"; exit 1 ;;
  esac
done"#;

/// Hears each line that a slow step prints, and can end the step by returning `false`.
pub type Progress<'a> = &'a dyn Fn(&str) -> bool;

fn tell(line: &str) -> bool {
    crate::tell(line);
    true
}

impl Docker {
    fn id_of(&self, image: &str) -> Option<String> {
        self.ask(["image", "inspect", "--format", "{{.Id}}", image]).ok()
    }

    /// The id of the named image, or of the default one.
    pub(super) fn image(&self, named: Option<&str>) -> Result<String> {
        if let Some(id) = self.id_of(named.unwrap_or(DEFAULT)) {
            return Ok(id);
        }
        let Some(name) = named else {
            crate::tell("building the default image, once; this takes a few minutes");
            return self.build(&self.image(Some(DEFAULT_BASE))?, INSTALL, &DEFAULT_PACKAGES, DEFAULT, &tell);
        };
        let pulled = self.follow(&["pull", name], &tell);
        self.id_of(name).ok_or_else(|| {
            let local = self.ask(["images", "--filter", "dangling=false", "--format", "{{.Repository}}:{{.Tag}}"]).or_log("list the local images").unwrap_or_default();
            let local = if local.is_empty() { "none".into() } else { local.lines().take(10).collect::<Vec<_>>().join(", ") };
            let cause = pulled.err().map(|error| error.message).unwrap_or_default();
            Error::unavailable(format!("the image {name} is not here, and cannot be pulled; check its name (images here: {local}). {cause}"))
        })
    }

    /// The id of the image with these packages added.
    pub(super) fn with_packages(
        &self,
        base: &str,
        packages: &BTreeSet<String>,
        progress: Option<Progress<'_>>,
    ) -> Result<String> {
        self.derived(base, INSTALL, "packages", packages, progress.unwrap_or(&tell))
    }

    /// The id of the image with these agents added.
    pub(super) fn with_agents(&self, base: &str, packages: &BTreeSet<String>) -> Result<String> {
        self.derived(base, INSTALL_AGENTS, "agents", packages, &tell)
    }

    fn derived(
        &self,
        base: &str,
        script: &str,
        kind: &str,
        packages: &BTreeSet<String>,
        progress: Progress<'_>,
    ) -> Result<String> {
        if packages.is_empty() {
            return Ok(base.into());
        }
        let names: Vec<&str> = packages.iter().map(String::as_str).collect();
        let tag = format!(
            "holdpen-{kind}:{}",
            hex::encode(&Sha256::digest(format!("{base} {}", names.join(" ")))[..12])
        );
        self.id_of(&tag).map(Ok).unwrap_or_else(|| {
            progress(&format!("adding {} to the image, once", names.join(" ")));
            self.build(base, script, &names, &tag, progress)
        })
    }

    /// It runs as root, with Docker's usual network, and sees nothing of the host.
    fn build(
        &self,
        base: &str,
        script: &str,
        packages: &[&str],
        tag: &str,
        progress: Progress<'_>,
    ) -> Result<String> {
        let start = [
            "create",
            "--label",
            "holdpen.build",
            "--user",
            "0",
            "--entrypoint",
            "/bin/sh",
            base,
            "-c",
            script,
            "sh",
        ];
        let container = self.ask([&start, packages].concat())?;
        let built = self
            .follow(&["start", "--attach", &container], progress)
            .and_then(|()| self.ask(["commit", &container, tag]));
        self.ask(["rm", "--force", "--volumes", &container]).or_log("remove a container");
        built
            .map_err(|error| error.within(format_args!("cannot install {} in the image", packages.join(" "))))
    }

    fn follow(&self, arguments: &[&str], progress: Progress<'_>) -> Result<()> {
        let start = || -> io::Result<(Child, io::PipeReader)> {
            let (lines, both) = io::pipe()?;
            Ok((self.command(arguments).stdout(both.try_clone()?).stderr(both).spawn()?, lines))
        };
        let (mut child, lines) = start().cannot("start docker")?;
        let mut last = String::new();
        for line in BufReader::new(lines).split(b'\n').map_while(Result::ok) {
            last = String::from_utf8_lossy(&line).trim_end().to_owned();
            if !progress(&last) {
                child.kill().or_log("kill docker");
                break;
            }
        }
        let has_succeeded = child.wait().is_ok_and(|status| status.success());
        has_succeeded
            .then_some(())
            .ok_or_else(|| Error::unavailable(format!("docker says: {}", printable(&last))))
    }
}
