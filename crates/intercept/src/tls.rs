//! The settings of both TLS connections.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};

use crate::messages::Identity;

#[expect(
    deprecated,
    reason = "the other provider needs a far larger C build, for post-quantum key exchange alone"
)]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// `roots` are in PEM.
pub fn client_settings(roots: &str) -> io::Result<Arc<ClientConfig>> {
    let (provider, mut anchors) = (provider(), RootCertStore::empty());
    let roots: Vec<_> = CertificateDer::pem_slice_iter(roots.as_bytes()).flatten().collect();
    anchors.add_parsable_certificates(roots.clone());
    let verifier =
        Arc::new(Verifier { anchors, roots, algorithms: provider.signature_verification_algorithms });
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    Ok(builder
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth()
        .into())
}

pub fn server_settings(identity: Identity, protocol: Option<Vec<u8>>) -> Result<Arc<ServerConfig>, Error> {
    let mut settings = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.certificate.into()], PrivatePkcs8KeyDer::from(identity.key).into())?;
    settings.alpn_protocols.extend(protocol);
    // These settings serve one connection, so no session could be resumed.
    settings.send_tls13_tickets = 0;
    Ok(settings.into())
}

/// The usual checks. As in OpenSSL, a server may also show a trusted authority's own certificate, which is what
/// `openssl req -x509` makes.
#[derive(Debug)]
struct Verifier {
    anchors: RootCertStore,
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(own)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.anchors,
            chain,
            now,
            self.algorithms.all,
        ) {
            // Its dates have been checked by then.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                self.roots.iter().find(|root| *root == own).ok_or(CertificateError::UnknownIssuer)?;
            }
            outcome => outcome?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
