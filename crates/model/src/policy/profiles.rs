//! Ready-made sets of rules, kept as data files: the hosts of a service, or all that a coding agent needs.

use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{ApiKey, Format, Host, HostRule, Login, PermissionsLayer, QuotaLayer};
use crate::{RawPath, Result};

const BUILT_IN: [(&str, &str); 19] = [
    ("aider", include_str!("../../profiles/aider.toml")),
    ("claude-code", include_str!("../../profiles/claude-code.toml")),
    ("codex", include_str!("../../profiles/codex.toml")),
    ("conda", include_str!("../../profiles/conda.toml")),
    ("crates", include_str!("../../profiles/crates.toml")),
    ("crates:read", include_str!("../../profiles/crates-read.toml")),
    ("gemini", include_str!("../../profiles/gemini.toml")),
    ("github", include_str!("../../profiles/github.toml")),
    ("github:read", include_str!("../../profiles/github-read.toml")),
    ("go", include_str!("../../profiles/go.toml")),
    ("go:read", include_str!("../../profiles/go-read.toml")),
    ("huggingface", include_str!("../../profiles/huggingface.toml")),
    ("maven", include_str!("../../profiles/maven.toml")),
    ("npm", include_str!("../../profiles/npm.toml")),
    ("npm:read", include_str!("../../profiles/npm-read.toml")),
    ("opencode", include_str!("../../profiles/opencode.toml")),
    ("pypi", include_str!("../../profiles/pypi.toml")),
    ("pypi:read", include_str!("../../profiles/pypi-read.toml")),
    ("rubygems", include_str!("../../profiles/rubygems.toml")),
];
const OTHER_NAMES: [(&str, &str); 3] =
    [("claude", "claude-code"), ("codex-cli", "codex"), ("gemini-cli", "gemini")];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    default,
    rename_all = "camelCase",
    expecting = "a table with description, hosts and the like"
)]
pub struct Profile {
    pub name: String,
    pub description: String,
    pub hosts: Vec<HostRule>,
    /// As for `--allow-http`. One without a host, such as `GET /**`, is for each host of this profile and those it includes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<String>,
    /// What `run` starts where no command is given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub program: Vec<String>,
    /// A command that starts with one of these, or with a dash, is added to the program.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subcommands: Vec<String>,
    /// What a person is told when the program has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub afterwards: Option<String>,
    /// Those that are missing are left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<RawPath>,
    /// The same, but a folder that ends with `/` is made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<RawPath>,
    /// Files, such as a login, that are writable. One that the host lacks is moved there when a `run` ends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keep: Vec<RawPath>,
    /// Files, such as settings, of which the sandbox has a private copy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub copy: Vec<RawPath>,
    /// The program looks beneath these unasked, and does without them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub optional: Vec<RawPath>,
    /// The same for hosts, such as those of updates and telemetry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub optional_hosts: Vec<String>,
    /// Where the user may have set another address for its API, which is then allowed: a variable, or `FILE#KEY`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<String>,
    /// `npm:NAME` or `pip:NAME`, which puts the program into Docker's default image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    /// These stay read-only, since the program runs or obeys them outside the sandbox too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub protect: Vec<RawPath>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<ApiKey>,
    /// What `--hide-login` hides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<Login>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub snapshot: bool,
    /// Others that it includes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<String>,
    /// These two are as in a policy file, but their lists are added to.
    #[serde(skip_serializing_if = "Written::is_empty")]
    #[schemars(with = "Option<serde_json::Map<String, Value>>")]
    pub permissions: Written<PermissionsLayer>,
    #[serde(skip_serializing_if = "Written::is_empty")]
    #[schemars(with = "Option<serde_json::Map<String, Value>>")]
    pub quota: Written<QuotaLayer>,
}

/// Rules, with the text that they were read from, for showing them again.
#[derive(Clone, Debug, Default)]
pub struct Written<T> {
    pub rules: T,
    pub text: Value,
}

impl<T> Written<T> {
    fn is_empty(&self) -> bool {
        self.text.is_null()
    }
}

impl<T> Serialize for Written<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Written<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Value::deserialize(deserializer)?;
        Ok(Self { rules: T::deserialize(&text).map_err(de::Error::custom)?, text })
    }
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
