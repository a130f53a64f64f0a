//! Real installs, through whatever registries this machine is set up for.

use std::process::Command;

use crate::support::{World, quoted};

const SETTINGS: [&str; 7] =
    ["CERT", "CA_BUNDLE", "CAINFO", "_PROXY", "_REGISTRY", "INDEX_URL", "TRUSTED_HOST"];

/// Gives the world's user the tester's certificates, proxy and registries.
fn exports(w: &World) -> String {
    let ask = |line: &str| {
        String::from_utf8(Command::new("sh").args(["-c", line]).output().unwrap().stdout).unwrap()
    };
    let told = [
        ("NPM_CONFIG_REGISTRY".to_owned(), ask("npm config get registry")),
        ("PIP_INDEX_URL".to_owned(), ask("python3 -m pip config get global.index-url")),
    ];
    w.sh("mkdir -p ~/.cargo").ok();
    w.write("../.cargo/config.toml", ask(concat!("cat ", env!("CARGO_HOME"), "/config.toml")));
    let own =
        std::env::vars().filter(|(name, _)| SETTINGS.iter().any(|part| name.to_uppercase().contains(part)));
    let set = told.into_iter().chain(own).filter(|(_, value)| !value.trim().is_empty());
    set.map(|(name, value)| format!("export {name}={}; ", quoted(value.trim()))).collect()
}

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
