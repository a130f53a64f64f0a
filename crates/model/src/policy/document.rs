//! One source of rules: a file, a JSON flag or the other flags. What it leaves out is `None`.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{
    Ask, AuditLevel, CallName, Denial, HostAlias, HostRule, HttpRule, MonitorMode, NamedSource, PortMapping,
    QuotaLayer, SecretRule, SecretValues,
};
use crate::error::did_you_mean;
use crate::text::{decode, encode};
use crate::{Error, RawPath, RawString, Result};

/// The most bytes that a policy file may hold.
pub const MAX_POLICY_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a table with profiles, permissions or quota")]
pub struct Layer {
    pub profiles: Vec<String>,
    pub permissions: PermissionsLayer,
    pub quota: QuotaLayer,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase", expecting = "a table of permissions")]
pub struct PermissionsLayer {
    pub file_system: FilesLayer,
    pub network: NetworkLayer,
    pub system_calls: CallsLayer,
    pub env: Option<Vec<EnvRule>>,
    pub secrets: Option<Vec<SecretRule>>,
    pub secret_files: Option<Vec<NamedSource>>,
    pub secret_commands: Option<Vec<NamedSource>>,
    /// For an app. They are kept in the server's memory alone.
    pub secret_values: Option<SecretValues>,
    pub hide_login: Option<bool>,
    pub ssh_agent: Option<bool>,
    pub gpu: Option<bool>,
    pub devices: Option<Vec<RawPath>>,
    #[serde(deserialize_with = "switch_or_types")]
    pub ask: Option<Ask>,
    pub explain: Option<bool>,
    pub audit: Option<AuditLevel>,
    pub monitor: Option<MonitorMode>,
    pub thresholds: Option<crate::risk::Thresholds>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table with read, write, denied or unprotected")]
pub struct FilesLayer {
    pub read: Option<Vec<RawPath>>,
    pub write: Option<Vec<RawPath>>,
    pub denied: Option<Vec<Denial>>,
    pub unprotected: Option<Vec<RawPath>>,
}

impl FilesLayer {
    /// Its relative denials, as they would be if they started in that folder.
    #[doc(hidden)]
    pub fn denials_from(&self, folder: &std::path::Path) -> Vec<Denial> {
        let moved = |path: &std::path::Path| {
            (!path.has_root() && !path.starts_with("~")).then(|| folder.join(path).components().collect())
        };
        let each = |denial: &Denial| match denial {
            Denial::Path(path) => moved(path).map(Denial::Path),
            Denial::Glob(glob) => {
                Some(Denial::Glob(super::Glob { base: Some(moved(glob.base.as_ref()?)?), ..glob.clone() }))
            }
        };
        self.denied.iter().flatten().filter_map(each).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    default,
    rename_all = "camelCase",
    expecting = "a table with allowed, denied, hosts and the like"
)]
pub struct NetworkLayer {
    pub allowed: Option<Vec<HostRule>>,
    pub denied: Option<Vec<HostRule>>,
    #[serde(deserialize_with = "list_or_table")]
    pub hosts: Option<Vec<HostAlias>>,
    pub publish: Option<Vec<PortMapping>>,
    pub sockets: Option<Vec<RawPath>>,
    pub allowed_http: Option<Vec<HttpRule>>,
    pub denied_http: Option<Vec<HttpRule>>,
    pub foreign_keys: Option<Vec<HostRule>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table with allowed or denied")]
pub struct CallsLayer {
    pub allowed: Option<Vec<CallName>>,
    #[serde(alias = "blocked")]
    pub denied: Option<Vec<CallName>>,
}

// Read by hand because an untagged enum would hide which word was wrong.
pub fn switch_or_types<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Ask>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Bool(on) => Ok(Some(Ask::Outside(on))),
        other => Option::deserialize(other).map(|types| types.map(Ask::Types)).map_err(de::Error::custom),
    }
}

fn list_or_table<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<HostAlias>>, D::Error> {
    let pair = |(name, address): (String, Value)| format!("{name}:{}", address.as_str().unwrap_or_default());
    let list = match Value::deserialize(deserializer)? {
        Value::Object(table) => table.into_iter().map(pair).collect(),
        other => other,
    };
    Option::deserialize(list).map_err(de::Error::custom)
}

/// `NAME` or `NAME=VALUE`.
#[derive(Clone, PartialEq, Eq)]
pub struct EnvRule {
    pub name: String,
    pub value: Option<RawString>,
}

impl EnvRule {
    pub fn parse(raw: &OsStr) -> Result<Self> {
        let text = encode(raw);
        let (name, value) = text.split_once('=').map_or((&*text, None), |(name, value)| (name, Some(value)));
        // The text may be a secret, so the message does not repeat it.
        if name.is_empty() || name.contains(char::is_whitespace) || text.contains('\0') {
            return Err(Error::invalid("write a variable as NAME or NAME=VALUE, with no space in the name"));
        }
        Ok(Self { name: name.to_owned(), value: value.map(|value| RawString(decode(value))) })
    }
}

crate::text::schema_as!(EnvRule, { "type": "string" });

impl fmt::Debug for EnvRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl<'de> Deserialize<'de> for EnvRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&RawString::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Toml,
}

impl Layer {
    pub fn from_file(name: &Path, bytes: &[u8]) -> Result<Self> {
        let layer: Self = Format::parse_file(name, bytes)?;
        match layer.permissions.secret_values {
            Some(_) => Err(Error::invalid(
                "`secretValues` would keep a key in this file; use `secretFiles` or `secretCommands`",
            )),
            None => Ok(layer),
        }
    }
}

impl Format {
    /// UTF-8, or what its byte order mark says.
    pub fn text_of(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>> {
        if bytes.len() > MAX_POLICY_BYTES {
            return Err(Error::invalid("it is larger than 4 MiB; use globs or whole folders to shorten it"));
        }
        let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
        if damaged || text.contains('\0') {
            return Err(Error::invalid("it is not UTF-8 text; save it as UTF-8"));
        }
        Ok(text)
    }

    pub fn parse_file<T: DeserializeOwned>(name: &Path, bytes: &[u8]) -> Result<T> {
        let text = Self::text_of(bytes)?;
        if text.trim().is_empty() {
            return Err(Error::invalid(
                "it is empty; put rules in it, or a `#` comment if it is meant to have none",
            ));
        }
        // No TOML document starts with a brace or a slash.
        let named_json = name.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        let is_json = named_json || text.trim_start().starts_with(['{', '/']);
        if is_json { Self::Json } else { Self::Toml }.parse(&text)
    }
    /// Parses a layer, or a part of one. An error names the line and the key, and never quotes the
    /// line, which may hold a secret.
    pub fn parse<T: DeserializeOwned>(self, text: &str) -> Result<T> {
        match self {
            Self::Json => {
                let mut reader = serde_json::Deserializer::from_str(text);
                let explain = |key: String, error: &serde_json::Error| {
                    let cause = error.to_string();
                    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
                    let line =
                        text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default().as_bytes();
                    let is_comment = error.is_syntax()
                        && matches!(line.get(error.column().saturating_sub(1)), Some(b'/' | b'#'));
                    let cause = if is_comment {
                        "JSON cannot hold a comment; remove it, or write TOML"
                    } else {
                        cause
                    };
                    self.explain(error.is_data().then_some(key), error.line(), cause)
                };
                let parsed = serde_path_to_error::deserialize(&mut reader)
                    .map_err(|error| explain(error.path().to_string(), error.inner()))?;
                reader.end().map_err(|error| explain(String::new(), &error))?;
                Ok(parsed)
            }
            Self::Toml => {
                let explain = |key: Option<String>, error: &toml::de::Error| {
                    let offset = error.span().map_or(0, |span| span.start);
                    let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
                    self.explain(key, line, error.message())
                };
                let reader = toml::Deserializer::parse(text).map_err(|error| explain(None, &error))?;
                serde_path_to_error::deserialize(reader)
                    .map_err(|error| explain(Some(error.path().to_string()), error.inner()))
            }
        }
    }

    fn explain(self, key: Option<String>, line: usize, cause: &str) -> Error {
        let Some(key) = key else {
            let name = if self == Self::Json { "JSON" } else { "TOML" };
            return Error::invalid(format!("line {line}: this is not valid {name}: {cause}"));
        };
        let cause = if cause.starts_with("unknown field") {
            let mut words = cause.split('`').skip(1).step_by(2);
            let (unknown, known) = (words.next().unwrap_or_default(), words.collect::<Vec<_>>());
            let near = did_you_mean(unknown, known.iter().copied());
            format!("unknown key `{unknown}`{near}; the keys here are {}", known.join(", "))
        } else if cause.ends_with("expected a sequence") {
            "this must be a list, such as [\"a\", \"b\"]".to_owned()
        } else {
            cause.replace("duplicate field", "the same key stands twice; keep one")
        };
        let place = if key == "." { String::new() } else { format!(", at {key}") };
        Error::invalid(format!("line {line}{place}: {cause}"))
    }
}
