//! The table `sandbox_commands`. Commands are numbered from 1 within their sandbox.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use holdpen_model::audit::{Action, Draft};
use holdpen_model::command::{CommandRecord, CommandResult, CommandStatus};
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, ErrorCode, Result};
use rusqlite::{OptionalExtension, Row, params};
use serde_json::json;

use crate::database::Fallible;
use crate::sandboxes::{json, parsed, to_json};
use crate::{Store, Writer};

const SET_STATUS: &str =
    "UPDATE sandbox_commands SET status = ?, result = coalesce(?, result) WHERE sandbox_id = ? AND id = ?";

fn from_row(row: &Row<'_>) -> rusqlite::Result<CommandRecord> {
    let result: Option<CommandResult> = json(row, "result")?;
    Ok(CommandRecord {
        command_id: row.get::<_, i64>("id")?.cast_unsigned(),
        command: row.get("command")?,
        status: parsed(row, "status")?,
        detached: row.get("detached")?,
        started_at: parsed(row, "started_at")?,
        exit_code: result.as_ref().map(|result| result.exit_code),
        result,
    })
}

impl Store {
    pub fn commands(&self, sandbox_id: &str) -> Result<Vec<CommandRecord>> {
        let mut query = self
            .connection
            .prepare("SELECT * FROM sandbox_commands WHERE sandbox_id = ? ORDER BY id")
            .in_store(self)?;
        query.query_map([sandbox_id], from_row).and_then(Iterator::collect).in_store(self)
    }

    /// The start and the end of each command that could write in the folder, or in a part of it.
    pub fn times_of_commands(&self, folder: &Path) -> Result<Vec<(SystemTime, SystemTime)>> {
        // File times come from a clock that lags, and a command's last processes are ended after it.
        const SLACK: Duration = Duration::from_millis(20);
        const UNKNOWN_END: Duration = Duration::from_secs(24 * 3600);
        let overlaps = |grant: PathBuf| {
            let grant = holdpen_sys::disk::real_path(&grant).unwrap_or(grant);
            grant.starts_with(folder) || folder.starts_with(grant)
        };
        let mut times = Vec::new();
        for sandbox in self
            .sandboxes(true)?
            .iter()
            .filter(|sandbox| sandbox.policy.permissions.writable_paths().any(overlaps))
        {
            for CommandRecord { started_at, status, result, .. } in self.commands(&sandbox.id)? {
                let known = result
                    .filter(|_| status == CommandStatus::Exited)
                    .map(|result| Duration::from_millis(result.duration));
                let end = started_at.after(known.unwrap_or(UNKNOWN_END) + SLACK);
                times.push((started_at.before(SLACK / 2).into(), end.into()));
            }
        }
        Ok(times)
    }

    pub fn command(&self, sandbox_id: &str, id: u64) -> Result<CommandRecord> {
        let query = "SELECT * FROM sandbox_commands WHERE sandbox_id = ? AND id = ?";
        match self.connection.query_row(query, params![sandbox_id, id.cast_signed()], from_row) {
            Err(rusqlite::Error::QueryReturnedNoRows) => Err(Error::new(
                ErrorCode::ExecutionFailed,
                format!("there is no command {id}; `holdpen ps` lists them"),
            )),
            other => other.in_store(self),
        }
    }

    /// For a `run`, its own. Else the newest that runs, or the newest of all.
    pub fn foremost_command(&self, sandbox_id: &str, is_one_off: bool) -> Result<Option<CommandRecord>> {
        let order = if is_one_off { "id" } else { "status = 'running' DESC, id DESC" };
        let query = self.connection.prepare_cached(&format!(
            "SELECT * FROM sandbox_commands WHERE sandbox_id = ? ORDER BY {order} LIMIT 1"
        ));
        query.and_then(|mut query| query.query_row([sandbox_id], from_row)).optional().in_store(self)
    }

    /// The ids of the sandboxes that have run a line with this text, in either case.
    pub fn sandboxes_that_ran(&self, text: &str) -> Result<BTreeSet<String>> {
        let (operator, pattern) = crate::entries::in_either_case(text);
        let query = format!(
            "SELECT DISTINCT sandbox_id FROM sandbox_commands WHERE command {}",
            operator.replace("PATTERN", "?")
        );
        let mut query = self.connection.prepare(&query).in_store(self)?;
        query.query_map([pattern], |row| row.get(0)).and_then(Iterator::collect).in_store(self)
    }

    pub fn last_result(&self, sandbox_id: &str) -> Option<CommandResult> {
        let query = "SELECT result FROM sandbox_commands WHERE sandbox_id = ? AND result IS NOT NULL ORDER BY id DESC LIMIT 1";
        self.connection
            .prepare_cached(query)
            .and_then(|mut query| query.query_row([sandbox_id], |row| json(row, "result")))
            .ok()
    }

    /// Whether any of its commands has a process.
    pub fn is_busy(&self, sandbox_id: &str) -> Result<bool> {
        let query =
            "SELECT EXISTS (SELECT 1 FROM sandbox_commands WHERE sandbox_id = ? AND status IN (?, ?))";
        let values = [sandbox_id, CommandStatus::Running.word(), CommandStatus::Background.word()];
        self.connection.query_row(query, values, |row| row.get(0)).in_store(self)
    }

    pub fn last_command_id(&self, sandbox_id: &str) -> Result<u64> {
        let query = "SELECT coalesce(max(id), 0) FROM sandbox_commands WHERE sandbox_id = ?";
        self.connection
            .query_row(query, [sandbox_id], |row| row.get(0))
            .map(i64::cast_unsigned)
            .in_store(self)
    }
}

impl Writer<'_> {
    pub fn begin_command(&mut self, sandbox_id: &str, id: u64, line: &str, detached: bool) -> Result<()> {
        let insert = "INSERT INTO sandbox_commands (sandbox_id, id, command, status, detached, started_at) VALUES (?,?,?,?,?,?)";
        let (status, now) = (CommandStatus::Running.word(), Timestamp::now().to_string());
        self.connection
            .execute(insert, params![sandbox_id, id.cast_signed(), line, status, detached, now])
            .in_store(self)?;
        self.append(
            sandbox_id,
            &[Draft::new(Action::Execute, line, &json!({ "phase": "start", "commandId": id }))],
        )
    }

    pub fn end_command(&mut self, line: &str, result: &CommandResult, status: CommandStatus) -> Result<()> {
        self.set_command_status(&result.sandbox_id, result.command_id, status, Some(result))?;
        let details = json!({
            "phase": "end",
            "commandId": result.command_id,
            "exitCode": result.exit_code,
            "timedOut": result.timed_out,
            "duration": result.duration,
            "error": result.error,
        });
        self.append(&result.sandbox_id, &[Draft::new(Action::Execute, line, &details)])
    }

    pub fn set_command_status(
        &self,
        sandbox_id: &str,
        id: u64,
        status: CommandStatus,
        result: Option<&CommandResult>,
    ) -> Result<()> {
        let values = params![status.word(), result.map(to_json), sandbox_id, id.cast_signed()];
        self.connection
            .prepare_cached(SET_STATUS)
            .and_then(|mut update| update.execute(values))
            .map(drop)
            .in_store(self)
    }
}
