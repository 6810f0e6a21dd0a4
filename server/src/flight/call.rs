//! The state of one call, which its handler receives.

use std::time::{Duration, Instant};

use arrayd_engine::Engine;
use arrayd_request::Request;
use arrayd_tensor::{Cancel, Result};
use axum::body::Body;

use super::reader::Reader;
use crate::access::{Right, caller};
use crate::grpc::client_timeout;
use crate::incoming::Incoming;
use crate::tasks::bulk;

/// A call whose headers have arrived.
pub struct Call {
    /// The engine, which sees the caller's temporary arrays.
    pub engine: Engine,
    /// When the headers arrived.
    pub received: Instant,
    /// The client's deadline.
    pub timeout: Option<Duration>,
    /// Expires at that deadline, or at the server's.
    pub cancel: Cancel,
    /// What the caller may do.
    pub right: Right,
    /// What the caller sends.
    pub messages: Reader,
}

impl Call {
    /// Starts the call's clock.
    pub fn begin(request: hyper::Request<Body>, engine: &Engine) -> Result<Self> {
        let (received, (head, body)) = (Instant::now(), request.into_parts());
        let timeout = client_timeout(&head.headers)?;
        let cancel = engine.deadline(received, timeout);
        let engine = engine.for_caller(caller(&head.extensions));
        let messages = Reader::new(Incoming::new(&head, body, &engine, cancel.clone()), engine.memory());
        let right = Right::of(&head.extensions);
        Ok(Self { engine, received, timeout, cancel, right, messages })
    }

    /// The request in a ticket or a command, held to the call's deadline.
    pub fn request(&self, json: &[u8]) -> Result<Request> {
        let mut request = bulk(json.len(), || Request::from_json(json, self.engine.memory()))?;
        request.timeout = request.timeout.into_iter().chain(self.timeout).min();
        Ok(request)
    }
}
