//! Usage: `holdpen-bench HOLDPEN [NAME…]`. Each ratio comes from one run, with its sides taking turns.

mod log;
mod scene;
mod start;
mod watch;

use anyhow::{Context, Result, ensure};

use scene::Scene;

type Benchmark = fn(&Scene) -> Result<()>;

const ALL: [(&str, Benchmark); 3] =
    [("start", start::measure), ("watch", watch::measure), ("log", log::measure)];

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1);
    let holdpen = words.next().context("name the holdpen binary, or use bench/run")?;
    let chosen: Vec<String> = words.collect();
    let names = ALL.map(|(name, _)| name);
    ensure!(chosen.iter().all(|name| names.contains(&name.as_str())), "choose from {}", names.join(", "));
    for (name, measure) in ALL {
        if chosen.is_empty() || chosen.iter().any(|one| one == name) {
            measure(&Scene::new(holdpen.as_ref())?).context(name)?;
        }
    }
    Ok(())
}
