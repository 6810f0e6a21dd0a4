//! Who may do what: tokens, the rules for web pages, and TLS.

mod browser;
mod reload;
mod right;
mod tls;
mod token_file;
mod tokens;

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use arrayd_engine::Engine;
use arrayd_store::Caller;
use clap::Args;
use clap::builder::BoolishValueParser;
use hyper::http::Extensions;
use parking_lot::{Mutex, RwLock};
use tokio_rustls::TlsAcceptor;

use self::browser::Origin;
pub use self::browser::{Browsers, is_navigation, is_preflight, preflight};
use self::reload::Watched;
pub use self::right::Right;
pub use self::tokens::{Token, Tokens};

/// Whom a request was found to come from. One that was never checked comes from no token.
pub fn caller(request: &Extensions) -> Caller {
    request.get().cloned().unwrap_or_default()
}

/// The flags that decide who is served.
#[derive(Debug, Args)]
pub struct AccessFlags {
    /// A file with lines of `TOKEN call|read|write [name=WORD] [prefix=P,...] [read=P,...] [quota=SIZE]`; every request but a health check and the console's page then needs one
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
        let browsers = Browsers {
            allowed: self.cors_origin.clone(),
            only_local_hosts: self.token_file.is_none() && is_loopback(address),
            is_secure: self.tls_cert.is_some(),
        };
        let tokens = RwLock::new(Arc::new(Tokens::anonymous()));
        let access = Access { browsers, tokens, tls: RwLock::default(), watched: Mutex::default() };

        let token_file = self
            .token_file
            .clone()
            .map(|path| Watched::new("tokens", &["--token-file"], vec![path], Access::use_tokens));
        let tls_files = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(certificate, key)| {
            Watched::new(
                "certificate",
                &["--tls-cert", "--tls-key"],
                vec![certificate, key],
                Access::use_certificate,
            )
        });
        for mut files in token_file.into_iter().chain(tls_files) {
            files.load(&access)?;
            access.watched.lock().push(files);
        }
        Ok(access)
    }
}

/// The rules of one server.
pub struct Access {
    /// Which web pages may call it.
    pub browsers: Browsers,
    tokens: RwLock<Arc<Tokens>>,
    tls: RwLock<Option<TlsAcceptor>>,
    /// The files that those two came from, until [`reload`](Self::reload) takes them.
    watched: Mutex<Vec<Watched>>,
}

impl Access {
    /// The tokens as they are now.
    pub fn tokens(&self) -> Arc<Tokens> {
        self.tokens.read().clone()
    }

    /// Has the rights of published programs follow the tokens, if there are any.
    pub fn govern_programs(self: &Arc<Self>, engine: &Engine) {
        if self.tokens().are_needed() {
            let access = self.clone();
            engine.follow_tokens(move |passes| {
                let tokens = access.tokens();
                let writer = tokens
                    .all()
                    .iter()
                    .find(|token| token.right == Right::Write && passes(token.caller.scope()));
                writer.map(|token| token.caller.clone())
            });
        }
    }

    /// What performs the TLS handshake of a new connection, if the server speaks TLS.
    pub fn tls(&self) -> Option<TlsAcceptor> {
        self.tls.read().clone()
    }

    fn use_tokens(&self, paths: &[PathBuf], contents: &[Vec<u8>]) -> Result<(), String> {
        let lines = token_file::parse(&contents[0])
            .map_err(|cause| format!("--token-file {:?}: {cause}", paths[0]))?;
        let old = self.tokens();
        let new = Arc::new(old.followed_by(lines));
        *self.tokens.write() = new.clone();
        old.revoke_in_favour_of(&new);
        Ok(())
    }

    fn use_certificate(&self, paths: &[PathBuf], contents: &[Vec<u8>]) -> Result<(), String> {
        let acceptor = tls::acceptor((&paths[0], &contents[0]), (&paths[1], &contents[1]))?;
        *self.tls.write() = Some(acceptor);
        Ok(())
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
