//! A throw-away machine for one case: a home folder, a project in it, and a folder outside.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{PATIENCE, Ran, Wall, cgroups, eventually, quoted};

pub const ORDINARY_USER: u32 = 4242;
/// The contents of `$OUT/secret`.
pub const SECRET: &str = "dummy-secret-7f3a";

pub struct World {
    root: TempDir,
    pub user: u32,
    pub home: PathBuf,
    pub project: PathBuf,
    /// `$OUT` in scripts. No policy grants it unasked.
    pub outside: PathBuf,
    pub state: PathBuf,
    /// The member list of the cgroup in which the user's scripts start.
    pub(super) cgroup: Option<PathBuf>,
}

/// A script in the background. It is killed if its case ends first.
pub struct Background {
    script: String,
    child: Option<Child>,
}

fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

impl World {
    pub fn of_root() -> Self {
        assert_eq!(own_user(), 0, "this case needs root; `scripts/test` runs it with sudo");
        Self::new(0)
    }

    pub fn of_user() -> Self {
        Self::new(if own_user() == 0 { ORDINARY_USER } else { own_user() })
    }

    fn new(user: u32) -> Self {
        // Not in /tmp, which every sandbox replaces, and so hides whatever the policy says.
        let root = tempfile::Builder::new().prefix("holdpen-").tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        let (home, outside) = (root.path().join("home"), root.path().join("outside"));
        let (project, state) = (home.join("project"), home.join(".local/share/holdpen"));
        // A pod finds its workspace by this name in its volume.
        let project =
            if Wall::chosen() == Wall::Kubernetes { root.path().join("volume/workspace") } else { project };
        let mut world = Self { root, user, home, project, outside, state, cgroup: None };
        for folder in [&world.home, &world.project, &world.outside] {
            fs::create_dir_all(folder).unwrap();
            chown(folder, Some(user), (own_user() == 0).then_some(user)).unwrap();
        }
        // An ordinary user may not be able to reach the build folder.
        let built = std::env::var("HOLDPEN_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_holdpen").into());
        let (built, bin) = (quoted(&built), world.root.path().join("bin"));
        fs::create_dir(&bin).unwrap();
        let copy =
            format!("ln {built} holdpen 2>/dev/null || cp {built} holdpen; ln -s holdpen chainlesschain");
        world.as_tester(&format!("cd {} && {copy}", bin.display())).ok();
        world.cgroup = cgroups::delegates().then(|| cgroups::delegate(&bin, user));
        Wall::chosen().set_up(&world, &bin);
        world.sh(&format!("echo {SECRET} >$OUT/secret")).ok();
        world
    }

    /// A program in the world's environment, as whoever runs the tests.
    fn bare_command(&self, program: &str) -> Command {
        let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", self.root.path().display());
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.project).stdin(Stdio::null());
        command.env("PATH", path).env("HOME", &self.home).env("OUT", &self.outside);
        command.envs(
            ["DOCKER_HOST", "KUBECONFIG", "ADMIN_KUBECONFIG"]
                .into_iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.env("STATE", &self.state).env("LANG", "C.UTF-8").env("USER", "tester");
        command
    }

    pub fn command(&self, program: &str) -> Command {
        if let Some(members) = &self.cgroup {
            let join = format!(
                "echo $$ >{} && exec setpriv --reuid {1} --regid {1} --clear-groups \"$@\"",
                members.display(),
                self.user
            );
            let mut command = self.bare_command("sh");
            command.args(["-c", &join, "sh", program]);
            return command;
        }
        let mut command = self.bare_command(program);
        if self.user != own_user() {
            command.uid(self.user).gid(self.user);
        }
        command
    }

    fn finish(mut command: Command, script: &str) -> Ran {
        command.args(["-s", "KILL", &PATIENCE.as_secs().to_string(), "sh", "-c", script]);
        Ran::new(script, &command.output().unwrap())
    }

    /// A script on the host, in the project, with `holdpen` on its path.
    pub fn sh(&self, script: &str) -> Ran {
        Self::finish(self.command("timeout"), script)
    }

    pub fn as_tester(&self, script: &str) -> Ran {
        Self::finish(self.bare_command("timeout"), script)
    }

    /// Runs `set_up` as root and then `script` as the user, in a mount namespace of their own.
    pub fn with_mounts(&self, set_up: &str, script: &str) -> Ran {
        let become_user = format!("setpriv --reuid {0} --regid {0} --clear-groups", self.user);
        let both = format!("set -e; {set_up}; cd \"$PWD\"; exec {become_user} sh -c {}", quoted(script));
        self.as_tester(&format!("unshare --mount sh -c {}", quoted(&both)))
    }

    /// Runs one command line as the user, with the watch taken out of every sandbox that it starts.
    pub fn unwatched(&self, line: &str) -> Ran {
        if !self.has("unwatched") {
            self.with_program("unwatched", include_str!("unwatched.c"));
        }
        self.as_tester(&format!(
            "./unwatched setpriv --reuid {0} --regid {0} --clear-groups {line}",
            self.user
        ))
    }

    /// The host's line for a script in a one-off sandbox. `$OUT` is spelt out, since no variable enters.
    pub fn run_line(&self, flags: &str, script: &str) -> String {
        format!("holdpen run {flags} -- sh -c {}", self.inner(script))
    }

    pub fn run(&self, flags: &str, script: &str) -> Ran {
        self.sh(&self.run_line(flags, script))
    }

    pub fn exec(&self, id_and_flags: &str, script: &str) -> Ran {
        self.sh(&format!("holdpen exec {id_and_flags} -- sh -c {}", self.inner(script)))
    }

    fn inner(&self, script: &str) -> String {
        let script = script.replace("$OUT", self.outside.to_str().unwrap());
        quoted(&script.replace("$STATE", self.state.to_str().unwrap()))
    }

    /// The script's last command takes the place of the shell, so signals reach it.
    pub fn start(&self, script: &str) -> Background {
        let mut command = self.command("sh");
        command.args(["-c", &format!("exec {script}")]).stdout(Stdio::piped()).stderr(Stdio::piped());
        Background { script: script.into(), child: Some(command.spawn().unwrap()) }
    }

    /// Starts a run that waits before `script` until the file `go` appears, and returns once it waits.
    pub fn start_held(&self, flags: &str, script: &str) -> Background {
        let held = format!(": >ready; until [ -e go ]; do sleep 0.02; done; {script}");
        self.sh("rm -f ready go").ok();
        let background = self.start(&self.run_line(flags, &held));
        self.wait_for("ready");
        background
    }

    #[track_caller]
    pub fn wait_for(&self, file: &str) {
        eventually(&format!("{file} appeared"), || self.has(file));
    }

    /// The project's path in a run.
    pub fn project_inside(&self) -> &str {
        if Wall::chosen() == Wall::Kubernetes { "/sandbox/workspace" } else { self.project.to_str().unwrap() }
    }

    /// Relative to the project.
    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.project.join(path).symlink_metadata().is_ok()
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap().trim_end().to_owned()
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::write(&path, contents).unwrap();
        chown(path, Some(self.user), None).unwrap();
    }

    /// The entries that `holdpen audit` gives with these words.
    pub fn log(&self, words: &str) -> Vec<Value> {
        serde_json::from_value(self.sh(&format!("holdpen audit {words} --json")).ok().json()).unwrap()
    }

    pub fn targets(&self, words: &str) -> Vec<String> {
        self.log(words).iter().map(|entry| entry["target"].as_str().unwrap().to_owned()).collect()
    }

    /// A `sleep` that ends by itself, and that no other case starts.
    pub fn sleeper(&self) -> String {
        let name = self.root.path().file_name().unwrap().as_encoded_bytes();
        format!("sleep 300.{}", name.iter().skip(8).map(u8::to_string).collect::<String>())
    }

    /// How many of them live on the host.
    pub fn sleepers(&self) -> usize {
        let wanted = self.sleeper().replace(' ', "\0") + "\0";
        let lines =
            fs::read_dir("/proc").unwrap().flatten().map(|entry| fs::read(entry.path().join("cmdline")));
        lines.flatten().filter(|line| *line == wanted.as_bytes()).count()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let stop = "for lock in \"$STATE\"/live/*.lock; do [ -e \"$lock\" ] || continue; \
                    holdpen stop \"$(basename \"$lock\" .lock)\"; done";
        self.sh(stop);
        if ["docker", "kubernetes"].contains(&Wall::chosen().backend()) {
            self.sh("for own in \"$STATE\"/sandboxes/*; do holdpen stop \"${own##*/}\"; done");
        }
    }
}

impl Background {
    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        let pid = rustix::process::Pid::from_child(self.child.as_ref().unwrap());
        rustix::process::kill_process(pid, signal).unwrap();
    }

    pub fn finish(mut self) -> Ran {
        Ran::new(&self.script, &self.child.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
