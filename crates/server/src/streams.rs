//! The uploads, downloads, watches and exports that are open between calls.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use holdpen_manager::{FileStream, Sandbox};
use holdpen_model::{Context, Error, OrLog, Result};
use parking_lot::Mutex;

use crate::session::Session;

const LONGEST_REST: Duration = Duration::from_secs(300);
const MOST_OF_AN_OWNER: usize = 256;

pub enum Source {
    File(FileStream),
    Chunks(Box<dyn Iterator<Item = io::Result<Vec<u8>>> + Send>),
}

struct Open {
    sandbox_id: String,
    owner: String,
    /// It ends with this connection. Without one, it ends when it has long been unused.
    session: Option<Weak<Session>>,
    last_use: Instant,
    source: Arc<Mutex<Source>>,
}

#[derive(Default)]
pub struct Streams(Mutex<BTreeMap<String, Open>>);

impl Streams {
    pub fn open(
        &self,
        sandbox: &Sandbox,
        session: Option<&Arc<Session>>,
        start: impl FnOnce() -> Result<Source>,
    ) -> Result<String> {
        if self.0.lock().values().filter(|open| open.owner == sandbox.owner).count() >= MOST_OF_AN_OWNER {
            return Err(Error::unavailable(format!("{MOST_OF_AN_OWNER} streams are open; close some")));
        }
        let id =
            format!("{:032x}", u128::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?));
        let open = Open {
            sandbox_id: sandbox.id.clone(),
            owner: sandbox.owner.clone(),
            session: session.map(Arc::downgrade),
            source: Arc::new(Mutex::new(start()?)),
            last_use: Instant::now(),
        };
        self.0.lock().insert(id.clone(), open);
        Ok(id)
    }

    /// A failure closes it.
    pub fn with<T>(
        &self,
        sandbox_id: &str,
        id: &str,
        work: impl FnOnce(&mut Source) -> Result<T>,
    ) -> Result<T> {
        let touch = || {
            let mut all = self.0.lock();
            let open = all.get_mut(id).filter(|open| open.sandbox_id == sandbox_id)?;
            open.last_use = Instant::now();
            Some(Arc::clone(&open.source))
        };
        let source = touch()
            .ok_or_else(|| Error::invalid("no such stream is open; it has ended, or was long unused"))?;
        let outcome = work(&mut source.lock());
        drop((source, touch()));
        outcome.inspect_err(|_| self.close(sandbox_id, id))
    }

    pub fn close(&self, sandbox_id: &str, id: &str) {
        self.take(|own, open| own == id && open.sandbox_id == sandbox_id).into_iter().for_each(Open::end);
    }

    pub fn close_those_of(&self, session: &Session) {
        let is_its =
            |open: &Open| open.session.as_ref().is_some_and(|own| std::ptr::eq(own.as_ptr(), session));
        self.take(|_, open| is_its(open)).into_iter().for_each(Open::end);
    }

    pub fn is_open(&self, id: &str) -> bool {
        self.0.lock().contains_key(id)
    }

    pub fn close_those_in(&self, sandbox_id: &str) {
        self.take(|_, open| open.sandbox_id == sandbox_id && open.has_ended())
            .into_iter()
            .for_each(Open::end);
    }

    pub fn close_unused(&self) {
        let is_unused = |open: &Open| match &open.session {
            Some(session) => {
                session.upgrade().is_none_or(|session| session.is_closed())
                    || (open.is_resting() && open.has_ended())
            }
            None => open.is_resting(),
        };
        for open in self.take(|_, open| is_unused(open)) {
            crate::threads::spawn(move || open.end()).or_log("close a stream");
        }
    }

    fn take(&self, is_meant: impl Fn(&str, &Open) -> bool) -> Vec<Open> {
        self.0.lock().extract_if(.., |id, open| is_meant(id, open)).map(|(_, open)| open).collect()
    }
}

impl Open {
    fn is_resting(&self) -> bool {
        Arc::strong_count(&self.source) == 1 && self.last_use.elapsed() > LONGEST_REST
    }

    fn has_ended(&self) -> bool {
        matches!(self.source.try_lock().as_deref(), Some(Source::File(stream)) if stream.has_ended())
    }

    /// One that a call is still using ends with that call.
    fn end(self) {
        if let Some(Source::File(stream)) = Arc::into_inner(self.source).map(Mutex::into_inner) {
            stream.abandon();
        }
    }
}
