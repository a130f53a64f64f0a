//! Keeps the values of `--env` and of secrets out of the log and out of results.

use holdpen_model::audit::Event;
use holdpen_model::command::Invocation;
use holdpen_model::text::{encode, quote};

/// Shorter values, such as `1` or `test`, stand in too many innocent paths.
const SHORTEST: usize = 8;
const SHORTEST_IF_NAMED_SECRET: usize = 4;
const SECRET_WORDS: [&str; 8] = ["TOKEN", "KEY", "SECRET", "PASS", "PWD", "AUTH", "CRED", "PIN"];

#[derive(Clone, Debug, Default)]
pub struct Secrets {
    /// Each value with its stand-in, longest first, so that no value leaves a part of a longer one.
    values: Vec<(String, String)>,
}

impl Secrets {
    pub fn learn(&mut self, invocation: &Invocation) {
        for name in &invocation.secret_names {
            let value = invocation.env.get(name).map(encode).unwrap_or_default();
            let is_named_secret = SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word));
            self.learn_value(name, value, is_named_secret);
        }
    }

    pub fn learn_value(&mut self, name: &str, value: String, is_secret: bool) {
        let shortest = if is_secret { SHORTEST_IF_NAMED_SECRET } else { SHORTEST };
        // A host name is logged in lower case.
        for value in [value.to_lowercase(), value] {
            if value.len() >= shortest && !self.values.iter().any(|(known, _)| *known == value) {
                self.values.push((value, format!("${{{name}}}")));
            }
        }
        self.values.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
    }

    /// Returns whether it found one.
    pub fn hide(&self, text: &mut String) -> bool {
        let found = self.values.iter().filter(|(value, _)| text.contains(value)).collect::<Vec<_>>();
        found.iter().for_each(|(value, stand_in)| *text = text.replace(value, stand_in));
        !found.is_empty()
    }

    pub fn command_line(&self, invocation: &Invocation) -> String {
        let word = |raw| {
            let mut word = encode(raw);
            self.hide(&mut word);
            quote(&word).into_owned()
        };
        invocation.argv.iter().map(word).collect::<Vec<_>>().join(" ")
    }

    pub fn hide_in(&self, event: &mut Event) {
        if self.values.is_empty() {
            return;
        }
        let details = &mut event.details;
        let host = details.traffic.iter_mut().map(|traffic| &mut traffic.host);
        let texts = details
            .argv
            .iter_mut()
            .chain(&mut details.resolved)
            .chain(&mut details.to)
            .chain(&mut details.resolved_to)
            .chain(host)
            .chain(details.request.iter_mut().map(|request| &mut request.path));
        for text in texts.chain([&mut event.target]) {
            self.hide(text);
        }
        if let Some(actor) = &mut details.actor {
            let mut program = actor.program.to_string();
            if self.hide(&mut program) {
                actor.program = program.into();
            }
        }
        // A hint quotes its target, so the value may be spelt differently there.
        if let Some(refusal) = details
            .refusal
            .as_mut()
            .filter(|refusal| self.values.iter().any(|(value, _)| refusal.target.contains(value)))
        {
            self.hide(&mut refusal.target);
            self.hide(&mut refusal.reason);
            refusal.hint = "none is shown, because the target holds a value from --env".into();
        }
    }
}
