//! The registries that this machine is set up for.

use std::process::Command;

use super::{World, quoted};

const SETTINGS: [&str; 7] =
    ["CERT", "CA_BUNDLE", "CAINFO", "_PROXY", "_REGISTRY", "INDEX_URL", "TRUSTED_HOST"];

/// Gives the world's user the tester's certificates, proxy and registries.
pub fn exports(w: &World) -> String {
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
