//! An OAuth login whose tokens stay outside. Its file on the host is always the one true copy.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Origin, Placeholder, Secret};
use crate::policy::Login;
use crate::time::Timestamp;

const REFRESH_TOKEN: &str = "refresh_token";

#[derive(Clone, Serialize, Deserialize)]
pub struct HiddenLogin {
    /// Of its profile.
    pub name: String,
    /// With the path of its file expanded.
    pub login: Login,
    pub at_start: Vec<Secret>,
}

/// What is sent to the token endpoint. It is written afresh, so that the endpoint reads nothing that we have not.
#[derive(Serialize, Deserialize)]
pub struct TokenRequest {
    pub content_type: String,
    pub body: String,
}

impl HiddenLogin {
    /// `None` if the file holds no login.
    pub fn new(name: &str, login: Login, saved: &Value) -> Option<Self> {
        let hidden = Self { name: name.into(), login, at_start: Vec::new() };
        Some(Self { at_start: hidden.secrets(saved), ..hidden }).filter(|hidden| !hidden.at_start.is_empty())
    }

    fn placeholder(&self, token: &str, value: &str) -> Placeholder {
        Placeholder::of(&format!("{} {token}", self.name), value)
    }

    /// The refresh token goes into no header.
    pub fn secrets(&self, saved: &Value) -> Vec<Secret> {
        let secret = |(token, place): (&String, &String)| {
            let value = saved.pointer(place)?.as_str().filter(|value| !value.is_empty())?;
            let hosts = if token == REFRESH_TOKEN { Vec::new() } else { self.login.hosts.clone() };
            let origin = Origin::Agent { has_visible_login: false };
            Some(Secret::new(&format!("{} {token}", self.name), value.into(), hosts, origin))
        };
        self.login.tokens.iter().filter_map(secret).collect()
    }

    /// The file as a command gets it.
    pub fn hide_in(&self, saved: &mut Value) {
        for (token, place) in &self.login.tokens {
            if let Some(Value::String(value)) = saved.pointer_mut(place) {
                *value = self.placeholder(token, value).text;
            }
        }
        saved
            .as_object_mut()
            .into_iter()
            .for_each(|all| all.retain(|key, _| !self.login.left_out.contains(key)));
    }

    /// `None` unless the body, in JSON or as a form, asks to refresh this very login.
    pub fn token_request(&self, body: &str, saved: &Value) -> Option<TokenRequest> {
        let current = saved.pointer(self.login.tokens.get(REFRESH_TOKEN)?)?.as_str()?;
        let json = serde_json::from_str::<Map<String, Value>>(body).ok();
        let is_json = json.is_some();
        let decoded =
            |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        let form = body.split('&').filter_map(|pair| pair.split_once('='));
        let mut fields =
            json.unwrap_or_else(|| form.map(|(key, value)| (decoded(key), decoded(value).into())).collect());
        // Some servers ignore the case of a key, and would then take another's value.
        fields.retain(|key, _| key.bytes().all(|b| b.is_ascii_lowercase() || b == b'_'));
        let given = fields.insert(REFRESH_TOKEN.into(), current.into())?;
        self.placeholder(REFRESH_TOKEN, current).around(given.as_str()?)?;
        fields.get("grant_type").filter(|kind| *kind == REFRESH_TOKEN)?;
        let pair = |(key, value): (&String, &Value)| {
            format!("{key}={}", utf8_percent_encode(value.as_str().unwrap_or_default(), NON_ALPHANUMERIC))
        };
        let (content_type, body) = match is_json {
            true => ("application/json", Value::Object(fields).to_string()),
            false => {
                ("application/x-www-form-urlencoded", fields.iter().map(pair).collect::<Vec<_>>().join("&"))
            }
        };
        Some(TokenRequest { content_type: content_type.into(), body })
    }

    /// Moves the endpoint's new tokens into the file's contents, and leaves their placeholders in the reply.
    pub fn take_tokens(&self, reply: &mut Value, saved: &mut Value, now: Timestamp) {
        let mut save = |place: &str, value: Value| saved.pointer_mut(place).map(|old| *old = value);
        for (token, place) in &self.login.tokens {
            if let Some(Value::String(value)) = reply.get_mut(token) {
                let placeholder = self.placeholder(token, value).text;
                save(place, std::mem::replace(value, placeholder).into());
            }
        }
        if let Some((place, seconds)) =
            self.login.expires.as_ref().zip(reply.get("expires_in").and_then(Value::as_u64))
        {
            let since =
                std::time::SystemTime::from(now).duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
            save(place, (since.as_millis() as u64).saturating_add(seconds.saturating_mul(1000)).into());
        }
        self.login.refreshed.iter().for_each(|place| _ = save(place, now.to_string().into()));
    }
}
