//! HTTP and WebSocket. Any web page can send requests to loopback, so each must carry the token,
//! name this server in `Host`, and come from no other origin.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Request, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use futures_util::{StreamExt, stream};
use holdpen_manager::Token;
use holdpen_model::{Context, Error, ErrorCode, OrLog, Result};
use serde_json::Value;
use subtle::ConstantTimeEq;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsAcceptor;

use crate::budget::Room;
use crate::dispatch;
use crate::envelope::{Fault, LONGEST_MESSAGE};
use crate::methods::Call;
use crate::service::Service;
use crate::session::{Message as Outgoing, Session};
use crate::spool::Spool;
use crate::tls::TlsListener;

/// A WebSocket holds at most three messages of this size outside the budget.
const MOST_UNCOUNTED: usize = 8 << 20;
const LINES: &str = "application/x-ndjson";
const LONGEST_SEND: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub token: String,
    pub made_token: bool,
    pub scheme: &'static str,
    service: Arc<Service>,
    /// Others reach it by names that it does not know.
    is_exposed: bool,
}

pub fn given_token() -> Option<String> {
    std::env::var("HOLDPEN_TOKEN").ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}

pub fn listen(
    service: &Arc<Service>,
    address: SocketAddr,
    cleartext: bool,
    tls: Option<TlsAcceptor>,
    pages: Router<Arc<Service>>,
) -> Result<Endpoint> {
    let given = given_token();
    let is_exposed = !address.ip().is_loopback();
    if is_exposed && !cleartext && tls.is_none() {
        return Err(Error::invalid(
            "with no TLS the server listens on loopback only; use 127.0.0.1:PORT, `serve --tls-cert`, or `serve --cleartext` on a network that you trust",
        ));
    } else if is_exposed && given.as_ref().is_none_or(|token| token.len() < 16) {
        return Err(Error::invalid(
            "an address beyond loopback needs a token that nobody can guess; set HOLDPEN_TOKEN to 16 characters or more",
        ));
    }
    let (listener, address) = bind(address)?;
    let random = u128::from_ne_bytes(holdpen_sys::random().cannot("draw a token")?);
    let endpoint = Endpoint {
        address,
        made_token: given.is_none(),
        scheme: if tls.is_some() { "https" } else { "http" },
        service: Arc::clone(service),
        is_exposed: is_exposed || tls.is_some(),
        token: given.unwrap_or(format!("{random:032x}")),
    };
    let routes = pages
        .route("/rpc", post(call).get(upgrade))
        .layer(middleware::from_fn_with_state(endpoint.clone(), guard))
        .with_state(Arc::clone(service));
    run(listener, routes, tls).map(|()| endpoint)
}

/// Also returns the address with the port that it got.
pub fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let step = format!("listen on {address}; choose another port, or 0 for a free one");
    let listener = TcpListener::bind(address).cannot_as(ErrorCode::ConfigInvalid, &step)?;
    let address = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).cannot(&step)?;
    Ok((listener, address))
}

pub fn run(listener: TcpListener, routes: Router, tls: Option<TlsAcceptor>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4096)
        .build()
        .cannot("start the server")?;
    let listener =
        runtime.block_on(async { tokio::net::TcpListener::from_std(listener) }).cannot("start the server")?;
    let listener = axum::serve::ListenerExt::tap_io(listener, |stream| {
        _ = stream.set_nodelay(true).or_log("set TCP_NODELAY")
    });
    crate::threads::spawn(move || {
        let served = runtime.block_on(async {
            match tls {
                Some(acceptor) => axum::serve(TlsListener::new(listener, acceptor), routes).await,
                None => axum::serve(listener, routes).await,
            }
        });
        served.or_log("serve HTTP");
    })
}

fn reply(status: StatusCode, json: impl IntoResponse) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")], json)
        .into_response()
}

async fn guard(State(endpoint): State<Endpoint>, mut request: Request, next: Next) -> Response {
    let (refusal, tenant) = {
        let header =
            |name: HeaderName| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = header(header::HOST).unwrap_or_default();
        let is_ours = endpoint.is_exposed
            || host == endpoint.address.to_string()
            || host == format!("localhost:{}", endpoint.address.port());
        let token = header(header::AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.into());
        // A browser can give a page its token only so. A cookie would go to every port of this host,
        // those that a sandbox publishes too.
        let query = request.uri().query().filter(|_| request.uri().path() == "/").unwrap_or_default();
        let in_address = || url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "token");
        let token = token.or_else(|| in_address().map(|(_, token)| token));
        let is_the_users =
            token.as_ref().is_some_and(|token| token.as_bytes().ct_eq(endpoint.token.as_bytes()).into());
        let tenant = token.filter(|_| !is_the_users).and_then(|token| endpoint.service.find_token(&token));
        let refusal = if !is_ours
            || header(header::ORIGIN).is_some_and(|origin| origin != format!("{}://{host}", endpoint.scheme))
        {
            Some((
                StatusCode::FORBIDDEN,
                format!("Host and Origin must name this server, {}", endpoint.address),
            ))
        } else if !is_the_users && tenant.is_none() {
            Some((
                StatusCode::UNAUTHORIZED,
                "send the server's token as `Authorization: Bearer TOKEN`, or open the whole address that was printed".into(),
            ))
        } else {
            None
        };
        (refusal, tenant)
    };
    request.extensions_mut().insert(tenant);
    match refusal {
        Some((StatusCode::UNAUTHORIZED, _)) if request.uri().path() == "/" => (
            StatusCode::UNAUTHORIZED,
            "This address is out of date, or not whole. Open the one that `holdpen console` has printed.",
        )
            .into_response(),
        Some((status, message)) => {
            reply(status, Fault::from(Error::new(ErrorCode::PermissionDenied, message)).reply(&Value::Null))
        }
        None => next.run(request).await,
    }
}

async fn call(
    State(service): State<Arc<Service>>,
    Extension(tenant): Extension<Option<Token>>,
    request: Request,
) -> Response {
    let takes_lines = request.headers().get(header::ACCEPT).is_some_and(|kinds| kinds == LINES);
    let refusal = |status, fault: Fault| reply(status, fault.reply(&Value::Null));
    let length = request
        .headers()
        .get(header::CONTENT_LENGTH)
        .and_then(|text| text.to_str().ok()?.parse::<usize>().ok());
    if length.is_some_and(|length| length > LONGEST_MESSAGE) {
        return refusal(StatusCode::PAYLOAD_TOO_LARGE, Fault::too_long());
    }
    let (mut message, mut body) = (service.spool(LONGEST_MESSAGE), request.into_body().into_data_stream());
    while let Some(part) = body.next().await {
        match part.map_err(io::Error::other).and_then(|part| message.write_all(&part)) {
            Err(cause) if cause.kind() == io::ErrorKind::FileTooLarge => {
                return refusal(StatusCode::PAYLOAD_TOO_LARGE, Fault::too_long());
            }
            Err(cause) => return refusal(StatusCode::SERVICE_UNAVAILABLE, Fault::of_spool(&cause)),
            Ok(()) => {}
        }
    }
    if takes_lines {
        return answer_in_lines(service, tenant, message);
    }
    let answer = move || {
        let mut call = Call::new(&service, None);
        call.tenant = tenant.as_ref();
        dispatch::answer(&call, message)
    };
    match spawn_blocking(answer).await {
        Ok(Some(Outgoing::Text(json))) => reply(StatusCode::OK, json.to_string()),
        Ok(Some(Outgoing::Spooled(json))) => {
            let length = [(header::CONTENT_LENGTH, json.len())];
            (length, reply(StatusCode::OK, Body::from_stream(stream::iter(json.into_chunks()))))
                .into_response()
        }
        Ok(None) => StatusCode::NO_CONTENT.into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

/// The call's own notifications come before its reply, each on a line.
fn answer_in_lines(service: Arc<Service>, tenant: Option<Token>, message: Spool) -> Response {
    let (to_client, mut unsent) = tokio::sync::mpsc::channel::<io::Result<Vec<u8>>>(1);
    spawn_blocking(move || {
        let session = Arc::new(Session::new(tenant, false));
        dispatch::receive(&service, &session, message);
        session.finish();
        let put = |chunk| to_client.blocking_send(chunk).is_ok();
        let put_line = |message| match message {
            Outgoing::Text(text) => put(Ok(format!("{text}\n").into())),
            Outgoing::Spooled(spool) => spool.into_chunks().chain([Ok(b"\n".into())]).all(put),
        };
        while session.next().is_some_and(put_line) {}
        session.close();
    });
    let body = Body::from_stream(stream::poll_fn(move |context| unsent.poll_recv(context)));
    ([(header::CONTENT_TYPE, LINES), (header::CACHE_CONTROL, "no-store")], body).into_response()
}

/// A WebSocket takes a message whole, and copies it.
fn in_memory(service: &Service, message: Outgoing) -> Result<(String, Option<Room>)> {
    let room =
        (message.len() > MOST_UNCOUNTED).then(|| service.for_replies.take(message.len() * 2)).transpose()?;
    let text = match message {
        Outgoing::Text(text) => text.to_string(),
        Outgoing::Spooled(spool) => {
            String::from_utf8(spool.into_bytes().cannot("read a reply")?).cannot("read a reply")?
        }
    };
    Ok((text, room))
}

async fn upgrade(
    State(service): State<Arc<Service>>,
    Extension(tenant): Extension<Option<Token>>,
    upgrade: WebSocketUpgrade,
) -> Response {
    upgrade
        .max_message_size(LONGEST_MESSAGE)
        .max_frame_size(LONGEST_MESSAGE)
        .on_upgrade(|socket| converse(service, tenant, socket))
}

async fn converse(service: Arc<Service>, tenant: Option<Token>, mut socket: WebSocket) {
    let session = service.join_as(tenant);
    let ((to_client, mut unsent), (to_server, mut unread)) =
        (tokio::sync::mpsc::channel(1), tokio::sync::mpsc::channel(1));
    let (writer, reader, own_service) = (Arc::clone(&session), Arc::clone(&session), Arc::clone(&service));
    let for_writer = Arc::clone(&service);
    spawn_blocking(move || {
        let next = || in_memory(&for_writer, writer.next()?).or_log("send a message");
        while next().is_some_and(|message| to_client.blocking_send(message).is_ok()) {}
    });
    spawn_blocking(move || {
        while let Some::<Bytes>(bytes) = unread.blocking_recv() {
            let mut message = own_service.spool(LONGEST_MESSAGE);
            let kept = message.write_all(&bytes);
            drop(bytes);
            match kept {
                Ok(()) => dispatch::receive(&own_service, &reader, message),
                Err(cause) => reader.send(Fault::of_spool(&cause).reply(&Value::Null).into()),
            }
        }
    });
    // A message is read only when there is room for it, and replies go out meanwhile.
    let mut room = None;
    loop {
        tokio::select! {
            permit = to_server.reserve(), if room.is_none() => room = permit.ok(),
            message = unsent.recv() => match message {
                Some((text, room)) => {
                    // A client that keeps others' room for itself is dropped.
                    let patience = if room.is_some() { LONGEST_SEND } else { Duration::MAX };
                    if !matches!(tokio::time::timeout(patience, socket.send(Message::text(text))).await, Ok(Ok(()))) { break }
                }
                None => break,
            },
            message = socket.recv(), if room.is_some() => match message {
                Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                    if let Some(room) = room.take() { room.send(message.into_data()) }
                }
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                // The rest of an oversized frame cannot be skipped, so this connection ends.
                Some(Err(_)) => {
                    socket.send(Message::text(Fault::too_long().reply(&Value::Null))).await.or_log("tell a client that its message is too long");
                    break;
                }
                Some(Ok(Message::Close(_))) | None => break,
            },
        }
    }
    spawn_blocking(move || service.leave(&session));
}
