//! The settings of Anthropic's sandbox-runtime, which Claude Code's `sandbox` block shares.

use holdpen_model::Result;
use holdpen_model::policy::Format;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::rules::{Rules, entries, left_out, lost_denial};

const KEYS: [(&str, &[&str]); 2] = [
    ("network", &["allowedDomains", "deniedDomains", "allowUnixSockets", "allowLocalBinding"]),
    ("filesystem", &["allowRead", "denyRead", "allowWrite", "denyWrite"]),
];
/// An unknown key with one of these in its name is taken to close something.
const CLOSING_WORDS: [&str; 4] = ["deny", "denied", "block", "extends"];

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a table with network and filesystem")]
pub struct Settings {
    network: Network,
    filesystem: Files,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    allowed_domains: Vec<String>,
    denied_domains: Vec<String>,
    denied_resolved_addresses: Vec<String>,
    allow_unix_sockets: Vec<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Files {
    allow_read: Vec<String>,
    deny_read: Vec<Denied>,
    allow_write: Vec<String>,
    deny_write: Vec<Denied>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a path, or a table with a path")]
enum Denied {
    Path(String),
    Table { path: String },
}

fn advice(key: &str) -> &'static str {
    match key {
        "network.allowLocalBinding" => {
            "a sandbox may always serve on its own loopback; --publish opens a port to the host"
        }
        "network.allowAllUnixSockets" => "name each socket in network.sockets",
        "network.httpProxyPort" | "network.socksProxyPort" => "holdpen uses the host's HTTPS_PROXY",
        "network.tlsTerminate" => "holdpen never opens TLS",
        "ignoreViolations" => "every refusal is logged",
        "enableWeakerNestedSandbox" => "holdpen takes landlock isolation by itself where it must",
        "credentials" => "each of its files is denied; pass variables with --env",
        "excludedCommands" | "allowUnsandboxedCommands" => "every command runs inside the wall",
        _ => "holdpen has nothing like it",
    }
}

/// Other tools have a `network` and a `filesystem` too, with other keys in them.
pub fn recognises(document: &Value) -> bool {
    let has_own_key = KEYS.iter().any(|(table, keys)| keys.iter().any(|key| !document[table][key].is_null()));
    let is_bare = |(name, table): (&String, &Value)| {
        KEYS.iter().any(|(own, _)| own == name) && table.as_object().is_some_and(Map::is_empty)
    };
    has_own_key || document.as_object().is_some_and(|all| !all.is_empty() && all.iter().all(is_bare))
}

pub fn read(text: &str) -> Result<Rules> {
    Format::Json.parse::<Settings>(text)?.into_rules()
}

impl Settings {
    pub fn into_rules(self) -> Result<Rules> {
        let Self { network, filesystem: files, rest } = self;
        let paths =
            |list: Vec<Denied>| list.into_iter().map(|(Denied::Path(path) | Denied::Table { path })| path);
        let of_credentials =
            rest.get("credentials").and_then(|all| all["files"].as_array()).into_iter().flatten();
        let of_credentials =
            of_credentials.filter_map(|file| file.as_str().or(file["path"].as_str())).map(String::from);
        let mut rules = Rules {
            allow_read: entries("allowRead", files.allow_read).collect(),
            deny_read: entries("denyRead", paths(files.deny_read))
                .chain(entries("credentials", of_credentials))
                .collect(),
            allow_write: entries("allowWrite", files.allow_write).collect(),
            deny_write: entries("denyWrite", paths(files.deny_write)).collect(),
            allowed_hosts: entries("allowedDomains", network.allowed_domains).collect(),
            denied_hosts: entries("deniedDomains", network.denied_domains)
                .chain(entries("deniedResolvedAddresses", network.denied_resolved_addresses))
                .collect(),
            sockets: entries("allowUnixSockets", network.allow_unix_sockets).collect(),
            ..Rules::default()
        };
        for (table, rest) in [("", rest), ("network.", network.rest), ("filesystem.", files.rest)] {
            for (key, value) in rest.iter().filter(|(key, _)| !["enabled", "$schema"].contains(&key.as_str()))
            {
                let key = format!("{table}{key}");
                if closes(&key, value) {
                    return Err(lost_denial(&key, "", "holdpen does not know this key"));
                }
                rules.notes.push(left_out(&key, "", advice(&key)));
            }
        }
        Ok(rules)
    }
}

fn closes(key: &str, value: &Value) -> bool {
    let is_unset =
        matches!(value, Value::Null | Value::Bool(false)) || value.as_array().is_some_and(Vec::is_empty);
    let inner = || value.as_object().into_iter().flatten().any(|(key, value)| closes(key, value));
    !is_unset && (CLOSING_WORDS.iter().any(|word| key.to_lowercase().contains(word)) || inner())
}
