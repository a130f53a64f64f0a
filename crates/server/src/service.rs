//! What all connections of one server share.

use std::sync::Arc;
use std::time::Duration;

use holdpen_manager::{Manager, Purpose, Sources, StateHome, Token};
use holdpen_model::{Error, ErrorCode, OrLog, Result};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use crate::budget::Budget;
use crate::cancellations::Cancellations;
use crate::counters::CallCounters;
use crate::envelope::notification;
use crate::kernels::Kernels;
use crate::session::{Message, Session};
use crate::spool::Spool;
use crate::streams::Streams;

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
    /// Whose sandboxes its own user makes and sees.
    pub owner: String,
    /// What new sandboxes get, unless a call says otherwise. Its backend, if it has one, is the only one.
    pub policy: Arc<Sources>,
    pub streams: Streams,
    pub cancellations: Cancellations,
    pub kernels: Kernels,
    pub calls: CallCounters,
    /// For large messages while they are in memory. A call takes of the first before the second, so none waits in a circle.
    pub for_requests: Arc<Budget>,
    pub for_replies: Arc<Budget>,
    home: StateHome,
}

impl Service {
    pub fn start(owner: &str, policy: Sources) -> Result<Arc<Self>> {
        // Each running command takes a few descriptors.
        holdpen_sys::stdio::allow_many_descriptors();
        let (spare, sessions, seen, exit, calls) = Default::default();
        holdpen_sys::host::return_large_blocks();
        let manager = Manager::open()?.owned_by(owner);
        let (streams, cancellations, kernels) = Default::default();
        let service = Arc::new(Self {
            for_requests: Budget::new(BUDGET),
            for_replies: Budget::new(BUDGET),
            home: manager.home().clone(),
            first: Mutex::new(manager),
            spare,
            sessions,
            seen,
            exit,
            owner: owner.into(),
            policy: Arc::new(policy),
            streams,
            cancellations,
            kernels,
            calls,
        });
        let own = Arc::clone(&service);
        crate::threads::spawn(move || own.end_what_has_expired())?;
        Ok(service)
    }

    fn end_what_has_expired(&self) {
        loop {
            std::thread::sleep(Duration::from_secs(1));
            self.streams.close_unused();
            self.with_manager(|manager| {
                manager.destroy_expired();
                Ok(())
            })
            .or_log("look for expired sandboxes");
        }
    }

    pub fn tokens(&self) -> Vec<Token> {
        Token::all(&self.home)
    }

    pub fn find_token(&self, text: &str) -> Option<Token> {
        Token::find(&self.home, text)
    }

    pub fn spool(&self, limit: usize) -> Spool {
        Spool::new(self.home.root(), limit)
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
        self.with_manager_for(None, work)
    }

    pub fn with_manager_for<T>(
        &self,
        tenant: Option<&Token>,
        work: impl FnOnce(&Manager) -> Result<T>,
    ) -> Result<T> {
        if tenant.is_some_and(Token::is_revoked) {
            return Err(Error::new(
                ErrorCode::PermissionDenied,
                "this token has been revoked; ask for a new one",
            ));
        }
        let spare = self.spare.lock().pop().filter(Manager::is_current);
        let mut manager = spare.map_or_else(|| self.first.lock().try_clone(), Ok)?;
        manager.act_for(
            tenant.map_or(&self.owner, |token| &token.owner),
            tenant.map(|_| Arc::clone(&self.policy)),
        );
        let outcome = work(&manager);
        let mut spare = self.spare.lock();
        if spare.len() < MOST_SPARE_MANAGERS {
            spare.push(manager);
        }
        outcome
    }

    pub fn join(&self) -> Arc<Session> {
        self.join_as(None)
    }

    pub fn join_as(&self, tenant: Option<Token>) -> Arc<Session> {
        let session = Arc::new(Session::new(tenant, true));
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
        self.streams.close_those_of(session);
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

    /// To every subscriber who sees this owner's sandboxes, but `except`.
    pub fn announce(&self, owner: &str, event: &str, params: &impl Serialize, except: Option<&Arc<Session>>) {
        let sessions = self.sessions.lock();
        let is_other = |session: &&Arc<Session>| except.is_none_or(|except| !Arc::ptr_eq(except, session));
        let mut message: Option<Arc<str>> = None;
        let sees = |session: &Session| match &session.tenant {
            Some(token) => token.owner == owner && !token.is_revoked(),
            None => self.owner == owner || self.owner == "*",
        };
        for session in
            sessions.iter().filter(is_other).filter(|session| session.wants(event) && sees(session))
        {
            session.offer(Message::Text(Arc::clone(
                message.get_or_insert_with(|| notification(event, params).into()),
            )));
        }
    }
}
