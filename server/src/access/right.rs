//! What a caller may do.

use arrayd_tensor::{Result, bail};
use hyper::http::Extensions;

/// What a caller may do. Each right includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    /// To call published programs.
    Call,
    /// To compute, and to look at named arrays.
    Read,
    /// To change named arrays and published programs too.
    Write,
}

impl Right {
    /// The right that a request was found to have. One that was never checked has the least.
    pub fn of(request: &Extensions) -> Self {
        request.get().copied().unwrap_or(Self::Call)
    }

    /// Its word in the token file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Read => "read",
            Self::Write => "write",
        }
    }

    /// Refuses what needs more than this right.
    pub fn allows(self, needed: Self) -> Result<()> {
        let needs = needed.name();
        match self {
            _ if self >= needed => Ok(()),
            Self::Call => {
                bail!(
                    PermissionDenied,
                    "a call token can only call published programs; this needs a {needs} token"
                )
            }
            _ => bail!(
                PermissionDenied,
                "a read token cannot change named arrays or programs; this needs a {needs} token"
            ),
        }
    }
}
