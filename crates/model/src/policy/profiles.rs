//! Ready-made sets of hosts, kept as data files.

use serde::{Deserialize, Serialize};

use super::{Format, HostRule};
use crate::error::did_you_mean;
use crate::{Error, Result};

const BUILT_IN: [(&str, &str); 5] = [
    ("crates", include_str!("../../profiles/crates.toml")),
    ("github", include_str!("../../profiles/github.toml")),
    ("go", include_str!("../../profiles/go.toml")),
    ("npm", include_str!("../../profiles/npm.toml")),
    ("pypi", include_str!("../../profiles/pypi.toml")),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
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

    pub fn named(name: &str) -> Result<Self> {
        let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) else {
            let (near, all) = (did_you_mean(name, Self::names()), Self::names().join(", "));
            return Err(Error::invalid(format!("there is no profile `{name}`{near}; choose from {all}")));
        };
        Ok(Self { name: name.to_owned(), ..Format::Toml.parse(text)? })
    }
}
