//! Errors to and from gRPC statuses, with their codes in a `google.rpc.ErrorInfo`.

use std::collections::HashMap;

use arrayd_tensor::{Code, Error, Position};
use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "arrayd";

/// The status that ends a call which failed with `error`.
pub fn to_status(error: Error) -> Status {
    let code = match error.code() {
        Code::InvalidArgument | Code::UnsupportedDtype | Code::LinalgFailed => tonic::Code::InvalidArgument,
        Code::OutOfBounds => tonic::Code::OutOfRange,
        Code::Unauthenticated => tonic::Code::Unauthenticated,
        Code::PermissionDenied => tonic::Code::PermissionDenied,
        Code::NotFound => tonic::Code::NotFound,
        Code::Conflict => tonic::Code::Aborted,
        Code::TooLarge | Code::StorageFull => tonic::Code::ResourceExhausted,
        Code::UnsupportedOnDevice => tonic::Code::FailedPrecondition,
        Code::Internal => tonic::Code::Internal,
        Code::Unavailable => tonic::Code::Unavailable,
        Code::DeadlineExceeded => tonic::Code::DeadlineExceeded,
    };
    let mut metadata = HashMap::new();
    if let Some(step) = error.step() {
        metadata.insert("step".to_owned(), step.to_owned());
    }
    if let Some(Position { line, column }) = error.position() {
        metadata.insert("line".to_owned(), line.to_string());
        metadata.insert("column".to_owned(), column.to_string());
    }
    let details = ErrorDetails::with_error_info(error.code().name().to_uppercase(), DOMAIN, metadata);
    Status::with_error_details(code, error.message(), details)
}

/// Whether arrayd itself made `status`, and not a proxy or the transport.
pub fn is_from_arrayd(status: &Status) -> bool {
    status.get_details_error_info().is_some_and(|info| info.domain == DOMAIN)
}

/// The error that a call ended with. A status from elsewhere, such as a proxy or a broken
/// connection, gets the nearest code.
pub fn from_status(status: Status) -> Error {
    let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN);
    let Some(info) = info else {
        return Error::new(nearest_code(status.code()), status.message());
    };
    let code = Code::ALL.iter().copied().find(|code| code.name().eq_ignore_ascii_case(&info.reason));
    let number = |key| info.metadata.get(key)?.parse().ok();
    let position = number("line").zip(number("column")).map(|(line, column)| Position { line, column });

    // The message already names the step and the place, and `in_step` and `at` will add them again.
    let mut message = status.message();
    if let Some(Position { line, column }) = position {
        message = message.strip_suffix(&format!(" (line {line}, column {column})")).unwrap_or(message);
    }
    let in_step = info
        .metadata
        .get("step")
        .and_then(|step| Some((step, message.strip_prefix(&format!("step {step:?} ("))?.split_once("): ")?)));
    let code = code.unwrap_or_else(|| nearest_code(status.code()));
    let error = match in_step {
        Some((step, (op, cause))) => Error::new(code, cause).in_step(step, op),
        None => Error::new(code, message),
    };
    match position {
        Some(position) => error.at(position),
        None => error,
    }
}

fn nearest_code(code: tonic::Code) -> Code {
    use tonic::Code as Grpc;
    match code {
        Grpc::InvalidArgument | Grpc::FailedPrecondition => Code::InvalidArgument,
        Grpc::OutOfRange => Code::OutOfBounds,
        Grpc::Unauthenticated => Code::Unauthenticated,
        Grpc::PermissionDenied => Code::PermissionDenied,
        Grpc::NotFound | Grpc::Unimplemented => Code::NotFound,
        Grpc::Aborted | Grpc::AlreadyExists => Code::Conflict,
        Grpc::ResourceExhausted => Code::TooLarge,
        Grpc::DeadlineExceeded => Code::DeadlineExceeded,
        // tonic reports a connection that broke as unknown.
        Grpc::Unavailable | Grpc::Cancelled | Grpc::Unknown => Code::Unavailable,
        Grpc::Ok | Grpc::Internal | Grpc::DataLoss => Code::Internal,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_survives_the_wire_with_its_code_step_and_position() {
        for &code in Code::ALL {
            let plain = Error::new(code, "index 12 (of 3): é");
            let placed = plain.clone().in_step("y \"1\"", "take").at(Position { line: 2, column: 7 });
            for error in [plain, placed] {
                assert_eq!(from_status(to_status(error.clone())), error);
            }
        }
    }
}
