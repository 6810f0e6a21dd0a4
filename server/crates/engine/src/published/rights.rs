//! Whose rights and whose quota a published program has now.

use std::sync::Arc;

use arrayd_store::{Caller, Scope};
use arrayd_tensor::{Result, bail};

use super::Published;
use super::document::Publisher;
use crate::engine::Engine;

/// Finds a write token whose scope passes a test, and gives its caller.
pub(super) type FindWriter = dyn Fn(&dyn Fn(&Scope) -> bool) -> Option<Caller> + Send + Sync;

impl Engine {
    /// Has programs follow the token file: `find` gives the caller of a write token whose scope passes a test.
    pub fn follow_tokens(
        &self,
        find: impl Fn(&dyn Fn(&Scope) -> bool) -> Option<Caller> + Send + Sync + 'static,
    ) {
        self.0.programs.find_writer.get_or_init(|| Box::new(find));
    }

    /// This request's handle, with the rights of the publisher of `program`.
    ///
    /// The program of a token with prefixes or a quota follows the token file. So replacing a token changes nothing, and a
    /// change of its rights or its quota reaches its programs.
    pub(super) fn as_publisher(&self, program: &Published) -> Result<Self> {
        let uses_arrays = !program.arrays.loads.is_empty() || !program.arrays.saves.is_empty();
        let scope = match (&program.publisher, self.0.programs.find_writer.get()) {
            _ if !uses_arrays => return Ok(self.clone()),
            (Publisher::Folder, _) => Arc::default(),
            (Publisher::Token(stated), Some(find)) if stated.is_confined() || stated.quota().is_some() => {
                match successor(program, stated, find) {
                    Some(scope) => scope,
                    None if !stated.is_confined() => stated.clone(),
                    None => bail!(
                        PermissionDenied,
                        "the publisher of {:?} no longer has the rights to its arrays; publish it again",
                        program.name
                    ),
                }
            }
            (Publisher::Token(stated), _) => stated.clone(),
        };
        Ok(self.acting_as(self.1.with_scope(scope)))
    }
}

/// The scope that is most like `stated`, among those of the tokens that could publish `program` again.
fn successor(program: &Published, stated: &Arc<Scope>, find: &FindWriter) -> Option<Arc<Scope>> {
    if find(&|scope| *scope == **stated).is_some() {
        return Some(stated.clone());
    }
    let find_alike = |(in_prefixes, in_metering): (bool, bool)| {
        find(&|scope| {
            scope.is_confined() == stated.is_confined()
                && (!in_prefixes || scope.prefixes() == stated.prefixes())
                && (!in_metering || scope.quota().is_some() == stated.quota().is_some())
                && scope.writes(&program.name)
                && program.array_outside(scope).is_none()
        })
    };
    let found = [(true, true), (true, false), (false, true), (false, false)].into_iter().find_map(find_alike);
    found.map(|caller| caller.scope().clone().into())
}
