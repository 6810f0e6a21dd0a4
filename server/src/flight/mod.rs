//! The Arrow Flight front end.
//!
//! A Flight message holds a whole batch, of up to gigabytes, and tonic would buffer and copy each. So
//! calls are read and written here, and bodies pass between the socket and the codecs piece by piece.

mod arrays;
mod call;
mod compute;
mod data;
mod descriptor;
mod info;
mod reader;
pub mod response;

use arrayd_engine::Engine;
use arrayd_proto::flight::HandshakeResponse;
use arrayd_proto::flight::SERVICE;
use axum::body::Body;
use axum::response::Response;
use hyper::Request;
use tonic::Status;

use self::call::Call;
use crate::grpc;

/// The Flight method that `path` names, if it names one.
pub fn method(path: &str) -> Option<&str> {
    path.strip_prefix('/')?.strip_prefix(SERVICE)?.strip_prefix('/')
}

/// The response to a call of `method`.
pub async fn answer(method: &str, request: Request<Body>, engine: &Engine) -> Response {
    let request = match grpc::refuse_unsupported(request, engine) {
        Ok(request) => request,
        Err(refusal) => return *refusal,
    };
    let answered = async {
        let call = Call::begin(request, engine)?;
        match method {
            // The gate has checked the token, and there is nothing else to agree on.
            "Handshake" => response::single(&HandshakeResponse {}, engine.memory()),
            "ListFlights" => info::list(call).await,
            "GetFlightInfo" => info::describe(call).await,
            "GetSchema" => info::schema(call).await,
            "DoGet" => compute::get(call).await,
            "DoExchange" => compute::exchange(call).await,
            "DoPut" => arrays::put(call).await,
            "DoAction" => arrays::act(call).await,
            "ListActions" => arrays::actions(&call),
            _ => Ok(Status::unimplemented(format!("{method} is not served")).into_http()),
        }
    };
    answered.await.unwrap_or_else(grpc::refusal)
}
