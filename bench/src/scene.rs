//! A project and a state folder to measure in, and the way that commands are timed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};
use tempfile::TempDir;

pub struct Scene {
    pub holdpen: PathBuf,
    pub project: PathBuf,
    pub state: PathBuf,
    /// For a stand-in of `wsl.exe`, which then comes first on `PATH`.
    pub programs: PathBuf,
    /// The home folder of the ordinary user whose scene it is.
    home: Option<PathBuf>,
    root: TempDir,
}

/// It needs no account.
const ORDINARY_USER: u32 = 4242;

fn succeed(mut command: Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

impl Scene {
    pub fn new(holdpen: &Path) -> Result<Self> {
        // On a real disk, as a user's state is.
        let root = tempfile::Builder::new().prefix("holdpen-bench-").tempdir_in("/var/tmp")?;
        let (project, state) = (root.path().join("project"), root.path().join("state"));
        let programs = root.path().join("programs");
        [&project, &programs].into_iter().try_for_each(fs::create_dir)?;
        fs::copy(std::env::current_exe()?, project.join("bench"))?;
        Ok(Self { holdpen: holdpen.canonicalize()?, project, state, programs, home: None, root })
    }

    /// One that `fill` prepares, and that an ordinary user then gets, with copies of both programs.
    pub fn for_a_user(holdpen: &Path, fill: impl FnOnce(&Self) -> Result<()>) -> Result<Self> {
        let scene = Self::new(holdpen)?;
        let (home, holdpen) = (scene.root.path().join("home"), scene.programs.join("holdpen"));
        fs::create_dir(&home)?;
        fs::copy(&scene.holdpen, &holdpen)?;
        fs::copy(scene.project.join("bench"), scene.programs.join("bench"))?;
        fill(&scene)?;
        if geteuid().is_root() {
            let owner = format!("{ORDINARY_USER}:{ORDINARY_USER}");
            scene.output("chown -R", &[&owner, &scene.root.path().to_string_lossy()])?;
        }
        // Writing all that back would otherwise take a core from the first rounds.
        rustix::fs::syncfs(fs::File::open(&scene.project)?)?;
        Ok(Self { home: Some(home), holdpen, ..scene })
    }

    /// On a thread that has given up root, so that starting a program takes no more steps than a user's shell needs.
    pub fn as_its_user<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let step_down = || {
            if self.home.is_some() && geteuid().is_root() {
                set_thread_groups(&[])?;
                set_thread_gid(Gid::from_raw(ORDINARY_USER))?;
                set_thread_uid(Uid::from_raw(ORDINARY_USER))?;
            }
            work()
        };
        std::thread::scope(|scope| scope.spawn(step_down).join())
            .unwrap_or_else(|_| bail!("a thread has panicked"))
    }

    /// `prefix` is split at spaces, and may start with `holdpen`.
    pub fn command(&self, prefix: &str, job: &[&str]) -> Command {
        let mut words = prefix.split_whitespace().chain(job.iter().copied());
        let program = words.next().unwrap_or_default();
        let mut command = Command::new(if program == "holdpen" { &self.holdpen } else { Path::new(program) });
        command.args(words).current_dir(&self.project).env("HOLDPEN_HOME", &self.state).stdin(Stdio::null());
        // Cargo sets this for the benchmark itself, and it would slow every program's start.
        command.env_remove("LD_LIBRARY_PATH");
        if let Some(home) = &self.home {
            command.env_remove("RUSTUP_HOME").env("HOME", home).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        }
        if self.programs.join("wsl.exe").exists() {
            command.env(
                "PATH",
                format!("{}:{}", self.programs.display(), std::env::var("PATH").unwrap_or_default()),
            );
        }
        command
    }

    pub fn output(&self, prefix: &str, job: &[&str]) -> Result<String> {
        succeed(self.command(prefix, job))
    }

    /// The sorted times of one job under each prefix.
    pub fn race(&self, rounds: usize, job: &[&str], prefixes: &[&str]) -> Result<Vec<Vec<Duration>>> {
        let mut times = vec![Vec::new(); prefixes.len()];
        for round in 0..=rounds {
            for turn in 0..prefixes.len() {
                // Nobody always follows the same neighbour, and pays for the kernel's tidying after it.
                let index = if round % 2 == 0 { turn } else { (prefixes.len() - turn) % prefixes.len() };
                let mut command = self.command(prefixes[index], job);
                // Nor does one side tidy another's database.
                command.env("HOLDPEN_HOME", self.state.with_extension(index.to_string()));
                let start = Instant::now();
                succeed(command)?;
                times[index].extend((round > 0).then(|| start.elapsed()));
            }
        }
        times.iter_mut().for_each(|one| one.sort());
        Ok(times)
    }

    /// Prints each side's median, and its ratio to the first.
    pub fn compare(&self, title: &str, rounds: usize, job: &[&str], sides: &[(&str, &str)]) -> Result<()> {
        let times = self.race(rounds, job, &sides.iter().map(|(_, prefix)| *prefix).collect::<Vec<_>>())?;
        println!("\n{title}, {rounds} rounds");
        let median = middle;
        let mean = |times: &[Duration]| times.iter().sum::<Duration>().as_secs_f64();
        for ((name, _), own) in sides.iter().zip(&times) {
            let (by_median, by_mean) = (median(own) / median(&times[0]), mean(own) / mean(&times[0]));
            println!("  {name:28}{:9.2} ms {by_median:6.2}x   (by the mean {by_mean:.2}x)", median(own));
        }
        Ok(())
    }

    /// Prints how much faster than the first each side runs `/bin/true` in a live sandbox.
    pub fn compare_warm(&self, rounds: usize, sides: &[(&str, String)]) -> Result<()> {
        let mut times = vec![Vec::new(); sides.len()];
        for _ in 0..rounds {
            for ((_, line), own) in sides.iter().zip(&mut times) {
                let start = Instant::now();
                self.output(line, &["/bin/true"])?;
                own.push(start.elapsed().as_secs_f64() * 1000.0);
            }
        }
        println!("\nexec -- /bin/true in a live sandbox, {rounds} rounds");
        let medians: Vec<f64> = times.into_iter().map(median).collect();
        for ((name, _), own) in sides.iter().zip(&medians) {
            println!("  {name:28}{own:9.2} ms {:6.1}x as fast", medians[0] / own);
        }
        Ok(())
    }

    /// Runs holdpen, and returns the seconds that it took and its peak memory in MiB.
    pub fn cost(&self, words: &str) -> Result<(f64, f64)> {
        let report = self.root.path().join("peak");
        let timed = format!("/usr/bin/time -f %M -o {} {} {words}", report.display(), self.holdpen.display());
        let start = Instant::now();
        self.output(&timed, &[])?;
        Ok((start.elapsed().as_secs_f64(), fs::read_to_string(report)?.trim().parse::<f64>()? / 1024.0))
    }
}

/// Of sorted times, in milliseconds.
pub fn middle(times: &[Duration]) -> f64 {
    times[times.len() / 2].as_secs_f64() * 1000.0
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// In MiB. A page that several processes share is split among them.
pub fn proportional_memory(pid: u32) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let line = text.lines().find_map(|line| line.strip_prefix("Pss:")).unwrap_or_default();
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// The processes that keep the scene's live sandboxes.
pub fn supervisors(scene: &Scene) -> Result<Vec<u32>> {
    let home = holdpen_store::StateHome::at(&scene.state)?;
    let owner = |id: &String| {
        let socket = home.with_socket(id, |path| std::os::unix::net::UnixStream::connect(path))?;
        Ok(rustix::net::sockopt::socket_peercred(socket)?.pid.as_raw_pid().cast_unsigned())
    };
    home.leased_ids().iter().map(owner).collect()
}
