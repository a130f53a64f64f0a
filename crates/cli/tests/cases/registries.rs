//! Real installs, through whatever registries this machine is set up for.

use crate::support::World;
use crate::support::registries::exports;

fn needs_its_profile(w: &World, profile: &str, install: &str) {
    let exports = exports(w) + "PATH=~/.cargo/bin:$PATH; ";
    let run = |flags: &str| w.sh(&format!("{exports}{}", w.run_line(flags, install)));
    run("").fails().says("Network blocked: host not allowed: ").says(&format!("--profile {profile}"));
    run(&format!("--profile {profile}")).ok().lacks("holdpen:");
}

cases! {
    fn npm_installs_lodash(w) {
        w.write("package.json", "{}");
        needs_its_profile(w, "npm", "npm install lodash");
        assert!(w.has("node_modules/lodash/package.json"));
    }

    fn pip_installs_flask(w) {
        w.sh("python3 -m venv venv").ok();
        needs_its_profile(w, "pypi", "venv/bin/pip install flask");
        assert!(w.has("venv/bin/flask"));
    }

    fn cargo_fetches_a_crate(w) {
        w.with_rustup();
        w.write("Cargo.toml", "[package]\nname = 'a'\nedition = '2021'\n[lib]\npath = 'a.rs'\n[dependencies]\nitoa = '1'\n");
        needs_its_profile(w, "crates", "cargo fetch && ls ~/.cargo/registry/cache/*/itoa-*");
    }
}
