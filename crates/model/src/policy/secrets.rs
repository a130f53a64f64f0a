//! Which secret may go to which host, and where its value comes from. No value is here.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Hook, Host, HostRule};
use crate::text::serde_as_text;
use crate::{Error, RawPath, Result};

/// Beneath these, the public suffix list has names that anyone can register under, but they are not on it themselves.
const SHARED: [&str; 6] =
    ["amazonaws.com", "amazonaws.com.cn", "azure.com", "windows.net", "oraclecloud.com", "aliyuncs.com"];

/// `HOST[:PORT]`, and then `?KEY` or `#HEADER` for a place in a request besides the usual headers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: HostRule,
    pub query_key: Option<String>,
    /// In lower case.
    pub header: Option<String>,
}

/// `NAME@DESTINATION`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SecretRule {
    pub name: String,
    pub to: Destination,
}

/// Without one, the value is the caller's variable of that name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SecretSource {
    File(RawPath),
    Command(Hook),
    /// An app has given it, and its server keeps it in memory.
    Given,
}

/// `NAME=TEXT`, where the text is a path or a shell line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedSource {
    pub name: String,
    pub text: String,
}

/// By name.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "serde_json::Value")]
#[schemars(with = "BTreeMap<String, String>")]
pub struct SecretValues(pub BTreeMap<String, String>);

/// By hand, since serde's message would repeat a value.
impl TryFrom<serde_json::Value> for SecretValues {
    type Error = &'static str;

    fn try_from(table: serde_json::Value) -> Result<Self, Self::Error> {
        serde_json::from_value(table).map(Self).map_err(|_| "this must be a table of names and strings")
    }
}

impl fmt::Debug for SecretValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl Destination {
    pub fn of(host: HostRule) -> Self {
        Self { host, query_key: None, header: None }
    }

    /// A wildcard never reaches a name that someone else has registered beneath it.
    pub fn covers(&self, host: &Host, port: u16) -> bool {
        let is_same_owner = |parent: &super::HostName| match host {
            Host::Name(name) => psl::domain_str(name.as_str()) == psl::domain_str(parent.as_str()),
            Host::Address(_) => false,
        };
        self.host.covers(host, port) && self.host.parent().is_none_or(is_same_owner)
    }
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (host, place) = text.split_at(text.find(['?', '#']).unwrap_or(text.len()));
        let name = place.get(1..).map(String::from);
        let is_plain = |name: &String| {
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        };
        if !name.iter().all(is_plain) {
            return Err(Error::invalid(
                "after its host, write ?KEY for one query key or #HEADER for one header",
            ));
        }
        let host: HostRule = host.parse()?;
        let has_one_owner = |parent: &super::HostName| {
            let beneath = format!("any.{parent}");
            psl::domain_str(&beneath).is_some_and(|domain| domain.len() <= parent.as_str().len())
                && !SHARED.contains(&parent.as_str())
        };
        if host.exact().is_none() && !host.parent().is_some_and(has_one_owner) {
            return Err(Error::invalid(format!(
                "anyone can have a host in {host}, and would get the secret; name the host itself"
            )));
        }
        Ok(match place.starts_with('?') {
            true => Self { query_key: name, ..Self::of(host) },
            false => Self { header: name.map(|name| name.to_ascii_lowercase()), ..Self::of(host) },
        })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.fmt(f)?;
        self.query_key.iter().try_for_each(|key| write!(f, "?{key}"))?;
        self.header.iter().try_for_each(|header| write!(f, "#{header}"))
    }
}

fn is_variable(name: &str) -> bool {
    name.len() <= 128
        && name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

impl FromStr for SecretRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // Someone may have put the value here, so the message does not repeat the text.
        let parts = text.trim().rsplit_once('@').filter(|(name, _)| is_variable(name));
        let (name, to) = parts.ok_or_else(|| {
            Error::invalid("write a secret as NAME@HOST, such as GH_TOKEN@api.github.com, where NAME is the variable that holds it")
        })?;
        Ok(Self { name: name.into(), to: to.parse()? })
    }
}

impl fmt::Display for SecretRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.to)
    }
}

impl FromStr for NamedSource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('=').filter(|(name, text)| is_variable(name) && !text.trim().is_empty());
        let (name, text) =
            parts.ok_or_else(|| Error::invalid("write the secret's name, =, and its file or command"))?;
        Ok(Self { name: name.into(), text: text.into() })
    }
}

impl fmt::Display for NamedSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.text)
    }
}

serde_as_text!(Destination);
serde_as_text!(SecretRule);
serde_as_text!(NamedSource);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_must_have_one_owner() {
        for host in
            ["*", "*.com", "*.co.uk", "*.github.io", "*.s3.amazonaws.com", "*.amazonaws.com", "10.0.0.0/8"]
        {
            assert!(host.parse::<Destination>().unwrap_err().message.contains("anyone"), "{host}");
        }
        for host in ["*.example.com:443", "*.me.github.io", "me.github.io?key", "10.0.0.1#x-own"] {
            assert_eq!(host.parse::<Destination>().unwrap().to_string(), host);
        }
        let fastly: Destination = "*.fastly.net".parse().unwrap();
        let covers = |name: &str| fastly.covers(&name.parse().unwrap(), 443);
        assert!(covers("api.fastly.net") && !covers("stranger.global.ssl.fastly.net"));
    }
}
