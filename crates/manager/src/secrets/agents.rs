//! Keeps the keys that an agent's profile names outside, and with `--hide-login` its login.

use std::path::{Path, PathBuf};

use holdpen_model::command::Invocation;
use holdpen_model::policy::{ApiKey, Destination, Host, HostRule, Login, Policy, Profile};
use holdpen_model::secrets::{HiddenLogin, Interception, Origin, Secret};
use holdpen_model::text::show;
use holdpen_model::{Error, RawPath, RawString, Result};
use serde_json::Value;

use crate::profiles::settings::{Setting, settings_in};
use crate::{HostEnvironment, Sandbox};

/// A shorter one is a dummy, and its text may stand elsewhere in its file.
const SHORTEST_IN_A_FILE: usize = 16;
/// With this among its agents, a `run` has a private home folder that holds no real login.
const HIDDEN: &str = "hidden-login";

impl HostEnvironment {
    /// A login file that would be granted is copied instead, with placeholders, if it holds something to hide.
    pub(crate) fn settle_logins(&self, policy: &mut Policy) -> Result<()> {
        let (hides_login, mut has_login) = (policy.permissions.hide_login, false);
        for name in policy.settings.agent.with_keys.clone() {
            let profile = self.profile(&name)?;
            let mut files: Vec<PathBuf> = Vec::new();
            for key in &profile.keys {
                files.extend(
                    self.keys_in_settings(key)?
                        .into_iter()
                        .map(|own| own.file)
                        .filter(|file| !holds_a_login(file)),
                );
            }
            if let Some(login) = self.login_of(&profile)?.filter(|_| hides_login) {
                let (denied, agents) =
                    (&mut policy.permissions.network.denied_http, &mut policy.settings.agent.profiles);
                denied.retain(|rule| !login.denied.contains(rule));
                denied.extend(login.denied);
                agents.extend(agents.iter().all(|own| own != HIDDEN).then(|| HIDDEN.into()));
                has_login |= holds_a_login(&login.file);
                files.push(login.file.0);
            }
            let (agent, granted) = (&mut policy.settings.agent, &mut policy.permissions.file_system.write);
            for file in agent.kept.extract_if(.., |own| files.contains(&own.host.0)) {
                granted.retain(|grant| *grant != file.host);
                agent.links.retain(|link| *link != file);
                agent.copies.retain(|copy| *copy != file);
                policy.settings.not_undone.retain(|path| *path != file.host);
                agent.copies.push(file);
            }
        }
        match hides_login && !has_login {
            true => Err(Error::invalid(
                "--hide-login has found no login to hide; use it with --profile claude-code or codex, and first log in outside the sandbox",
            )),
            false => Ok(()),
        }
    }

    fn login_of(&self, profile: &Profile) -> Result<Option<Login>> {
        let Some(login) = profile.login.clone() else { return Ok(None) };
        Ok(self
            .expand_all(std::slice::from_ref(&login.file))?
            .pop()
            .map(|file| Login { file: RawPath(file.host), ..login }))
    }

    /// opencode fills in a value such as `{env:NAME}` by itself.
    fn keys_in_settings(&self, key: &ApiKey) -> Result<Vec<Setting>> {
        let each = key.settings.iter().map(|written| self.look_up(written)).collect::<Result<Vec<_>>>()?;
        let is_a_key = |own: &Setting| {
            own.value.len() >= SHORTEST_IN_A_FILE
                && own.value.bytes().all(|b| b.is_ascii_graphic() && !b"{\"\\".contains(&b))
        };
        Ok(each.into_iter().flatten().flatten().filter(is_a_key).collect())
    }

    pub(super) fn take_agents_keys(
        &self,
        sandbox: &Sandbox,
        invocation: &mut Invocation,
        found: &mut Interception,
    ) -> Result<()> {
        let agent = &sandbox.policy.settings.agent;
        let is_copied = |file: &Path| agent.copies.iter().any(|copy| copy.host.0 == file);
        for name in &agent.with_keys {
            let (profile, count) = (self.profile(name)?, found.secrets.len());
            let login = self.login_of(&profile)?;
            let hidden = login.clone().filter(|own| is_copied(&own.file));
            let hidden = hidden.and_then(|own| HiddenLogin::new(name, own.clone(), &settings_in(&own.file)?));
            let mut logins = self
                .expand_all(&profile.keep)?
                .into_iter()
                .map(|own| own.host)
                .filter(|file| holds_a_login(file));
            let visible = logins.find(|file| hidden.as_ref().is_none_or(|own| own.login.file.0 != *file));
            if let Some(file) = visible.as_ref().filter(|file| is_copied(file)) {
                return Err(Error::invalid(format!(
                    "{} now holds a login, which a refresh in this sandbox's copy would break; make a new sandbox",
                    show(file)
                )));
            }
            let origin = Origin::Agent { has_visible_login: visible.is_some() };
            for key in &profile.keys {
                self.take_key(sandbox, &profile, key, &origin, invocation, found)?;
            }
            if visible.is_some() && login.is_some() && found.secrets.len() > count {
                invocation.caller.warnings.push(format!(
                    "the API key of {name} is hidden, but its login is not, so its hosts also take foreign keys; add --hide-login"
                ));
            }
            found.logins.extend(hidden);
        }
        if !agent.with_keys.is_empty() && found.all_secrets().next().is_some() {
            let copies = agent.copies.iter().filter_map(|copy| settings_in(&copy.host));
            copies.for_each(|settings| gather_credentials(&settings, false, &mut found.own));
        }
        Ok(())
    }

    fn take_key(
        &self,
        sandbox: &Sandbox,
        profile: &Profile,
        key: &ApiKey,
        origin: &Origin,
        invocation: &mut Invocation,
        found: &mut Interception,
    ) -> Result<()> {
        let is_plain = |address: &String| address.trim().to_ascii_lowercase().starts_with("http://");
        let plain =
            self.addresses(key.endpoints.as_ref().unwrap_or(&profile.endpoints))?.into_iter().find(is_plain);
        // An agent may send any of its keys to an address that its user has set.
        let own = self.addresses(&profile.endpoints)?.into_iter().filter(|address| !is_plain(address));
        let own = own.filter_map(|address| {
            Host::parse_address(address.trim()).ok().filter(|(_, port)| port.is_some())
        });
        let query_key = key.hosts.iter().find_map(|to| to.query_key.clone());
        let own = own.map(|(host, port)| Destination {
            query_key: query_key.clone(),
            ..Destination::of(HostRule::only(host, port))
        });
        let destinations: Vec<Destination> = key.hosts.iter().cloned().chain(own).collect();
        let mut tell_of = |name: &str, address: &str| {
            let host = Host::parse_address(address.trim())
                .map(|(host, port)| host.with_port(port))
                .unwrap_or_default();
            invocation
                .caller
                .warnings
                .push(format!("{name} is not hidden, since {host} has no TLS; give it an https address"));
        };

        for written in &key.variables {
            let names = self.look_up(written)?.map(|all| all.into_iter().map(|own| own.value).collect());
            for name in names.unwrap_or_else(|| vec![written.clone()]) {
                // `--env` asks for the real value.
                if invocation.secret_names.contains(&name) {
                    continue;
                }
                let known = found.secrets.iter().find(|own| own.name == name).map(|own| own.value.clone());
                let Some(value) =
                    known.map_or_else(|| self.secret_value(sandbox, &name), |value| Ok(Some(value)))?
                else {
                    continue;
                };
                if let Some(address) = plain.as_ref().filter(|_| !found.variables.contains_key(&name)) {
                    (value.len() >= SHORTEST_IN_A_FILE)
                        .then(|| tell_of(&format!("{name} (--env {name} stops this warning)"), address));
                    invocation.env.insert(name.clone(), RawString::new(value));
                    invocation.secret_names.push(name);
                    continue;
                }
                let secret = Secret::new(&name, value, destinations.clone(), origin.clone());
                found.variables.insert(name, RawString::new(&secret.placeholder.text));
                found.secrets.push(secret);
            }
        }
        for Setting { file, key, value } in self.keys_in_settings(key)? {
            let name = format!("{key} in {}", show(file.file_name().unwrap_or_default()));
            let is_copied = sandbox.policy.settings.agent.copies.iter().any(|copy| copy.host.0 == file);
            match &plain {
                Some(address) => tell_of(&name, address),
                None if is_copied => {
                    found.secrets.push(Secret::new(&name, value, destinations.clone(), origin.clone()))
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// Whether it has a refresh token, which only one copy of it can use.
fn holds_a_login(file: &Path) -> bool {
    fn has_token(value: &Value, depth: usize) -> bool {
        value.as_object().into_iter().flatten().any(|(key, inner)| {
            let is_token = ["refresh", "refresh_token", "refreshToken"].contains(&key.as_str());
            (is_token && inner.as_str().is_some_and(|token| !token.is_empty()))
                || (depth > 0 && has_token(inner, depth - 1))
        })
    }
    file.extension().is_some_and(|ending| ending == "json")
        && settings_in(file).is_some_and(|saved| has_token(&saved, 1))
}

/// What the user has written under names such as `apiKey` or `headers`.
fn gather_credentials(value: &Value, is_within: bool, all: &mut Vec<String>) {
    const MOST: usize = 1000;
    let suggests = |key: &str| {
        ["key", "token", "auth", "header"].iter().any(|word| key.to_ascii_lowercase().contains(word))
    };
    match value {
        Value::String(text) if is_within && all.len() < MOST => all.push(text.clone()),
        Value::Object(table) => {
            table.iter().for_each(|(key, inner)| gather_credentials(inner, is_within || suggests(key), all))
        }
        _ => {}
    }
}
