//! Who is calling. The API takes a key. envd takes a sandbox's access token, or a URL that is signed with it.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use holdpen_manager::{Status, Token};
use holdpen_model::{Context, Result};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Front;
use super::caller::{Caller, Inside};
use super::exchange::{Exchange, Failure, Outcome};

pub struct Keys {
    own: String,
    is_given: bool,
}

fn are_equal(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

fn unknown(advice: &str) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, "unauthenticated", advice)
}

impl Keys {
    pub fn new() -> Result<Self> {
        let given = crate::http::given_token();
        let random = hex::encode(holdpen_sys::random::<20>().cannot("draw a key")?);
        // Some versions of the SDKs take no key of another form.
        Ok(Self { is_given: given.is_some(), own: given.unwrap_or(format!("e2b_{random}")) })
    }

    /// One that the user has chosen is not printed.
    pub fn as_a_shell_word(&self) -> &str {
        if self.is_given { "$HOLDPEN_TOKEN" } else { &self.own }
    }

    /// It is worked out anew each time, so it holds across a restart with the same key.
    pub fn access_token(&self, tenant: Option<&Token>, sandbox_id: &str) -> String {
        let who = tenant.map_or("", |token| &token.id);
        hex::encode(
            Sha256::new()
                .chain_update(Sha256::digest(format!("{who}:{sandbox_id}")))
                .chain_update(&self.own)
                .finalize(),
        )
    }

    pub fn admit<'a>(&self, front: &'a Front, exchange: &Exchange) -> Outcome<Caller<'a>> {
        let key = exchange.header("x-api-key").unwrap_or_default();
        let find = || {
            front
                .service
                .find_token(key)
                .ok_or_else(|| unknown("set E2B_API_KEY to the server's key, or to an owner's token"))
        };
        Ok(Caller { front, tenant: (!are_equal(key, &self.own)).then(find).transpose()? })
    }

    pub fn enter<'a>(&self, front: &'a Front, exchange: &Exchange) -> Outcome<Inside<'a>> {
        // The owners' tokens are read only if the server's own key does not fit.
        let mut callers = [None]
            .into_iter()
            .chain(std::iter::once_with(|| front.service.tokens()).flatten().map(Some))
            .map(|tenant| Caller { front, tenant });
        let token_of = |caller: &Caller<'_>, id: &str| self.access_token(caller.tenant.as_ref(), id);
        let inside = match (
            exchange.header("e2b-sandbox-id").zip(exchange.header("x-access-token")),
            exchange.query("signature"),
        ) {
            (Some((id, token)), _) => {
                callers.find(|caller| are_equal(token, &token_of(caller, id))).map(|caller| caller.inside(id))
            }
            // Such a URL does not name its sandbox.
            (None, Some(signature)) if exchange.path() == "/files" => callers.find_map(|caller| {
                let all = caller.call().with_manager(|manager| manager.list(false)).ok()?;
                let mut ids = all.into_iter().filter(|own| own.status != Status::Destroyed).map(|own| own.id);
                let id = ids.find(|id| {
                    sign(exchange, &token_of(&caller, id)).is_some_and(|own| are_equal(&own, &signature))
                })?;
                Some(caller.inside(&id))
            }),
            _ => None,
        };
        let inside = inside.ok_or_else(|| {
            unknown("the access token or the signature is wrong or has expired; connect to the sandbox again")
        })?;
        check_user(exchange).map(|()| inside)
    }
}

/// `None` once it has expired.
fn sign(exchange: &Exchange, token: &str) -> Option<String> {
    let [path, user] = ["path", "username"].map(|name| exchange.query(name).unwrap_or_default());
    let operation = if exchange.method() == "GET" { "read" } else { "write" };
    let mut text = format!("{path}:{operation}:{user}:{token}");
    if let Some(end) = exchange.query("signature_expiration") {
        end.parse().ok().filter(|end| {
            SystemTime::now().duration_since(UNIX_EPOCH).is_ok_and(|now| now.as_secs() <= *end)
        })?;
        text += &format!(":{end}");
    }
    Some(format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(text))))
}

fn check_user(exchange: &Exchange) -> Outcome {
    let in_header = exchange
        .header("authorization")
        .and_then(|value| BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok());
    if in_header.is_none_or(|user| user == b"user:")
        && exchange.query("username").is_none_or(|user| user == "user")
    {
        return Ok(());
    }
    Err(Failure::not_offered(
        "root, or any user but `user`; leave out the user, and install with pip or npm into the workspace",
    ))
}
