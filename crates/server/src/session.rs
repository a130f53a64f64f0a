//! One client's connection. What it has not read yet waits here, so that it stalls no other client.

use std::collections::VecDeque;
use std::sync::Arc;

use holdpen_manager::{Mark, Token};
use parking_lot::{Condvar, Mutex};

use crate::budget::Budget;
use crate::spool::Spool;

/// Past this much unread, the client's own calls wait.
const COMFORTABLE: usize = 4 << 20;
/// Notifications cannot wait. A client that is this far behind with them is dropped.
const HOPELESS: usize = 64 << 20;
const MOST_CALLS: usize = 1024;
const MOST_CALL_BYTES: usize = 256 << 20;
/// So many replies that may be large are made, or wait to be sent, at one time.
const MOST_LARGE_REPLIES: usize = 8;

pub enum Message {
    /// A notification is kept once, however many have yet to read it.
    Text(Arc<str>),
    Spooled(Spool),
}

impl Message {
    pub fn len(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Spooled(spool) => spool.len(),
        }
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

pub struct Session {
    state: Mutex<State>,
    changed: Condvar,
    /// The notifications that it wants.
    pub events: Mutex<Vec<String>>,
    /// The sandboxes that go when it does.
    pub temporary: Mutex<Vec<Mark>>,
    pub large_replies: Arc<Budget>,
    pub tenant: Option<Token>,
    /// Otherwise it ends with its one call.
    pub is_lasting: bool,
}

#[derive(Default)]
struct State {
    /// Each with whether it is a notification that did not wait.
    unsent: VecDeque<(Message, bool)>,
    unsent_bytes: [usize; 2],
    calls: usize,
    call_bytes: usize,
    /// Nothing more will come from the client.
    is_finishing: bool,
    is_closed: bool,
}

impl Session {
    pub fn new(tenant: Option<Token>, is_lasting: bool) -> Self {
        let (state, changed, events, temporary) = Default::default();
        Self {
            state,
            changed,
            events,
            temporary,
            tenant,
            is_lasting,
            large_replies: Budget::new(MOST_LARGE_REPLIES),
        }
    }

    /// Counts a call of this many bytes. It blocks while the client has too many calls open.
    pub fn begin_call(&self, length: usize) {
        let mut state = self.state.lock();
        let is_full = |state: &mut State| state.calls >= MOST_CALLS || state.call_bytes > MOST_CALL_BYTES;
        self.changed.wait_while(&mut state, |state| is_full(state) && !state.is_closed);
        (state.calls, state.call_bytes) = (state.calls + 1, state.call_bytes + length);
    }

    pub fn end_call(&self, reply: Option<Message>, length: usize) {
        reply.into_iter().for_each(|reply| self.send(reply));
        let mut state = self.state.lock();
        (state.calls, state.call_bytes) = (state.calls - 1, state.call_bytes - length);
        self.changed.notify_all();
    }

    /// For the client's own calls. It waits while the client is behind.
    pub fn send(&self, message: Message) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.unsent_bytes[0] > COMFORTABLE && !state.is_closed);
        self.push(&mut state, message, false);
    }

    /// For a notification that others caused. It never waits, and drops a client that is too far behind.
    pub fn offer(&self, message: Message) {
        let mut state = self.state.lock();
        state.is_closed |= state.unsent_bytes[1] > HOPELESS;
        self.push(&mut state, message, true);
    }

    fn push(&self, state: &mut State, message: Message, is_offered: bool) {
        if state.is_closed {
            state.unsent.clear();
        } else {
            state.unsent_bytes[usize::from(is_offered)] += message.len();
            state.unsent.push_back((message, is_offered));
        }
        self.changed.notify_all();
    }

    /// Waits for the next message to the client. `None` once there will be no more.
    pub fn next(&self) -> Option<Message> {
        let mut state = self.state.lock();
        let is_over = |state: &State| state.is_closed || (state.is_finishing && state.calls == 0);
        self.changed.wait_while(&mut state, |state| state.unsent.is_empty() && !is_over(state));
        let (message, is_offered) = state.unsent.pop_front().filter(|_| !state.is_closed)?;
        state.unsent_bytes[usize::from(is_offered)] -= message.len();
        self.changed.notify_all();
        Some(message)
    }

    /// The client has sent everything, and may still read.
    pub fn finish(&self) {
        self.state.lock().is_finishing = true;
        self.changed.notify_all();
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub fn wants(&self, event: &str) -> bool {
        self.events.lock().iter().any(|wanted| wanted == event)
    }
}
