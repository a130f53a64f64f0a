//! Time and memory at a size, and at ten times that size.

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::scene::{Scene, median};
use crate::server::RpcServer;

/// Makes a scene of this size, and returns the words of holdpen that are measured in it.
type SetUp = fn(&Scene, usize) -> Result<&'static str>;

const CASES: [(&str, usize, SetUp); 5] = [
    ("rules, `run`", 200, rules),
    ("files, `run -- grep -r`", 5000, files),
    ("sandboxes, `list`", 100, |scene, count| sandboxes(scene, count).map(|()| "list")),
    ("sandboxes, `run`", 100, |scene, count| sandboxes(scene, count).map(|()| "run -- /bin/true")),
    ("log entries, `audit verify`", 100_000, entries),
];

pub fn measure(scene: &Scene) -> Result<()> {
    println!("\nAt ten times the size");
    for (name, size, set_up) in CASES {
        let cost = |size| {
            let own = Scene::new(&scene.holdpen)?;
            let words = set_up(&own, size)?;
            let (times, peaks) = (0..7).map(|_| own.cost(words)).collect::<Result<(Vec<_>, Vec<_>)>>()?;
            anyhow::Ok((median(times), median(peaks)))
        };
        let (small, large) = (cost(size)?, cost(size * 10)?);
        println!(
            "  {size:>7} {name:30}{:5.1}x the time, {:4.1}x the memory",
            large.0 / small.0,
            large.1 / small.1
        );
    }
    Ok(())
}

/// Half are denied files that exist, and half are hosts.
fn rules(scene: &Scene, count: usize) -> Result<&'static str> {
    let names = |ending: &str| (0..count / 2).map(|number| format!("n{number}.{ending}")).collect::<Vec<_>>();
    names("key").iter().try_for_each(|name| fs::write(scene.project.join(name), ""))?;
    let policy = json!({ "permissions": { "fileSystem": { "denied": names("key") }, "network": { "allowed": names("test") } } });
    fs::write(scene.project.join("policy.json"), policy.to_string())?;
    Ok("run --policy policy.json -- /bin/true")
}

fn files(scene: &Scene, count: usize) -> Result<&'static str> {
    for number in 0..count {
        let folder = scene.project.join(format!("tree/{}", number / 100));
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(number.to_string()), "text"))?;
    }
    Ok("run --monitor alert -- grep -rc text tree")
}

fn sandboxes(scene: &Scene, count: usize) -> Result<()> {
    let mut server = RpcServer::start(scene, "")?;
    (0..count).try_for_each(|number| {
        server.call_all("create", [json!({ "sessionId": number.to_string() })]).map(drop)
    })?;
    server.finish()
}

fn entries(scene: &Scene, count: usize) -> Result<&'static str> {
    let opens = format!(
        "import os\nfor n in range({count} // 2): os.close(os.open('bench', 0)); os.close(os.open('.', 0))"
    );
    scene.output("holdpen run --monitor off -- /usr/bin/python3 -c", &[&opens]).map(|_| "audit verify")
}
