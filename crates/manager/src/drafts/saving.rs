//! Adds rules to a project's `holdpen.toml`, and leaves the rest of its text as it is.

use holdpen_model::policy::{Approval, Folders, HttpRule, PermissionType};
use holdpen_model::text::encode;
use holdpen_model::{Error, Result};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use super::from_policy::portable;
use super::{HOSTS, Key, PolicyDraft, READ, REQUESTS, Rule, WRITE, comment};
use crate::saved::ProjectFile;

impl PolicyDraft {
    /// The rule that would have spared this question. `None` where no rule can.
    pub fn of_approval(approval: &Approval, folders: &Folders) -> Option<Self> {
        let (key, value) = match (approval.kind, approval.path()) {
            (PermissionType::FileRead, Some(path)) => (READ, encode(portable(&path, folders))),
            (PermissionType::FileWrite, Some(path)) => (WRITE, encode(portable(&path, folders))),
            (PermissionType::NetworkRequest, _) if approval.target.parse::<HttpRule>().is_ok() => {
                (REQUESTS, approval.target.clone())
            }
            (kind, _) if kind.opens_a_host() => (HOSTS, approval.target.clone()),
            _ => return None,
        };
        let mut draft = Self::default();
        draft.add(key, value, "approved at a prompt", true);
        Some(draft)
    }

    /// Leaves out what `other` has, and the lines that are only comments.
    #[must_use]
    pub(super) fn without(mut self, other: &Self) -> Self {
        for (key, rules) in &mut self.lists {
            let known = other.lists.iter().filter(|(own, _)| own == key).flat_map(|(_, rules)| rules);
            rules.retain(|rule| rule.is_on && known.clone().all(|own| own.value != rule.value));
        }
        self.lists.retain(|(_, rules)| !rules.is_empty());
        self.values.retain(|key, value| other.values.get(key) != Some(value));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty() && self.values.is_empty()
    }

    /// The new text is trusted.
    pub fn add_to(&self, file: &ProjectFile) -> Result<()> {
        let unfit = || {
            Error::invalid(
                "holdpen.toml is not laid out as plain TOML tables and lists; add the rule by hand",
            )
        };
        file.edit(|text| self.added_to(text).ok_or_else(unfit))
    }

    fn added_to(&self, text: &str) -> Option<String> {
        let mut document: DocumentMut = text.parse().ok()?;
        for (key, rules) in &self.lists {
            let item = item_at(&mut document, *key)?;
            if item.is_none() {
                *item = Item::Value(Array::new().into());
                // A `write` list replaces the default grant.
                let project = Rule { value: ".".into(), comment: "the project".into(), is_on: true };
                push(item.as_array_mut()?, [project].iter().filter(|_| *key == WRITE));
            }
            push(item.as_array_mut()?, rules.iter());
        }
        for (key, value) in &self.values {
            *item_at(&mut document, *key)? = Item::Value(value.parse().ok()?);
        }
        let new = document.to_string();
        Some(if text.contains("\r\n") { new.replace("\r\n", "\n").replace('\n', "\r\n") } else { new })
    }
}

fn item_at(document: &mut DocumentMut, (tables, key): Key) -> Option<&mut Item> {
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for name in tables.split_terminator('.') {
        let mut new = Table::new();
        new.set_implicit(true);
        table = table.entry(name).or_insert(Item::Table(new)).as_table_like_mut()?;
    }
    Some(table.entry(key).or_insert(Item::None))
}

/// Each on a line of its own. A comment belongs to the text before the next value, or before the closing bracket.
fn push<'a>(list: &mut Array, rules: impl Iterator<Item = &'a Rule>) {
    for rule in rules {
        if list.iter().any(|own| own.as_str() == Some(&rule.value)) {
            continue;
        }
        let mut before = String::new();
        if let Some(last) = list.iter_mut().last() {
            before += last.decor().suffix().and_then(|text| text.as_str()).unwrap_or_default();
            last.decor_mut().set_suffix("");
        }
        before += list.trailing().as_str().unwrap_or_default();
        list.push_formatted(Value::from(&rule.value).decorated(format!("{}\n    ", before.trim_end()), ""));
        list.set_trailing_comma(true);
        list.set_trailing(format!(" {}\n", comment(&rule.comment)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_joins_each_way_of_writing_a_list() {
        let mut draft = PolicyDraft::default();
        draft.add(HOSTS, "b.test", "new", true);
        for text in [
            "# mine\n[permissions.network]\nallowed = ['a.test'] # kept\n",
            "permissions.network.allowed = [\n  'a.test' # kept\n]\r\n",
            "permissions = { network = { allowed = ['a.test',] } } # kept",
            "[permissions]\nnetwork.denied = ['a.test'] # kept",
            "permissions = { env = ['a.test'] } # kept",
        ] {
            let new = draft.added_to(text).unwrap();
            let all: toml::Value = toml::from_str(&new).unwrap();
            assert_eq!(
                all["permissions"]["network"]["allowed"].as_array().unwrap().last().unwrap().as_str(),
                Some("b.test")
            );
            assert!(new.contains("a.test") && new.contains("# kept"), "{new}");
            assert_eq!(draft.added_to(&new), Some(new));
        }
    }
}
