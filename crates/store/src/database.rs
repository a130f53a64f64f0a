//! The connection, and the one way to write through it.

use std::cell::{OnceCell, RefCell};
use std::fs::{File, TryLockError};
use std::time::Duration;

use holdpen_model::text::show;
use holdpen_model::{Error, OrLog, Result};
use holdpen_sys::locks::{self, Held};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use crate::StateHome;
use crate::chain::{Head, Key};
use crate::space::Reserve;

/// The first process to open the database reads all of its write-ahead log, so that is kept short.
const LONGEST_IDLE_LOG: u64 = 1 << 20;
/// Only programs that do not queue on our lock, such as `sqlite3`, can make us wait this long.
const PATIENCE: Duration = Duration::from_secs(8);

pub struct Store {
    pub(crate) home: StateHome,
    pub(crate) connection: Connection,
    turn: File,
    /// Those of the database and its write-ahead log, as we have them open.
    inodes: [Option<u64>; 2],
    pub(crate) reserve: Reserve,
    pub(crate) key: OnceCell<Key>,
    /// The head that we wrote last, whose signature needs no check.
    pub(crate) last_head: RefCell<Vec<u8>>,
}

/// A transaction. The heads of the chains that it extends are signed once it has committed.
pub struct Writer<'a> {
    pub(crate) store: &'a Store,
    pub(crate) heads: Vec<Head>,
}

pub(crate) enum Turn<'a> {
    AtOnce(&'a File),
    AfterWaiting(File),
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let lock = match self {
            Self::AtOnce(lock) => *lock,
            Self::AfterWaiting(lock) => lock,
        };
        lock.unlock().or_log("unlock the database");
    }
}

/// Windows locks no file that is only open for appending.
fn private(path: impl AsRef<std::path::Path>) -> std::io::Result<File> {
    holdpen_sys::files::private().read(true).append(true).create(true).open(path)
}

fn inodes(home: &StateHome) -> [Option<u64>; 2] {
    [home.database(), home.write_ahead_log()].map(|file| holdpen_sys::disk::inode(&file).ok())
}

impl Store {
    /// Creates or migrates the database as needed.
    pub fn open(home: &StateHome) -> Result<Self> {
        // Even a reader needs room for SQLite's index of its log.
        Self::connect(home)
            .or_else(|error| if Reserve::spend(home) { Self::connect(home) } else { Err(error) })
    }

    fn connect(home: &StateHome) -> Result<Self> {
        let turn = private(home.write_lock()).map_err(|cause| home.write_error(cause))?;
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
        let mut store = Self {
            home: home.clone(),
            connection,
            turn,
            inodes: [None; 2],
            reserve: Reserve::default(),
            key: OnceCell::new(),
            last_head: RefCell::default(),
        };
        store.connection.busy_timeout(PATIENCE).in_store(&store)?;
        store.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).in_store(&store)?;
        // Otherwise a statement is planned afresh for each value that it is given.
        store.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).in_store(&store)?;
        store.migrate()?;
        store.connection.pragma_update(None, "synchronous", "NORMAL").in_store(&store)?;
        store.inodes = inodes(home);
        Ok(store)
    }

    pub fn home(&self) -> &StateHome {
        &self.home
    }

    /// Writers queue on a file lock, which is fair. SQLite's own waiting polls, and starves some.
    pub(crate) fn take_turn(&self) -> Result<Turn<'_>> {
        match self.turn.try_lock() {
            Ok(()) => Ok(Turn::AtOnce(&self.turn)),
            Err(TryLockError::Error(cause)) => Err(self.home.write_error(cause)),
            Err(TryLockError::WouldBlock) => private(self.home.write_lock())
                .and_then(|lock| locks::exclusive(lock, Held::Briefly))
                .map(Turn::AfterWaiting)
                .map_err(|cause| {
                    Error::unavailable(format!("cannot use {}: {cause}", show(self.home.database())))
                }),
        }
    }

    /// Every other sandbox waits meanwhile, so `change` must wait for nothing. After an error, nothing has been written.
    pub fn write<T>(&self, change: impl FnOnce(&mut Writer<'_>) -> Result<T>) -> Result<T> {
        let _turn = self.take_turn()?;
        if !self.is_in_place() {
            return Err(Error::unavailable(format!(
                "the database {} has been deleted or replaced; put it back, or start again with a new one",
                show(self.home.database())
            )));
        }
        let transaction =
            Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate).in_store(self)?;
        let mut writer = Writer { store: self, heads: Vec::new() };
        let value = change(&mut writer)?;
        let heads: Vec<_> = writer.heads.iter().map(|head| self.sign(head)).collect::<Result<_>>()?;
        transaction.commit().in_store(self)?;
        // The entries are in, so a caller must not try again. The next write signs them.
        for head in heads {
            self.put_head(head).or_log("write a log's head");
        }
        self.reserve.keep(&self.home);
        Ok(value)
    }

    /// SQLite would go on writing to a file that has lost its name.
    pub fn is_in_place(&self) -> bool {
        self.inodes.iter().zip(inodes(&self.home)).all(|(then, now)| then.is_none() || *then == now)
    }

    /// Folds a long write-ahead log into the database, unless others are using it.
    pub fn tidy(&self) {
        let length = self.home.write_ahead_log().metadata().map_or(0, |metadata| metadata.len());
        if length > LONGEST_IDLE_LOG && self.turn.try_lock().is_ok() {
            self.checkpoint(&Turn::AtOnce(&self.turn), Duration::ZERO);
        }
    }

    /// `patience` is for readers, who keep the log from being emptied.
    pub(crate) fn checkpoint(&self, _turn: &Turn<'_>, patience: Duration) {
        self.connection.busy_timeout(patience).or_log("shorten the database's timeout");
        self.connection.pragma_update(None, "wal_checkpoint", "TRUNCATE").or_log("checkpoint the database");
        self.connection.busy_timeout(PATIENCE).or_log("restore the database's timeout");
        self.reserve.fit(&self.home);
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
                Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed) => {
                    Error::unavailable(format!("another program keeps {path} locked; close it, or continue it if it is stopped, and try again"))
                }
                _ => Error::unavailable(format!(
                    "cannot use the database {path}: {cause}; restore it from a backup, or set HOLDPEN_HOME to \
                     another folder"
                )),
            }
        })
    }
}
