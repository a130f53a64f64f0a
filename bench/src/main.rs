//! Usage: `holdpen-bench HOLDPEN [NAME…]`. Each ratio comes from one run, with its sides taking turns.

mod apps;
mod backends;
mod floor;
mod growth;
mod inside;
mod jobs;
mod kubernetes;
mod log;
mod network;
mod quotas;
mod report;
mod scene;
mod secrets;
mod server;
mod snapshots;
mod soak;
mod speed;
mod table;
mod tls_client;
mod years;

use anyhow::{Context, Result, ensure};

use scene::Scene;

type Benchmark = fn(&Scene) -> Result<()>;

const ALL: [(&str, Benchmark); 21] = [
    ("speed", speed::measure),
    ("start", speed::measure_start),
    ("console", report::measure_console),
    ("e2b", apps::measure_e2b),
    ("apps", apps::measure),
    ("day", years::measure_day),
    ("retention", years::measure_retention),
    ("soak", soak::measure),
    ("kubernetes", kubernetes::measure),
    ("snapshots", snapshots::measure),
    ("backends", backends::measure),
    ("table", table::measure),
    ("growth", growth::measure),
    ("monitor", table::measure_monitor),
    ("server", server::measure),
    ("log", log::measure),
    ("report", report::measure),
    ("network", network::measure),
    ("secrets", secrets::measure),
    ("quotas", quotas::measure),
    ("build", quotas::measure_build),
];

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1);
    let holdpen = words.next().context("name the holdpen binary, or use bench/run")?;
    let chosen: Vec<String> = words.collect();
    if let ("inside", [job, numbers @ ..]) = (holdpen.as_str(), &chosen[..]) {
        return inside::main(job, &numbers.iter().map(|word| word.parse()).collect::<Result<Vec<_>, _>>()?);
    }
    if holdpen == "floor" {
        std::process::exit(floor::main(&chosen)?);
    }
    let names = ALL.map(|(name, _)| name);
    ensure!(chosen.iter().all(|name| names.contains(&name.as_str())), "choose from {}", names.join(", "));
    for (name, measure) in ALL {
        // The first needs a cluster, whose network leads nowhere, and the second is a part of `speed`.
        if (chosen.is_empty() && !["kubernetes", "start"].contains(&name))
            || chosen.iter().any(|one| one == name)
        {
            measure(&Scene::new(holdpen.as_ref())?).context(name)?;
        }
    }
    Ok(())
}
