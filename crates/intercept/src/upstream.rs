//! The HTTP client of one connection.

use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::stream::Stream;

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// How far one HTTP/2 stream, and all of a connection's, may be ahead of their reader.
pub const STREAM_WINDOW: u32 = 2 << 20;
pub const CONNECTION_WINDOW: u32 = 16 << 20;
pub const MOST_HEADERS: usize = 256;
pub const LONGEST_HEAD: u32 = 64 << 10;
const LARGEST_BUFFER: usize = 256 << 10;

pub enum Upstream {
    One(Mutex<http1::SendRequest<Body>>),
    Two(http2::SendRequest<Body>),
}

impl Upstream {
    /// With a task that ends when the server has closed the connection.
    pub async fn open(
        server: Stream,
        is_http2: bool,
    ) -> hyper::Result<(Self, JoinHandle<hyper::Result<()>>)> {
        if is_http2 {
            let (sender, connection) = http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_header_list_size(4 * LONGEST_HEAD)
                .handshake(TokioIo::new(server))
                .await?;
            return Ok((Self::Two(sender), tokio::spawn(connection)));
        }
        let (sender, connection) = http1::Builder::new()
            .preserve_header_case(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .max_headers(MOST_HEADERS)
            .max_buf_size(LARGEST_BUFFER)
            .handshake(TokioIo::new(server))
            .await?;
        Ok((Self::One(sender.into()), tokio::spawn(connection.with_upgrades())))
    }

    pub async fn send(&self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::One(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            }
            Self::Two(sender) => sender.clone().send_request(request).await,
        }
    }
}
