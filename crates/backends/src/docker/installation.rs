//! An approved system package. The command itself never runs: the packages that it names are built into an
//! image, from which the sandbox's next container is made.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use holdpen_model::link::{Control, EventSink, Exit, Process, Progress, Streams};
use holdpen_model::policy::PermissionType;
use holdpen_model::sandbox::SandboxPaths;
use holdpen_model::text::{encode, printable, show};
use holdpen_model::{Context, Error, OrLog, RawString, Result, installs};
use holdpen_sys::local;
use holdpen_sys::signals::{SIGINT, SIGTERM};
use parking_lot::Mutex;

use super::Docker;

/// The list of a sandbox's packages, a name a line. It lies beside the private home, out of any command's reach.
#[derive(Clone)]
pub struct Packages(PathBuf);

impl Packages {
    pub fn of(paths: &SandboxPaths) -> Self {
        Self(paths.home_store.with_extension("packages"))
    }

    pub fn read(&self) -> Result<BTreeSet<String>> {
        match std::fs::read_to_string(&self.0) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(BTreeSet::new()),
            read => read.cannot(format_args!("read {}", show(&self.0)))?.lines().map(checked).collect(),
        }
    }

    fn write(&self, names: &BTreeSet<String>) -> Result<()> {
        let (draft, lines) =
            (self.0.with_added_extension("new"), names.iter().map(|name| format!("{name}\n")));
        std::fs::write(&draft, lines.collect::<String>())
            .and_then(|()| std::fs::rename(&draft, &self.0))
            .cannot("note the packages")
    }
}

/// No flag, path or pattern passes. To apt, a final `-` would mean removal.
fn checked(name: &str) -> Result<String> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._=:~".contains(c))
        && !["-", ".deb", ".rpm", ".apk"].iter().any(|ending| name.ends_with(ending));
    (is_plain && name.len() <= 200).then(|| name.to_owned()).ok_or_else(|| {
        Error::invalid(format!(
            "`{}` is not the name of a package; only those of the image's repositories can be installed",
            printable(name)
        ))
    })
}

pub struct Installation {
    job: Arc<Job>,
    thread: Mutex<Option<JoinHandle<Result<()>>>>,
}

struct Job {
    docker: Docker,
    image: Option<String>,
    packages: Packages,
    names: Vec<String>,
    is_ended: AtomicBool,
}

impl Installation {
    /// The packages, if the command is nothing but an install of some.
    pub fn asked_for(argv: &[RawString]) -> Result<Option<Vec<String>>> {
        let argv: Vec<String> = argv.iter().map(encode).collect();
        let wanted = installs::recognise(&argv);
        let is_named = |name: &String| argv.contains(name);
        if wanted.is_empty()
            || wanted.iter().any(|one| one.kind != PermissionType::InstallSystem || !is_named(&one.target))
        {
            return Ok(None);
        }
        wanted.iter().map(|one| checked(&one.target)).collect::<Result<_>>().map(Some)
    }

    /// The supervisor starts it only once each name is approved.
    #[expect(clippy::new_ret_no_self)]
    pub fn new(
        docker: Docker,
        image: Option<String>,
        packages: Packages,
        names: Vec<String>,
    ) -> Arc<dyn Process> {
        Arc::new(Self {
            job: Arc::new(Job { docker, image, packages, names, is_ended: AtomicBool::new(false) }),
            thread: Mutex::default(),
        })
    }
}

impl Job {
    fn run(&self, output: &local::PipeWriter) -> Result<()> {
        let mut all = self.packages.read()?;
        all.extend(self.names.iter().cloned());
        let progress = |line: &str| {
            writeln!(&mut &*output, "{line}").or_log("pass on an installation's output");
            !self.is_ended.load(Ordering::Acquire)
        };
        self.docker.with_packages(&self.docker.image(self.image.as_deref())?, &all, Some(&progress))?;
        self.packages.write(&all)
    }
}

impl Process for Installation {
    fn warnings(&self) -> Vec<String> {
        vec!["system packages are installed as root in a container of their own, outside the policy and the log".into()]
    }

    fn start(&self, _sink: Arc<dyn EventSink>) -> Result<Streams> {
        let ((source, output), job) = (local::pipe().cannot("make a pipe")?, Arc::clone(&self.job));
        *self.thread.lock() =
            Some(std::thread::Builder::new().spawn(move || job.run(&output)).cannot("start a thread")?);
        Ok(Streams { output: Some(source.into()), ..Streams::default() })
    }

    fn ends_within(&self, _time: Duration) -> bool {
        false
    }

    fn next(&self) -> Progress {
        let thread = self.thread.lock().take();
        thread.and_then(|thread| thread.join().ok()).map_or(Progress::Gone, |outcome| {
            Progress::Exited(Exit {
                code: i32::from(outcome.is_err()),
                error: outcome.err().map(|error| error.message),
                ..Exit::default()
            })
        })
    }

    fn control(&self, control: Control) {
        if let Control::Kill | Control::Signal(SIGTERM) | Control::SignalGroup(SIGINT | SIGTERM) = control {
            self.job.is_ended.store(true, Ordering::Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::checked;

    #[test]
    fn only_plain_names_reach_the_package_manager() {
        assert!(["jq", "g++", "libfoo1.2-dev", "jq=1.6-2~a:b"].iter().all(|name| checked(name).is_ok()));
        assert!(
            ["", "-y", "jq-", "./x", "x.deb", "a b", "a;b", "$(a)", "a*", "a\nb"]
                .iter()
                .all(|name| checked(name).is_err())
        );
    }
}
