//! Another sandbox's rules, in srt's terms, and the policy that opens no more than they do.

use std::path::{Path, PathBuf};

use holdpen_model::policy::{Denial, Folders, Host, HostRule};
use holdpen_model::text::encode;
use holdpen_model::{Error, Result};

use crate::denials::covers;
use crate::drafts::from_policy::portable;
use crate::drafts::{DENIED, DENIED_HOSTS, HOSTS, PolicyDraft, READ, SOCKETS, WRITE};
use crate::repository::Repository;

/// A path, a glob or a host, with the key of the source that has it.
#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub text: String,
}

#[derive(Default)]
pub struct Rules {
    pub allow_read: Vec<Entry>,
    pub deny_read: Vec<Entry>,
    pub allow_write: Vec<Entry>,
    pub deny_write: Vec<Entry>,
    pub allowed_hosts: Vec<Entry>,
    pub denied_hosts: Vec<Entry>,
    pub sockets: Vec<Entry>,
    /// The profile of the agent whose settings these are.
    pub profile: Option<&'static str>,
    pub notes: Vec<String>,
}

pub fn entries(key: &str, texts: impl IntoIterator<Item = String>) -> impl Iterator<Item = Entry> {
    texts.into_iter().map(|text| Entry { key: key.into(), text })
}

pub fn left_out(key: &str, entry: &str, why: &str) -> String {
    format!("Not carried over: {}: {why}.", format!("{key} {entry}").trim_end())
}

/// To leave it out would open what the source closes.
pub fn lost_denial(key: &str, entry: &str, why: &str) -> Error {
    Error::invalid(format!(
        "{} closes something, and cannot be carried over: {why}. Import a copy without it, and deny the same in the result",
        format!("{key} {entry}").trim_end()
    ))
}

/// An entry with its absolute path.
struct Placed<'a> {
    entry: &'a Entry,
    rule: Denial,
}

impl Placed<'_> {
    fn path(&self) -> Option<&PathBuf> {
        match &self.rule {
            Denial::Path(path) => Some(path),
            Denial::Glob(_) => None,
        }
    }

    fn text(&self) -> &str {
        if self.path().is_some() { self.entry.text.trim_end_matches("/**") } else { &self.entry.text }
    }
}

/// The deepest that holds the path. A glob counts as deeper than any path.
fn closest<'a>(list: &'a [Placed<'a>], path: &Path) -> Option<(usize, &'a Placed<'a>)> {
    let depth = |own: &Placed<'_>| own.path().map_or(usize::MAX, |path| path.iter().count());
    list.iter()
        .filter(|own| covers(&own.rule, path))
        .map(|own| (depth(own), own))
        .max_by_key(|(depth, _)| *depth)
}

fn place<'a>(entry: &'a Entry, folders: &Folders) -> Result<Placed<'a>> {
    Ok(Placed { entry, rule: entry.text.parse::<Denial>()?.map_path(|path| folders.absolute(path))? })
}

fn place_denials<'a>(list: &'a [Entry], folders: &Folders) -> Result<Vec<Placed<'a>>> {
    let one = |entry: &'a Entry| {
        place(entry, folders).map_err(|error| lost_denial(&entry.key, &entry.text, &error.message))
    };
    list.iter().map(one).collect()
}

fn place_grants<'a>(list: &'a [Entry], folders: &Folders, notes: &mut Vec<String>) -> Vec<Placed<'a>> {
    let mut grants = Vec::new();
    for entry in list {
        match place(entry, folders) {
            Ok(grant) if grant.path().is_some() => grants.push(grant),
            Ok(_) => {
                notes.push(left_out(&entry.key, &entry.text, "a grant cannot be a glob; name its folder"))
            }
            Err(error) => notes.push(left_out(&entry.key, &entry.text, &error.message)),
        }
    }
    grants
}

impl Rules {
    pub fn into_draft(mut self, title: String, folders: &Folders) -> Result<PolicyDraft> {
        let start = "holdpen lets only what is granted be read, so you may have to add to fileSystem.read, or use `holdpen learn`.";
        let mut draft = PolicyDraft { title, notes: vec![start.into()], ..PolicyDraft::default() };
        if let Some(name) = self.profile {
            draft.add(
                ("", "profiles"),
                name,
                "to run the agent itself; its commands then reach its login and its hosts too",
                false,
            );
        }
        self.hosts(&mut draft)?;
        self.files(&mut draft, folders)?;
        draft.notes.append(&mut self.notes);
        Ok(draft)
    }

    fn hosts(&self, draft: &mut PolicyDraft) -> Result<()> {
        let mut denials: Vec<HostRule> = Vec::new();
        for Entry { key, text } in &self.denied_hosts {
            let rule: HostRule =
                text.parse().map_err(|error: Error| lost_denial(key, text, &error.message))?;
            draft.add(DENIED_HOSTS, &rule, key, true);
            denials.push(rule);
        }
        // There any denial wins, and here the more specific rule would.
        let denied_ports = |rule: &HostRule| {
            let host =
                Host::parse_with_port(&rule.to_string().replace('*', "any")).ok().map(|(host, _)| host);
            let holds = |denial: &&HostRule| {
                denial.includes(rule) || host.as_ref().is_some_and(|host| denial.closeness(host).is_some())
            };
            denials.iter().filter(holds).map(|denial| denial.port).collect::<Vec<_>>()
        };
        for Entry { key, text } in &self.allowed_hosts {
            match text.parse::<HostRule>().map(|rule| (denied_ports(&rule), rule)) {
                Ok((ports, rule)) if ports.iter().any(|port| port.is_none() || *port == rule.port) => {
                    draft.notes.push(left_out(key, text, "a denial covers it"));
                }
                Ok((ports, rule)) => {
                    for port in ports.into_iter().flatten().filter(|_| rule.port.is_none()) {
                        draft.add(DENIED_HOSTS, format!("{rule}:{port}"), "a denial of that port", true);
                    }
                    draft.add(HOSTS, rule, key, true);
                }
                Err(error) => draft.notes.push(left_out(key, text, &error.message)),
            }
        }
        for Entry { key, text } in &self.sockets {
            draft.notes.push(left_out(
                key,
                text,
                "a socket gives all that its server can do, so its line is a comment",
            ));
            draft.add(SOCKETS, text, key, false);
        }
        Ok(())
    }

    /// Here a grant wins over any denial that is wider, so each grant that the source would not honour is left out.
    fn files(&self, draft: &mut PolicyDraft, folders: &Folders) -> Result<()> {
        let (unreadable, unwritable) =
            (place_denials(&self.deny_read, folders)?, place_denials(&self.deny_write, folders)?);
        let readable = place_grants(&self.allow_read, folders, &mut draft.notes);
        let writable = place_grants(&self.allow_write, folders, &mut draft.notes);
        let hidden_by = |path: &Path| {
            let (depth, denial) = closest(&unreadable, path)?;
            closest(&readable, path).is_none_or(|(of_grant, _)| of_grant < depth).then_some(denial)
        };
        // Without an entry, nothing may be written.
        draft.list(WRITE);
        for (key, grant) in
            readable.iter().map(|own| (READ, own)).chain(writable.iter().map(|own| (WRITE, own)))
        {
            let Some(path) = grant.path() else { continue };
            // A writable folder within a hidden one is meant to be used.
            let hiding = hidden_by(path).filter(|denial| denial.path().is_none_or(|own| own == path));
            match hiding.or(closest(&unwritable, path).filter(|_| key == WRITE).map(|(_, denial)| denial)) {
                Some(denial) => draft.notes.push(left_out(
                    &grant.entry.key,
                    grant.text(),
                    &format!("{} covers it", denial.entry.key),
                )),
                None => draft.add(key, grant.text(), &grant.entry.key, true),
            }
        }
        // In a subfolder, git fails without these.
        for path in Repository::around(folders).into_iter().flat_map(|own| [own.root, own.git_folder]) {
            if path != folders.current && hidden_by(&path).is_none() && closest(&writable, &path).is_none() {
                draft.add(
                    READ,
                    encode(portable(&path, folders)),
                    "the repository; a commit needs its .git among the writable paths",
                    true,
                );
            }
        }
        for denial in &unreadable {
            match readable.iter().any(|own| own.rule == denial.rule) {
                true => draft.notes.push(left_out(&denial.entry.key, denial.text(), "a grant names it too")),
                false => draft.add(DENIED, denial.text(), &denial.entry.key, true),
            }
        }
        for denial in &unwritable {
            let (key, text) = (&denial.entry.key, denial.text());
            match denial.path() {
                Some(path) if hidden_by(path).is_some() => {
                    draft.add(DENIED, text, format!("{key}, and it may not be read"), true)
                }
                Some(path) if closest(&writable, path).is_none() => {
                    draft.notes.push(left_out(key, text, "no writable grant holds it"))
                }
                Some(path) if path.exists() => {
                    draft.add(READ, text, format!("{key}: read-only for as long as it exists"), true)
                }
                _ => {
                    draft.notes.push(format!("Stricter: {key} {text} cannot be read either, since a pattern or a missing path cannot be made read-only."));
                    draft.add(DENIED, text, key, true);
                }
            }
        }
        Ok(())
    }
}
