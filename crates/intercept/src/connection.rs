//! One connection of a command. It has exactly one to the server, with the same protocol, and ends when that does.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustix::fd::OwnedFd;
use rustls::ClientConfig;
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector};

use crate::control::Control;
use crate::messages::{Identity, Question, Trouble};
use crate::requests::Requests;
use crate::stream::{Flaw, Stream};
use crate::tls;
use crate::upstream::{CONNECTION_WINDOW, LONGEST_HEAD, MOST_HEADERS, STREAM_WINDOW, Upstream};

const HANDSHAKE_TIME: Duration = Duration::from_secs(20);
/// For an HTTP/1 connection to bring its next head.
const IDLE_TIME: Duration = Duration::from_secs(300);
const MOST_STREAMS: u32 = 256;
const TLS_HANDSHAKE: u8 = 0x16;
const HTTP2: &[u8] = b"h2";

struct Sides {
    client: Stream,
    /// `None` if it has not proved who it is.
    server: Option<Stream>,
    is_http2: bool,
}

pub async fn serve([client, server, control]: [OwnedFd; 3], settings: Arc<ClientConfig>) -> io::Result<()> {
    let control = Control::new(control)?;
    let (client, server) = (socket(client)?, socket(server)?);
    let (mut start, mut greeting) = ([0; 4], [0]);
    let first = async {
        tokio::select! {
            biased;
            length = client.peek(&mut start) => Ok(length? > 0),
            length = server.peek(&mut greeting) => match length? {
                0 => Ok(false),
                _ => Err(unreadable(&control, "its server speaks first, so it is not HTTP")),
            },
        }
    };
    if !timeout(IDLE_TIME, first).await?? {
        return Ok(());
    }
    let sides = match start[0] {
        TLS_HANDSHAKE => open_tls(client, server, &control, settings).await?,
        _ => Sides {
            client: Stream::new(client),
            server: Some(Stream::new(server)),
            is_http2: start == *b"PRI ",
        },
    };
    let served = serve_http(sides, &control).await;
    match served {
        Err(cause) if cause.is_parse() => {
            Err(unreadable(&control, "it is not HTTP, or is malformed or too long"))
        }
        Ok(0) if start[0] == TLS_HANDSHAKE => {
            control.tell(Question::Trouble(Trouble::Unused));
            Ok(())
        }
        _ => Ok(()),
    }
}

fn socket(descriptor: OwnedFd) -> io::Result<TcpStream> {
    let socket = std::net::TcpStream::from(descriptor);
    socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true))?;
    TcpStream::from_std(socket)
}

fn unreadable(control: &Control, why: &str) -> io::Error {
    control.tell(Question::Trouble(Trouble::Unreadable(why.into())));
    ErrorKind::InvalidData.into()
}

/// The server chooses among the client's protocols, so the client gets what it would have got outside.
async fn open_tls(
    client: TcpStream,
    server: TcpStream,
    control: &Control,
    settings: Arc<ClientConfig>,
) -> io::Result<Sides> {
    let hello = timeout(HANDSHAKE_TIME, LazyConfigAcceptor::new(Acceptor::default(), client)).await?;
    let hello = hello.map_err(|_| unreadable(control, "its TLS hello is malformed"))?;
    let mut settings = Arc::unwrap_or_clone(settings);
    let offered = hello.client_hello().alpn().into_iter().flatten().map(<[u8]>::to_vec).collect::<Vec<_>>();
    settings.alpn_protocols =
        offered.into_iter().filter(|name| [HTTP2, b"http/1.1"].contains(&&name[..])).collect();
    let (first_choice, name) =
        (settings.alpn_protocols.first().cloned(), hello.client_hello().server_name().map(String::from));
    let identity: Option<Identity> = control.turn().await.ask(&Question::Certificate(name)).await?;
    let identity = identity.ok_or(ErrorKind::PermissionDenied)?;

    let name = identity.name.clone().try_into().map_err(io::Error::other)?;
    let server = timeout(HANDSHAKE_TIME, TlsConnector::from(Arc::new(settings)).connect(name, server)).await;
    let server = server.map_err(io::Error::from).flatten();
    // The handshake with the client goes on even then, so that its request can be told why it fails.
    let server =
        server.map_err(|cause| control.tell(Question::Trouble(Trouble::Unverified(cause.to_string())))).ok();
    let protocol =
        server.as_ref().map_or(first_choice, |server| server.get_ref().1.alpn_protocol().map(<[u8]>::to_vec));
    let is_http2 = protocol.as_deref() == Some(HTTP2);
    let settings = tls::server_settings(identity, protocol).map_err(io::Error::other)?;
    let client = timeout(HANDSHAKE_TIME, hello.into_stream(settings)).await?;
    let client = client.inspect_err(|_| control.tell(Question::Trouble(Trouble::Distrusted)))?;
    Ok(Sides { client: Stream::new(client), server: server.map(Stream::new), is_http2 })
}

/// Returns the number of requests.
async fn serve_http(Sides { client, server, is_http2 }: Sides, control: &Control) -> hyper::Result<u64> {
    let (upstream, closing) = match server {
        Some(server) => Some(Upstream::open(server, is_http2).await?).unzip(),
        None => (None, None),
    };
    let flaw = Flaw::default();
    let requests = Arc::new(Requests::new(control.clone(), upstream, Arc::clone(&flaw)));
    let service = service_fn(|request| Arc::clone(&requests).answer(request));
    let server_has_closed = async {
        // After an upgrade the server's side ends too, and the client must still be told of that upgrade.
        let has_closed = match closing {
            Some(task) => task.await.is_err() || !requests.is_upgrading.load(Ordering::Relaxed),
            None => false,
        };
        if !has_closed {
            std::future::pending::<()>().await;
        }
    };
    macro_rules! serve {
        ($connection:expr) => {{
            let mut connection = pin!($connection);
            tokio::select! {
                outcome = &mut connection => outcome,
                () = server_has_closed => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            }
        }};
    }
    let served = match is_http2 {
        true => serve!(
            http2::Builder::new(TokioExecutor::new())
                .auto_date_header(false)
                .max_concurrent_streams(MOST_STREAMS)
                .max_header_list_size(LONGEST_HEAD)
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .serve_connection(TokioIo::new(client), service)
        ),
        false => serve!(
            http1::Builder::new()
                .auto_date_header(false)
                .preserve_header_case(true)
                .half_close(true)
                .max_headers(MOST_HEADERS)
                .max_buf_size(2 * LONGEST_HEAD as usize)
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIME)
                .serve_connection(TokioIo::new(client.watched(flaw)), service)
                .with_upgrades()
        ),
    };
    match served {
        Err(cause) if cause.is_parse() => Err(cause),
        _ => Ok(requests.count.load(Ordering::Relaxed)),
    }
}
