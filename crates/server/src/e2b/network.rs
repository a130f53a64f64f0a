//! E2B's rules for a sandbox's network. They can only narrow what the server allows.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::caller::Caller;
use super::exchange::{Failure, Outcome};
use super::lifecycle::refuse_the_rest;

const ALL_TRAFFIC: &str = "0.0.0.0/0";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub allow_out: Option<Vec<String>>,
    pub deny_out: Option<Vec<String>>,
    #[serde(rename = "allow_internet_access")]
    pub has_internet: Option<bool>,
    pub allow_public_traffic: Option<bool>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Network {
    pub fn apply(self, caller: &Caller<'_>, id: &str) -> Outcome {
        refuse_the_rest(&self.rest)?;
        let (kept, denied) = (self.allow_out.unwrap_or_default(), self.deny_out.unwrap_or_default());
        if self.allow_public_traffic == Some(false) {
            return Err(Failure::not_offered("a token for a sandbox's ports; they are on loopback alone"));
        } else if denied.iter().any(|range| ![ALL_TRAFFIC, "::/0"].contains(&range.as_str())) {
            return Err(Failure::not_offered("denying addresses; deny all traffic, and allow hosts by name"));
        }
        let now = caller.ask_about(id, "info", json!({}))?;
        let rules_in = |workspace: &Value| -> Vec<String> {
            serde_json::from_value(workspace["permissions"]["network"]["allowed"].clone()).unwrap_or_default()
        };
        let is_for = |rule: &str, host: &str| {
            rule == host || rule.strip_prefix(host).is_some_and(|port| port.starts_with(':'))
        };
        let rules = rules_in(&now);
        // Each workspace starts with those of the registries, so one without any has been closed.
        let has_profiles = now["settings"]["profiles"].as_array().is_some_and(|all| !all.is_empty());
        if let Some(host) = kept.iter().find(|host| !rules.iter().any(|rule| is_for(rule, host))) {
            return Err(Failure::invalid(format!(
                "{host:.300} is not among this sandbox's hosts; start the server with `--allowed-hosts` and that host, and make a new sandbox"
            )));
        } else if denied.is_empty() && self.has_internet != Some(false) {
            return has_profiles.then_some(()).ok_or_else(|| {
                Failure::not_offered("opening a network that was closed; make a new sandbox")
            });
        }
        // A profile takes its hosts along, so it goes first.
        let left = if has_profiles {
            rules_in(&caller.ask_about(id, "revoke", json!({ "profiles": now["settings"]["profiles"] }))?)
        } else {
            rules.clone()
        };
        let is_kept = |rule: &&String| kept.iter().any(|host| is_for(rule, host));
        let extra: Vec<&String> = left.iter().filter(|rule| !is_kept(rule)).collect();
        let lost: Vec<&String> = rules.iter().filter(is_kept).filter(|rule| !left.contains(rule)).collect();
        for (method, hosts) in
            [("revoke", extra), ("allow", lost)].into_iter().filter(|(_, hosts)| !hosts.is_empty())
        {
            caller.ask_about(id, method, json!({ "permissions": { "network": { "allowed": hosts } } }))?;
        }
        Ok(())
    }
}
