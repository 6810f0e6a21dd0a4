//! What every handler gets to know about its request.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use arrayd_engine::Engine;
use arrayd_tensor::{Cancel, Result, error};
use axum::RequestExt;
use axum::extract::{FromRequest, Path, Request};
use axum::http::{HeaderMap, Uri};
use tokio::sync::Notify;

use super::Problem;
use crate::incoming::Incoming;

/// A request, and the server that it came to.
pub struct Call {
    /// The engine.
    pub engine: Engine,
    /// When the request's head arrived.
    pub received: Instant,
    /// The path and the query.
    pub uri: Uri,
    /// The headers.
    pub headers: HeaderMap,
    /// The body, not yet read.
    pub body: Incoming,
    /// Ends the request's connection.
    pub hangup: Hangup,
}

impl FromRequest<Engine> for Call {
    type Rejection = Infallible;

    async fn from_request(request: Request, engine: &Engine) -> Result<Self, Infallible> {
        let received = Instant::now();
        let (mut head, body) = request.into_parts();
        let body = Incoming::new(&head, body, engine, Cancel::after(received, engine.timeout()));
        let hangup = head.extensions.remove().unwrap_or_default();
        Ok(Self { engine: engine.clone(), received, uri: head.uri, headers: head.headers, body, hangup })
    }
}

/// A call with the name at the end of its route's path, percent-decoded.
pub struct Named(pub String, pub Call);

impl FromRequest<Engine> for Named {
    type Rejection = Problem;

    async fn from_request(mut request: Request, engine: &Engine) -> Result<Self, Problem> {
        let name = request.extract_parts::<Path<String>>().await;
        // Made even if the name is bad, so that the body is seen to.
        let Ok(call) = Call::from_request(request, engine).await;
        let Path(name) = name.map_err(|cause| error!(InvalidArgument, "{}", cause.body_text()))?;
        Ok(Self(name, call))
    }
}

/// The text of a header, if it is there.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    let text = headers.get(name).map(|value| value.to_str()).transpose();
    text.map_err(|_| error!(InvalidArgument, "the {name} header is not ASCII"))
}

/// Ends a connection from outside, which frees whatever waits to be written to it.
#[derive(Clone, Default)]
pub struct Hangup(Arc<Notify>);

impl Hangup {
    /// Asks for the connection to end.
    pub fn now(&self) {
        self.0.notify_one();
    }

    /// Waits until someone has asked.
    pub async fn wanted(&self) {
        self.0.notified().await;
    }
}
