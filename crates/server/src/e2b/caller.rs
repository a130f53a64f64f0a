//! Calls the JSON-RPC methods for one of E2B's clients.

use axum::http::StatusCode;
use holdpen_manager::{Isolation, Token};
use holdpen_model::policy::WORKSPACE_ALIAS;
use holdpen_model::{Context, Result};
use serde_json::{Value, json};

use super::Front;
use super::exchange::{Failure, Outcome};
use crate::envelope::LONGEST_REPLY;
use crate::methods::{self, Call};

#[derive(Clone)]
pub struct Caller<'a> {
    pub front: &'a Front,
    pub tenant: Option<Token>,
}

/// A caller of one sandbox's envd.
pub struct Inside<'a> {
    pub caller: Caller<'a>,
    pub id: String,
}

impl<'a> Caller<'a> {
    pub fn call(&self) -> Call<'_> {
        let mut call = Call::new(&self.front.service, Some(&self.front.session));
        call.tenant = self.tenant.as_ref();
        call
    }

    pub fn ask(&self, method: &str, params: Value) -> Result<Value> {
        let mut reply = self.front.service.spool(LONGEST_REPLY);
        methods::invoke(
            &self.call(),
            &format!("sandbox:{method}"),
            params,
            Some(("{\"result\":", &mut reply)),
        )?;
        let text = reply.into_bytes().cannot("read the result")?;
        Ok(serde_json::from_slice::<Value>(&text).cannot("read the result")?["result"].take())
    }

    pub fn ask_about(&self, id: &str, method: &str, mut params: Value) -> Result<Value> {
        params["sessionId"] = json!(id);
        self.ask(method, params)
    }

    pub fn inside(self, id: &str) -> Inside<'a> {
        Inside { caller: self, id: id.into() }
    }
}

impl Inside<'_> {
    pub fn ask(&self, method: &str, params: Value) -> Outcome<Value> {
        self.caller.ask_about(&self.id, method, params).or_else(|mut error| {
            if error.message.ends_with("outside the grants)") {
                error.message += &format!("; work in {WORKSPACE_ALIAS} or /tmp");
            }
            self.check_alive().and(Err(error.into()))
        })
    }

    /// Without mounts, no process can enter `/home/user`. So there, a command gets the workspace's own path in its place.
    pub fn spelling(&self) -> Outcome<impl Fn(&str) -> String + use<>> {
        let root = self.caller.call().on(&self.id, |manager, sandbox| {
            Ok((manager.isolation(&sandbox) != Some(Isolation::Namespaces))
                .then(|| sandbox.root_path.to_string()))
        });
        let root = root.or_else(|error| self.check_alive().and(Err(Failure::from(error))))?;
        // Any other would need quotes, which only a shell's parser could place.
        let root = root.filter(|path| path.chars().all(|letter| letter == '/' || is_of_a_name(letter)));
        Ok(move |text: &str| root.as_ref().map_or(text.into(), |root| with_path(text, root)))
    }

    /// The SDKs know a sandbox that has gone by this status and these words.
    pub fn check_alive(&self) -> Outcome {
        self.caller.call().on(&self.id, |_, _| Ok(())).map_err(|error| match error.code {
            holdpen_model::ErrorCode::WorkspaceNotFound => {
                Failure::new(StatusCode::BAD_GATEWAY, "unavailable", "the sandbox was not found")
            }
            _ => error.into(),
        })
    }
}

fn is_of_a_name(letter: char) -> bool {
    letter.is_alphanumeric() || "._-".contains(letter)
}

fn with_path(text: &str, root: &str) -> String {
    let (mut spelt, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(WORKSPACE_ALIAS) {
        let end = start + WORKSPACE_ALIAS.len();
        if !text[..start].ends_with(is_of_a_name) && !text[end..].starts_with(is_of_a_name) {
            spelt.extend([&text[done..start], root]);
            done = end;
        }
    }
    spelt + &text[done..]
}

/// E2B's path as the file methods take it.
pub fn own_path(path: &str) -> &str {
    let beneath = |top: &str| path.strip_prefix(top).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let own = beneath(WORKSPACE_ALIAS).or(beneath("~")).map_or(path, |rest| rest.trim_start_matches('/'));
    if own.is_empty() { "." } else { own }
}

/// As E2B shows it, and its last name.
pub fn shown_path(path: &str) -> (String, String) {
    let own = own_path(path);
    let whole = if own.starts_with('/') { own.into() } else { format!("{WORKSPACE_ALIAS}/{own}") };
    let names: Vec<&str> = whole.split('/').filter(|name| !["", "."].contains(name)).collect();
    (format!("/{}", names.join("/")), names.last().copied().unwrap_or("/").into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_whole_name_is_replaced() {
        let line =
            "cd /home/user && ls '/home/user/a' -d=/home/user /home/username /x/home/user /home/user.old";
        assert_eq!(
            super::with_path(line, "/w"),
            "cd /w && ls '/w/a' -d=/w /home/username /x/home/user /home/user.old"
        );
    }
}
