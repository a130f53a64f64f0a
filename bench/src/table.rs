//! Each job under holdpen, with its peers beside it.

use anyhow::Result;

use crate::jobs::{self, SetUp};
use crate::scene::{Scene, middle};

/// Each with its rounds.
const JOBS: [(&str, usize, SetUp); 4] = [
    ("grep -r, 8,000 files", 11, jobs::grep),
    ("cargo build", 3, jobs::cargo),
    ("npm install", 5, jobs::npm),
    ("pytest", 7, jobs::pytest),
];

pub fn measure(scene: &Scene) -> Result<()> {
    let names = ["bare", "namespaces", "landlock", "changes", "bubblewrap", "firejail", "strace -f"];
    println!("\n{:22}{}", "Against bare", names.map(|name| format!("{name:>12}")).concat());
    for (name, rounds, set_up) in JOBS {
        let own = Scene::new(&scene.holdpen)?;
        let prefixes = [
            "",
            "holdpen run --isolation namespaces --",
            "holdpen run --isolation landlock --",
            "holdpen run --audit changes --",
            &jobs::bubblewrap(&own),
            "firejail --quiet --noprofile --writable-var --keep-var-tmp",
            "strace -f --seccomp-bpf -e trace=%file -o /dev/null",
        ];
        let times: Vec<f64> =
            own.race(rounds, set_up(&own)?, &prefixes)?.iter().map(|times| middle(times)).collect();
        let ratios: String = times[1..].iter().map(|time| format!("{:11.2}x", time / times[0])).collect();
        println!("{name:22}{:9.2} ms{ratios}", times[0]);
    }
    Ok(())
}

pub fn measure_monitor(scene: &Scene) -> Result<()> {
    let sides =
        [("monitor off", "holdpen run --monitor off --"), ("monitor on", "holdpen run --monitor suspend --")];
    let jobs: [(&str, SetUp); 2] = [("grep -r", jobs::grep), ("300 processes", jobs::processes)];
    jobs.iter().try_for_each(|(name, set_up)| scene.compare(name, 51, set_up(scene)?, &sides))
}
