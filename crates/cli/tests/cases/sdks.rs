//! The SDKs' own tests, with this binary. `scripts/test` installs what they need.

use crate::support::World;
use crate::support::registries::exports;

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// An ordinary user may not be able to reach the repository.
pub fn bring(w: &World, path: &str) {
    w.as_tester(&format!("cp -al {REPOSITORY}/{path} . 2>/dev/null || cp -a {REPOSITORY}/{path} .")).ok();
}

pub fn typescript(w: &World, file: &str) {
    bring(w, "sdk");
    w.sh(&format!("{} node sdk/typescript/test/{file}.test.js", exports(w)))
        .ok()
        .says("# fail 0")
        .lacks("# pass 0");
}

cases! {
    fn typescript_passes_the_shared_suite(w) {
        typescript(w, "suite");
    }

    fn typescript_streams_approves_and_cleans_up(w) {
        typescript(w, "sandbox");
    }

    fn the_replaced_channels_work_as_written(w) {
        typescript(w, "channels");
    }

    fn the_official_mcp_client_calls_the_tools(w) {
        typescript(w, "mcp");
    }

    fn python_passes_the_shared_suite_and_its_own(w) {
        bring(w, "sdk");
        bring(w, "target/python-tools/lib/*/site-packages/websockets");
        w.sh("export PYTHONPATH=$PWD; cd sdk/python && python3 -B -m unittest").ok().says("Ran 5 tests");
    }
}
