//! Decides on each request of one intercepted connection, and records it.

use std::collections::BTreeMap;

use holdpen_intercept::authority;
use holdpen_intercept::messages::{Identity, Refused, Ruling, Trouble};
use holdpen_model::OrLog;
use holdpen_model::audit::{Action, Details, Event, Exchange};
use holdpen_model::policy::{Host, HostRule, Permissions};
use holdpen_model::rules::{Cause, HttpRequest, HttpVerdict, Operation, Refusal, Verdict};
use holdpen_model::secrets::{Head, Interception, Objection, Origin, Secret, Swap, Swapped};
use holdpen_model::text::quote;

use super::gateway::Gateway;
use super::login::{Refresh, current_secrets};
use super::open::OpenConnection;
use crate::approvals::Approvals;

const MOST_OPEN: usize = 1024;

pub struct Rulings<'a> {
    approvals: &'a Approvals,
    pub gateway: &'a Gateway,
    open: &'a OpenConnection,
    pub interception: &'a Interception,
    details: &'a Details,
    /// The name that the server has been asked to prove. `None` without TLS.
    proved: Option<Host>,
    /// Why it has not.
    distrust: Option<String>,
    /// Those that have been sent, and have no status yet.
    unanswered: BTreeMap<u64, Event>,
}

/// A refusal, with the operation under which it is logged.
struct Stop(&'static str, Box<Refusal>);

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self("request", refusal.into())
    }
}

impl<'a> Rulings<'a> {
    pub fn new(
        approvals: &'a Approvals,
        gateway: &'a Gateway,
        open: &'a OpenConnection,
        interception: &'a Interception,
        details: &'a Details,
    ) -> Self {
        Self {
            approvals,
            gateway,
            open,
            interception,
            details,
            proved: None,
            distrust: None,
            unanswered: BTreeMap::new(),
        }
    }

    pub fn identity(&mut self, name: Option<&str>) -> Option<Identity> {
        let is_dialled =
            |named: &Host| HostRule::only(self.open.host.clone(), None).closeness(named).is_some();
        self.proved = name.map_or(Some(self.open.host.clone()), |name| name.parse().ok().filter(is_dialled));
        if self.proved.is_none() {
            self.refuse_connection("its TLS hello names another host than it has dialled".into());
        }
        authority::issue(&self.interception.authority_key, self.proved.as_ref()?)
            .or_log("issue a certificate")
    }

    pub fn note(&mut self, trouble: Trouble) {
        let host = self.open.host.with_port(Some(self.open.port));
        let pinning = "holdpen reads the requests to this host, so its certificate is not the server's. If the client pins \
                       certificates, have it trust the file in SSL_CERT_FILE, or give this host no secret and no HTTP rule";
        match trouble {
            Trouble::Unreadable(why) => {
                self.refuse_connection(format!("this host's requests must be read, and {why}"))
            }
            Trouble::Distrusted => {
                self.refuse_connection(format!("the client has broken off TLS; {pinning}"))
            }
            Trouble::Unused if self.distrust.is_none() => {
                self.approvals
                    .command
                    .tally
                    .lock()
                    .warn_on_failure(format!("a client left {host} without a request; {pinning}"));
            }
            Trouble::Unused => {}
            Trouble::Unverified(cause) => self.distrust = Some(cause),
        }
    }

    fn refuse_connection(&self, reason: String) {
        let OpenConnection { host, port, .. } = self.open;
        let refusal = Verdict::deny(Cause::NotTcp).refusal(Operation::Connect { host, port: Some(*port) });
        let refusal =
            Refusal { message: "Network blocked: connection cannot be read".into(), reason, ..refusal };
        let details = Details { operation: "request".into(), ..self.details.clone() };
        self.approvals
            .events
            .record(Event::new(Action::Connect, refusal.target.clone(), details).refused(refusal));
    }

    pub fn rule_on(
        &mut self,
        number: u64,
        head: Head,
        flaw: Option<String>,
    ) -> (Ruling, Option<Refresh<'a>>) {
        let (Approvals { sandbox, command, events }, port) = (self.approvals, self.open.port);
        let host = self.proved.as_ref().unwrap_or(&self.open.host).clone();
        let request =
            HttpRequest { method: head.method.to_ascii_uppercase(), host, port, path: head.path.clone() };
        let text = head.text();
        let misplaced = self.interception.misplaced(&text, &request.host, port);
        events.record_placeholders(Action::Request, &request.to_string(), misplaced, self.details);
        let swapped = match self.judge(&request, &head, flaw) {
            Ok(swapped) => swapped,
            Err(Stop(operation, refusal)) => {
                return (Ruling::Refuse(self.refuse(&request, operation, *refusal)), None);
            }
        };
        for secret in self
            .interception
            .secrets
            .iter()
            .filter(|own| own.is_for(&request.host, port) && !swapped.used.contains(&own.name))
        {
            if secret.origin == Origin::Rule && secret.placeholder.is_in(&text) {
                command.warn(&format!(
                    "{name} went to {host} as its placeholder, since it was in no header that carries credentials; name its place, as in \
                     --secret '{name}@{host}#HEADER' or '{name}@{host}?KEY'",
                    name = secret.name,
                    host = request.host
                ));
            }
        }
        let event = self.event(&request, "request", swapped.used.clone());
        // What can change something is in the log before it is sent, like any other call.
        let sending = || Event {
            details: Details { operation: "send".into(), ..event.details.clone() },
            ..event.clone()
        };
        let is_recorded = match ["GET", "HEAD", "OPTIONS"].contains(&&*request.method) {
            true => sandbox.recorder.failure().is_none(),
            false => events.record(sending()),
        };
        if !is_recorded || self.unanswered.len() >= MOST_OPEN {
            return (
                Ruling::Refuse(Refused { status: 503, text: "holdpen: the request cannot be logged".into() }),
                None,
            );
        }
        self.unanswered.insert(number, event);
        match self
            .interception
            .logins
            .iter()
            .find(|hidden| self.proved.is_some() && request.may_match(&hidden.login.endpoint))
        {
            Some(hidden) => (
                Ruling::Refresh(Swapped { query: head.query.map(|_| String::new()), ..swapped }),
                Some(Refresh::new(request, hidden, command, &sandbox.home)),
            ),
            None => (Ruling::Send(swapped), None),
        }
    }

    fn judge(&self, request: &HttpRequest, head: &Head, flaw: Option<String>) -> Result<Swapped, Stop> {
        let permissions = self.approvals.sandbox.current_permissions();
        let has_rules = permissions.network.has_http_rules(&request.host, request.port);
        if let Some(why) = flaw.or_else(|| head.flaw(request, has_rules).map(String::from)) {
            return Err(request.refusal(why, None).into());
        }
        let mut is_listed = true;
        for method in head.methods() {
            is_listed &= self.pass_rules(&permissions, &HttpRequest { method, ..request.clone() })?;
        }
        if let Some(cause) = &self.distrust {
            let hint = "if a CA of your own signs it, name that in SSL_CERT_FILE when you start holdpen";
            return Err(Stop(
                "unverified",
                request
                    .refusal(format!("its server could not be verified: {cause}"), Some(hint.into()))
                    .into(),
            ));
        }
        let secrets = self.secrets_for(&permissions, request);
        let is_usable = |secret: &&Secret| is_listed || !matches!(secret.origin, Origin::Registry { .. });
        let usable: Vec<Secret> = secrets.iter().filter(is_usable).cloned().collect();
        let swap = Swap {
            secrets: &usable,
            own: &self.interception.own,
            is_own_cookie: &|pair| self.gateway.knows_cookie(pair),
            takes_foreign: secrets.is_empty()
                || secrets.iter().any(|secret| secret.origin == Origin::Agent { has_visible_login: true })
                || permissions
                    .network
                    .foreign_keys
                    .iter()
                    .any(|rule| rule.covers(&request.host, request.port)),
        };
        let swapped = swap.apply(head).map_err(|objection| match objection {
            Objection::Twice(name) => request.refusal(format!("it has the header {name} twice"), None).into(),
            Objection::Foreign(place) => {
                let hint = format!(
                    "--allow-foreign-keys {} (careful: it then takes uploads to anyone's account; pass a key of yours with --secret or --env)",
                    quote(&request.host.to_string())
                );
                Stop("foreign-key", request.refusal(format!("a credential that is not the user's is in {place}"), Some(hint)).into())
            }
        })?;
        match () {
            () if swapped.used.is_empty() => Ok(swapped),
            () if self.proved.is_none() => {
                Err(request.refusal("a secret is sent only over TLS; use https", None).into())
            }
            () if head.methods().any(|method| method == "TRACE" || method == "TRACK") => {
                Err(request.refusal("the reply to this method would show the secret", None).into())
            }
            () => Ok(swapped),
        }
    }

    /// Returns whether a rule or a person has named it.
    fn pass_rules(&self, permissions: &Permissions, request: &HttpRequest) -> Result<bool, Refusal> {
        let (verdict, wanted) = (permissions.network.decide_request(request), request.approval());
        let is_approved =
            || self.approvals.ask(&wanted, "a request is about to be sent", &|| !self.open.is_closed());
        match verdict {
            HttpVerdict::Unlisted if is_approved() => Ok(true),
            _ if !verdict.is_allowed() => Err(verdict.refusal(request)),
            _ if permissions.holds(&wanted) && !is_approved() => Err(request.refusal(
                "--ask holds it, and it is not approved",
                Some("run it again, and approve its request".into()),
            )),
            _ => Ok(verdict != HttpVerdict::Open),
        }
    }

    /// Each has only the destinations that cover this host now.
    fn secrets_for(
        &self,
        permissions: &Permissions,
        HttpRequest { host, port, .. }: &HttpRequest,
    ) -> Vec<Secret> {
        let logins = self
            .interception
            .logins
            .iter()
            .filter(|hidden| hidden.at_start.iter().any(|own| own.is_for(host, *port)));
        let mut secrets: Vec<Secret> =
            self.interception.secrets.iter().cloned().chain(logins.flat_map(current_secrets)).collect();
        secrets.retain_mut(|Secret { name, destinations, origin, .. }| {
            let is_in_force = |to: &_| {
                *origin != Origin::Rule
                    || permissions.secrets.iter().any(|rule| rule.name == *name && rule.to == *to)
            };
            destinations.retain(|to| to.covers(host, *port) && is_in_force(to));
            !destinations.is_empty()
        });
        secrets
    }

    fn event(&self, request: &HttpRequest, operation: &'static str, secrets: Vec<String>) -> Event {
        let target = request.to_string();
        let (method, rest) = target.split_once(' ').unwrap_or_default();
        let exchange = Exchange {
            method: method.into(),
            path: rest[rest.find('/').unwrap_or(rest.len())..].into(),
            status: None,
        };
        let details = Details {
            operation: operation.into(),
            request: Some(exchange.into()),
            secrets,
            ..self.details.clone()
        };
        Event::new(Action::Request, target, details)
    }

    fn refuse(&self, request: &HttpRequest, operation: &'static str, refusal: Refusal) -> Refused {
        let status = if operation == "unverified" { 502 } else { 403 };
        let text =
            format!("holdpen: {}; {}", refusal.summary(), refusal.advice(&self.approvals.sandbox.id, false));
        let mut event = self.event(request, operation, Vec::new());
        event.details.request.iter_mut().for_each(|exchange| exchange.status = Some(status));
        self.approvals.events.record(event.refused(refusal));
        Refused { status, text }
    }

    pub fn refuse_begun(&self, Refresh { request, .. }: &Refresh<'_>, reason: String) -> Refused {
        self.refuse(request, "request", request.refusal(reason, None))
    }

    pub fn end(&mut self, number: u64, status: Option<u16>, cookies: &[String]) {
        self.gateway.note_cookies(cookies);
        if let Some(mut event) = self.unanswered.remove(&number) {
            event.details.request.iter_mut().for_each(|exchange| exchange.status = status);
            self.approvals.events.record(event);
        }
    }

    pub fn finish(self) {
        self.unanswered.into_values().for_each(|event| _ = self.approvals.events.record(event));
    }
}
