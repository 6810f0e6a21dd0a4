//! Opening a connection: its address, its token and TLS.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Uri};

use crate::retry::Retry;
use crate::transport::{Deadline, Transport};
use crate::{Client, Error, ErrorCode, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// After this much silence, TCP checks that the server's machine is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// With HTTP/2's default of 16 KiB, framing costs more than the data.
const FRAME: u32 = 1 << 20;

/// How far the server may run ahead of the reader of one download.
const STREAM_WINDOW: u32 = 8 << 20;

/// The connection's window is far larger than a stream's, so that downloads which nobody is reading do not stall the others.
const CONNECTION_WINDOW: u32 = 1 << 30;

/// The options of [`Client::connect_with`].
#[derive(Clone, Default)]
pub struct ConnectOptions {
    token: Option<String>,
    ca_file: Option<PathBuf>,
    retry: Retry,
    timeout: Option<Duration>,
}

impl ConnectOptions {
    /// Sends this token, and not that of the variable `ARRAYD_TOKEN`. An empty one sends none.
    #[must_use]
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Trusts the certificates in this PEM file for `https`, and not the system's.
    #[must_use]
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// Tries again at most this often, 5 by default, where a call is
    /// [`Unavailable`](ErrorCode::Unavailable) and is known to have changed nothing.
    #[must_use]
    pub fn retries(self, retries: u32) -> Self {
        Self { retry: Retry::times(retries), ..self }
    }

    /// Gives up on any call that has not ended after `timeout`, its upload and download included, with
    /// [`DeadlineExceeded`](ErrorCode::DeadlineExceeded). The client allows another second for the server to
    /// say so itself. A [`Request::timeout`](crate::Request::timeout) may be shorter.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    async fn tls(&self) -> Result<ClientTlsConfig> {
        let config = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
        let Some(path) = &self.ca_file else { return Ok(config.with_native_roots()) };
        let unusable = |why: &dyn fmt::Display| invalid(format!("cannot use the CA file {path:?}: {why}"));
        let pem = tokio::fs::read(path).await.map_err(|cause| unusable(&cause))?;
        // tonic would read a file with no certificate as an empty list, and blame the server's certificate.
        if !String::from_utf8_lossy(&pem).contains("-----BEGIN CERTIFICATE-----") {
            return Err(unusable(&"it holds no certificate in PEM form"));
        }
        Ok(config.ca_certificate(Certificate::from_pem(pem)))
    }
}

impl fmt::Debug for ConnectOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectOptions").field("ca_file", &self.ca_file).finish_non_exhaustive()
    }
}

impl Client {
    /// Connects to a server at `http://host:port`, `https://host:port` or `host:port`, with the token
    /// in the variable `ARRAYD_TOKEN` if there is one.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, ConnectOptions::default()).await
    }

    /// Like [`connect`](Self::connect), with a token, a certificate authority, a timeout or a limit on retries.
    ///
    /// ```no_run
    /// # use arrayd_client::{Client, ConnectOptions};
    /// # async fn example(token: String) -> arrayd_client::Result<()> {
    /// let options = ConnectOptions::default().token(token).ca_file("ca.pem");
    /// let client = Client::connect_with("https://arrays.example.org:7117", options).await?;
    /// # Ok(()) }
    /// ```
    pub async fn connect_with(url: &str, options: ConnectOptions) -> Result<Self> {
        let inherited = || Some(std::env::var_os("ARRAYD_TOKEN")?.to_string_lossy().into_owned());
        let bearer = Bearer::new(options.token.clone().or_else(inherited).unwrap_or_default().trim())?;
        let failed = |cause| Error::unopened(&format!("cannot connect to arrayd at {url}"), &cause);
        let mut endpoint = Endpoint::from(parse_url(url)?)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Some(KEEPALIVE))
            .max_frame_size(FRAME)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        if endpoint.uri().scheme_str() == Some("https") {
            endpoint = endpoint.tls_config(options.tls().await?).map_err(failed)?;
        }
        let (timeout, retry) = (options.timeout, options.retry.within(options.timeout));
        let open = |()| async {
            Deadline::after(timeout).race(endpoint.connect()).await.map_err(Error::status)?.map_err(failed)
        };
        let channel = retry.run((), |()| Some(()), open).await?;
        Ok(Self { transport: Transport { channel, timeout }, bearer, retry })
    }
}

/// Adds the token to every call.
#[derive(Clone, Debug)]
pub(crate) struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    fn new(token: &str) -> Result<Self> {
        if token.is_empty() {
            return Ok(Self(None));
        }
        let is_word = token.bytes().all(|byte| byte.is_ascii_graphic());
        let value = format!("Bearer {token}").parse::<AsciiMetadataValue>().ok().filter(|_| is_word);
        let mut value = value.ok_or_else(|| invalid("a token must be one word of printable ASCII"))?;
        // Marking the token as sensitive also keeps it out of `Debug` output.
        value.set_sensitive(true);
        Ok(Self(Some(value)))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

fn parse_url(url: &str) -> Result<Uri> {
    let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let uri = full.parse::<Uri>().ok().filter(|uri| {
        // `Uri` treats a port that is not a number as absent, so it is checked here.
        let host_and_port =
            uri.host().map(|host| uri.port().map_or(host.to_owned(), |port| format!("{host}:{port}")));
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.authority().map(|authority| authority.as_str()) == host_and_port.as_deref()
            && uri.path() == "/"
    });
    uri.ok_or_else(|| invalid(format!("{url:?} is not of the form http://host:port or https://host:port")))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidArgument, message)
}
