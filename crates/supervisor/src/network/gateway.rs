//! The list of a sandbox's outbound connections, so that a revoked rule or a finished command can end them.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use holdpen_confine::HostPolicy;
use holdpen_intercept::Interceptor;
use holdpen_model::policy::Permissions;
use holdpen_model::rules::Cause;
use parking_lot::{Condvar, Mutex};

use super::open::OpenConnection;
use crate::sandbox::SandboxState;

/// A finished command's connections are closed once they have sent nothing for this long.
const LAST_BYTES: Duration = Duration::from_secs(2);

const MOST_COOKIES: usize = 100_000;

pub struct Gateway {
    sandbox: Arc<SandboxState>,
    connections: Mutex<Vec<Arc<OpenConnection>>>,
    changed: Condvar,
    pub(super) interceptor: Interceptor,
    /// The hashes of those that servers have set. A host with a secret takes no others.
    cookies: Mutex<HashSet<u64>>,
    hasher: RandomState,
}

impl Gateway {
    pub fn new(sandbox: Arc<SandboxState>) -> Self {
        let (connections, changed, interceptor, cookies, hasher) = Default::default();
        Self { sandbox, connections, changed, interceptor, cookies, hasher }
    }

    /// Replaces the sandbox's permissions, and cuts the connections that the new ones do not allow.
    pub fn set_permissions(&self, permissions: &Permissions) {
        let mut current = self.sandbox.permissions.write();
        let earlier = std::mem::replace(&mut *current, Arc::new(permissions.clone()));
        let is_revoked = |open: &&Arc<OpenConnection>| {
            let rules = HostPolicy::resolve(permissions, &open.approved);
            match rules.decide(&open.host, Some(open.port)).cause {
                _ if permissions.limits_requests_more(&earlier, &open.host, open.port) => true,
                Cause::HostRule(rule) => open
                    .address
                    .get()
                    .is_some_and(|address| !rules.decide_address(&rule, &open.host, *address).allowed),
                _ => true,
            }
        };
        for open in self.connections.lock().iter().filter(is_revoked) {
            open.cut("its rule was revoked");
        }
    }

    /// Ends the connections of a command that has no process left, and waits until they are logged.
    /// If `delivers`, the bytes that it has already written are sent first.
    pub fn close_connections(&self, command_id: u64, delivers: bool) {
        let mut all = self.connections.lock();
        let own: Vec<_> = all.iter().filter(|open| open.command_id == command_id).cloned().collect();
        let sent = || own.iter().map(|open| open.sent.load(Ordering::Relaxed)).sum::<u64>();
        let is_sending =
            |_: &mut _| delivers && own.iter().any(|open| !open.has_sent_all.load(Ordering::Acquire));
        loop {
            let before = sent();
            if !self.changed.wait_while_for(&mut all, is_sending, LAST_BYTES).timed_out() || sent() == before
            {
                break;
            }
        }
        for open in &own {
            open.close();
        }
        let is_relaying = |all: &mut Vec<Arc<OpenConnection>>| {
            all.iter().any(|open| open.command_id == command_id && open.is_relaying())
        };
        self.changed.wait_while_for(&mut all, is_relaying, LAST_BYTES);
    }

    pub(super) fn note_cookies(&self, pairs: &[String]) {
        let mut cookies = self.cookies.lock();
        if cookies.len() > MOST_COOKIES {
            cookies.clear();
        }
        cookies.extend(pairs.iter().map(|pair| self.hasher.hash_one(pair.as_str())));
    }

    pub(super) fn knows_cookie(&self, pair: &str) -> bool {
        self.cookies.lock().contains(&self.hasher.hash_one(pair))
    }

    pub(super) fn count(&self) -> usize {
        self.connections.lock().len()
    }

    pub(super) fn insert(&self, open: Arc<OpenConnection>) {
        self.connections.lock().push(open);
    }

    pub(super) fn mark_sent_all(&self, open: &OpenConnection) {
        open.has_sent_all.store(true, Ordering::Release);
        let _all = self.connections.lock();
        self.changed.notify_all();
    }

    pub(super) fn remove(&self, open: &Arc<OpenConnection>) {
        open.has_sent_all.store(true, Ordering::Release);
        self.connections.lock().retain(|other| !Arc::ptr_eq(other, open));
        self.changed.notify_all();
    }
}
