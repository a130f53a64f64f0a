//! The database's layout. Migrations only add, so a detached command can outlive an upgrade.

use holdpen_model::text::show;
use holdpen_model::{Error, Result};

use crate::Store;
use crate::database::Fallible;

/// "hpen"
const APPLICATION_ID: i64 = 0x6870_656e;

/// Each one takes the database from its index to the next version. Never change a released one.
const MIGRATIONS: &[&str] = &["\
CREATE TABLE holdpen_meta (oldest_writer INTEGER NOT NULL);
INSERT INTO holdpen_meta VALUES (1);

CREATE TABLE sandbox_instances (
  id TEXT NOT NULL PRIMARY KEY, agent_id TEXT NOT NULL, status TEXT NOT NULL, one_off INTEGER NOT NULL,
        owner TEXT NOT NULL,
  permissions TEXT NOT NULL, quota TEXT NOT NULL, settings TEXT NOT NULL, resource_usage TEXT NOT NULL,
  ports TEXT NOT NULL, root_path TEXT NOT NULL, origin TEXT NOT NULL, created_at TEXT NOT NULL,
  last_accessed_at TEXT NOT NULL);
CREATE UNIQUE INDEX sandbox_names ON sandbox_instances (agent_id) WHERE status != 'destroyed' AND NOT one_off;

CREATE TABLE sandbox_commands (
  sandbox_id TEXT NOT NULL, id INTEGER NOT NULL, command TEXT NOT NULL, status TEXT NOT NULL,
  detached INTEGER NOT NULL, started_at TEXT NOT NULL, result TEXT, PRIMARY KEY (sandbox_id, id)) WITHOUT ROWID;

CREATE TABLE sandbox_audit (
  id INTEGER PRIMARY KEY, sandbox_id TEXT NOT NULL, sequence INTEGER NOT NULL, action TEXT NOT NULL,
  target TEXT NOT NULL, result TEXT NOT NULL, details TEXT NOT NULL, timestamp TEXT NOT NULL, hash TEXT NOT NULL);
CREATE INDEX sandbox_audit_chain ON sandbox_audit (sandbox_id, sequence);

CREATE TABLE sandbox_requests (
        id TEXT NOT NULL PRIMARY KEY,
        sandbox_id TEXT NOT NULL,
        status TEXT NOT NULL,
        request TEXT NOT NULL,
        logged_as TEXT NOT NULL,
        tickets TEXT NOT NULL);
    CREATE INDEX sandbox_requests_pending ON sandbox_requests (sandbox_id) WHERE status = 'pending';

    CREATE TABLE sandbox_behavior (
        sandbox_id TEXT NOT NULL, pattern TEXT NOT NULL, risk_score INTEGER NOT NULL, details TEXT NOT NULL,
        timestamp TEXT NOT NULL, PRIMARY KEY (sandbox_id, pattern)) WITHOUT ROWID;
", "\
DROP INDEX sandbox_names;
CREATE UNIQUE INDEX sandbox_names ON sandbox_instances (agent_id, owner) WHERE status != 'destroyed' AND NOT one_off;

CREATE INDEX sandbox_audit_notable ON sandbox_audit (sandbox_id, action)
  WHERE action IN ('alert', 'quota-exceeded') OR (action = 'permission-denied' AND NOT instr(details, '\"probe\":true'));

CREATE TABLE sandbox_usage (
  sandbox_id TEXT NOT NULL, timestamp TEXT NOT NULL, cpu_time INTEGER NOT NULL, memory INTEGER NOT NULL,
  storage INTEGER NOT NULL, processes INTEGER NOT NULL, network INTEGER NOT NULL,
  PRIMARY KEY (sandbox_id, timestamp)) WITHOUT ROWID;
"];

const VERSION: i64 = MIGRATIONS.len() as i64;

impl Store {
    pub fn schema_version(&self) -> Result<i64> {
        self.connection.pragma_query_value(None, "user_version", |row| row.get(0)).in_store(self)
    }

    pub(crate) fn migrate(&self) -> Result<()> {
        if self.schema_version()? == VERSION {
            return Ok(());
        }
        let _turn = self.take_turn()?;
        let version = self.schema_version()?;
        let number = |query: &str| self.connection.query_row(query, [], |row| row.get::<_, i64>(0));
        let is_empty = number("SELECT count(*) FROM sqlite_schema").in_store(self)? == 0;
        let is_ours = number("PRAGMA application_id").in_store(self)? == APPLICATION_ID;
        let advice = match usize::try_from(version) {
            _ if version > VERSION
                && number("SELECT oldest_writer FROM holdpen_meta").is_ok_and(|oldest| oldest <= VERSION) =>
            {
                return Ok(());
            }
            _ if !is_ours && !is_empty => "is not holdpen's; move it away",
            Ok(done) if version <= VERSION => return self.apply(&MIGRATIONS[done..]),
            _ => "comes from a newer holdpen; upgrade holdpen",
        };
        let path = show(self.home.database());
        Err(Error::unavailable(format!(
            "the database {path} {advice}, or set HOLDPEN_HOME to another folder"
        )))
    }

    fn apply(&self, migrations: &[&str]) -> Result<()> {
        for folder in [self.home.live(), self.home.heads()] {
            self.home.make(&folder)?;
        }
        // It takes effect only before the first table is made.
        self.connection.pragma_update(None, "auto_vacuum", "INCREMENTAL").in_store(self)?;
        self.connection.pragma_update(None, "journal_mode", "WAL").in_store(self)?;
        let transaction = self.connection.unchecked_transaction().in_store(self)?;
        migrations.iter().try_for_each(|migration| transaction.execute_batch(migration)).in_store(self)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID).in_store(self)?;
        transaction.pragma_update(None, "user_version", VERSION).in_store(self)?;
        transaction.commit().in_store(self)
    }
}
