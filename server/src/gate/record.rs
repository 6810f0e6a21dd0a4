//! The record of one request, which goes to the log and the metrics once its last byte has been sent.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrayd_memory::Charge;
use arrayd_request::Device;
use arrayd_store::Caller;
use arrayd_tensor::Code;
use axum::response::Response;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;
use tonic::Status;

use super::changes::Changes;
use super::routes::{Kind, Route, method_name};
use crate::access::Token;
use crate::connections::RequestGuard;
use crate::metrics::{Finished, Metrics};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// A client's own id is taken only up to this length.
const MAX_ID: usize = 64;

/// What is logged and counted about a request, when this is dropped. The only text from the client in it is
/// the request id and the trace id, which are validated, and the names that it changed, which are escaped.
pub struct Record {
    /// Holds the request in the table of connections.
    pub guard: RequestGuard,
    metrics: Arc<Metrics>,
    started: Instant,
    peer: SocketAddr,
    route: Route,
    method: &'static str,
    id: Arc<str>,
    token: Option<Arc<Token>>,
    changes: Option<Arc<Changes>>,
    trace_id: Option<String>,
    status: Option<u16>,
    device: Option<Device>,
    /// Covers the copies of the reply that wait to be written.
    _copies: Option<Arc<Charge>>,
    /// Set once the reply is whole or has failed.
    ending: OnceLock<Option<Code>>,
}

impl Record {
    /// Starts the record of `request`.
    pub fn new(
        request: &Parts,
        route: Route,
        peer: SocketAddr,
        guard: RequestGuard,
        metrics: Arc<Metrics>,
    ) -> Self {
        let text = |name: &str| request.headers.get(name)?.to_str().ok();
        let id = text(REQUEST_ID.as_str()).filter(|id| is_plain(id));
        Self {
            guard,
            metrics,
            started: Instant::now(),
            peer,
            route,
            method: method_name(&request.method),
            id: id.map_or_else(|| format!("{:016x}", fastrand::u64(..)).into(), Arc::from),
            token: None,
            changes: None,
            trace_id: text("traceparent").and_then(trace_id).map(str::to_owned),
            status: None,
            device: None,
            _copies: None,
            ending: OnceLock::new(),
        }
    }

    /// Records that the request has `token`, and returns the caller through which its changes are recorded too.
    pub fn identify(&mut self, token: &Arc<Token>) -> Caller {
        let changes = Arc::new(Changes::new(self.id.clone(), token.name.clone()));
        self.token = Some(token.clone());
        self.changes = Some(changes.clone());
        token.caller.logging_to(changes)
    }

    /// The request's token, if it needed one and had one.
    pub fn token(&self) -> Option<&Arc<Token>> {
        self.token.as_ref()
    }

    /// Whether the request is a gRPC call.
    pub fn is_call(&self) -> bool {
        self.route.is_call
    }

    /// Records the status, device and error code that the front end put in `response`, and adds the request's
    /// id to its headers.
    pub fn answer(&mut self, response: &mut Response) {
        self.status = Some(response.status().as_u16());
        self.device = response.extensions().get().copied();
        self._copies = response.extensions_mut().remove();
        if let Some(code) = response.extensions().get().copied().or_else(|| failure(response.headers())) {
            self.end(Some(code));
        }
        let id = HeaderValue::from_str(&self.id).expect("an id is plain text");
        response.headers_mut().insert(REQUEST_ID, id);
    }

    /// Notes that the reply has ended, and how it failed if it did. Only the first call has an effect.
    pub fn end(&self, failure: Option<Code>) {
        self.ending.get_or_init(|| failure);
    }

    fn outcome(&self) -> &'static str {
        let transfer = &self.guard.transfer;
        match self.ending.get() {
            Some(Some(code)) => code.name(),
            Some(None) if !transfer.awaits_reader() => "ok",
            _ if transfer.task.is_aborted() => "dropped",
            _ => "cancelled",
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let (elapsed, transfer) = (self.started.elapsed(), &self.guard.transfer);
        let finished = Finished {
            protocol: self.route.protocol(),
            method: self.method,
            route: self.route.name,
            code: self.outcome(),
            device: self.device.map(Device::name),
            elapsed,
            bytes_in: transfer.received(),
            bytes_out: transfer.sent(),
        };
        self.metrics.count(&finished);
        self.token.iter().for_each(|token| token.traffic.lock().count(&finished));
        let changed = self.changes.as_deref().map(Changes::take).unwrap_or_default();
        if !matches!(self.route.kind, Kind::Probe | Kind::Readiness) {
            tracing::info!(
                request_id = &*self.id,
                trace_id = self.trace_id,
                peer = %self.peer,
                token = self.token.as_ref().and_then(|token| token.name.as_deref()),
                protocol = finished.protocol,
                method = finished.method,
                route = finished.route,
                status = self.status,
                code = finished.code,
                device = finished.device,
                duration_ms = elapsed.as_micros() as f64 / 1e3,
                bytes_in = finished.bytes_in,
                bytes_out = finished.bytes_out,
                changed = changed.names(),
                changed_count = changed.count(),
                "request"
            );
        }
    }
}

/// The error that the headers or trailers of a gRPC call report.
pub fn failure(headers: &HeaderMap) -> Option<Code> {
    headers.get("grpc-status").filter(|&status| status != "0")?;
    Some(arrayd_proto::from_status(Status::from_header_map(headers)?).code())
}

fn is_plain(id: &str) -> bool {
    (1..=MAX_ID).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
}

/// The trace of a W3C `traceparent`. Versions after 00 may have more fields.
fn trace_id(header: &str) -> Option<&str> {
    let mut fields = header.split('-');
    let mut hex = |len: usize| {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        fields.next().filter(|field| field.len() == len && field.bytes().all(is_digit))
    };
    let (version, trace, parent, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_set = |id: &str| id.bytes().any(|digit| digit != b'0');
    let is_whole = version != "00" || fields.next().is_none();
    (version != "ff" && is_whole && is_set(trace) && is_set(parent)).then_some(trace)
}
