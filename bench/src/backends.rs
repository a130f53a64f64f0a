//! A new sandbox, and a command in a live one, under each backend. `bench/run` gives it a Docker daemon.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};

use crate::scene::Scene;

const ROUNDS: usize = 100;
const PLACES: [(&str, &str); 6] = [
    ("namespaces", "--isolation namespaces"),
    ("landlock", "--isolation landlock"),
    ("none", "--backend none"),
    ("firejail", "--backend firejail"),
    ("wsl", "--backend wsl"),
    ("docker", "--backend docker --image holdpen-test:1"),
];

pub fn measure(scene: &Scene) -> Result<()> {
    let stand_in = scene.programs.join("wsl.exe");
    std::fs::write(
        &stand_in,
        include_str!("../../crates/cli/tests/cases/support/wsl.sh").replace("@DISTRIBUTIONS@", "Ubuntu"),
    )?;
    std::fs::set_permissions(stand_in, PermissionsExt::from_mode(0o755))?;
    let runs = PLACES.map(|(name, flags)| (name, format!("holdpen run {flags} --")));
    let peers = [
        ("docker run", "docker run --rm --network none holdpen-test:1"),
        ("firejail alone", "firejail --quiet --noprofile"),
    ];
    let sides: Vec<(&str, &str)> =
        runs.iter().map(|(name, line)| (*name, line.as_str())).chain(peers).collect();
    scene.compare("run -- /bin/true", 20, &["/bin/true"], &sides)?;
    let measured = warm(scene);
    PLACES.iter().try_for_each(|(name, _)| scene.output("holdpen destroy", &[name]).map(drop)).and(measured)
}

fn warm(scene: &Scene) -> Result<()> {
    for (name, flags) in PLACES {
        scene.output(&format!("holdpen create {name} {flags}"), &[])?;
    }
    let info: serde_json::Value = serde_json::from_str(&scene.output("holdpen info docker --json", &[])?)?;
    let peer =
        ("docker exec", format!("docker exec {}", info["containerId"].as_str().context("no container")?));
    let sides: Vec<(&str, String)> =
        [peer].into_iter().chain(PLACES.map(|(name, _)| (name, format!("holdpen exec {name} --")))).collect();
    scene.compare_warm(ROUNDS, &sides)
}
