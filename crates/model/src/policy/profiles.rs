//! Ready-made sets of rules, kept as data files: the hosts of a service, or all that a coding agent needs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Format, Host, HostRule};
use crate::{RawPath, Result};

const BUILT_IN: [(&str, &str); 10] = [
    ("aider", include_str!("../../profiles/aider.toml")),
    ("claude-code", include_str!("../../profiles/claude-code.toml")),
    ("codex", include_str!("../../profiles/codex.toml")),
    ("crates", include_str!("../../profiles/crates.toml")),
    ("gemini", include_str!("../../profiles/gemini.toml")),
    ("github", include_str!("../../profiles/github.toml")),
    ("go", include_str!("../../profiles/go.toml")),
    ("npm", include_str!("../../profiles/npm.toml")),
    ("opencode", include_str!("../../profiles/opencode.toml")),
    ("pypi", include_str!("../../profiles/pypi.toml")),
];
const OTHER_NAMES: [(&str, &str); 3] =
    [("claude", "claude-code"), ("codex-cli", "codex"), ("gemini-cli", "gemini")];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table with description, hosts and the like")]
pub struct Profile {
    pub name: String,
    pub description: String,
    pub hosts: Vec<HostRule>,
    /// What `run` starts where no command is given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub program: Vec<String>,
    /// Those that are missing are left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<RawPath>,
    /// The same, but a folder that ends with `/` is made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<RawPath>,
    /// These stay read-only, since the program runs or obeys them outside the sandbox too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub protect: Vec<RawPath>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub snapshot: bool,
}

impl Profile {
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    /// The profile that lists this `HOST` or `HOST:PORT`, and grants nothing but hosts.
    pub fn covering(target: &str) -> Option<&'static str> {
        let (host, port) = Host::parse_with_port(target).ok()?;
        let covers =
            |rule: &HostRule| rule.exact() == Some(&host) && port.is_none_or(|port| rule.port == Some(port));
        let fits = |profile: Self| profile.program.is_empty() && profile.hosts.iter().any(covers);
        Self::built_in_names().find(|name| Self::built_in(name).and_then(Result::ok).is_some_and(fits))
    }

    pub fn built_in(name: &str) -> Option<Result<Self>> {
        let name = OTHER_NAMES.iter().find(|(other, _)| *other == name).map_or(name, |(_, name)| name);
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        Some(Format::Toml.parse(text).map(|profile| Self { name: name.to_owned(), ..profile }))
    }
}
