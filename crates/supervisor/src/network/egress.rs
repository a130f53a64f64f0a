//! Decides on each name look-up and each outbound connection of one command, and records the decision.

use std::sync::Arc;

use holdpen_confine::HostPolicy;
use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::link::Admission;
use holdpen_model::policy::{Approval, Host, HostName};
use holdpen_model::rules::{Cause, Operation, Verdict};

use super::connection::{Connection, refused};
use super::gateway::Gateway;
use super::open::OpenConnection;
use crate::approvals::Approvals;
use crate::command::CommandState;
use crate::events::CommandEvents;
use crate::quotas::Quotas;
use crate::sandbox::SandboxState;

/// Each open connection takes a thread.
const MOST_OPEN: usize = 4096;

pub struct Egress {
    pub sandbox: Arc<SandboxState>,
    pub command: Arc<CommandState>,
    pub events: CommandEvents,
    pub approvals: Approvals,
    pub quotas: Arc<Quotas>,
    pub gateway: Arc<Gateway>,
}

impl Egress {
    /// Returns the name if the command may resolve it.
    pub fn look_up(&self, text: &str, details: Details) -> Option<HostName> {
        let (permissions, own) =
            (self.sandbox.current_permissions(), self.command.answers.lock().approved().to_vec());
        let mut verdict = HostPolicy::resolve(&permissions, &own).decide_name(text);
        let name = text.parse::<HostName>().ok();
        let target = name.as_ref().map_or(text.to_owned(), HostName::to_string);
        // Programs make reverse look-ups in passing and cope with a failure, so these are not listed as denials.
        let probe = details.probe || target.ends_with(".arpa");
        // The engine answers with a made-up address, and no query leaves the host. So a name that a person could
        // approve may resolve, and the question is asked at the `connect` that follows.
        let may_be_approved =
            |name: &HostName| permissions.to_connect(&Host::Name(name.clone()), None, &own).is_some();
        verdict.allowed |= permissions.ask.is_on() && !probe && name.as_ref().is_some_and(may_be_approved);
        let secrets = self.command.interception.iter().flat_map(|own| own.all_secrets());
        let misplaced =
            secrets.filter(|secret| secret.placeholder.is_in(&target)).map(|secret| secret.name.clone());
        self.events.record_placeholders(Action::Dns, &target, misplaced.collect(), &details);
        let mut event =
            Event::new(Action::Dns, target, Details { operation: "lookup".into(), probe, ..details });
        event.details.probe &= !verdict.allowed || event.target.ends_with(".arpa");
        if !verdict.allowed {
            let refusal = verdict.refusal(Operation::LookUp { name: &event.target });
            event = event.refused(refusal);
        }
        let is_recorded = self.events.record(event);
        name.filter(|_| is_recorded && verdict.allowed)
    }

    pub fn admit(&self, host: &Host, port: u16, details: Details) -> Admission {
        let gateway = &self.gateway;
        // The lock is held until the connection is listed. A revocation then either comes before this decision,
        // or finds the connection and cuts it.
        let rules = self.sandbox.permissions.read();
        let answers = self.command.answers.lock();
        let approved: Vec<Approval> =
            answers.approved().iter().filter(|given| given.kind.is_network()).cloned().collect();
        let lacking = rules.to_connect(host, Some(port), &approved);
        if let Some(wanted) = lacking
            .as_ref()
            .filter(|wanted| rules.ask.is_on() && !details.probe && !answers.is_denied(wanted))
        {
            return Admission::Held(wanted.clone());
        }
        drop(answers);
        let verdict = HostPolicy::resolve(&rules, &approved).decide(host, Some(port));
        let verdict =
            if verdict.allowed && lacking.is_some() { Verdict::deny(Cause::NotApproved) } else { verdict };
        let rule = match verdict {
            Verdict { cause: Cause::OwnLoopback, .. } => return Admission::Inside,
            Verdict { cause: Cause::HostRule(rule), .. } => rule,
            verdict => {
                self.events.record(refused(&verdict, host, port, details));
                return Admission::Refused;
            }
        };
        let details = Details { probe: false, ..details };
        if gateway.count() >= MOST_OPEN {
            self.events.record(refused(&Verdict::deny(Cause::TooManyOpen(MOST_OPEN)), host, port, details));
            return Admission::Refused;
        }
        let event = Event::new(
            Action::Connect,
            host.with_port(Some(port)),
            Details { outbound: true, ..details.clone() },
        );
        if !self.quotas.spend_connection(&self.command) {
            return Admission::Refused;
        }
        let open = Arc::new(OpenConnection::new(self.command.id, host.clone(), port, approved));
        gateway.insert(Arc::clone(&open));
        drop(rules);
        // Recording blocks while the sandbox is suspended. If the rule is revoked meanwhile, the connection is
        // marked as closed, and the dial fails.
        if !self.events.record(event) {
            gateway.remove(&open);
            return Admission::Refused;
        }
        Admission::Outside(Box::new(Connection {
            sandbox: Arc::clone(&self.sandbox),
            command: Arc::clone(&self.command),
            events: self.events.clone(),
            approvals: self.approvals.clone(),
            quotas: Arc::clone(&self.quotas),
            gateway: Arc::clone(gateway),
            open,
            rule,
            details,
            route: None,
        }))
    }
}
