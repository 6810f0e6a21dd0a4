//! Errors as `application/problem+json` (RFC 9457).

use arrayd_tensor::{Code, Error};
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::documents::json;
use super::openapi::schemas;
use crate::tasks::log_if_bug;

/// What a handler gives.
pub type Answer = Result<Response, Problem>;

/// An error that is about to become a response.
pub struct Problem(pub Error);

/// The `Content-Type` of an error.
pub const MEDIA_TYPE: &str = "application/problem+json";

/// An error.
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct Document<'a> {
    /// The name of the HTTP status.
    title: Option<&'a str>,
    /// The HTTP status.
    status: u16,
    /// The class of the error, for programs.
    #[schema(value_type = schemas::Code)]
    code: &'a str,
    /// What went wrong, for people.
    detail: &'a str,
    /// The step that failed, if one did.
    #[schema(required)]
    step: Option<&'a str>,
    /// The line in a program's text, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    /// The character in that line, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<u32>,
}

impl Problem {
    /// The response, with `status` in place of the one that goes with the error's code.
    pub fn with_status(self, status: StatusCode) -> Response {
        let Self(error) = self;
        let mut response = json(&Document {
            title: status.canonical_reason(),
            status: status.as_u16(),
            code: error.code().name(),
            detail: error.message(),
            step: error.step(),
            line: error.position().map(|position| position.line),
            column: error.position().map(|position| position.column),
        });
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        if error.code() == Code::Unavailable {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
        }
        if error.code() == Code::Unauthenticated {
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"arrayd\""));
        }
        response.extensions_mut().insert(error.code());
        log_if_bug(&error);
        response
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = match self.0.code() {
            Code::InvalidArgument | Code::UnsupportedDtype | Code::OutOfBounds | Code::LinalgFailed => {
                StatusCode::BAD_REQUEST
            }
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict => StatusCode::CONFLICT,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::UnsupportedOnDevice => StatusCode::UNPROCESSABLE_ENTITY,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
            Code::StorageFull => StatusCode::INSUFFICIENT_STORAGE,
        };
        self.with_status(status)
    }
}
