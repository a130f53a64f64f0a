//! The connection, and the one way to write through it.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::time::Duration;

use holdpen_model::text::show;
use holdpen_model::{Error, OrLog, Result};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use crate::StateHome;
use crate::chain::{Head, Key};

/// The first process to open the database reads all of its write-ahead log, so that is kept short.
const LONGEST_IDLE_LOG: u64 = 1 << 20;
/// Only programs that do not queue on our lock, such as `sqlite3`, can make us wait this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Store {
    pub(crate) home: StateHome,
    pub(crate) connection: Connection,
    turn: File,
    pub(crate) key: OnceCell<Key>,
    /// The head that we wrote last, whose signature needs no check.
    pub(crate) last_head: RefCell<Vec<u8>>,
}

/// A transaction. The heads of the chains that it extends are signed once it has committed.
pub struct Writer<'a> {
    pub(crate) store: &'a Store,
    pub(crate) heads: Vec<Head>,
}

pub(crate) struct Turn<'a>(&'a File);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.unlock().or_log("unlock the database");
    }
}

impl Store {
    /// Creates or migrates the database as needed.
    pub fn open(home: &StateHome) -> Result<Self> {
        // Windows locks no file that is only open for appending.
        let private = |path| holdpen_sys::files::private().read(true).append(true).create(true).open(path);
        let turn = private(home.root().join("write.lock")).map_err(|cause| home.write_error(cause))?;
        if !home.database().exists() {
            // Closing any descriptor of the database would drop SQLite's locks, so it is only made here.
            let is_ours = |entry: std::fs::DirEntry| {
                ["write.lock", "live", "homes"].iter().any(|name| entry.file_name() == *name)
            };
            let is_new = std::fs::read_dir(home.root()).is_ok_and(|entries| entries.flatten().all(is_ours));
            if is_new {
                holdpen_sys::disk::set_mode(home.root(), 0o700).or_log("make the state folder private");
            }
            private(home.database()).map_err(|cause| home.write_error(cause))?;
        }
        let connection = Connection::open(home.database()).map_err(|cause| home.write_error(cause))?;
        let store = Self {
            home: home.clone(),
            connection,
            turn,
            key: OnceCell::new(),
            last_head: RefCell::default(),
        };
        store.connection.busy_timeout(PATIENCE).in_store(&store)?;
        store.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).in_store(&store)?;
        // Otherwise a statement is planned afresh for each value that it is given.
        store.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).in_store(&store)?;
        store.migrate()?;
        store.connection.pragma_update(None, "synchronous", "NORMAL").in_store(&store)?;
        Ok(store)
    }

    pub fn home(&self) -> &StateHome {
        &self.home
    }

    /// Writers queue on a file lock, which is fair. SQLite's own waiting polls, and starves some.
    pub(crate) fn take_turn(&self) -> Result<Turn<'_>> {
        loop {
            match self.turn.lock() {
                Err(cause) if cause.kind() == std::io::ErrorKind::Interrupted => {}
                locked => {
                    return locked.map(|()| Turn(&self.turn)).map_err(|cause| self.home.write_error(cause));
                }
            }
        }
    }

    pub fn write<T>(&self, change: impl FnOnce(&mut Writer<'_>) -> Result<T>) -> Result<T> {
        let _turn = self.take_turn()?;
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate).in_store(self)?;
        let mut writer = Writer { store: self, heads: Vec::new() };
        let value = change(&mut writer)?;
        transaction.commit().in_store(self)?;
        writer.heads.iter().try_for_each(|head| self.write_head(head))?;
        Ok(value)
    }

    /// Folds a long write-ahead log into the database, unless others are using it.
    pub fn tidy(&self) {
        let length =
            self.home.database().with_extension("db-wal").metadata().map_or(0, |metadata| metadata.len());
        if length > LONGEST_IDLE_LOG && self.turn.try_lock().is_ok() {
            let _turn = Turn(&self.turn);
            self.connection.busy_timeout(Duration::ZERO).or_log("shorten the database's timeout");
            self.connection
                .pragma_update(None, "wal_checkpoint", "TRUNCATE")
                .or_log("checkpoint the database");
            self.connection.busy_timeout(PATIENCE).or_log("restore the database's timeout");
        }
    }
}

impl std::ops::Deref for Writer<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store
    }
}

pub(crate) trait Fallible<T> {
    /// Names the cause and the fix.
    fn in_store(self, store: &Store) -> Result<T>;
}

impl<T> Fallible<T> for rusqlite::Result<T> {
    fn in_store(self, store: &Store) -> Result<T> {
        self.map_err(|cause| {
            let path = show(store.home.database());
            match cause.sqlite_error_code() {
                Some(ErrorCode::DiskFull | ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::SystemIoFailure) => {
                    store.home.write_error(cause)
                }
                Some(ErrorCode::DatabaseBusy) => {
                    Error::unavailable(format!("another program keeps {path} locked; close it and try again"))
                }
                _ => Error::unavailable(format!(
                    "cannot use the database {path}: {cause}; restore it from a backup, or set HOLDPEN_HOME to \
                     another folder"
                )),
            }
        })
    }
}
