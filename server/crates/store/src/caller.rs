//! Whom a request comes from, and which names it may read and change. Every protocol is checked here.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use arrayd_tensor::{Error, Result, bail, error};

use crate::{Scope, temporary};

/// The id under which published programs run. No token has it, so they see no token's temporary arrays.
const PROGRAMS: u64 = u64::MAX;

/// Hears of the changes that a request makes.
pub trait ChangeLog: Debug + Send + Sync {
    /// An array or a program has been changed or deleted. A temporary array's name is secret, and is not given.
    fn note(&self, name: Option<&str>);
}

/// Whom a request comes from: everyone with one token. The default stands for all who need none.
///
/// Besides the names of its [`Scope`], every caller has its own temporary arrays.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    id: u64,
    scope: Arc<Scope>,
    log: Option<Arc<dyn ChangeLog>>,
}

impl Caller {
    /// The caller of the token with this id.
    pub fn new(id: u64, scope: Scope) -> Self {
        Self { id, scope: Arc::new(scope), log: None }
    }

    /// The same caller for one request, whose changes go to `log`.
    #[must_use]
    pub fn logging_to(&self, log: Arc<dyn ChangeLog>) -> Self {
        Self { log: Some(log), ..self.clone() }
    }

    /// The caller as which this request runs a program that was published with `scope`.
    #[must_use]
    pub fn with_scope(&self, scope: impl Into<Arc<Scope>>) -> Self {
        Self { id: PROGRAMS, scope: scope.into(), log: self.log.clone() }
    }

    /// What tells it from other callers.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The names that it reaches, apart from its temporary arrays.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Whether there is a name that it cannot change.
    pub fn is_confined(&self) -> bool {
        self.scope.is_confined()
    }

    /// The starts of the names that count towards its quota, which do not overlap. If it is not confined, that is the
    /// empty prefix.
    pub fn prefixes(&self) -> &[String] {
        self.scope.writable()
    }

    /// The most bytes that it may have stored.
    pub fn quota(&self) -> Option<usize> {
        self.scope.quota()
    }

    /// Whether it may ask for `name`.
    pub fn may_read(&self, name: &str) -> bool {
        self.scope.reads(name) || temporary::folder_of(name).is_some()
    }

    /// Whether it may ask to change `name`.
    pub fn may_write(&self, name: &str) -> bool {
        self.scope.writes(name) || temporary::folder_of(name).is_some()
    }

    /// Refuses a name that it may not read, be there an array or not. A pattern passes only if the text before its
    /// first `*` does, since no prefix has a `*`.
    pub fn check_read(&self, name: &str) -> Result<()> {
        if self.may_read(name) { Ok(()) } else { Err(outside(name)) }
    }

    /// Refuses a name that it may not change, be there an array or not.
    pub fn check_write(&self, name: &str) -> Result<()> {
        if self.may_write(name) { Ok(()) } else { Err(self.unwritable(name)) }
    }

    /// Hears that its request has changed or deleted the array or the program `name`.
    pub fn note_change(&self, name: &str) {
        if let Some(log) = &self.log {
            log.note(temporary::folder_of(name).is_none().then_some(name));
        }
    }

    /// Whether the stored array `name` exists for it. `owner` is the id of its caller, if the array is temporary.
    pub(crate) fn sees(&self, name: &str, owner: Option<u64>) -> bool {
        owner.map_or_else(|| self.scope.reads(name), |owner| owner == self.id)
    }

    /// Whether it may change that array.
    pub(crate) fn controls(&self, name: &str, owner: Option<u64>) -> bool {
        owner.map_or_else(|| self.scope.writes(name), |owner| owner == self.id)
    }

    /// Refuses to store `name` with this ttl. Outside its prefixes, a caller can make only temporary arrays.
    pub(crate) fn check_store(&self, name: &str, ttl: Option<Duration>) -> Result<()> {
        if ttl.is_none() && !self.scope.writes(name) {
            Err(self.unwritable(name))
        } else {
            self.check_write(name)
        }
    }

    /// Refuses a prefix under which there is no name that it may change.
    pub(crate) fn check_write_under(&self, prefix: &str) -> Result<()> {
        let overlaps = self.scope.writes(prefix) || self.prefixes().iter().any(|own| own.starts_with(prefix));
        if overlaps || temporary::names_whole_folder(prefix) { Ok(()) } else { Err(self.unwritable(prefix)) }
    }

    /// Refuses to change what the members of the group that holds `name` share, such as its attributes, unless it may
    /// change every member.
    pub fn check_write_group(&self, name: &str) -> Result<()> {
        let group = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
        if !self.scope.writes(group) {
            bail!(
                PermissionDenied,
                "saving {name:?} so would change the group {group:?}, which is outside this token's prefixes"
            );
        }
        Ok(())
    }

    /// Refuses a mounted name that it may not read. A mount has no temporary arrays.
    pub(crate) fn check_read_mounted(&self, name: &str) -> Result<()> {
        if self.scope.reads(name) { Ok(()) } else { Err(outside(name)) }
    }

    /// Refuses a mounted name that it may not store. What a mount holds is not metered, so a quota rules all of them out.
    pub(crate) fn check_store_mounted(&self, name: &str) -> Result<()> {
        self.check_store(name, None)?;
        if self.quota().is_some() {
            bail!(
                PermissionDenied,
                "a token with a quota cannot store in a mount, whose size is not metered: {name:?}"
            );
        }
        Ok(())
    }

    fn unwritable(&self, name: &str) -> Error {
        if self.scope.reads(name) {
            error!(PermissionDenied, "this token may only read {name:?}")
        } else {
            outside(name)
        }
    }
}

/// The refusal of a name, which must not depend on what is stored.
pub(crate) fn outside(name: &str) -> Error {
    error!(PermissionDenied, "this name is outside the token's prefixes: {name:?}")
}
