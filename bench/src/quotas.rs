//! How closely the meter holds each limit without a cgroup, and what it costs.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::UnshareFlags;
use serde_json::Value;

use crate::inside::MIB;
use crate::scene::supervisors;
use crate::{Scene, network};

const TRIES: usize = 20;
const IDLE: Duration = Duration::from_secs(10);

/// Root would get a cgroup, so it measures in a mount namespace that hides them.
fn without_cgroups(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let hidden = || {
        if rustix::process::geteuid().is_root() {
            holdpen_sys::process::unshare_namespaces(UnshareFlags::NEWNS)?;
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            mount("none", "/sys/fs/cgroup", "tmpfs", MountFlags::RDONLY, None)?;
        }
        work()
    };
    std::thread::scope(|scope| scope.spawn(hidden).join()).map_err(|_| anyhow!("the benchmark panicked"))?
}

fn run(scene: &Scene, flags: &str, jobs: usize, job: &str) -> Result<Value> {
    let script = format!("for slot in $(seq 0 {}); do ./bench inside {job} & done; wait", jobs - 1);
    Ok(serde_json::from_str(&scene.output(&format!("holdpen run --json {flags} -- sh -c"), &[&script])?)?)
}

pub fn measure(scene: &Scene) -> Result<()> {
    without_cgroups(|| {
        let holder = &run(scene, "--memory 256", 1, "spin 1")?["quotaHeldBy"]["memory"];
        println!("\nThe worst overshoot in {TRIES} tries, by the hogs' own count (held by {holder})");
        let hogs = [
            ("four processes", "--memory 256", 4, "memory", 256, MIB),
            ("four files in /dev/shm", "--memory 256", 4, "shm", 256, MIB),
            ("one large file", "--storage 100", 1, "file", 100, MIB),
            ("many small files", "--storage 100", 1, "files", 100, MIB),
            ("an unlinked file", "--storage 100", 1, "unlinked", 100, MIB),
            ("short children", "--cpu 500", 2, "children", 500, 1000),
        ];
        for (title, flags, jobs, job, limit, unit) in hogs {
            let reached: Vec<u64> =
                (0..TRIES).map(|_| reach(scene, flags, jobs, job)).collect::<Result<_>>()?;
            let worst = (reached.into_iter().max().unwrap_or(0) / unit).cast_signed() - limit;
            println!("  {title:26}{flags:16}{worst:4} {}", if unit == MIB { "MiB" } else { "ms" });
        }
        rates(scene)?;
        idle(scene)
    })
}

/// How far the hogs got, in bytes or in microseconds.
fn reach(scene: &Scene, flags: &str, jobs: usize, job: &str) -> Result<u64> {
    scene.output("sh -c", &["find . -name 'hog*' -delete && head -c 64 /dev/zero >progress"])?;
    let result = run(scene, flags, jobs, &format!("{job} $slot"))?;
    ensure!(result["error"].as_str().is_some_and(|error| error.starts_with("Quota exceeded")), "{result}");
    let progress = fs::read(scene.project.join("progress"))?;
    let noted = progress.as_chunks().0.iter().map(|slot| u64::from_be_bytes(*slot)).sum::<u64>();
    // Children cannot count the cost of their own exit, which the kernel's figure has.
    let by_the_kernel = result["resourceUsage"]["cpuTime"].as_u64().filter(|_| job == "children");
    Ok(noted.max(by_the_kernel.unwrap_or(0) * 1000))
}

fn rates(scene: &Scene) -> Result<()> {
    let seconds =
        |result: Value| result["duration"].as_f64().context("no duration").map(|time| time / 1000.0);
    println!("\nRates");
    for percent in [20, 50, 100] {
        let each = percent * 25;
        let time = seconds(run(scene, &format!("--cpu-percent {percent}"), 2, &format!("spin {each}"))?)?;
        println!("  --cpu-percent {percent:<8}{:8.1}", f64::from(each) * 2.0 / 10.0 / time);
    }
    let port = network::serve()?;
    for rate in [500, 20_000] {
        let flags = format!("--allowed-hosts localhost:{port} --network {rate}");
        let time = seconds(run(scene, &flags, 10, &format!("download {port} {}", rate * 512))?)?;
        println!("  --network {rate:<12}{:8.1}", f64::from(rate) * 5.0 / time);
    }
    Ok(())
}

fn idle(scene: &Scene) -> Result<()> {
    scene.output("holdpen create idle", &[])?;
    scene.output("holdpen exec idle --detach -- sleep 60", &[])?;
    let supervisor = *supervisors(scene)?.first().context("no supervisor")?;
    let nanoseconds = || -> Result<u64> {
        let threads = fs::read_dir(format!("/proc/{supervisor}/task"))?.flatten();
        let times = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        Ok(times.filter_map(|text| text.split(' ').next()?.parse::<u64>().ok()).sum())
    };
    std::thread::sleep(Duration::from_secs(1));
    let before = nanoseconds()?;
    std::thread::sleep(IDLE);
    let share = (nanoseconds()? - before) as f64 / IDLE.as_nanos() as f64;
    println!("\nA sandbox whose command sleeps takes {:.2}% of a core", share * 100.0);
    scene.output("holdpen destroy idle", &[]).map(drop)
}

pub fn measure_build(scene: &Scene) -> Result<()> {
    let build = crate::jobs::cargo(scene)?;
    let sides = [
        ("no limits", "holdpen run --"),
        ("metered", "holdpen run --memory 2g --storage 1g --cpu 1h --"),
        ("bare", ""),
    ];

    without_cgroups(|| scene.compare("cargo build of serde_json", 11, build, &sides))
}
