//! The one error type, whose codes are part of the public surface.

use std::fmt;

/// The result of anything that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

const MAX_MESSAGE: usize = 1024;

/// The most calls that a message lists.
const MOST_CALLS: usize = 12;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// The stable class of an [`Error`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code {
            $($(#[$doc])* $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Code] = &[$(Code::$variant),*];

            /// The name that clients see, such as `out_of_bounds`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Code::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    /// Bad syntax, op, argument, shape or file.
    InvalidArgument = "invalid_argument",
    /// What NumPy raises as a `TypeError`.
    UnsupportedDtype = "unsupported_dtype",
    /// An index or an axis is out of range.
    OutOfBounds = "out_of_bounds",
    /// What NumPy raises as a `LinAlgError`.
    LinalgFailed = "linalg_failed",
    /// The token is missing or unknown.
    Unauthenticated = "unauthenticated",
    /// The caller may not do this.
    PermissionDenied = "permission_denied",
    /// No such array or route.
    NotFound = "not_found",
    /// A version does not match.
    Conflict = "conflict",
    /// Past a limit; retrying cannot help.
    TooLarge = "too_large",
    /// The device that was asked for cannot run the request.
    UnsupportedOnDevice = "unsupported_on_device",
    /// A bug in arrayd.
    Internal = "internal",
    /// Overload or shutdown; retrying may help.
    Unavailable = "unavailable",
    /// The request ran out of time.
    DeadlineExceeded = "deadline_exceeded",
    /// No room for another stored array; the old value is kept.
    StorageFull = "storage_full",
}

/// A place in a program's text. Both numbers start at 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The line.
    pub line: u32,
    /// The column.
    pub column: u32,
}

/// A refusal or a failure: a [`Code`], a message of at most 1 KiB, and where it arose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    code: Code,
    message: String,
    step: Option<String>,
    position: Option<Position>,
}

impl Error {
    /// An error with this code and message.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let message = abridged(message.into(), MAX_MESSAGE);
        Self(Box::new(Details { code, message, step: None, position: None }))
    }

    /// Puts `subject` in front of the message: `input "x": …`.
    #[must_use]
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        let subject = abridged(subject.to_string(), MAX_MESSAGE / 4);
        self.0.message = abridged(format!("{subject}: {}", self.0.message), MAX_MESSAGE);
        self
    }

    /// Names the step that failed, in the message too: `step "y" (take): …`.
    #[must_use]
    pub fn in_step(self, step: &str, op: &str) -> Self {
        let step = abridged(step.to_owned(), MAX_MESSAGE / 8);
        let mut error = self.about(format_args!("step {step:?} ({op})"));
        error.0.step = Some(step);
        error
    }

    /// Points into the program's text, in the message too: `… (line 1, column 5)`.
    #[must_use]
    pub fn at(self, position: Position) -> Self {
        self.called_from(position, &[])
    }

    /// The same within a function, given the lines of the calls that led there, innermost first:
    /// `… (line 2, column 5; called from line 7, line 9)`.
    #[must_use]
    pub fn called_from(mut self, position: Position, lines: &[u32]) -> Self {
        let mut calls: Vec<String> = lines.iter().map(|line| format!("line {line}")).collect();
        if let Some(left_out) = calls.len().checked_sub(MOST_CALLS).filter(|&count| count > 0) {
            calls.splice(MOST_CALLS / 2..MOST_CALLS / 2 + left_out, [format!("{left_out} more")]);
        }
        let lead = if calls.is_empty() { "" } else { "; called from " };
        let place =
            format!(" (line {}, column {}{lead}{})", position.line, position.column, calls.join(", "));
        self.0.message = abridged(self.0.message, MAX_MESSAGE - place.len()) + &place;
        self.0.position = Some(position);
        self
    }

    /// The class of the error.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What went wrong, for people.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The step that failed, if one did.
    pub fn step(&self) -> Option<&str> {
        self.0.step.as_deref()
    }

    /// Where in the program's text it failed, if the program was text.
    pub fn position(&self) -> Option<Position> {
        self.0.position
    }
}

fn abridged(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - '…'.len_utf8()));
        text.push('…');
    }
    text
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] from the name of a [`Code`] and a format string.
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Code::$code, format!($($message)+))
    };
}

/// Returns early with an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_but_keeps_its_step_and_position() {
        let error = Error::new(Code::InvalidArgument, "é".repeat(2000))
            .in_step("y", "take")
            .at(Position { line: 2, column: 7 });
        assert!(error.message().len() <= MAX_MESSAGE);
        assert!(error.message().starts_with("step \"y\" (take): é"));
        assert!(error.message().ends_with("é… (line 2, column 7)"));
    }
}
