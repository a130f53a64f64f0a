//! The headline table: each job under holdpen, with its peers beside it.

use anyhow::Result;
use serde_json::json;

use crate::scene::{Scene, median};
use crate::server::{RpcServer, memory_of_each, milliseconds};
use crate::{jobs, scene};

const SIDES: [(&str, &str); 6] = [
    ("bare", ""),
    ("holdpen", "holdpen run --"),
    ("changes", "holdpen run --audit changes --"),
    (
        "bubblewrap",
        "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind {project} {project}",
    ),
    ("firejail", "firejail --quiet --noprofile --writable-var --keep-var-tmp"),
    ("strace -f", "strace -f --seccomp-bpf -e trace=%file -o /dev/null"),
];

type SetUp = fn(&Scene) -> Result<&'static [&'static str]>;

/// Each with its rounds.
const JOBS: [(&str, usize, SetUp); 6] = [
    ("/bin/true", 400, |_| Ok(&["/bin/true"])),
    ("grep -r, 8,000 files", 21, jobs::grep),
    ("300 processes", 21, jobs::processes),
    ("cargo build", 5, jobs::cargo),
    ("npm install", 7, jobs::npm),
    ("pytest", 7, jobs::pytest),
];

pub fn measure(scene: &Scene) -> Result<()> {
    println!(
        "\n{:22}{:>12}{}",
        "Against bare",
        "bare",
        SIDES[1..].iter().map(|(name, _)| format!("{name:>12}")).collect::<String>()
    );
    for (name, rounds, set_up) in JOBS {
        let own = Scene::new(&scene.holdpen)?;
        let (job, project) = (set_up(&own)?, own.project.to_string_lossy());
        let prefixes = SIDES.map(|(_, prefix)| prefix.replace("{project}", &project));
        let times = own.race(rounds, job, &prefixes.each_ref().map(String::as_str))?;
        let times: Vec<f64> = times.iter().map(|times| scene::middle(times)).collect();
        let ratios: String = times[1..].iter().map(|time| format!("{:11.2}x", time / times[0])).collect();
        println!("{name:22}{:9.2} ms{ratios}", times[0]);
        if job == ["/bin/true"] {
            println!("{:22}{:9.2} ms{:11.2}x", "  against bubblewrap", times[3], times[1] / times[3]);
            warm(scene)?;
        }
    }
    Ok(())
}

pub fn measure_monitor(scene: &Scene) -> Result<()> {
    let sides =
        [("monitor off", "holdpen run --monitor off --"), ("monitor on", "holdpen run --monitor suspend --")];
    JOBS[1..3].iter().try_for_each(|(name, _, set_up)| scene.compare(name, 101, set_up(scene)?, &sides))
}

fn warm(scene: &Scene) -> Result<()> {
    let mut server = RpcServer::start(scene, "")?;
    server.call_all("create", [json!({ "sessionId": "one", "temporary": true })])?;
    let (mut bare, mut inside) = (Vec::new(), Vec::new());
    for _ in 0..500 {
        bare.push(milliseconds(|| scene.output("/bin/true", &[]))?);
        inside.push(milliseconds(|| {
            server.call_all("execute", [json!({ "sessionId": "one", "command": "/bin/true" })])
        })?);
    }
    let (bare, inside) = (median(bare), median(inside));
    println!("{:22}{bare:9.2} ms{:11.2}x", "warm sandbox:execute", inside / bare);
    // Alone, it bears most of the program's own pages.
    println!("{:34}{:8.1} MiB", "an idle live sandbox, alone", memory_of_each(scene, 1)?);
    server.call_all(
        "create",
        (1..10).map(|name| json!({ "sessionId": name.to_string(), "temporary": true })),
    )?;
    server.call_all(
        "execute",
        (1..10).map(|name| json!({ "sessionId": name.to_string(), "command": "/bin/true" })),
    )?;
    println!("{:34}{:8.1} MiB", "  each of ten", memory_of_each(scene, 10)?);
    server.finish()
}
