//! What apps meet: files, terminals and cells through the Python SDK, and sandboxes through E2B's.

use anyhow::Result;

use crate::scene::Scene;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub fn measure(scene: &Scene) -> Result<()> {
    under_each_isolation(scene, "/usr/bin/python3", "apps.py")
}

pub fn measure_e2b(scene: &Scene) -> Result<()> {
    scene.output("/usr/bin/python3 -m venv sdk", &[])?;
    scene.output("env sdk/bin/pip install --quiet e2b==2.68.0", &[])?;
    under_each_isolation(scene, "sdk/bin/python", "e2b_api.py")
}

fn under_each_isolation(scene: &Scene, python: &str, program: &str) -> Result<()> {
    let (sdk, program) = (format!("PYTHONPATH={ROOT}/sdk/python"), format!("{ROOT}/bench/{program}"));
    let holdpen = scene.holdpen.to_string_lossy();
    for isolation in ["namespaces", "landlock"] {
        let job = [&sdk, python, "-B", &program, &holdpen, isolation];
        print!("\n{}", scene.output("env", &job)?);
    }
    Ok(())
}
