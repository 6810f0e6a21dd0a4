//! The client's one error type.

use std::{fmt, io};

use arrayd_tensor::Code;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident,)*) => {
        /// The class of an [`Error`]. The server's are those of its REST and gRPC replies.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorCode {
            $($(#[$doc])* $variant,)*
            /// The reader of an [`Upload`](crate::Upload) failed. Nothing was stored or run.
            Io,
        }

        impl ErrorCode {
            /// Its name on the wire, such as `out_of_bounds`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => Code::$variant.name(),)*
                    Self::Io => "io",
                }
            }

            fn of(code: Code) -> Self {
                match code {
                    $(Code::$variant => Self::$variant,)*
                }
            }
        }
    };
}

codes! {
    /// Bad syntax, op, argument, shape or file.
    InvalidArgument,
    /// What NumPy raises as a `TypeError`.
    UnsupportedDtype,
    /// An index or an axis is out of range.
    OutOfBounds,
    /// What NumPy raises as a `LinAlgError`.
    LinalgFailed,
    /// The token is missing or unknown.
    Unauthenticated,
    /// The caller may not do this.
    PermissionDenied,
    /// There is no such array.
    NotFound,
    /// A version does not match.
    Conflict,
    /// Past a limit; retrying cannot help.
    TooLarge,
    /// The device that was asked for cannot run the request.
    UnsupportedOnDevice,
    /// A bug in arrayd.
    Internal,
    /// The server is overloaded or cannot be reached; retrying may help.
    Unavailable,
    /// The request ran out of time.
    DeadlineExceeded,
    /// There is no room for another stored array; the old value is kept.
    StorageFull,
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A place in a program's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
}

/// A refusal by the server, or a failure on the way. It displays as its message.
#[derive(Debug)]
pub struct Error {
    code: ErrorCode,
    message: String,
    step: Option<String>,
    position: Option<Position>,
    is_safe_to_retry: bool,
}

impl Error {
    /// The class of the error.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// The step that failed, if one did.
    pub fn step(&self) -> Option<&str> {
        self.step.as_deref()
    }

    /// Where the program failed, if it was given as text.
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    /// Whether the call is known to have changed nothing, and might succeed later.
    pub(crate) fn is_safe_to_retry(&self) -> bool {
        self.is_safe_to_retry
    }

    // These are not `From` impls, which would make the inner crates' types public.

    pub(crate) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), step: None, position: None, is_safe_to_retry: false }
    }

    pub(crate) fn inner(error: arrayd_tensor::Error) -> Self {
        let position =
            |at: arrayd_tensor::Position| Position { line: at.line as usize, column: at.column as usize };
        Self {
            code: ErrorCode::of(error.code()),
            message: error.message().to_owned(),
            step: error.step().map(str::to_owned),
            position: error.position().map(position),
            is_safe_to_retry: false,
        }
    }

    pub(crate) fn status(status: tonic::Status) -> Self {
        // Only a status that was made on this side, for a failure of the transport, has a source.
        match std::error::Error::source(&status) {
            Some(cause) => Self::transport("the connection to the server failed", cause),
            None => Self::inner(arrayd_proto::from_status(status)),
        }
    }

    /// A status that came in place of a response. The server sends none once it has saved anything, but
    /// a proxy's status or a broken connection leaves the call's fate unknown.
    pub(crate) fn refusal(status: tonic::Status) -> Self {
        if causes(&status).any(|cause| cause.is::<tonic::ConnectError>()) {
            return Self::unopened("the connection to the server failed", &status);
        }
        let is_safe_to_retry =
            status.code() == tonic::Code::Unavailable && arrayd_proto::is_from_arrayd(&status);
        Self { is_safe_to_retry, ..Self::status(status) }
    }

    /// A connection that never opened. One that TLS rejected will not open later either.
    pub(crate) fn unopened(what: &str, cause: &(dyn std::error::Error + 'static)) -> Self {
        let mut failures = causes(cause).filter_map(|cause| cause.downcast_ref::<io::Error>());
        let is_safe_to_retry = failures.all(|failure| failure.kind() != io::ErrorKind::InvalidData);
        Self { is_safe_to_retry, ..Self::transport(what, cause) }
    }

    /// The outer layers of a transport's error say little, so this quotes the innermost.
    fn transport(what: &str, cause: &(dyn std::error::Error + 'static)) -> Self {
        let cause = causes(cause).last().unwrap_or(cause);
        Self::new(ErrorCode::Unavailable, format!("{what}: {cause}"))
    }

    pub(crate) fn reading(cause: io::Error) -> Self {
        Self::new(ErrorCode::Io, format!("cannot read the data to upload: {cause}"))
    }

    pub(crate) fn bad_reply(fault: &str) -> Self {
        Self::new(ErrorCode::Internal, format!("the server's reply {fault}"))
    }
}

/// `error` and its chain of sources.
fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
