//! Takes each request of a connection to the supervisor, and carries out its ruling.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use holdpen_model::secrets::{Head, Swapped, TokenRequest};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use crate::control::{Control, Turn};
use crate::masks;
use crate::messages::{Question, Refused, Ruling};
use crate::replies::{refuse, whole};
use crate::stream::Flaw;
use crate::upstream::{Body, Upstream};

const LONGEST_TOKEN_BODY: usize = 64 << 10;
const REFRESH_TIME: Duration = Duration::from_secs(25);

type Failure = Box<dyn Error + Send + Sync>;

pub struct Requests {
    control: Control,
    upstream: Option<Upstream>,
    flaw: Flaw,
    pub count: AtomicU64,
    pub is_upgrading: AtomicBool,
}

/// Tells the supervisor what came of a request, also if its client has given up.
struct Outcome {
    control: Control,
    number: u64,
    status: Option<u16>,
    cookies: Vec<String>,
}

enum Step {
    Done(Response<Body>),
    Refuse(Parts, Incoming, Refused),
    Send(Parts, Incoming, Swapped, Outcome),
}

pub fn head_of(parts: &Parts) -> Head {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    Head {
        method: parts.method.to_string(),
        authority: parts.uri.authority().map(ToString::to_string),
        path: parts.uri.path().into(),
        query: parts.uri.query().map(String::from),
        headers: parts.headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect(),
    }
}

impl Requests {
    pub fn new(control: Control, upstream: Option<Upstream>, flaw: Flaw) -> Self {
        Self { control, upstream, flaw, count: AtomicU64::new(0), is_upgrading: AtomicBool::new(false) }
    }

    /// An error ends the connection, or the stream, as the server's own failure would have.
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        match tokio::spawn(Arc::clone(&self).ask(request)).await?? {
            Step::Done(response) => Ok(response),
            Step::Refuse(parts, body, refused) => {
                Ok(refuse(&parts, Some(body).filter(|_| self.flaw.get().is_none()), refused).await)
            }
            Step::Send(parts, body, swapped, outcome) => self.send(parts, body, swapped, outcome).await,
        }
    }

    async fn ask(self: Arc<Self>, request: Request<Incoming>) -> Result<Step, Failure> {
        let ((parts, body), number) = (request.into_parts(), self.count.fetch_add(1, Ordering::Relaxed));
        let question = Question::Request {
            number,
            head: head_of(&parts),
            flaw: self.flaw.get().map(|what| (*what).into()),
        };
        let outcome = || Outcome { control: self.control.clone(), number, status: None, cookies: Vec::new() };
        let mut turn = self.control.turn().await;
        Ok(match turn.ask(&question).await? {
            Ruling::Refuse(refused) => Step::Refuse(parts, body, refused),
            Ruling::Send(swapped) => Step::Send(parts, body, swapped, outcome()),
            Ruling::Refresh(swapped) => {
                Step::Done(self.refresh(turn, parts, body, swapped, outcome()).await?)
            }
        })
    }

    fn upstream(&self) -> Result<&Upstream, Failure> {
        Ok(self.upstream.as_ref().ok_or("the server is not verified")?)
    }

    async fn send(
        &self,
        mut parts: Parts,
        body: Incoming,
        swapped: Swapped,
        mut outcome: Outcome,
    ) -> Result<Response<Body>, Failure> {
        put_in(&mut parts, &swapped)?;
        // An echo of the secret could not be found in a compressed reply.
        if !swapped.used.is_empty() {
            parts.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            parts.headers.remove("grpc-accept-encoding");
        }
        // Any other protocol, such as h2c, could carry requests that nobody has judged.
        let is_web_socket = parts
            .headers
            .get_all(header::UPGRADE)
            .iter()
            .map(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
            .eq([true]);
        if !is_web_socket {
            parts.headers.remove(header::UPGRADE);
        }
        let mut request = Request::from_parts(parts, body.boxed_unsync());
        let client = hyper::upgrade::on(&mut request);
        self.is_upgrading.store(is_web_socket, Ordering::Relaxed);
        let mut response = self.upstream()?.send(request).await?;
        masks::hide_in_headers(response.headers_mut(), &swapped.masks);
        outcome.note(&response);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS && is_web_socket {
            let server = hyper::upgrade::on(&mut response);
            tokio::spawn(async move {
                let (mut client, mut server) = (TokioIo::new(client.await?), TokioIo::new(server.await?));
                Ok::<_, Failure>(tokio::io::copy_bidirectional(&mut client, &mut server).await?)
            });
        }
        Ok(response.map(|body| masks::hide_in_body(body, swapped.masks)))
    }

    /// It goes on if the client leaves, since the old refresh token may be spent by then.
    async fn refresh(
        &self,
        mut turn: Turn,
        mut parts: Parts,
        body: Incoming,
        swapped: Swapped,
        mut outcome: Outcome,
    ) -> Result<Response<Body>, Failure> {
        let sent = match turn.ask(&Question::TokenRequest(text_of(body).await?)).await? {
            Ok::<TokenRequest, _>(sent) => sent,
            Err(refused) => return Ok(refuse(&parts, None, refused).await),
        };
        put_in(&mut parts, &swapped)?;
        for name in [
            header::ACCEPT_ENCODING,
            header::CONTENT_ENCODING,
            header::TRANSFER_ENCODING,
            header::RANGE,
            header::UPGRADE,
        ] {
            parts.headers.remove(name);
        }
        parts.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        parts.headers.insert(header::CONTENT_TYPE, sent.content_type.try_into()?);
        parts.headers.insert(header::CONTENT_LENGTH, sent.body.len().into());
        let request = Request::from_parts(parts.clone(), whole(sent.body));
        let response = timeout(REFRESH_TIME, self.upstream()?.send(request)).await??;
        outcome.note(&response);
        let (mut head, body) = response.into_parts();
        let reply = Question::TokenReply { status: head.status.as_u16(), body: text_of(body).await? };
        let text = match turn.ask(&reply).await? {
            Ok::<String, _>(text) => text,
            Err(refused) => return Ok(refuse(&parts, None, refused).await),
        };
        masks::hide_in_headers(&mut head.headers, &swapped.masks);
        head.headers.remove(header::TRANSFER_ENCODING);
        head.headers.insert(header::CONTENT_LENGTH, text.len().into());
        Ok(Response::from_parts(head, whole(text)))
    }
}

async fn text_of(body: Incoming) -> Result<String, Failure> {
    let bytes = timeout(REFRESH_TIME, Limited::new(body, LONGEST_TOKEN_BODY).collect()).await??.to_bytes();
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn put_in(parts: &mut Parts, swapped: &Swapped) -> Result<(), Failure> {
    for (name, value) in &swapped.headers {
        let mut value = HeaderValue::from_bytes(value.as_bytes())?;
        // HTTP/2 then keeps it out of its table, where a guess that matches would show in a request's length.
        value.set_sensitive(true);
        parts.headers.insert(HeaderName::try_from(name)?, value);
    }
    if let Some(query) = &swapped.query {
        let mut uri = parts.uri.clone().into_parts();
        uri.path_and_query = Some(format!("{}?{query}", parts.uri.path()).trim_end_matches('?').try_into()?);
        parts.uri = uri.try_into()?;
    }
    Ok(())
}

impl Outcome {
    fn note(&mut self, response: &Response<Incoming>) {
        let set = response.headers().get_all(header::SET_COOKIE).iter();
        let pair = |value: &HeaderValue| Some(value.to_str().ok()?.split(';').next()?.trim().to_owned());
        (self.status, self.cookies) = (Some(response.status().as_u16()), set.filter_map(pair).collect());
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        let cookies = std::mem::take(&mut self.cookies);
        self.control.tell(Question::Ended { number: self.number, status: self.status, cookies });
    }
}
