//! The values that a command may use and never sees. They go from its caller to its supervisor, and to no engine.

mod head;
mod login;
mod placeholder;
mod swap;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use head::Head;
pub use login::{HiddenLogin, TokenRequest};
pub use placeholder::Placeholder;
pub use swap::{Objection, Swap, Swapped};

use crate::RawString;
use crate::policy::{Destination, Host, HostRule};

/// Claude Code remembers a key that its user has approved by so many of its last characters.
const REMEMBERED: usize = 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    pub name: String,
    pub value: String,
    pub placeholder: Placeholder,
    pub destinations: Vec<Destination>,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// It is used for as long as the policy has that rule.
    Rule,
    /// With a login that the command can see and refresh, no key of the user's can be told from a foreign one.
    Agent { has_visible_login: bool },
    /// It is used only in requests that an HTTP rule lists, and added to those beneath this path that have no login.
    Registry { path: String, scheme: String },
}

/// All that the gateway needs to read one command's requests.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Interception {
    pub secrets: Vec<Secret>,
    pub logins: Vec<HiddenLogin>,
    /// The texts that the user has shown to the command. A credential in one of them is not foreign.
    pub own: Vec<String>,
    /// The command trusts a certificate authority with this key, for these hosts alone.
    pub authority_key: Vec<u8>,
    pub hosts: Vec<HostRule>,
    /// What the user trusts, in PEM.
    pub roots: String,
    /// The placeholders, and the settings that make tools trust the authority.
    pub variables: BTreeMap<String, RawString>,
}

impl Secret {
    pub fn new(name: &str, value: String, destinations: Vec<Destination>, origin: Origin) -> Self {
        Self { name: name.into(), placeholder: Placeholder::of(name, &value), value, destinations, origin }
    }

    pub fn is_for(&self, host: &Host, port: u16) -> bool {
        self.destinations.iter().any(|to| to.covers(host, port))
    }
}

impl Interception {
    /// Those of its logins as they were when the command started.
    pub fn all_secrets(&self) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().chain(self.logins.iter().flat_map(|login| &login.at_start))
    }

    pub fn has_secret_for(&self, host: &Host, port: u16) -> bool {
        self.all_secrets().any(|secret| secret.is_for(host, port))
            || self.logins.iter().any(|hidden| hidden.login.endpoint.host.covers(host, port))
    }

    /// The names of the secrets whose placeholders stand in the text, and may not go to this host.
    pub fn misplaced(&self, text: &str, host: &Host, port: u16) -> Vec<String> {
        let is_at_home =
            |name: &String| self.all_secrets().any(|own| own.name == *name && own.is_for(host, port));
        let found = self.all_secrets().filter(|secret| secret.placeholder.is_in(text));
        found.map(|secret| secret.name.clone()).filter(|name| !is_at_home(name)).collect()
    }

    /// For a file of settings that the command gets a copy of.
    pub fn hide_in(&self, mut text: String) -> String {
        for Secret { value, placeholder, .. } in
            self.secrets.iter().filter(|own| own.value.len() == own.placeholder.text.len())
        {
            let end = value.floor_char_boundary(value.len().saturating_sub(REMEMBERED));
            text = text.replace(value, &placeholder.text).replace(&value[end..], &placeholder.text[end..]);
        }
        text
    }
}

impl fmt::Debug for Interception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.hosts).finish()
    }
}
