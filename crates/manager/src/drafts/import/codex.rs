//! Codex's `config.toml`: its `sandbox_mode`, or else the table of `permissions` that it chooses.

use std::collections::BTreeMap;

use holdpen_model::policy::{Folders, Format};
use holdpen_model::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use super::rules::{Entry, Rules, entries, left_out, lost_denial};

const KEYS: &str = "sandbox_mode sandbox_workspace_write default_permissions approval_policy model model_provider model_providers mcp_servers projects";
/// Codex keeps these read-only in each writable folder.
const READ_ONLY: [&str; 3] = [".git", ".codex", ".agents"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    sandbox_mode: Option<String>,
    sandbox_workspace_write: Workspace,
    default_permissions: Option<String>,
    permissions: BTreeMap<String, Permissions>,
    profile: Option<String>,
    profiles: BTreeMap<String, Config>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Workspace {
    writable_roots: Vec<String>,
    network_access: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Permissions {
    extends: Option<String>,
    workspace_roots: BTreeMap<String, bool>,
    filesystem: BTreeMap<String, Value>,
    network: Network,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Network {
    enabled: Option<bool>,
    mode: Option<String>,
    domains: BTreeMap<String, String>,
}

pub fn recognises(document: &Value) -> bool {
    KEYS.split(' ').any(|key| !document[key].is_null())
}

pub fn read(text: &str, folders: &Folders) -> Result<Rules> {
    let (mut config, mut rules): (Config, _) =
        (Format::Toml.parse(text)?, Rules { profile: Some("codex"), ..Rules::default() });
    let chosen = config.profile.as_ref().and_then(|name| config.profiles.remove(name)).unwrap_or_default();
    let mode = chosen.sandbox_mode.or(config.sandbox_mode);
    match chosen.default_permissions.or(config.default_permissions) {
        Some(_) if mode.is_some() => {
            return Err(Error::invalid("it has both sandbox_mode and default_permissions; keep one"));
        }
        Some(name) => take_permissions(&name, config.permissions, &mut rules)?,
        None => take_mode(mode.as_deref(), config.sandbox_workspace_write, &mut rules)?,
    }
    for root in rules.allow_write.iter().filter(|_| mode.as_deref() != Some("danger-full-access")) {
        let inner = READ_ONLY.map(|name| format!("{}/{name}", root.text.trim_end_matches('/')));
        let is_closed = |path: &String| {
            folders.absolute(path.as_ref()).is_ok_and(|path| path.exists())
                && rules.allow_write.iter().all(|own| own.text != *path)
        };
        rules.deny_write.extend(entries("as in Codex", inner.into_iter().filter(is_closed)));
    }
    if rules.deny_write.iter().any(|entry| entry.text == "./.git") {
        rules
            .notes
            .push("As in Codex, .git is read-only. To let a command commit, take out its line.".into());
    }
    Ok(rules)
}

fn take_mode(mode: Option<&str>, workspace: Workspace, rules: &mut Rules) -> Result<()> {
    let project = || entries("sandbox_mode", [".".to_owned()]);
    let any_host = |key| entries(key, ["*".to_owned()]);
    match mode {
        None => rules.notes.push("It has no sandbox_mode, so this is Codex's strictest, read-only.".into()),
        Some("read-only") => {}
        Some("workspace-write") => {
            rules.allow_write.extend(project().chain(entries("writable_roots", workspace.writable_roots)));
            rules.allowed_hosts.extend(any_host("network_access").filter(|_| workspace.network_access));
        }
        Some("danger-full-access") => {
            rules.allow_write.extend(project());
            rules.allowed_hosts.extend(any_host("sandbox_mode"));
            rules.notes.push("Stricter: danger-full-access has no wall at all. This opens the project and every public host.".into());
        }
        Some(other) => return Err(lost_denial("sandbox_mode", other, "holdpen does not know this mode")),
    }
    rules.allow_read.extend(project().filter(|_| rules.allow_write.is_empty()));
    Ok(())
}

/// The named table and those that it extends, the weakest first, after the built-in one that they rest on.
fn chain(name: &str, mut all: BTreeMap<String, Permissions>) -> Result<(Option<String>, Vec<Permissions>)> {
    let (mut next, mut tables) = (Some(name.to_owned()), Vec::new());
    while let Some(name) = next.take_if(|name| !name.starts_with(':')) {
        let table = all.remove(&name);
        let mut table = table.ok_or_else(|| {
            Error::invalid(format!("it has no [permissions.{name}], or that extends itself; correct it"))
        })?;
        next = table.extends.take();
        tables.insert(0, table);
    }
    Ok((next, tables))
}

fn take_permissions(name: &str, all: BTreeMap<String, Permissions>, rules: &mut Rules) -> Result<()> {
    let (base, tables) = chain(name, all)?;
    let roots: BTreeMap<&String, &bool> = tables.iter().flat_map(|table| &table.workspace_roots).collect();
    let roots: Vec<&str> =
        roots.into_iter().filter(|(_, is_on)| **is_on).map(|(root, _)| root.as_str()).chain(["."]).collect();
    let mut access = BTreeMap::new();
    let mut set = |outer: &str, inner: &str, word: &str| {
        let is_of_roots = [":workspace_roots", ":project_roots"].contains(&outer);
        for outer in if is_of_roots { roots.clone() } else { vec![outer] } {
            access.insert(
                if inner == "." { outer.into() } else { format!("{outer}/{inner}") },
                word.to_owned(),
            );
        }
    };
    match base.as_deref() {
        Some(":workspace" | ":danger-full-access") => set(":workspace_roots", ".", "write"),
        Some(":read-only") => set(":workspace_roots", ".", "read"),
        Some(other) => return Err(lost_denial("permissions", other, "holdpen does not know it")),
        None => {}
    }
    for (outer, value) in tables.iter().flat_map(|table| &table.filesystem) {
        match value {
            Value::Object(inner) => {
                inner.iter().for_each(|(inner, word)| set(outer, inner, word.as_str().unwrap_or_default()))
            }
            Value::String(word) => set(outer, ".", word),
            _ => {}
        }
    }
    for (path, word) in access {
        let list = match word.as_str() {
            // The runtime is always readable, temporary folders are private, and all else starts closed.
            _ if [":minimal", ":tmpdir", ":slash_tmp"].contains(&&*path)
                || (path == ":root" && word != "write") =>
            {
                continue;
            }
            "read" | "write" if path.starts_with(':') => {
                rules.notes.push(left_out("filesystem", &path, "name the folders that are needed"));
                continue;
            }
            "read" if path.contains(['*', '?', '[']) => &mut rules.deny_write,
            "read" => &mut rules.allow_read,
            "write" => &mut rules.allow_write,
            "deny" | "none" if !path.starts_with(':') => &mut rules.deny_read,
            _ => {
                return Err(lost_denial(
                    "filesystem",
                    &path,
                    "holdpen does not know this place or this access",
                ));
            }
        };
        list.push(Entry { key: "filesystem".into(), text: path });
    }
    take_network(tables.into_iter().map(|table| table.network), rules);
    Ok(())
}

fn take_network(tables: impl Iterator<Item = Network>, rules: &mut Rules) {
    let mut network = Network::default();
    for Network { enabled, mode, domains } in tables {
        (network.enabled, network.mode) = (enabled.or(network.enabled), mode.or(network.mode));
        network.domains.extend(domains);
    }
    let is_limited = network.mode.is_some_and(|mode| mode != "full");
    match network.enabled {
        Some(true) if is_limited => {
            rules.notes.push(left_out("network", "", "its mode allows only some requests to each host"))
        }
        Some(true) if network.domains.is_empty() => {
            rules.notes.push(left_out("network.enabled", "", "it names no host; add those that are needed"))
        }
        _ => {}
    }
    for (pattern, word) in network.domains {
        // `**.` also takes in the name itself.
        let hosts = pattern
            .strip_prefix("**.")
            .map_or_else(|| vec![pattern.clone()], |name| vec![name.into(), format!("*.{name}")]);
        match word.as_str() {
            "allow" if network.enabled == Some(true) && !is_limited => {
                rules.allowed_hosts.extend(entries("domains", hosts))
            }
            "allow" => {}
            _ => rules.denied_hosts.extend(entries("domains", hosts)),
        }
    }
}
