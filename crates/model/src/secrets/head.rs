//! A request without its body, and what could make a server read it otherwise than we do.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::{Deserialize, Serialize};

use crate::policy::{Host, HostRule};
use crate::rules::HttpRequest;

/// Many frameworks take these in place of the method, or of the path.
const OTHER_METHODS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const OTHER_PATHS: [&str; 2] = ["x-original-url", "x-rewrite-url"];
const LONGEST: usize = 64 << 10;
pub(super) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    pub method: String,
    /// From its target, or `:authority`.
    pub authority: Option<String>,
    pub path: String,
    pub query: Option<String>,
    /// Their names are in lower case.
    pub headers: Vec<(String, String)>,
}

impl Head {
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.headers.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// In upper case. Each must be allowed.
    pub fn methods(&self) -> impl Iterator<Item = String> {
        let headers =
            self.headers.iter().filter(|(name, _)| OTHER_METHODS.contains(&&*name.replace('_', "-")));
        let pairs = self.query.iter().flat_map(|query| query.split('&'));
        let others = headers
            .map(|(_, value)| value.as_str())
            .chain(pairs.filter_map(|pair| pair.strip_prefix("_method=")));
        [self.method.as_str()].into_iter().chain(others).map(str::to_ascii_uppercase)
    }

    /// Why it cannot be sent as this request, whatever the rules.
    pub fn flaw(&self, request: &HttpRequest, has_rules: bool) -> Option<&'static str> {
        let is_its_host = |name: &str| {
            Host::parse_with_port(name)
                .is_ok_and(|(host, port)| HostRule::only(host, port).covers(&request.host, request.port))
        };
        let names: Vec<&str> = self.values("host").chain(self.authority.as_deref()).collect();
        let length: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        match () {
            () if request.method == "CONNECT" => Some("a tunnel cannot be read"),
            // A hint or an approval made from it would be a rule for several methods.
            () if request.method.contains(['|', '*']) => Some("its method is not one of HTTP's"),
            () if names.is_empty()
                || self.values("host").count() > 1
                || !names.into_iter().all(is_its_host) =>
            {
                Some("its Host header is not the host that it has dialled")
            }
            () if length > LONGEST => Some("its head is longer than 64 KiB"),
            () if !self.path.starts_with('/') && self.path != "*" => Some("its target is no path"),
            () if has_rules
                && self.headers.iter().any(|(name, _)| OTHER_PATHS.contains(&&*name.replace('_', "-"))) =>
            {
                Some("one of its headers names another path")
            }
            () => None,
        }
    }

    /// All of it that could hold a placeholder, with Basic's base64 decoded.
    pub fn text(&self) -> String {
        let values = self.headers.iter().map(|(_, value)| basic(value).unwrap_or_else(|| value.clone()));
        values.chain([self.path.clone()]).chain(self.query.clone()).collect::<Vec<_>>().join("\n")
    }
}

/// The `USER:PASSWORD` of a header.
pub(super) fn basic(value: &str) -> Option<String> {
    let (_, encoded) = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(BASE64.decode(encoded.trim()).ok()?).ok()
}
