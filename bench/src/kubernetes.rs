//! Pods on a cluster of one node, which `bench/run` gives it. Volumes are made beforehand.

use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::scene::{Scene, median};
use crate::server::{RpcServer, many, milliseconds};

const STARTS: usize = 5;
const ROUNDS: usize = 100;
const AT_ONCE: usize = 20;
const PLACE: &str = "--backend kubernetes --image holdpen-test:1 --storage-class bench";
const PROVISION: &str = include_str!("../../crates/cli/tests/cases/support/provision.sh");

pub fn measure(scene: &Scene) -> Result<()> {
    for number in 0..STARTS * 2 + 1 + AT_ONCE {
        let folder = scene.project.join(number.to_string());
        std::fs::create_dir(&folder)?;
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777))?;
        scene.output("sh -c", &[PROVISION, "sh", &folder.to_string_lossy(), "bench"])?;
    }
    let from_an_image = format!("--engine-image holdpen:{}", env!("CARGO_PKG_VERSION"));
    println!("\nFrom `create` to the first result, {STARTS} rounds");
    for (name, flags) in [("the engine is sent", ""), ("--engine-image", &from_an_image)] {
        let once = |_| {
            let time = milliseconds(|| {
                scene.output(&format!("holdpen create box {PLACE} {flags}"), &[])?;
                scene.output("holdpen exec box -- /bin/true", &[])
            });
            scene.output("holdpen destroy box", &[]).and(time)
        };
        println!("  {name:28}{:9.0} ms", median((0..STARTS).map(once).collect::<Result<_>>()?));
    }
    warm(scene)?;
    let mut server = RpcServer::start(scene, &format!("{PLACE} {from_an_image}"))?;
    let measured = many(scene, &mut server, AT_ONCE).and_then(|()| {
        server.call_all("destroy", (0..AT_ONCE).map(|number| json!({ "sessionId": number.to_string() })))
    });
    server.finish()?;
    measured.map(drop)
}

fn warm(scene: &Scene) -> Result<()> {
    scene.output(&format!("holdpen create box {PLACE}"), &[])?;
    let info: Value = serde_json::from_str(&scene.output("holdpen info box --json", &[])?)?;
    let peer = format!("kubectl exec {} --container sandbox --", info["podName"].as_str().context("no pod")?);
    scene.compare_warm(ROUNDS, &[("kubectl exec", peer), ("holdpen exec", "holdpen exec box --".into())])?;
    scene.output("holdpen destroy box", &[]).map(drop)
}
