//! Refuses calls in the variants of gRPC that are not served, in the ways that its specification gives.

use std::time::Instant;

use arrayd_engine::Engine;
use arrayd_tensor::Code;
use axum::body::Body;
use axum::response::Response;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode, Version};
use tonic::Status;

use crate::incoming::Incoming;

/// The media types of gRPC with protobuf messages.
const MEDIA_TYPES: [&str; 2] = ["application/grpc", "application/grpc+proto"];

/// Passes `request` on if it is uncompressed protobuf over HTTP/2, and otherwise gives its refusal.
pub fn refuse_unsupported(request: Request<Body>, engine: &Engine) -> Result<Request<Body>, Box<Response>> {
    let Some((http_status, message)) = unsupported(&request) else { return Ok(request) };
    let (head, body) = request.into_parts();
    // Dropping an `Incoming` drains the body, so that a client that is still sending sees the answer.
    drop(Incoming::new(&head, body, engine, engine.deadline(Instant::now(), None)));

    let mut response: Response = Status::unimplemented(message).into_http();
    *response.status_mut() = http_status;
    response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    response.extensions_mut().insert(Code::InvalidArgument);
    Err(Box::new(response))
}

/// The HTTP status and the message that refuse `request`, if it is unsupported. A client that does not speak
/// gRPC itself reads no trailers, so the HTTP status must show the failure too.
fn unsupported(request: &Request<Body>) -> Option<(StatusCode, String)> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let media_type = header(CONTENT_TYPE.as_str())?.split(';').next()?.trim();
    if !MEDIA_TYPES.iter().any(|served| served.eq_ignore_ascii_case(media_type)) {
        let message = format!("{media_type:.64} is not served; send application/grpc, or use REST");
        return Some((StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    if request.version() != Version::HTTP_2 {
        return Some((StatusCode::HTTP_VERSION_NOT_SUPPORTED, "gRPC needs HTTP/2".to_owned()));
    }
    let encoding = header("grpc-encoding").filter(|&encoding| encoding != "identity")?;
    let message = format!(
        "grpc-encoding {encoding:.64} is not supported, only identity; compress Arrow's buffers instead"
    );
    Some((StatusCode::OK, message))
}
