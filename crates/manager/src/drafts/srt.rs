//! Carries over the settings of Anthropic's sandbox-runtime. Where the two differ, the stricter rule is written.

use std::path::{Path, PathBuf};

use holdpen_model::policy::{Denial, Folders, Format, HostRule};
use holdpen_model::text::show;
use holdpen_model::{Error, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{DENIED, DENIED_HOSTS, HOSTS, PolicyDraft, READ, SOCKETS, WRITE};
use crate::sources::read_document;

#[derive(Default, Deserialize)]
#[serde(default, expecting = "srt's settings, with network and filesystem")]
struct Settings {
    network: Option<Network>,
    filesystem: Option<Files>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    allowed_domains: Vec<String>,
    denied_domains: Vec<String>,
    denied_resolved_addresses: Vec<String>,
    allow_unix_sockets: Vec<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Files {
    allow_read: Vec<String>,
    deny_read: Vec<String>,
    allow_write: Vec<String>,
    deny_write: Vec<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

fn advice(key: &str) -> &'static str {
    match key {
        "network.allowLocalBinding" => {
            "a sandbox may always serve on its own loopback; --publish opens a port to the host"
        }
        "network.allowAllUnixSockets" => "name each socket in network.sockets",
        "network.httpProxyPort" | "network.socksProxyPort" => "holdpen uses the host's HTTPS_PROXY",
        "network.tlsTerminate" => "holdpen never opens TLS",
        "ignoreViolations" => "every refusal is logged",
        "enableWeakerNestedSandbox" => "holdpen takes landlock isolation by itself where it must",
        "credentials" => "pass variables with --env, and deny each file that a grant holds",
        _ => "holdpen has nothing like it",
    }
}

pub fn import_srt(file: &Path, folders: &Folders) -> Result<PolicyDraft> {
    let read =
        read_document(file).and_then(|bytes| Format::Json.parse::<Settings>(&Format::text_of(&bytes)?));
    let Settings { network, filesystem, rest } = read.map_err(|error| error.within(show(file)))?;
    if network.is_none() && filesystem.is_none() {
        return Err(Error::invalid(format!(
            "{} has neither `network` nor `filesystem`; name srt's settings file",
            show(file)
        )));
    }
    let (network, files) = (network.unwrap_or_default(), filesystem.unwrap_or_default());
    let mut import = Import {
        draft: PolicyDraft { title: format!("Imported from {}", show(file)), ..PolicyDraft::default() },
        folders,
    };
    import.draft.notes.push("srt lets all be read that is not denied. holdpen opens only what is granted, so add to fileSystem.read, or use `holdpen learn`.".into());
    import.hosts(&network);
    import.files(&files);
    for (table, rest) in [("", rest), ("network.", network.rest), ("filesystem.", files.rest)] {
        rest.keys()
            .map(|key| format!("{table}{key}"))
            .for_each(|key| import.leave_out(&key, "", advice(&key)));
    }
    Ok(import.draft)
}

struct Import<'a> {
    draft: PolicyDraft,
    folders: &'a Folders,
}

impl Import<'_> {
    fn leave_out(&mut self, key: &str, entry: &str, why: &str) {
        self.draft.notes.push(format!("Not carried over: {}: {why}.", format!("{key} {entry}").trim_end()));
    }

    fn hosts(&mut self, network: &Network) {
        let mut denials: Vec<HostRule> = Vec::new();
        for (key, entries) in [
            ("deniedDomains", &network.denied_domains),
            ("deniedResolvedAddresses", &network.denied_resolved_addresses),
        ] {
            for entry in entries {
                match entry.parse() {
                    Ok(rule) => {
                        self.draft.add(DENIED_HOSTS, &rule, key, true);
                        denials.push(rule);
                    }
                    Err(Error { message, .. }) => self.leave_out(key, entry, &message),
                }
            }
        }
        // With srt any denial wins, and here the more specific rule would.
        let is_denied = |rule: &HostRule| {
            let sample = rule.to_string().replace('*', "any");
            let host = holdpen_model::policy::Host::parse_with_port(&sample).ok().map(|(host, _)| host);
            denials
                .iter()
                .filter(|denial| host.as_ref().is_some_and(|host| denial.closeness(host).is_some()))
                .map(|denial| denial.port)
                .collect::<Vec<_>>()
        };
        for entry in &network.allowed_domains {
            match entry.parse::<HostRule>().map(|rule| (is_denied(&rule), rule)) {
                Ok((ports, rule)) if ports.iter().any(|port| port.is_none() || *port == rule.port) => {
                    self.leave_out("allowedDomains", entry, "deniedDomains covers it")
                }
                Ok((ports, rule)) => {
                    ports.into_iter().flatten().filter(|_| rule.port.is_none()).for_each(|port| {
                        self.draft.add(DENIED_HOSTS, format!("{rule}:{port}"), "deniedDomains", true)
                    });
                    self.draft.add(HOSTS, rule, "allowedDomains", true);
                }
                Err(error) => self.leave_out("allowedDomains", entry, &error.message),
            }
        }
        for entry in &network.allow_unix_sockets {
            self.leave_out("allowUnixSockets", entry, "srt heeds it only on macOS, and it gives all that its server can do, so its line is a comment");
            self.draft.add(SOCKETS, entry, "allowUnixSockets", false);
        }
    }

    /// Each entry that is sound, with its absolute path unless it is a glob.
    fn parsed<'a>(&mut self, key: &str, entries: &'a [String]) -> Vec<(&'a str, Option<PathBuf>)> {
        let parse = |entry: &'a String| match entry
            .parse::<Denial>()
            .and_then(|denial| denial.map_path(|path| self.folders.absolute(path)))
        {
            Ok(Denial::Path(path)) => Ok((entry.trim_end_matches("/**"), Some(path))),
            Ok(Denial::Glob(_)) => Ok((entry.as_str(), None)),
            Err(error) => Err((entry, error.message)),
        };
        let all: Vec<_> = entries.iter().map(parse).collect();
        all.into_iter()
            .filter_map(|one| one.map_err(|(entry, why)| self.leave_out(key, entry, &why)).ok())
            .collect()
    }

    fn files(&mut self, files: &Files) {
        let (unreadable, unwritable) =
            (self.parsed("denyRead", &files.deny_read), self.parsed("denyWrite", &files.deny_write));
        let lies_in = |list: &[(&str, Option<PathBuf>)], path: &Path| {
            list.iter().any(|(_, outer)| outer.as_ref().is_some_and(|outer| path.starts_with(outer)))
        };
        let (readable, writable) =
            (self.parsed("allowRead", &files.allow_read), self.parsed("allowWrite", &files.allow_write));
        // Without an entry, nothing may be written.
        self.draft.list(WRITE);
        for (name, key, entries) in [("allowRead", READ, &readable), ("allowWrite", WRITE, &writable)] {
            for (entry, path) in entries {
                match path {
                    None => self.leave_out(name, entry, "a grant cannot be a glob; name its folder"),
                    Some(path) if key == WRITE && lies_in(&unwritable, path) => {
                        self.leave_out(name, entry, "denyWrite covers it")
                    }
                    Some(_) => self.draft.add(key, entry, name, true),
                }
            }
        }
        for (entry, path) in &unreadable {
            match readable.iter().any(|(_, own)| own.is_some() && own == path) {
                true => self.leave_out("denyRead", entry, "allowRead names it too"),
                false => self.draft.add(DENIED, entry, "denyRead", true),
            }
        }
        for (entry, path) in &unwritable {
            match path {
                Some(path) if lies_in(&unreadable, path) && !lies_in(&readable, path) => {
                    self.draft.add(DENIED, entry, "denyWrite, within denyRead", true)
                }
                Some(path) if path.exists() && lies_in(&writable, path) => {
                    self.draft.add(READ, entry, "denyWrite: read-only for as long as it exists", true)
                }
                Some(path) if !lies_in(&writable, path) => {
                    self.leave_out("denyWrite", entry, "no writable grant holds it")
                }
                _ => {
                    self.draft.notes.push(format!("Stricter: denyWrite {entry} cannot be read either, since only a path that exists can be made read-only."));
                    self.draft.add(DENIED, entry, "denyWrite", true);
                }
            }
        }
    }
}
