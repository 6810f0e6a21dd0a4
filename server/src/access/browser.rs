//! Keeps web pages from elsewhere out, and speaks CORS with those that are allowed.

use std::net::IpAddr;
use std::str::FromStr;

use arrayd_tensor::{Result, bail};
use axum::response::{IntoResponse, Response};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, StatusCode};

/// The headers of a reply that a page may read, beyond those that it always can.
const EXPOSED: &str = "Arrayd-Device, Arrayd-Dtype, Arrayd-Output, Arrayd-Saved, Arrayd-Shape, ETag, Inference-Header-Content-Length, Retry-After, WWW-Authenticate, X-Request-Id";

/// Where web pages come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Anywhere.
    Any,
    /// One place, in lower case and without its scheme's default port.
    At { scheme: String, host: String, port: Option<u16> },
}

impl Origin {
    fn at(scheme: &str, authority: &str) -> Option<Self> {
        let (scheme, (host, port)) = (scheme.to_ascii_lowercase(), host_and_port(authority)?);
        let port = port.filter(|&port| !matches!((scheme.as_str(), port), ("http", 80) | ("https", 443)));
        Some(Self::At { scheme, host, port })
    }

    fn parse(text: &str) -> Option<Self> {
        let (scheme, authority) = text.split_once("://").filter(|(scheme, _)| !scheme.is_empty())?;
        Self::at(scheme, authority)
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().trim_end_matches('/') {
            "*" => Ok(Self::Any),
            text => Self::parse(text).ok_or("an origin is like https://app.example.org:8443, or just *"),
        }
    }
}

/// The rules for requests that a browser may have sent on a page's behalf.
pub struct Browsers {
    /// The origins of `--cors-origin`.
    pub(super) allowed: Vec<Origin>,
    /// Whether to refuse a `Host` that is not local, as a guard against DNS rebinding.
    ///
    /// A page can point its own domain at loopback, and then has the same origin as the server. If no token
    /// is required, only that domain in `Host` gives it away.
    pub(super) only_local_hosts: bool,
    /// Whether the server speaks TLS.
    pub(super) is_secure: bool,
}

impl Browsers {
    /// Refuses a request whose `Host` is not local, if [`only_local_hosts`](Self::only_local_hosts) is set.
    pub fn check_host(&self, request: &Parts) -> Result<()> {
        if self.only_local_hosts
            && let Some(host) = hosts(request).find(|host| !is_local(host))
        {
            bail!(
                PermissionDenied,
                "the host {host:?} is not local; without --token-file, this server answers only to localhost \
                 and loopback addresses"
            );
        }
        Ok(())
    }

    /// Refuses a request from a page that may not call the server.
    pub fn check_origin(&self, request: &Parts) -> Result<()> {
        if self.allowed.contains(&Origin::Any) {
            return Ok(());
        }
        let origin = request.headers.get(header::ORIGIN).map(text);
        let site = request.headers.get("sec-fetch-site").map(text);
        if let Some(origin) = origin {
            if self.allows(origin) {
                return Ok(());
            }
            // Behind a proxy that rewrites `Host`, only the browser knows that a page is the server's own.
            // No page can set this header, and a page that has pointed its own name at the proxy does not
            // get it: browsers send it only to https addresses and to localhost.
            let is_vouched_for = site == Some("same-origin") && Origin::parse(origin).is_some();
            if !is_vouched_for && !self.is_own(origin, request) {
                bail!(PermissionDenied, "pages from {origin:?} may not call this server; see --cors-origin");
            }
        }
        // Requests for links and images have no `Origin`, so `Sec-Fetch-Site` decides. Its value `same-site`
        // is refused too, since another port of the same host counts as that.
        match site {
            None | Some("same-origin" | "none") => Ok(()),
            Some(_) => {
                bail!(PermissionDenied, "pages from elsewhere may not call this server; see --cors-origin")
            }
        }
    }

    /// Lets the page at `origin` read a reply with `headers`, if it is an allowed one.
    pub fn share(&self, origin: Option<HeaderValue>, headers: &mut HeaderMap) {
        if !self.allowed.is_empty() {
            headers.append(header::VARY, HeaderValue::from_static("origin"));
        }
        if let Some(origin) = origin.filter(|origin| self.allows(text(origin))) {
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
        }
    }

    fn allows(&self, origin: &str) -> bool {
        let origin = Origin::parse(origin);
        self.allowed.iter().any(|allowed| *allowed == Origin::Any || Some(allowed) == origin.as_ref())
    }

    /// Whether `origin` is this server's own. A server without TLS may stand behind a proxy that has it, so
    /// its own pages may be either http or https.
    fn is_own(&self, origin: &str, request: &Parts) -> bool {
        let schemes: &[&str] = if self.is_secure { &["https"] } else { &["https", "http"] };
        Origin::parse(origin).zip(hosts(request).next()).is_some_and(|(origin, host)| {
            schemes.iter().filter_map(|scheme| Origin::at(scheme, host)).any(|own| own == origin)
        })
    }
}

/// Whether a browser is opening the address in a window of its own, and not for a page or in a frame.
pub fn is_navigation(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-dest").is_some_and(|destination| destination == "document")
}

/// Whether a browser asks if it may send a request. It never sends a token with that question.
pub fn is_preflight(request: &Parts) -> bool {
    request.method == Method::OPTIONS
        && request.headers.contains_key(header::ORIGIN)
        && request.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}

/// The answer to a preflight with `headers`, from a page that has passed [`Browsers::check_origin`].
pub fn preflight(headers: &HeaderMap) -> Response {
    let terms = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, HEAD, POST, PUT, PATCH, DELETE"),
        (header::ACCESS_CONTROL_MAX_AGE, "7200"),
    ];
    let mut response = (StatusCode::NO_CONTENT, terms).into_response();
    for names in headers.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.headers_mut().append(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    response
}

/// Every name that the request gives for the server: HTTP/2's `:authority`, then `Host`.
fn hosts(request: &Parts) -> impl Iterator<Item = &str> {
    let named = request.headers.get_all(header::HOST).iter().map(text);
    request.uri.authority().map(Authority::as_str).into_iter().chain(named)
}

/// A header's value as text. One that is not ASCII becomes `?`, which matches no host or origin.
fn text(value: &HeaderValue) -> &str {
    value.to_str().unwrap_or("?")
}

fn is_local(authority: &str) -> bool {
    host_and_port(authority).is_some_and(|(host, _)| match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host.strip_suffix('.').unwrap_or(&host).rsplit('.').next() == Some("localhost"),
    })
}

/// Splits `host[:port]`. This is stricter than `Authority`, which also accepts a user's name, a wildcard, or
/// a port that is not a number.
fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let authority = text.parse::<Authority>().ok().filter(|_| !text.contains(['@', '*']))?;
    let (host, port) = (authority.host(), authority.port_u16());
    (!host.is_empty() && (port.is_some() || host == text)).then(|| (host.to_ascii_lowercase(), port))
}
