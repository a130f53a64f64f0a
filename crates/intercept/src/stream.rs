//! One side of a connection, with or without TLS, as hyper reads it.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::inspect::{Fault, Inspector};

trait Both: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Both for T {}

/// Set once a request has come that could be read in two ways.
pub type Flaw = Arc<OnceLock<&'static str>>;

pub struct Stream {
    inner: Pin<Box<dyn Both>>,
    framing: Option<(Inspector<'static>, Flaw)>,
}

impl Stream {
    pub fn new(inner: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self { inner: Box::pin(inner), framing: None }
    }

    /// For HTTP/1. Of two lengths, hyper drops one without a word.
    pub fn watched(self, flaw: Flaw) -> Self {
        Self { framing: Some((Inspector::new(&|_| Ok(()), None), flaw)), ..self }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        match ready!(self.inner.as_mut().poll_read(context, buffer)) {
            // Many peers close without TLS's last word. HTTP's own lengths still show a body that was cut.
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {}
            outcome => outcome?,
        }
        self.framing.take_if(|(inspector, flaw)| match inspector.watch(&buffer.filled()[start..]) {
            Err(Fault::Unreadable(what)) => flaw.set(what).is_ok(),
            _ => false,
        });
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.inner.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.inner.as_mut().poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner.as_mut().poll_shutdown(context)
    }
}
