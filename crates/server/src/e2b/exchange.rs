//! One request and its response, for code that blocks.

use std::io;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use holdpen_model::{Error, ErrorCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::connect;

pub const LONGEST_MESSAGE: usize = 8 << 20;
/// For a client that neither sends nor reads.
const PATIENCE: Duration = Duration::from_secs(600);

pub type Outcome<T = ()> = Result<T, Failure>;

pub struct Failure {
    pub status: StatusCode,
    /// In the Connect protocol.
    pub code: &'static str,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_argument", message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn not_offered(what: &str) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, "unimplemented", format!("holdpen does not offer {what}"))
    }

    fn of_client() -> Self {
        Self::invalid("the client has gone, or was silent for ten minutes")
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let Error { code, message } = error.shortened();
        let (status, code) = match code {
            ErrorCode::WorkspaceNotFound | ErrorCode::FileNotFound => (StatusCode::NOT_FOUND, "not_found"),
            ErrorCode::PermissionDenied => (StatusCode::FORBIDDEN, "permission_denied"),
            ErrorCode::QuotaExceeded => (StatusCode::INSUFFICIENT_STORAGE, "failed_precondition"),
            ErrorCode::ExecutionFailed | ErrorCode::FileWriteFailed | ErrorCode::SandboxUnavailable => {
                (StatusCode::INTERNAL_SERVER_ERROR, "internal")
            }
            _ => return Self::invalid(message),
        };
        Self::new(status, code, message)
    }
}

pub struct Exchange {
    parts: Parts,
    body: Option<BodyDataStream>,
    runtime: Handle,
    responder: Option<oneshot::Sender<Response>>,
    /// Of a response that has begun.
    sink: Option<mpsc::Sender<io::Result<Vec<u8>>>>,
}

impl Exchange {
    pub fn new(request: Request) -> (Self, oneshot::Receiver<Response>) {
        let ((parts, body), (responder, response)) = (request.into_parts(), oneshot::channel());
        (
            Self {
                parts,
                body: Some(body.into_data_stream()),
                runtime: Handle::current(),
                responder: Some(responder),
                sink: None,
            },
            response,
        )
    }

    pub fn method(&self) -> &str {
        self.parts.method.as_str()
    }

    pub fn path(&self) -> &str {
        self.parts.uri.path()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.parts.headers.get(name)?.to_str().ok()
    }

    pub fn has_header_starting(&self, start: &str) -> bool {
        self.parts.headers.keys().any(|name| name.as_str().starts_with(start))
    }

    pub fn query(&self, name: &str) -> Option<String> {
        let pairs = url::form_urlencoded::parse(self.parts.uri.query().unwrap_or_default().as_bytes());
        pairs
            .filter(|(key, _)| key == name)
            .map(|(_, value)| value.into())
            .reduce(|all: String, next| all + "," + &next)
    }

    pub fn await_client<T>(&self, work: impl Future<Output = T>) -> Outcome<T> {
        self.runtime
            .block_on(async { tokio::time::timeout(PATIENCE, work).await })
            .map_err(|_| Failure::of_client())
    }

    pub fn take_body(&mut self) -> BodyDataStream {
        self.body.take().unwrap_or_else(|| Body::empty().into_data_stream())
    }

    /// `None` at the body's end.
    pub fn next_piece(&mut self) -> Outcome<Option<Bytes>> {
        let mut body = self.take_body();
        let piece = self.await_client(body.next())?.transpose().map_err(|_| Failure::of_client())?;
        self.body = piece.is_some().then_some(body);
        Ok(piece)
    }

    /// The whole body.
    pub fn read<T: DeserializeOwned>(&mut self) -> Outcome<T> {
        let mut text = Vec::new();
        while let Some(piece) = self.next_piece()? {
            text.extend(piece);
            check_length(text.len())?;
        }
        parse(if text.is_empty() { b"{}" } else { &text })
    }

    pub fn respond(&mut self, response: impl IntoResponse) -> Outcome {
        let sent = self.responder.take().map(|responder| responder.send(response.into_response()).is_ok());
        sent.filter(|sent| *sent).map(drop).ok_or_else(Failure::of_client)
    }

    pub fn reply(&mut self, status: StatusCode, value: &Value) -> Outcome {
        self.respond(as_json(status, value))
    }

    pub fn no_content(&mut self) -> Outcome {
        self.respond(StatusCode::NO_CONTENT)
    }

    /// The first piece begins the response.
    pub fn send(&mut self, content_type: &'static str, piece: Vec<u8>) -> Outcome {
        if self.sink.is_none() {
            let (sink, mut pieces) = mpsc::channel(1);
            let body = Body::from_stream(stream::poll_fn(move |context| pieces.poll_recv(context)));
            self.sink = Some(sink);
            self.respond((
                [(header::CONTENT_TYPE, content_type), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")],
                body,
            ))?;
        }
        self.put(Ok(piece))
    }

    fn put(&self, piece: io::Result<Vec<u8>>) -> Outcome {
        let sink = self.sink.as_ref().ok_or_else(Failure::of_client)?;
        self.await_client(sink.send(piece))?.map_err(|_| Failure::of_client())
    }

    pub fn has_lost_client(&self) -> bool {
        self.sink.as_ref().is_some_and(mpsc::Sender::is_closed)
    }

    /// A client that has gone is told nothing.
    pub fn finish(mut self, outcome: Outcome) {
        let _ = match outcome {
            _ if self.header("content-type").is_some_and(|kind| kind.starts_with(connect::STREAM)) => {
                connect::end(&mut self, outcome.err())
            }
            Ok(()) => Ok(()),
            // A download that is cut off must not look whole.
            Err(failure) if self.sink.is_some() => self.put(Err(io::Error::other(failure.message))),
            Err(Failure { status, code, message }) => {
                let code = if self.path().contains('.') { json!(code) } else { json!(status.as_u16()) };
                self.reply(status, &json!({ "code": code, "message": message }))
            }
        };
        // A client that cannot send all of its request reports that, and not our answer.
        let mut left = LONGEST_MESSAGE * 8;
        while let Some(rest) =
            self.next_piece().ok().flatten().and_then(|piece| left.checked_sub(piece.len()))
        {
            left = rest;
        }
    }
}

pub fn as_json(status: StatusCode, value: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

pub fn check_length(length: usize) -> Outcome {
    (length <= LONGEST_MESSAGE)
        .then_some(())
        .ok_or_else(|| Failure::invalid("the message is longer than 8 MiB; send it in parts"))
}

pub fn parse<T: DeserializeOwned>(text: &[u8]) -> Outcome<T> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(text))
        .map_err(|error| Failure::invalid(format!("cannot read the request as JSON: {error:.500}")))
}
