//! The programs that can be called, by name and version, and what each caller sees of them.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use arrayd_store::Scope;
use arrayd_tensor::{ByteCount, Result, bail, error};

use super::{Published, document};
use crate::engine::Engine;

/// The most versions of all the names under a token's prefixes.
const MAX_PROGRAMS: usize = 10_000;

/// All programs take at most this fraction of the memory, and those under a confined token's prefixes a quarter of that.
const MEMORY_DIVISOR: usize = 8;

/// What `name` takes, even once all its versions are gone.
pub(super) fn name_bytes(name: &str) -> usize {
    256 + name.len()
}

#[derive(Default)]
pub(super) struct Registry(BTreeMap<String, History>);

/// What has been published under one name.
#[derive(Default)]
pub(super) struct History {
    pub versions: BTreeMap<u64, Arc<Published>>,
    /// The stored versions that this release cannot compile.
    pub broken: Vec<u64>,
    /// The greatest number that a version has ever had.
    pub last: u64,
}

impl Registry {
    pub fn history(&self, name: &str) -> Option<&History> {
        self.0.get(name)
    }

    pub fn history_mut(&mut self, name: &str) -> &mut History {
        self.0.entry(name.to_owned()).or_default()
    }

    pub fn insert(&mut self, program: Arc<Published>) {
        let history = self.history_mut(&program.name);
        history.last = history.last.max(program.version);
        history.broken.retain(|&version| version != program.version);
        history.versions.insert(program.version, program);
    }

    /// Refuses `count` more versions and `more` bytes, which a token with `scope` adds on a server with `memory` bytes.
    pub fn check_room(&self, (count, more): (usize, usize), scope: &Scope, memory: usize) -> Result<()> {
        let (mut own_count, mut own, mut all) = (count, more, more);
        for (name, History { versions, .. }) in &self.0 {
            let bytes = name_bytes(name) + versions.values().map(|each| each.charge.bytes()).sum::<usize>();
            all += bytes;
            if scope.writes(name) {
                (own_count, own) = (own_count + versions.len(), own + bytes);
            }
        }
        if own_count > MAX_PROGRAMS {
            bail!(
                StorageFull,
                "the programs are at the limit of {MAX_PROGRAMS} versions in all; delete some"
            );
        }
        let most = memory / MEMORY_DIVISOR;
        let most_own = if scope.is_confined() { most / 4 } else { most };
        if own > most_own || all > most {
            let limit = ByteCount(if own > most_own { most_own } else { most });
            bail!(
                StorageFull,
                "the compiled programs would be past their limit of {limit} (--memory); delete some"
            );
        }
        Ok(())
    }

    /// The names that start with `prefix` and that `scope` reaches.
    fn under<'a>(
        &'a self,
        prefix: &'a str,
        scope: &'a Scope,
    ) -> impl Iterator<Item = (&'a String, &'a History)> {
        let from = self.0.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let under = from.take_while(move |(name, _)| name.starts_with(prefix));
        under.filter(|(name, _)| scope.reads(name))
    }
}

/// The refusal of a program that is not there.
pub(super) fn missing(name: &str, version: Option<u64>) -> arrayd_tensor::Error {
    match version {
        Some(version) => error!(NotFound, "there is no version {version} of the program {name:?}"),
        None => error!(NotFound, "there is no program {name:?}"),
    }
}

impl Engine {
    /// This `version` of the program `name`, or its newest.
    pub fn program(&self, name: &str, version: Option<u64>) -> Result<Arc<Published>> {
        if !self.1.scope().reads(name) {
            bail!(PermissionDenied, "this name is outside the token's prefixes: {name:?}");
        }
        let registry = self.0.programs.registry.read();
        let Some(History { versions, broken, .. }) = registry.history(name) else {
            return Err(missing(name, version));
        };
        let number = version.or_else(|| versions.keys().next_back().max(broken.iter().max()).copied());
        match number.and_then(|number| versions.get(&number)) {
            Some(program) => Ok(program.clone()),
            None if number.is_some_and(|number| broken.contains(&number)) => {
                bail!(
                    NotFound,
                    "the stored program {name:?} could not be compiled; the server's log says why"
                )
            }
            None => Err(missing(name, version)),
        }
    }

    /// The newest version of each program that the caller may call and whose name starts with `prefix`, by name.
    pub fn programs(&self, prefix: &str) -> Vec<Arc<Published>> {
        let registry = self.0.programs.registry.read();
        registry
            .under(prefix, self.1.scope())
            .filter_map(|(_, history)| history.versions.values().next_back().cloned())
            .collect()
    }

    /// The numbers of the versions of `name`, in rising order. There are none if the caller may not call it.
    pub fn program_versions(&self, name: &str) -> Vec<u64> {
        let registry = self.0.programs.registry.read();
        let history = registry.history(name).filter(|_| self.1.scope().reads(name));
        history.map(|history| history.versions.keys().copied().collect()).unwrap_or_default()
    }

    /// The text of `program`, if the caller can read all the arrays that it names. A call token must not be shown it.
    pub fn program_text<'p>(&self, program: &'p Published) -> Option<&'p str> {
        program.is_open_to(self.1.scope()).then_some(&program.expr)
    }

    /// The name, the number and the document of every version under `prefix` whose text the caller may see.
    pub fn export_programs(&self, prefix: &str) -> Vec<(String, u64, Arc<str>)> {
        let registry = self.0.programs.registry.read();
        let all = registry.under(prefix, self.1.scope()).flat_map(|(_, history)| history.versions.values());
        let open = all.filter(|program| program.is_open_to(self.1.scope()));
        let shown = |program| document::shown_to(self.1.scope(), program);
        open.map(|program| (program.name.clone(), program.version, shown(program))).collect()
    }

    /// Each of the caller's names under `prefix` whose greatest version has been dropped, with the number of that.
    pub fn last_dropped(&self, prefix: &str) -> Vec<(String, u64)> {
        let registry = self.0.programs.registry.read();
        let all = registry.under(prefix, self.1.scope());
        let dropped =
            all.filter(|(_, History { versions, last, .. })| *last > 0 && !versions.contains_key(last));
        dropped.map(|(name, history)| (name.clone(), history.last)).collect()
    }
}
