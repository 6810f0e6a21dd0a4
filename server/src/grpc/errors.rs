//! Turns arrayd's errors into gRPC statuses.

use arrayd_tensor::Error;
use axum::response::Response;
use tonic::Status;

use crate::tasks::log_if_bug;

/// The response that refuses a call before any service has seen it.
pub fn refusal(error: Error) -> Response {
    status(error).into_http()
}

/// The status that ends a call which failed with `error`.
pub fn status(error: Error) -> Status {
    log_if_bug(&error);
    arrayd_proto::to_status(error)
}

/// Ends a call with what its handler gave.
pub fn finish<T>(result: arrayd_tensor::Result<T>) -> Result<tonic::Response<T>, Status> {
    result.map(tonic::Response::new).map_err(status)
}
