//! What a sandbox keeps of its agents' profiles, besides their rules.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RawPath;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(rename = "AgentSettings")]
pub struct Agent {
    /// Those with settings or a login. Their `run`s have a private home folder that no other `run` of the project has.
    pub profiles: Vec<String>,
    /// The names of their programs.
    pub programs: Vec<String>,
    pub packages: Vec<String>,
    /// The settings that are copied into the private home folder.
    pub copies: Vec<HomeFile>,
    /// The grants that lie outside the user's home folder, and are linked into the private one.
    pub links: Vec<HomeFile>,
    /// The files that go to the host when a `run` ends, if they have been made in the private home folder.
    pub kept: Vec<HomeFile>,
    /// The variables that name their folders, each with its place in the home folder.
    pub variables: BTreeMap<String, RawPath>,
    pub optional: Vec<RawPath>,
    pub optional_hosts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HomeFile {
    /// Relative to the private home folder.
    pub place: RawPath,
    pub host: RawPath,
}

impl Agent {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
