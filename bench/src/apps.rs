//! Files, terminals and cells, through the Python SDK.

use anyhow::Result;

use crate::scene::Scene;

pub fn measure(scene: &Scene) -> Result<()> {
    let (root, holdpen) = (concat!(env!("CARGO_MANIFEST_DIR"), "/.."), scene.holdpen.to_string_lossy());
    let (sdk, program) = (format!("PYTHONPATH={root}/sdk/python"), format!("{root}/bench/apps.py"));
    for isolation in ["namespaces", "landlock"] {
        print!(
            "\n{}",
            scene.output("env", &[&sdk, "/usr/bin/python3", "-B", &program, &holdpen, isolation])?
        );
    }
    Ok(())
}
