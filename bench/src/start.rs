//! The time to start and end a sandbox, its record and its full log included.

use anyhow::Result;

use crate::Scene;

const BUBBLEWRAP: &str = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp";

pub fn measure(scene: &Scene) -> Result<()> {
    scene.compare(
        "/bin/true",
        500,
        &["/bin/true"],
        &[("bubblewrap", BUBBLEWRAP), ("holdpen run", "holdpen run --")],
    )
}
