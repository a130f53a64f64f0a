//! Which HTTP requests may go to a host that is allowed.

use std::fmt;
use std::str::FromStr;

use super::Refusal;
use super::advice::NO_FLAG;
use super::paths::Reading;
use crate::policy::{Approval, Host, HostRule, HttpRule, Network, PermissionType, Permissions};
use crate::text::{printable, quote};
use crate::{Error, Result};

const LONGEST_PATH: usize = 8 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpRequest {
    pub method: String,
    pub host: Host,
    pub port: u16,
    /// As it was sent, without its query.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HttpVerdict {
    /// Its host has no list of allowed requests, and no denial fits.
    Open,
    Allowed(HttpRule),
    Denied(HttpRule),
    Unlisted,
    Unclear(&'static str),
}

impl HttpRequest {
    /// Its target is also the rule that allows this request alone.
    pub fn approval(&self) -> Approval {
        let path =
            self.path.replace('*', "%2A").replace('{', "%7B").replace('}', "%7D").replace("/:", "/%3A");
        let exact = Self { path, ..self.clone() };
        Approval { kind: PermissionType::NetworkRequest, target: exact.to_string() }
    }

    /// `hint` is `None` where no flag helps.
    pub fn refusal(&self, reason: impl Into<String>, hint: Option<String>) -> Refusal {
        Refusal {
            kind: PermissionType::NetworkRequest.word().into(),
            target: self.to_string(),
            message: "Network blocked: request not allowed".into(),
            reason: reason.into(),
            hint: hint.unwrap_or_else(|| NO_FLAG.into()),
        }
    }

    /// Whether the rule fits it in any reading.
    pub fn may_match(&self, rule: &HttpRule) -> bool {
        let mut paths = Reading::all_of(&self.path).filter_map(|reading| reading.path(&self.path));
        self.is_for(rule) && paths.any(|path| path.matches(&rule.glob, true))
    }

    fn is_for(&self, rule: &HttpRule) -> bool {
        rule.host.covers(&self.host, self.port) && rule.takes(&self.method)
    }
}

impl FromStr for HttpRequest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (method, address) = text.trim().split_once(' ').ok_or_else(|| {
            Error::invalid(
                "write a request as its method and its address, such as 'POST api.example.com/v1/files'",
            )
        })?;
        let rest = address.trim().split_once("://").map_or(address.trim(), |(_, rest)| rest);
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = Host::parse_with_port(authority)?;
        let port = port.unwrap_or(if address.trim().starts_with("http://") { 80 } else { 443 });
        let path = path.split(['?', '#']).next().filter(|path| !path.is_empty()).unwrap_or("/");
        Ok(Self { method: method.to_ascii_uppercase(), host, port, path: path.into() })
    }
}

impl fmt::Display for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path[..self.path.floor_char_boundary(LONGEST_PATH)];
        write!(f, "{:.32} {}{path}", self.method, self.host.with_port(Some(self.port)))
    }
}

impl HttpVerdict {
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Open | Self::Allowed(_))
    }

    pub fn reason(&self) -> String {
        match self {
            Self::Open => "no HTTP rule limits it".into(),
            Self::Allowed(rule) => format!("network.allowedHttp lists {rule}"),
            Self::Denied(rule) => format!("network.deniedHttp lists {rule}"),
            Self::Unlisted => "its host has rules in network.allowedHttp, and none fits".into(),
            Self::Unclear(why) => (*why).into(),
        }
    }

    pub fn refusal(&self, request: &HttpRequest) -> Refusal {
        let exact = request.approval().target;
        let hint = match self {
            Self::Denied(rule) => Some(format!("remove --deny-http {}", quote(&rule.to_string()))),
            Self::Unlisted if exact.parse::<HttpRule>().is_ok() => {
                Some(format!("--allow-http {}", quote(&printable(&exact))))
            }
            _ => None,
        };
        request.refusal(self.reason(), hint)
    }
}

impl Network {
    /// Whether only the requests on a list may go there. A list for one port closes the host's others, unless a host
    /// rule names their port.
    pub fn lists_requests(&self, host: &Host, port: u16) -> bool {
        let mut own = self.allowed_http.iter().filter(|rule| rule.host.closeness(host).is_some());
        let is_named = || self.allowed.iter().any(|rule| rule.port == Some(port) && rule.covers(host, port));
        own.clone().any(|rule| rule.host.covers(host, port)) || (own.next().is_some() && !is_named())
    }

    pub fn has_http_rules(&self, host: &Host, port: u16) -> bool {
        self.lists_requests(host, port) || self.denied_http.iter().any(|rule| rule.host.covers(host, port))
    }

    /// Warnings. A denial for a host that is not allowed is harmless, unless it was meant for a similar one that is.
    pub fn idle_http_rules(&self) -> Vec<String> {
        const MOST_COMPARED: usize = 200;
        let overlaps = |one: &HostRule, other: &HostRule| one.includes(other) || other.includes(one);
        let meant = |rule: &HttpRule| {
            let own = rule.host.exact()?.to_string();
            let is_similar = |host: &String| {
                host.ends_with(&format!(".{own}")) || strsim::damerau_levenshtein(host, &own) == 1
            };
            let has_rule = |host: &Host| {
                self.allowed_http
                    .iter()
                    .chain(&self.denied_http)
                    .any(|other| other.host.closeness(host).is_some())
            };
            let is_known = self.allowed.iter().chain(&self.denied).any(|other| overlaps(other, &rule.host));
            let hosts = self.allowed.iter().take(MOST_COMPARED).filter_map(HostRule::exact);
            hosts.filter(|_| !is_known).find(|host| is_similar(&host.to_string()) && !has_rule(host))
        };
        let denial = |rule: &HttpRule| {
            let path =
                Reading::all_of(&rule.glob).next()?.path(&rule.glob).filter(|_| !rule.glob.contains('*'))?;
            self.denied_http.iter().take(MOST_COMPARED).find(|denial| {
                denial.host.covers_ports_of(&rule.host)
                    && denial.takes_all_of(rule)
                    && path.matches(&denial.glob, true)
            })
        };
        let flagged = |flag, rules| std::iter::repeat(flag).zip(rules).take(MOST_COMPARED);
        let all =
            flagged("--allow-http", &self.allowed_http).chain(flagged("--deny-http", &self.denied_http));
        let warnings = all.filter_map(|(flag, rule)| {
            let why = match (meant(rule), denial(rule).filter(|_| flag == "--allow-http")) {
                (Some(host), _) => format!("its host is not allowed; did you mean {host}?"),
                (None, Some(denial)) => {
                    format!("network.deniedHttp lists {denial}, and a denial always wins")
                }
                (None, None) => return None,
            };
            Some(format!("{flag} {} has no effect: {why}", quote(&rule.to_string())))
        });
        warnings.take(10).collect()
    }

    /// A denial wins, and ignores letter case, as some servers do.
    pub fn decide_request(&self, request: &HttpRequest) -> HttpVerdict {
        if request.path.len() > LONGEST_PATH {
            return HttpVerdict::Unclear("its path is longer than 8 KiB");
        }
        let has_list = self.lists_requests(&request.host, request.port);
        let decide = |reading: Reading| {
            let Some(path) = reading.path(&request.path) else {
                return HttpVerdict::Unclear("its path holds `..` or NUL");
            };
            let find = |rules: &[HttpRule], ignores_case| {
                rules
                    .iter()
                    .find(|rule| request.is_for(rule) && path.matches(&rule.glob, ignores_case))
                    .cloned()
            };
            match (find(&self.denied_http, true), find(&self.allowed_http, false)) {
                (Some(rule), _) => HttpVerdict::Denied(rule),
                (None, Some(rule)) => HttpVerdict::Allowed(rule),
                (None, None) if has_list => HttpVerdict::Unlisted,
                (None, None) => HttpVerdict::Open,
            }
        };
        let gravity = |verdict: &HttpVerdict| match verdict {
            HttpVerdict::Unclear(_) => 0,
            HttpVerdict::Denied(_) => 1,
            HttpVerdict::Unlisted => 2,
            _ => 3,
        };
        Reading::all_of(&request.path).map(decide).min_by_key(gravity).unwrap_or(HttpVerdict::Unlisted)
    }
}

impl Permissions {
    /// Whether a request to this host that `earlier` let through may be refused now, or lack its secret.
    pub fn limits_requests_more(&self, earlier: &Self, host: &Host, port: u16) -> bool {
        let (now, then) = (&self.network, &earlier.network);
        let lacks = |list: &[HttpRule], other: &[HttpRule]| {
            list.iter().any(|rule| rule.host.covers(host, port) && !other.contains(rule))
        };
        (now.lists_requests(host, port) && !then.lists_requests(host, port))
            || lacks(&then.allowed_http, &now.allowed_http)
            || lacks(&now.denied_http, &then.denied_http)
            || earlier.secrets.iter().any(|rule| rule.to.covers(host, port) && !self.secrets.contains(rule))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(allowed: &str, denied: &str, request: &str) -> bool {
        let rules = |list: &str| list.split_terminator(", ").map(|rule| rule.parse().unwrap()).collect();
        let allowed_hosts = ["a.test", "a.test:22"].map(|rule| rule.parse().unwrap()).into();
        let network = Network {
            allowed: allowed_hosts,
            allowed_http: rules(allowed),
            denied_http: rules(denied),
            ..Network::default()
        };
        network.decide_request(&request.parse().unwrap()).is_allowed()
    }

    #[test]
    fn a_star_is_one_segment_and_two_are_any() {
        for (glob, fitting, others) in [
            (
                "/v1/*",
                "/v1/a /v1/a/ //v1/./a /v1/%61",
                "/v1 /v1/a/b /v1/a%2Fb /v1/a\\b /v1/a%252fb /V1/a /v1/.. /v1/;x",
            ),
            (
                "/v1/**",
                "/v1 /v1/a/b /v1/@scope%2fname",
                "/v2 /v1x /v1/../v2 /v1/%2e%2E/v2 /v1/..;/v2 /v1/a%2f..%2f..%2fv2 /v1/%00",
            ),
            ("/**/x/*.tgz", "/x/a.tgz /x/x/b/x/.tgz", "/x/a.tgz/b /x/a.tgz;.zip /x/a.zip;.tgz"),
            ("/a%2Ab", "/a*b /a%2ab", "/axb"),
        ] {
            let fits = |path| allows(&format!("GET a.test{glob}"), "", &format!("GET a.test{path}"));
            fitting.split(' ').for_each(|path| assert!(fits(path), "{glob} {path}"));
            others.split(' ').for_each(|path| assert!(!fits(path), "{glob} {path}"));
        }
    }

    #[test]
    fn no_spelling_gets_past_a_denial() {
        let passes = |path| allows("* a.test/**", "* a.test/admin/**", &format!("POST a.test{path}"));
        for path in [
            "/admin",
            "/ADMIN/x",
            "//admin",
            "/./admin",
            "/%61dmin",
            "/admin;x/y",
            "/admin%2Fx",
            "/%2561dmin",
            "/x/../admin",
        ] {
            assert!(!passes(path), "{path}");
        }
        assert!(passes("/administer") && passes("/x/admin"));
    }

    #[test]
    fn a_list_closes_its_hosts_other_ports_unless_they_are_named() {
        let passes = |request| allows("GET|HEAD a.test:443/**", "", request);
        assert!(passes("HEAD a.test/x") && passes("PUT b.test/x") && passes("PUT a.test:22/x"));
        assert!(!passes("PUT a.test/x") && !passes("GET a.test:80/x"));
    }
}
