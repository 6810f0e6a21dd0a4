//! Whom a request comes from, and which names it may read and change.

use arrayd_tensor::Result;

/// Whom a request comes from: everyone with one token. The default stands for all who need none.
#[derive(Clone, Debug, Default)]
pub struct Caller(pub u64);

impl Caller {
    /// What tells it from other callers.
    pub fn id(&self) -> u64 {
        self.0
    }

    /// The starts of the names that count towards its quota. There are none if it is not confined.
    pub fn prefixes(&self) -> &[String] {
        &[]
    }

    /// The most bytes that it may have stored.
    pub fn quota(&self) -> Option<usize> {
        None
    }

    /// Refuses a name that it may not read, be there an array or not.
    pub fn check_read(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Refuses a name that it may not change, be there an array or not.
    pub fn check_write(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Whether it may read `name`.
    pub fn may_read(&self, name: &str) -> bool {
        self.check_read(name).is_ok()
    }

    /// Whether it may change `name`.
    pub fn may_write(&self, name: &str) -> bool {
        self.check_write(name).is_ok()
    }

    /// Hears that its request has changed or deleted the array `name`.
    pub fn note_change(&self, _name: &str) {}
}
