//! TLS for the HTTP server, from a certificate that its user gives.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use holdpen_model::text::show;
use holdpen_model::{Context, ErrorCode, OrLog, Result};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 1024;

pub fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor> {
    let invalid = ErrorCode::ConfigInvalid;
    let certificates = CertificateDer::pem_file_iter(chain)
        .and_then(Iterator::collect)
        .cannot_as(invalid, format_args!("read certificates in PEM from --tls-cert {}", show(chain)))?;
    let key = PrivateKeyDer::from_pem_file(key).cannot_as(
        invalid,
        format_args!("read a key in PEM, without a password, from --tls-key {}", show(key)),
    )?;
    #[expect(deprecated, reason = "as in the interceptor, the other provider needs a far larger C build")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, key))
        .cannot_as(invalid, "use --tls-key with the first certificate in --tls-cert")?;
    Ok(Arc::new(config).into())
}

/// Handshakes run side by side, so that a silent client holds up no other.
pub struct TlsListener<L> {
    plain: L,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl<L> TlsListener<L> {
    pub fn new(plain: L, acceptor: TlsAcceptor) -> Self {
        Self { plain, acceptor, handshakes: JoinSet::new() }
    }
}

impl<L: axum::serve::Listener<Io = TcpStream, Addr = SocketAddr>> axum::serve::Listener for TlsListener<L> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = self.plain.accept(), if self.handshakes.len() < MOST_HANDSHAKES => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIME, self.acceptor.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.or_log("begin TLS")?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended { return connection }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.plain.local_addr()
    }
}
