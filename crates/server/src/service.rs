//! What all connections of one server share.

use std::path::PathBuf;
use std::sync::Arc;

use holdpen_manager::{Manager, Purpose, Sources};
use holdpen_model::{OrLog, Result};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use crate::budget::Budget;
use crate::counters::CallCounters;
use crate::envelope::notification;
use crate::session::{Message, Session};
use crate::spool::Spool;

/// Each holds a database connection.
const MOST_SPARE_MANAGERS: usize = 32;
const BUDGET: usize = 128 << 20;

pub struct Service {
    /// The others are copied from it.
    first: Mutex<Manager>,
    spare: Mutex<Vec<Manager>>,
    sessions: Mutex<Vec<Arc<Session>>>,
    /// The last entry of the log that subscribers have heard of. `None` until the first one comes.
    pub seen: Mutex<Option<i64>>,
    /// Shared while a temporary sandbox is made or removed, so that an exit leaves none half done.
    pub exit: RwLock<()>,
    /// Where new sandboxes run, unless a call says otherwise. Its backend, if it has one, is the only one.
    pub placement: Sources,
    pub calls: CallCounters,
    /// For large messages while they are in memory. A call takes of the first before the second, so none waits in a circle.
    pub for_requests: Arc<Budget>,
    pub for_replies: Arc<Budget>,
    /// Where large messages wait.
    state_folder: PathBuf,
}

impl Service {
    pub fn start(owner: &str, placement: Sources) -> Result<Arc<Self>> {
        // Each running command takes a few descriptors.
        holdpen_sys::stdio::allow_many_descriptors();
        let (spare, sessions, seen, exit, calls) = Default::default();
        holdpen_sys::host::return_large_blocks();
        let manager = Manager::open()?.owned_by(owner);
        Ok(Arc::new(Self {
            for_requests: Budget::new(BUDGET),
            for_replies: Budget::new(BUDGET),
            state_folder: manager.home().root().into(),
            first: Mutex::new(manager),
            spare,
            sessions,
            seen,
            exit,
            placement,
            calls,
        }))
    }

    pub fn spool(&self, limit: usize) -> Spool {
        Spool::new(&self.state_folder, limit)
    }

    /// It goes when this client does, or this process.
    pub fn make_temporary(&self, session: &Session, id: &str) -> Result<()> {
        self.with_manager(|manager| {
            let mark = Purpose::Temporary.begin(manager.home(), id);
            let mark = mark.inspect_err(|_| _ = manager.destroy(id).or_log("destroy a temporary sandbox"))?;
            session.temporary.lock().push(mark);
            Ok(())
        })
    }

    pub fn with_manager<T>(&self, work: impl FnOnce(&Manager) -> Result<T>) -> Result<T> {
        let spare = self.spare.lock().pop().filter(Manager::is_current);
        let manager = spare.map_or_else(|| self.first.lock().try_clone(), Ok)?;
        let outcome = work(&manager);
        let mut spare = self.spare.lock();
        if spare.len() < MOST_SPARE_MANAGERS {
            spare.push(manager);
        }
        outcome
    }

    pub fn join(&self) -> Arc<Session> {
        let session = Arc::new(Session::new());
        self.sessions.lock().push(Arc::clone(&session));
        session
    }

    pub fn leave(&self, session: &Arc<Session>) {
        let _busy = self.exit.read();
        self.part_with(session);
        self.sessions.lock().retain(|other| !Arc::ptr_eq(other, session));
    }

    fn part_with(&self, session: &Session) {
        session.close();
        for mark in std::mem::take(&mut *session.temporary.lock()) {
            let end = |manager: &Manager| {
                manager.end_temporary(mark);
                Ok(())
            };
            self.with_manager(end).or_log("destroy a temporary sandbox");
        }
    }

    /// For a process that is about to end.
    pub fn close(&self) {
        std::mem::forget(self.exit.write());
        let sessions = self.sessions.lock().clone();
        sessions.iter().for_each(|session| self.part_with(session));
    }

    /// To every subscriber but `except`.
    pub fn announce(&self, event: &str, params: &impl Serialize, except: Option<&Arc<Session>>) {
        let sessions = self.sessions.lock();
        let is_other = |session: &&Arc<Session>| except.is_none_or(|except| !Arc::ptr_eq(except, session));
        let mut message: Option<Arc<str>> = None;
        for session in sessions.iter().filter(is_other).filter(|session| session.wants(event)) {
            session.offer(Message::Text(Arc::clone(
                message.get_or_insert_with(|| notification(event, params).into()),
            )));
        }
    }
}
