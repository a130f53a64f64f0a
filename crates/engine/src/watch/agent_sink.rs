//! Stands between the watch and its event sink, for an agent. It marks the agent's own calls home as probes, and has
//! each other refusal of a host explained.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::link::{Admission, EventSink};
use holdpen_model::policy::{Agent, Approval, Host, HostName};
use holdpen_model::rules::{Cause, Operation, Verdict};
use parking_lot::Mutex;

use super::state::Watch;

const MOST_PROCESSES: usize = 4096;

pub struct AgentSink {
    inner: Arc<dyn EventSink>,
    watch: Weak<Watch>,
    agent: Agent,
    /// The agent's own processes, and the git that it starts for itself. Its model's commands go through a shell.
    own: Mutex<HashSet<u32>>,
}

impl AgentSink {
    pub fn around(inner: Arc<dyn EventSink>, watch: &Arc<Watch>) -> Arc<dyn EventSink> {
        let agent = watch.first_policy.agent().clone();
        match agent.is_empty() && watch.explanations.is_none() {
            true => inner,
            false => Arc::new(Self { inner, watch: Arc::downgrade(watch), agent, own: Mutex::default() }),
        }
    }

    fn note_start(&self, Event { target, details, .. }: &Event) {
        let Some(pid) = details.actor.as_ref().map(|actor| actor.pid) else { return };
        let name = |word: &'_ str| word.rsplit('/').next().unwrap_or_default().to_owned();
        // A script's interpreter and its options come first.
        let script =
            details.argv.iter().skip(1).find(|word| !word.starts_with('-')).filter(|word| word.contains('/'));
        let is_the_agent = [target].into_iter().chain(script).any(|word| {
            self.agent.programs.iter().any(|program| name(word).split('.').next() == Some(program))
        });
        let mut own = self.own.lock();
        let is_its_git =
            name(target).starts_with("git") && details.parent.is_some_and(|parent| own.contains(&parent));
        if is_the_agent || is_its_git {
            (own.len() < MOST_PROCESSES).then(|| own.insert(pid));
        } else if !target.ends_with("/env") {
            own.remove(&pid);
        }
    }

    fn marked(&self, name: &str, details: Details) -> Details {
        let is_own = || details.actor.as_ref().is_some_and(|actor| self.own.lock().contains(&actor.pid));
        let probe = self.agent.optional_hosts.iter().any(|host| host.eq_ignore_ascii_case(name)) && is_own();
        Details { probe, ..details }
    }

    /// The supervisor has decided, and the rules here only say by which.
    fn explain(&self, details: &Details, operation: Operation<'_>) {
        let Some((watch, actor)) = self.watch.upgrade().zip(details.actor.as_ref()) else { return };
        if let Some(explanations) = watch.explanations.as_ref().filter(|_| !details.probe) {
            let verdict = Some(watch.policy.read().decide(operation)).filter(|verdict| !verdict.allowed);
            verdict
                .or_else(|| {
                    matches!(operation, Operation::LookUp { .. }).then(|| Verdict::deny(Cause::NoRule))
                })
                .into_iter()
                .for_each(|verdict| explanations.tell(actor.pid, &verdict.refusal(operation)));
        }
    }
}

impl EventSink for AgentSink {
    fn record(&self, event: Event) -> bool {
        if event.action == Action::Spawn && !event.details.missing && !self.agent.optional_hosts.is_empty() {
            self.note_start(&event);
        }
        if event.details.refusal.is_some() && event.target.starts_with("localhost:") {
            let Details { actor, refusal, .. } = &event.details;
            if let Some(((watch, actor), refusal)) =
                self.watch.upgrade().zip(actor.as_ref()).zip(refusal.as_ref())
            {
                watch.explanations.iter().for_each(|explanations| explanations.tell(actor.pid, refusal));
            }
        }
        self.inner.record(event)
    }

    fn host_has(&self, path: &Path) -> bool {
        self.inner.host_has(path)
    }

    fn times_of_commands(&self, folder: &Path) -> Option<Vec<(SystemTime, SystemTime)>> {
        self.inner.times_of_commands(folder)
    }

    fn look_up(&self, name: &str, details: Details) -> Option<HostName> {
        let details = self.marked(name, details);
        let allowed = self.inner.look_up(name, details.clone());
        if allowed.is_none() && !name.ends_with(".arpa") {
            self.explain(&details, Operation::LookUp { name });
        }
        allowed
    }

    fn admit(self: Arc<Self>, host: &Host, port: u16, details: Details) -> Admission {
        let details = self.marked(&host.to_string(), details);
        let admission = Arc::clone(&self.inner).admit(host, port, details.clone());
        if matches!(admission, Admission::Refused) {
            self.explain(&details, Operation::Connect { host, port: Some(port) });
        }
        admission
    }

    fn ask(&self, wanted: &Approval, reason: &str, is_wanted: &dyn Fn() -> bool) -> bool {
        self.inner.ask(wanted, reason, is_wanted)
    }
}
