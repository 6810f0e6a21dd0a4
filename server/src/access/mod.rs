//! Who may do what: tokens, the rules for web pages, and TLS.

mod browser;
mod right;
mod tls;
mod tokens;

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;

use arrayd_store::Caller;
use arrayd_tensor::Result;
use clap::Args;
use clap::builder::BoolishValueParser;
use hyper::HeaderMap;
use hyper::http::Extensions;
use tokio_rustls::TlsAcceptor;

use self::browser::Origin;
pub use self::browser::{Browsers, is_navigation, is_preflight, preflight};
pub use self::right::Right;
use self::tokens::Tokens;

/// Whom a request was found to come from. One that was never checked comes from no token.
pub fn caller(request: &Extensions) -> Caller {
    request.get().cloned().unwrap_or_default()
}

/// The flags that decide who is served.
#[derive(Debug, Args)]
pub struct AccessFlags {
    /// A file with lines of `TOKEN read|write`; every request but a health check and the console's page then needs one
    #[arg(long, env = "ARRAYD_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Serve beyond loopback without tokens, so that anyone who reaches the port can change every array
    #[arg(long, env = "ARRAYD_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new())]
    allow_anonymous: bool,

    /// Serve TLS with this PEM file: the certificate, then any intermediate ones
    #[arg(long, env = "ARRAYD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The PEM file with the certificate's private key
    #[arg(long, env = "ARRAYD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Let pages from this origin call the server, as in https://app.example.org; may be repeated, or be *
    #[arg(long, env = "ARRAYD_CORS_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    cors_origin: Vec<Origin>,
}

impl AccessFlags {
    /// Refuses an address that would open the server to others by accident.
    pub fn check(&self, address: SocketAddr) -> Result<(), String> {
        if is_loopback(address) || self.token_file.is_some() || self.allow_anonymous {
            return Ok(());
        }
        Err(format!(
            "--listen {address} reaches beyond loopback, where anyone could read and change every array; \
             add --token-file, or --allow-anonymous if that is what you want"
        ))
    }

    /// Reads the files that the flags name, for a server at `address`.
    pub fn load(&self, address: SocketAddr) -> Result<Access, Box<dyn Error>> {
        let tokens = self.token_file.as_deref().map(Tokens::read).transpose()?;
        let files = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        let tls = files.map(|(certificate, key)| tls::acceptor(certificate, key)).transpose()?;
        let browsers = Browsers {
            allowed: self.cors_origin.clone(),
            only_local_hosts: tokens.is_none() && is_loopback(address),
            is_secure: tls.is_some(),
        };
        Ok(Access { tokens, browsers, tls })
    }
}

/// The rules of one server.
pub struct Access {
    tokens: Option<Tokens>,
    /// Which web pages may call it.
    pub browsers: Browsers,
    /// Performs the TLS handshake of each connection, if the server speaks TLS.
    pub tls: Option<TlsAcceptor>,
}

impl Access {
    /// Who sent `headers`, and with what right.
    pub fn authenticate(&self, headers: &HeaderMap) -> Result<(Caller, Right)> {
        self.tokens
            .as_ref()
            .map_or(Ok((Caller::default(), Right::Write)), |tokens| tokens.authenticate(headers))
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
