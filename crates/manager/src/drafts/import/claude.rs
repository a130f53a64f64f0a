//! Claude Code's settings: the `sandbox` block, and the rules of `permissions` that Claude Code adds to it.

use std::path::{Path, PathBuf};

use holdpen_model::Result;
use holdpen_model::policy::{Folders, Format};
use holdpen_model::text::encode;
use serde::Deserialize;
use serde_json::Value;

use super::rules::{Entry, Rules, entries, left_out};
use super::srt;
use crate::drafts::from_policy::portable;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    sandbox: srt::Settings,
    permissions: Permissions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Permissions {
    allow: Vec<String>,
    deny: Vec<String>,
    additional_directories: Vec<String>,
}

pub fn recognises(document: &Value) -> bool {
    let has = |table: &str, keys: &[&str]| keys.iter().any(|key| !document[table][key].is_null());
    has("sandbox", &["enabled", "excludedCommands", "autoAllowBashIfSandboxed", "credentials"])
        || ["network", "filesystem"]
            .iter()
            .any(|key| srt::recognises(&serde_json::json!({ *key: document["sandbox"][key] })))
        || has("permissions", &["allow", "deny", "additionalDirectories"])
}

pub fn read(text: &str, file: &Path, folders: &Folders) -> Result<Rules> {
    let Settings { sandbox, permissions } = Format::Json.parse(text)?;
    let (mut rules, base) =
        (Rules { profile: Some("claude-code"), ..sandbox.into_rules()? }, base_of(file, folders));
    let from_base = |rest: &str| encode(portable(&base.join(rest), folders));
    let Rules { allow_read, deny_read, allow_write, deny_write, .. } = &mut rules;
    for Entry { text, .. } in [allow_read, deny_read, allow_write, deny_write].into_iter().flatten() {
        *text = match text.strip_prefix("//") {
            Some(rest) => format!("/{rest}"),
            None if text.starts_with(['/', '~']) || text.starts_with("**") => continue,
            None => from_base(text),
        };
    }
    // These follow .gitignore, where a bare name matches at any depth. One slash starts at the settings, and two at the root.
    let path = |written: &str| match written.strip_prefix('/') {
        Some(rest) if rest.starts_with('/') => rest.into(),
        Some(rest) => from_base(rest),
        None if written.trim_end_matches('/').contains('/') || written.starts_with('~') => written.into(),
        None => format!("**/{}", written.trim_end_matches('/')),
    };
    let entry = |key: &str, text: String| Entry { key: key.into(), text };
    for (tool, argument) in permissions.deny.iter().map(|rule| split(rule)) {
        match (tool, argument, argument.strip_prefix("domain:")) {
            ("Read", argument, _) if !argument.is_empty() => {
                rules.deny_read.push(entry("permissions.deny", path(argument)))
            }
            ("Edit" | "Write", argument, _) if !argument.is_empty() => {
                rules.deny_write.push(entry("permissions.deny", path(argument)))
            }
            ("WebFetch", _, Some(host)) => rules.denied_hosts.push(entry("permissions.deny", host.into())),
            _ => rules.notes.push(left_out(
                "permissions.deny",
                &format!("{tool}({argument})"),
                "it is a rule on Claude's tools, which Claude goes on upholding",
            )),
        }
    }
    let fetched = permissions.allow.iter().filter_map(|rule| {
        Some(split(rule)).filter(|(tool, _)| *tool == "WebFetch")?.1.strip_prefix("domain:")
    });
    rules.allowed_hosts.extend(entries("permissions.allow", fetched.map(String::from)));
    rules.allow_write.insert(0, entry("the project", ".".into()));
    rules.allow_write.extend(entries("additionalDirectories", permissions.additional_directories));
    Ok(rules)
}

/// `Read(./.env)` gives `Read` and `./.env`.
fn split(rule: &str) -> (&str, &str) {
    rule.strip_suffix(')').and_then(|rule| rule.split_once('(')).unwrap_or((rule, ""))
}

/// Where relative paths start: in the project for its settings, and in `~/.claude` for the user's.
fn base_of(file: &Path, folders: &Folders) -> PathBuf {
    let folder = holdpen_sys::disk::real_path(folders.current.join(file).with_file_name("")).ok();
    match folder.filter(|folder| folder.ends_with(".claude")) {
        Some(own) if own.parent() == holdpen_sys::disk::real_path(&folders.home).ok().as_deref() => {
            folders.home.join(".claude")
        }
        Some(own) => own.parent().unwrap_or(&own).into(),
        None => folders.current.clone(),
    }
}
