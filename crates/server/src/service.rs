//! What all connections of one server share.

use std::sync::Arc;

use holdpen_manager::{Manager, Sources};
use holdpen_model::{OrLog, Result};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use crate::counters::CallCounters;
use crate::envelope::notification;
use crate::session::Session;

/// Each holds a database connection.
const MOST_SPARE_MANAGERS: usize = 32;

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
}

impl Service {
    pub fn start(owner: &str, placement: Sources) -> Result<Arc<Self>> {
        // Each running command takes a few descriptors.
        holdpen_sys::stdio::allow_many_descriptors();
        let (spare, sessions, seen, exit, calls) = Default::default();
        Ok(Arc::new(Self {
            first: Mutex::new(Manager::open()?.owned_by(owner)),
            spare,
            sessions,
            seen,
            exit,
            placement,
            calls,
        }))
    }

    pub fn with_manager<T>(&self, work: impl FnOnce(&Manager) -> Result<T>) -> Result<T> {
        let spare = self.spare.lock().pop();
        let manager = spare.map_or_else(|| self.first.lock().try_clone(), Ok)?;
        let outcome = work(&manager);
        let mut spare = self.spare.lock();
        if spare.len() < MOST_SPARE_MANAGERS {
            spare.push(manager);
        }
        outcome
    }

    pub fn join(&self) -> Arc<Session> {
        let session = Arc::<Session>::default();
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
        for id in std::mem::take(&mut *session.temporary.lock()) {
            // Its client may have destroyed it already.
            self.with_manager(|manager| manager.destroy(&id)).or_log("destroy a temporary sandbox");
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
        let mut message = None;
        for session in sessions.iter().filter(is_other).filter(|session| session.wants(event)) {
            session.offer(message.get_or_insert_with(|| notification(event, params)).clone());
        }
    }
}
