//! What every handler gets to know about its request.

use std::convert::Infallible;
use std::time::Instant;

use arrayd_engine::Engine;
use arrayd_tensor::{Result, error};
use axum::RequestExt;
use axum::extract::{FromRequest, Path, Request};
use axum::http::{HeaderMap, Uri};

use super::Problem;
use crate::access::{Right, caller};
use crate::incoming::Incoming;

/// A request, and the server that it came to.
pub struct Call {
    /// The engine, which acts for the caller.
    pub engine: Engine,
    /// When the request's head arrived.
    pub received: Instant,
    /// The path and the query.
    pub uri: Uri,
    /// The headers.
    pub headers: HeaderMap,
    /// The body, not yet read.
    pub body: Incoming,
    /// What the caller may do.
    pub right: Right,
}

impl FromRequest<Engine> for Call {
    type Rejection = Infallible;

    async fn from_request(request: Request, engine: &Engine) -> Result<Self, Infallible> {
        let received = Instant::now();
        let (head, body) = request.into_parts();
        let engine = engine.for_caller(caller(&head.extensions));
        let body = Incoming::new(&head, body, &engine, engine.deadline(received, None));
        let right = Right::of(&head.extensions);
        Ok(Self { engine, received, uri: head.uri, headers: head.headers, body, right })
    }
}

/// A call with the name at the end of its route's path, percent-decoded.
pub struct Named(pub String, pub Call);

impl FromRequest<Engine> for Named {
    type Rejection = Problem;

    async fn from_request(mut request: Request, engine: &Engine) -> Result<Self, Problem> {
        let name = request.extract_parts::<Path<String>>().await;
        // The `Call` is made even if the name is bad, since dropping it drains the body.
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
