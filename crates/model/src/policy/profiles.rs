//! Ready-made sets of hosts, kept as data files.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Format, Host, HostRule};
use crate::error::did_you_mean;
use crate::{Error, Result};

const BUILT_IN: [(&str, &str); 5] = [
    ("crates", include_str!("../../profiles/crates.toml")),
    ("github", include_str!("../../profiles/github.toml")),
    ("go", include_str!("../../profiles/go.toml")),
    ("npm", include_str!("../../profiles/npm.toml")),
    ("pypi", include_str!("../../profiles/pypi.toml")),
];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    #[serde(default)]
    pub name: String,
    pub description: String,
    pub hosts: Vec<HostRule>,
}

impl Profile {
    pub fn names() -> [&'static str; 5] {
        BUILT_IN.map(|(name, _)| name)
    }

    /// The profile that lists this `HOST` or `HOST:PORT`.
    pub fn covering(target: &str) -> Option<&'static str> {
        let (host, port) = Host::parse_with_port(target).ok()?;
        let covers =
            |rule: &HostRule| rule.exact() == Some(&host) && port.is_none_or(|port| rule.port == Some(port));
        Self::names()
            .into_iter()
            .find(|name| Self::named(name).is_ok_and(|profile| profile.hosts.iter().any(covers)))
    }

    pub fn named(name: &str) -> Result<Self> {
        let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) else {
            let (near, all) = (did_you_mean(name, Self::names()), Self::names().join(", "));
            return Err(Error::invalid(format!("there is no profile `{name}`{near}; choose from {all}")));
        };
        Ok(Self { name: name.to_owned(), ..Format::Toml.parse(text)? })
    }
}
