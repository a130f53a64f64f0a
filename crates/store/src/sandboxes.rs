//! The table `sandbox_instances`.

use std::path::Path;
use std::str::FromStr;

use holdpen_model::audit::{Action, Draft};
use holdpen_model::policy::Policy;
use holdpen_model::sandbox::{Sandbox, Status};
use holdpen_model::text::{decode, encode, printable};
use holdpen_model::{Error, ErrorCode, RawPath, Result};
use rusqlite::types::Type;
use rusqlite::{Params, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::Fallible;
use crate::{Store, Writer};

const UPDATE: &str = "UPDATE sandbox_instances SET status = ?, permissions = ?, quota = ?, \
    settings = ?, resource_usage = ?, ports = ?, last_accessed_at = ? WHERE id = ?";

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Text, Box::new(cause))
}

pub(crate) fn json<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    serde_json::from_str(row.get::<_, Option<String>>(column)?.as_deref().unwrap_or("null")).map_err(damaged)
}

pub(crate) fn parsed<T: FromStr<Err = Error>>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    row.get::<_, String>(column)?.parse().map_err(damaged)
}

fn from_row(row: &Row<'_>) -> rusqlite::Result<Sandbox> {
    let path = |column: &str| row.get::<_, String>(column).map(|text| RawPath::new(decode(&text)));
    Ok(Sandbox {
        id: row.get("id")?,
        name: row.get("agent_id")?,
        status: parsed(row, "status")?,
        one_off: row.get("one_off")?,
        owner: row.get("owner")?,
        policy: Policy {
            permissions: json(row, "permissions")?,
            quota: json(row, "quota")?,
            settings: json(row, "settings")?,
        },
        resource_usage: json(row, "resource_usage")?,
        ports: json(row, "ports")?,
        root_path: path("root_path")?,
        origin: path("origin")?,
        created_at: parsed(row, "created_at")?,
        last_accessed_at: parsed(row, "last_accessed_at")?,
    })
}

impl Store {
    /// Oldest first.
    pub fn sandboxes(&self, with_runs: bool) -> Result<Vec<Sandbox>> {
        self.select("?1 OR NOT one_off ORDER BY rowid", [with_runs])
    }

    pub fn sandbox(&self, id: &str) -> Result<Sandbox> {
        self.select("id = ?1", [id])?.pop().ok_or_else(|| not_found(id))
    }

    /// By its id, its name, `last` as seen from `folder`, or a unique start of its id.
    pub fn find(&self, word: &str, folder: &Path) -> Result<Sandbox> {
        if let Some(sandbox) = self.select("id = ?1", [word])?.pop() {
            return Ok(sandbox);
        }
        let newest = if word == "last" { self.newest_in(folder)? } else { None };
        let named = self.named(word, "cli")?;
        match (newest, named) {
            (Some(newest), Some(named)) if newest.id != named.id && !newest.one_off => {
                let message = format!(
                    "`last` is the name of {:.8}, but this folder's newest sandbox is {:.8}; use one of these ids",
                    named.id, newest.id
                );
                return Err(Error::new(ErrorCode::WorkspaceNotFound, message));
            }
            (Some(sandbox), _) | (None, Some(sandbox)) => return Ok(sandbox),
            (None, None) if word == "last" => {
                let message = "Sandbox not found: last; no sandbox has been made from this folder. `holdpen list --runs` shows them all";
                return Err(Error::new(ErrorCode::WorkspaceNotFound, message));
            }
            (None, None) => {}
        }
        if let Some(destroyed) = self.select("agent_id = ?1 ORDER BY rowid DESC LIMIT 1", [word])?.pop() {
            return Ok(destroyed);
        }
        let mut starting = self.select("?1 != '' AND id >= ?1 AND id < ?1 || '~' LIMIT 2", [word])?;
        if starting.len() > 1 {
            let message = format!("several sandboxes have an id that starts with `{word}`; type more of it");
            return Err(Error::new(ErrorCode::WorkspaceNotFound, message));
        }
        starting.pop().ok_or_else(|| not_found(word))
    }

    /// The newest that was made from this folder, or else the newest `run` of the nearest folder above it that has one.
    fn newest_in(&self, folder: &Path) -> Result<Option<Sandbox>> {
        let condition = "origin = ?1 AND (?2 OR one_off) ORDER BY rowid DESC LIMIT 1";
        let each = folder.ancestors().map(|up| self.select(condition, params![encode(up), up == folder]));
        each.filter_map(|found| found.map(|mut all| all.pop()).transpose()).next().transpose()
    }

    /// By its whole id or its name, among those that are not destroyed first. `*` is any owner.
    pub fn find_owned(&self, word: &str, owner: &str) -> Result<Sandbox> {
        let newest = |condition: &str| {
            let condition = format!("{condition} AND ?2 IN (owner, '*') ORDER BY rowid DESC LIMIT 1");
            self.select(&condition, [word, owner]).map(|mut found| found.pop()).transpose()
        };
        let named = || match owner {
            "*" => self.named(word, owner).transpose(),
            _ => newest("agent_id = ?1 AND status != 'destroyed' AND NOT one_off"),
        };
        newest("id = ?1")
            .or_else(named)
            .or_else(|| newest("agent_id = ?1"))
            .unwrap_or_else(|| Err(not_found(word)))
    }

    /// Each owner may have one of that name. The caller's own comes first.
    fn named(&self, name: &str, caller: &str) -> Result<Option<Sandbox>> {
        let mut all = self.select("agent_id = ?1 AND status != 'destroyed' AND NOT one_off", [name])?;
        match all.iter().position(|sandbox| sandbox.owner == caller) {
            Some(own) => Ok(Some(all.swap_remove(own))),
            None if all.len() < 2 => Ok(all.pop()),
            None => Err(Error::new(
                ErrorCode::WorkspaceNotFound,
                format!(
                    "several owners have a sandbox named {}; use its id, which `holdpen list` shows",
                    printable(name)
                ),
            )),
        }
    }

    fn select(&self, condition: &str, values: impl Params) -> Result<Vec<Sandbox>> {
        let mut query = self
            .connection
            .prepare_cached(&format!("SELECT * FROM sandbox_instances WHERE {condition}"))
            .in_store(self)?;
        query.query_map(values, from_row).and_then(Iterator::collect).in_store(self)
    }
}

pub fn not_found(word: &str) -> Error {
    let message = format!("Sandbox not found: {}; `holdpen list --runs` shows them all", printable(word));
    Error::new(ErrorCode::WorkspaceNotFound, message)
}

impl Writer<'_> {
    /// Also begins its log.
    pub fn insert(&mut self, sandbox: &Sandbox) -> Result<()> {
        let Policy { permissions, quota, settings } = &sandbox.policy;
        let inserted = self.connection.execute(
            "INSERT INTO sandbox_instances (id, agent_id, status, one_off, permissions, quota, settings, \
             resource_usage, ports, root_path, origin, created_at, last_accessed_at, owner) VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?)",
            params![
                sandbox.id,
                sandbox.name,
                sandbox.status.word(),
                sandbox.one_off,
                to_json(permissions),
                to_json(quota),
                to_json(settings),
                to_json(&sandbox.resource_usage),
                to_json(&sandbox.ports), encode(&sandbox.root_path),
                encode(&sandbox.origin),
                sandbox.created_at.to_string(), sandbox.last_accessed_at.to_string(), sandbox.owner,
            ],
        );
        if inserted
            .as_ref()
            .is_err_and(|error| error.sqlite_error_code() == Some(rusqlite::ErrorCode::ConstraintViolation))
        {
            let name = printable(&sandbox.name);
            let message =
                format!("a sandbox named {name} exists already; choose another name, or destroy that one");
            return Err(Error::new(ErrorCode::WorkspaceExists, message));
        }
        inserted.in_store(self)?;
        self.begin_chain(&sandbox.id)?;
        self.append(&sandbox.id, &[Draft::new(Action::Create, &sandbox.name, &sandbox.policy)])
    }

    /// Saves what can change: the status, the policy, the usage, the ports and the time of last use.
    pub fn update(&self, sandbox: &Sandbox) -> Result<()> {
        let Policy { permissions, quota, settings } = &sandbox.policy;
        let values = params![
            sandbox.status.word(),
            to_json(permissions),
            to_json(quota),
            to_json(settings),
            to_json(&sandbox.resource_usage),
            to_json(&sandbox.ports),
            sandbox.last_accessed_at.to_string(),
            sandbox.id,
        ];
        self.connection
            .prepare_cached(UPDATE)
            .and_then(|mut update| update.execute(values))
            .map(drop)
            .in_store(self)
    }

    /// Saves the sandbox as destroyed, and logs that unless it already was.
    pub fn mark_destroyed(&mut self, sandbox: &mut Sandbox, reason: &str) -> Result<()> {
        if std::mem::replace(&mut sandbox.status, Status::Destroyed) != Status::Destroyed {
            if !sandbox.one_off || sandbox.policy.permissions.ask.is_on() {
                self.close_requests(&sandbox.id, true)?;
            }
            let details = serde_json::json!({ "reason": reason });
            self.append(&sandbox.id, &[Draft::new(Action::Destroy, &sandbox.name, &details)])?;
        }
        self.update(sandbox)
    }
}
