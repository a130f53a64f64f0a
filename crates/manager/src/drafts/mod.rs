//! Policy files that holdpen writes for a person to read: learnt from a command, or imported.

mod from_policy;
mod import;
mod learning;
mod needs;
mod saving;

use std::collections::BTreeMap;
use std::fmt::Write;

use holdpen_model::text::{printable, printable_json};
use serde::Serialize;

pub use import::import;
pub use learning::Learner;

const TABLES: [&str; 6] =
    ["", "permissions", "permissions.fileSystem", "permissions.network", "permissions.systemCalls", "quota"];

/// A table and a key.
type Key = (&'static str, &'static str);

const READ: Key = ("permissions.fileSystem", "read");
const WRITE: Key = ("permissions.fileSystem", "write");
const DENIED: Key = ("permissions.fileSystem", "denied");
const UNPROTECTED: Key = ("permissions.fileSystem", "unprotected");
const HOSTS: Key = ("permissions.network", "allowed");
const DENIED_HOSTS: Key = ("permissions.network", "denied");
const REQUESTS: Key = ("permissions.network", "allowedHttp");
const SOCKETS: Key = ("permissions.network", "sockets");
const CALLS: Key = ("permissions.systemCalls", "allowed");

#[derive(Default)]
pub struct PolicyDraft {
    title: String,
    lists: Vec<(Key, Vec<Rule>)>,
    values: BTreeMap<Key, String>,
    /// What its reader must know. They head the file too.
    pub notes: Vec<String>,
}

struct Rule {
    value: String,
    comment: String,
    /// Otherwise it is written as a comment, for the reader to decide.
    is_on: bool,
}

/// JSON's strings, numbers and lists are TOML's too.
fn spelt(value: &impl Serialize) -> String {
    printable_json(serde_json::to_string(value).unwrap_or_default())
}

/// No text from outside can end a comment.
fn comment(text: &str) -> String {
    let cut = text.char_indices().nth(300).map_or(text, |(end, _)| &text[..end]);
    format!("# {}{}", printable(cut), if cut.len() < text.len() { "…" } else { "" })
}

impl PolicyDraft {
    fn list(&mut self, key: Key) -> &mut Vec<Rule> {
        let index = self.lists.iter().position(|(own, _)| *own == key).unwrap_or_else(|| {
            self.lists.push((key, Vec::new()));
            self.lists.len() - 1
        });
        &mut self.lists[index].1
    }

    fn add(&mut self, key: Key, value: impl ToString, comment: impl Into<String>, is_on: bool) {
        let (value, list) = (value.to_string(), self.list(key));
        if list.iter().all(|rule| rule.value != value) {
            list.push(Rule { value, comment: comment.into(), is_on });
        }
    }

    pub fn to_toml(&self) -> String {
        let mut text: String =
            [&self.title].into_iter().chain(&self.notes).map(|line| comment(line) + "\n").collect();
        for table in TABLES {
            let mut body: String = self
                .values
                .iter()
                .filter(|((own, _), _)| *own == table)
                .map(|((_, key), value)| format!("{key} = {value}\n"))
                .collect();
            for ((_, key), rules) in self.lists.iter().filter(|((own, _), _)| *own == table) {
                let line = |rule: &Rule| {
                    format!(
                        "    {}{}, {}\n",
                        if rule.is_on { "" } else { "# " },
                        spelt(&rule.value),
                        comment(&rule.comment)
                    )
                };
                let _ = writeln!(
                    body,
                    "{key} = [{}{}]",
                    if rules.is_empty() { "" } else { "\n" },
                    rules.iter().map(line).collect::<String>()
                );
            }
            if !body.is_empty() {
                let _ = write!(
                    text,
                    "\n{}{body}",
                    if table.is_empty() { String::new() } else { format!("[{table}]\n") }
                );
            }
        }
        text
    }
}
