//! Runs git's plumbing on the host. It runs no hook, reaches no network, and on Linux can write nowhere but in the
//! git folder, even if a command swaps a link in meanwhile.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use holdpen_model::OrLog;
use holdpen_model::text::printable;
use holdpen_sys::disk;

/// Packing the objects of a large repository takes minutes. A FIFO in place of a file would take for ever.
const PATIENCE: Duration = Duration::from_secs(600);
const LONGEST_OUTPUT: u64 = 2 << 30;
const SETTINGS: [&str; 5] = [
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.untrackedCache=keep",
    "commit.gpgSign=false",
    "log.showSignature=false",
];
/// For the user's name, which a reflog and a merge commit hold.
const KEPT_VARIABLES: [&str; 5] = ["HOME", "XDG_CONFIG_HOME", "USERPROFILE", "SYSTEMROOT", "TZ"];

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    pub(crate) shared: PathBuf,
    own: PathBuf,
    /// Root works as the repository's owner, who must be able to change what it leaves.
    #[cfg_attr(windows, expect(dead_code))]
    owner: Option<(u32, u32)>,
    variables: Vec<(&'static str, OsString)>,
}

impl Git {
    /// `None` without a git on the `PATH`. One that lies in a `writable` folder may be a command's.
    pub fn find(shared: &Path, writable: &[PathBuf]) -> Option<Self> {
        let path = std::env::var_os("PATH")?;
        let is_in_reach = |file: &Path| writable.iter().any(|folder| file.starts_with(folder));
        let real = |folder: PathBuf| {
            let folder = disk::real_path(folder).ok().filter(|folder| !is_in_reach(folder))?;
            let file = folder.join("git").with_extension(std::env::consts::EXE_EXTENSION);
            disk::real_path(&file).is_ok_and(|real| !is_in_reach(&real)).then_some(file)
        };
        let program = std::env::split_paths(&path).filter(|folder| folder.is_absolute()).find_map(real)?;
        let is_root = disk::own_ids().is_some_and(|(user, _)| user == 0);
        let owner = disk::owner(shared).filter(|(user, _)| is_root && *user != 0);
        Some(Self { program, shared: shared.into(), own: shared.into(), owner, variables: Vec::new() })
    }

    /// Whose the repository is.
    pub fn owner(&self) -> Option<(u32, u32)> {
        disk::owner(&self.shared)
    }

    /// `worktree` is as [`crate::layout::split_worktree`] gives it.
    pub(crate) fn in_worktree(&self, worktree: &str) -> Self {
        Self { own: self.shared.join(worktree), ..self.clone() }
    }

    pub(crate) fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Also reads the objects of a copy of the repository, which only we may open.
    pub fn with_objects_of(&self, other: &Path) -> Self {
        // git splits the value at colons, unless it is quoted as in C.
        let path = other.join("objects").to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
        Self { owner: None, ..self.clone() }
            .with_variable("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("\"{path}\""))
    }

    /// Returns its output. A failure has git's own words.
    pub(crate) fn run(&self, words: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let mut child = start(self.command(words), &self.shared)?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (has_ended, ended) = mpsc::channel();
        let (output, said) = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new;
            let readers = || {
                // git may end before it has read everything, and its status then tells.
                thread().spawn_scoped(scope, || stdin.map(|mut pipe| pipe.write_all(input)))?;
                let said = thread().spawn_scoped(scope, || read(stderr, 1 << 16))?;
                let output = thread().spawn_scoped(scope, move || {
                    let output = read(stdout, LONGEST_OUTPUT);
                    has_ended.send(()).or_log("report the end of git");
                    output
                })?;
                ended.recv_timeout(PATIENCE).map_err(|_| io::Error::other("git does not answer"))?;
                io::Result::Ok((output, said))
            };
            let (output, said) = readers().inspect_err(|_| _ = child.kill().or_log("end git"))?;
            let joined =
                |bytes: std::thread::Result<_>| bytes.unwrap_or_else(|_| Err(io::ErrorKind::Other.into()));
            io::Result::Ok((joined(output.join())?, joined(said.join())?))
        })
        .inspect_err(|_| _ = child.wait().or_log("reap git"))?;
        match child.wait()?.success() {
            true => Ok(output),
            false => {
                let said = String::from_utf8_lossy(&said);
                Err(io::Error::other(format!(
                    "git {}: {}",
                    words[0],
                    printable(said.lines().next().unwrap_or("it failed"))
                )))
            }
        }
    }

    pub(crate) fn lines(&self, words: &[&str], input: &str) -> io::Result<Vec<String>> {
        let output = self.run(words, input.as_bytes())?;
        Ok(String::from_utf8_lossy(&output).lines().map(str::to_owned).collect())
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .arg("--no-replace-objects")
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .args(words);
        let kept = KEPT_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(kept).envs(self.variables.iter().cloned()).current_dir(&self.shared);
        // For a missing object git would fetch, by a program that the repository's settings name.
        command.env("GIT_DIR", &self.own).env("GIT_ALLOW_PROTOCOL", "").env("GIT_NO_LAZY_FETCH", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        #[cfg(unix)]
        {
            use std::os::unix::process::CommandExt;
            // Ctrl-C and a kill of our group leave git to finish its step, so none of its locks stays behind.
            command.process_group(0);
            if let Some((user, group)) = self.owner {
                command.uid(user).gid(group);
            }
        }
        command
    }
}

fn read(pipe: Option<impl Read>, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.map(|pipe| pipe.take(limit).read_to_end(&mut bytes)).transpose()?;
    Ok(bytes)
}

/// Landlock binds only the thread that asks for it, and what that thread starts.
#[cfg(target_os = "linux")]
fn start(mut command: Command, writable: &Path) -> io::Result<Child> {
    use landlock::{ABI, AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr};

    let (folder, rights) = (holdpen_sys::handles::open_folder(writable)?, AccessFs::from_write(ABI::V3));
    let null = PathFd::new("/dev/null").map_err(io::Error::other)?;
    let confined = move || {
        let ruleset = Ruleset::default().handle_access(rights)?.create()?;
        let ruleset = ruleset.add_rule(PathBeneath::new(folder, rights))?;
        ruleset
            .add_rule(PathBeneath::new(null, AccessFs::WriteFile))?
            .restrict_self()
            .map(|_| command.spawn())
    };
    let started = std::thread::Builder::new().spawn(confined)?.join();
    started.map_err(|_| io::Error::other("git did not start"))?.map_err(io::Error::other)?
}

#[cfg(not(target_os = "linux"))]
fn start(mut command: Command, _writable: &Path) -> io::Result<Child> {
    command.spawn()
}
