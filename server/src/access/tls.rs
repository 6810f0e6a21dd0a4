//! The server's certificate and key, as a TLS configuration.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};

/// Accepts TLS 1.2 and 1.3 with these PEM files, each given by its path and its contents.
///
/// The PEM parser's own messages are not used, since they may quote a line of a private key.
pub fn acceptor(
    (certificate, chain): (&Path, &[u8]),
    (key, secret): (&Path, &[u8]),
) -> Result<TlsAcceptor, String> {
    let chain = CertificateDer::pem_slice_iter(chain)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty());
    let chain =
        chain.ok_or_else(|| format!("--tls-cert {certificate:?}: it holds no certificate in PEM form"))?;
    let secret = PrivateKeyDer::from_pem_slice(secret)
        .map_err(|_| format!("--tls-key {key:?}: it holds no private key without a password in PEM form"))?;

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds far sooner than aws-lc")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|cause| match cause {
            rustls::Error::InconsistentKeys(_) => {
                format!("--tls-key {key:?} is not the key of the first certificate in {certificate:?}")
            }
            _ => format!("cannot serve TLS with {certificate:?} and {key:?}: {cause}"),
        })?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
