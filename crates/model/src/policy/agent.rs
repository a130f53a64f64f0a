//! What a sandbox keeps of its agents' profiles, besides their rules.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Destination, HttpRule};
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
    /// The profiles that name keys or a login, whose values are looked up when a command starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub with_keys: Vec<String>,
}

/// Where an agent finds the key to one service. Inside, each of these places holds a placeholder.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ApiKey {
    /// Each is a name, or the `FILE#KEY` of a setting that holds one.
    pub variables: Vec<String>,
    /// The `FILE#KEY` of each setting that holds a key itself. The file is in `copy` or `keep`.
    pub settings: Vec<String>,
    pub hosts: Vec<Destination>,
    /// Those of the profile's endpoints that lead to this service. Without a list, all do.
    pub endpoints: Option<Vec<String>>,
}

/// An OAuth login in a JSON file. Its places are JSON pointers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Login {
    pub file: RawPath,
    /// By the names that the token endpoint gives them.
    pub tokens: BTreeMap<String, String>,
    /// Of the time at which the access token expires, in milliseconds since 1970.
    pub expires: Option<String>,
    /// Of the time of the last refresh.
    pub refreshed: Option<String>,
    pub endpoint: HttpRule,
    pub hosts: Vec<Destination>,
    /// The requests that would give a command a key of its own.
    #[serde(default)]
    pub denied: Vec<HttpRule>,
    /// The keys of other logins in the file, which a refresh in a copy would break.
    #[serde(default)]
    pub left_out: Vec<String>,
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
