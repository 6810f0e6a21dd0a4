//! The server's certificate and key, as a TLS configuration.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};

/// Accepts TLS 1.2 and 1.3 with the PEM files at these paths.
pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .map_err(|cause| format!("--tls-cert {certificate:?}: {}", explain(cause, "certificate")))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|cause| {
        format!("--tls-key {key:?}: {}", explain(cause, "private key without a password"))
    })?;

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

/// Describes a failure to read a PEM file. The parser's own message is not used, since it may quote a line of
/// a private key.
fn explain(cause: pem::Error, wanted: &str) -> String {
    match cause {
        pem::Error::Io(cause) => cause.to_string(),
        _ => format!("it holds no {wanted} in PEM form"),
    }
}
