//! What a caller may do.

use arrayd_tensor::{Result, bail};
use hyper::http::Extensions;

/// What a caller may do. Each right includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    /// To compute, and to look at named arrays.
    Read,
    /// To change named arrays too.
    Write,
}

impl Right {
    /// The right that a request was found to have. One that was never checked may not write.
    pub fn of(request: &Extensions) -> Self {
        request.get().copied().unwrap_or(Self::Read)
    }

    /// Refuses what needs more than this right.
    pub fn allows(self, needed: Self) -> Result<()> {
        if self < needed {
            bail!(PermissionDenied, "a read token cannot change named arrays; this needs a write token");
        }
        Ok(())
    }
}
