//! Adds and drops versions. Each change is durable before it can be seen.

use std::sync::Arc;
use std::time::Instant;

use arrayd_fair::spawn_blocking;
use arrayd_request::Definition;
use arrayd_store::{Document, Scope, check_name};
use arrayd_tensor::{Cancel, Error, Result, bail, error};
use tokio::sync::OwnedMutexGuard;

use super::Published;
use super::document::{self, Publisher};
use super::registry::{History, Registry, missing, name_bytes};
use crate::attempt::{StopOnDrop, finish};
use crate::engine::Engine;
use crate::shared::Shared;

/// The number of the document that holds a name's greatest version number, once that version has been dropped.
const LAST_VERSION: u64 = 0;

/// The greatest number of a version. JSON's readers keep integers exact up to here.
const MAX_NUMBER: u64 = 1 << 53;

/// The most versions of one name.
const MAX_VERSIONS: usize = 1000;

/// A name, a number, and the text that its document is to have.
type Change = (String, u64, Option<Arc<str>>);

fn last_version(name: &str, last: u64) -> Change {
    (name.to_owned(), LAST_VERSION, Some(last.to_string().into()))
}

fn check_number(version: u64) -> Result<()> {
    if !(1..=MAX_NUMBER).contains(&version) {
        bail!(InvalidArgument, "a version is a number from 1 to {MAX_NUMBER}, not {version}");
    }
    Ok(())
}

/// Compiles the programs that the store has.
pub(crate) fn reopen(shared: &Arc<Shared>) {
    let (memory, cancel) = (shared.memory.for_request(0), Cancel::default());
    let mut registry = shared.programs.registry.write();
    for Document { name, number, text } in shared.store.documents() {
        let history = registry.history_mut(&name);
        history.last =
            history.last.max(if number == LAST_VERSION { text.parse().unwrap_or(0) } else { number });
        if number == LAST_VERSION {
            continue;
        }
        let compiled = document::read(&text, &memory).and_then(|(publisher, definition)| {
            Published::compile(shared, name.clone(), definition, publisher, (&memory, &cancel))
        });
        match compiled {
            Ok(program) => registry.insert(Arc::new(Published { version: number, ..program })),
            Err(error) => {
                tracing::warn!(
                    "version {number} of the program {name:?} cannot be called: {:?}",
                    error.message()
                );
                history.broken.push(number);
            }
        }
    }
}

impl Engine {
    /// Publishes a program as the next version of `name`, with the caller's rights to arrays.
    pub async fn publish(&self, name: String, definition: Definition) -> Result<Arc<Published>> {
        let publisher = Publisher::Token(self.1.scope().clone().into());
        let program = self.compile(name, definition, publisher).await?;
        let turn = self.take_turn().await;
        let version = self.with_history(&program.name, |history| history.last + 1);
        self.add(program, version, turn).await
    }

    /// Publishes a program from the folder of `--programs`, unless an earlier start has. It becomes the next version, or
    /// this `version` if it states one. Gives the number of its version, unless that has been deleted.
    pub async fn publish_file(
        &self,
        name: String,
        version: Option<u64>,
        definition: Definition,
    ) -> Result<Option<u64>> {
        let program = self.compile(name, definition, Publisher::Folder).await?;
        let turn = self.take_turn().await;
        let (earlier, last) = self.with_history(&program.name, |History { versions, last, .. }| {
            let latest = || versions.values().rfind(|earlier| earlier.publisher == Publisher::Folder);
            (version.map_or_else(latest, |version| versions.get(&version)).cloned(), *last)
        });
        match (earlier, version) {
            (Some(earlier), _) if earlier.document == program.document => Ok(Some(earlier.version)),
            (Some(_), Some(version)) => {
                bail!(
                    Conflict,
                    "version {version} of {:?} is another program; raise \"version\"",
                    program.name
                )
            }
            (None, Some(version @ 1..)) if version <= last => Ok(None),
            _ => self.add(program, version.unwrap_or(last + 1), turn).await.map(|added| Some(added.version)),
        }
    }

    /// Publishes a document from [`export_programs`](Self::export_programs) as just this version. It keeps its publisher's
    /// rights if the caller has all of those, and otherwise gets the caller's.
    pub async fn import_program(&self, name: String, version: u64, text: &str, replace: bool) -> Result<()> {
        let (publisher, definition) = self.read_import(text)?;
        let program = self.compile(name, definition, publisher).await?;
        let turn = self.take_turn().await;
        if !replace && self.with_history(&program.name, |history| history.versions.contains_key(&version)) {
            bail!(Conflict, "there is a version {version} of the program {:?} already", program.name);
        }
        self.add(program, version, turn).await.map(drop)
    }

    /// The document that [`import_program`](Self::import_program) would store for `text`.
    pub fn imported_document(&self, text: &str) -> Result<String> {
        let (publisher, definition) = self.read_import(text)?;
        document::write(&publisher, &definition)
    }

    fn read_import(&self, text: &str) -> Result<(Publisher, Definition)> {
        let (stated, definition) = document::read(text, self.memory())?;
        let own = self.1.scope();
        let is_included = match &stated {
            Publisher::Folder => own.includes(&Scope::default()),
            Publisher::Token(scope) => own.includes(scope),
        };
        let publisher = if is_included { stated } else { Publisher::Token(own.clone().into()) };
        Ok((publisher, definition))
    }

    /// Drops this `version` of the program `name`, or all of them. Calls that have begun go on.
    pub async fn delete_program(&self, name: String, version: Option<u64>) -> Result<()> {
        self.check_change(&name)?;
        let turn = self.take_turn().await;
        let is_dropped = move |number: &u64| version.is_none_or(|version| version == *number);
        let (numbers, last) = self.with_history(&name, |History { versions, broken, last }| {
            (versions.keys().chain(broken).copied().filter(is_dropped).collect::<Vec<_>>(), *last)
        });
        if numbers.is_empty() {
            return Err(missing(&name, version));
        }
        let mut changes: Vec<_> = numbers.iter().map(|&number| (name.clone(), number, None)).collect();
        if numbers.contains(&last) {
            changes.push(last_version(&name, last));
        }
        let drop_versions = move |registry: &mut Registry| {
            let History { versions, broken, .. } = registry.history_mut(&name);
            versions.retain(|number, _| !is_dropped(number));
            broken.retain(|number| !is_dropped(number));
        };
        self.commit(changes, turn, drop_versions).await
    }

    /// Keeps the numbers up to each of these from being used for its name, as after [`last_dropped`](Self::last_dropped).
    pub async fn retire_versions(&self, mut lasts: Vec<(String, u64)>) -> Result<()> {
        lasts.iter().try_for_each(|(name, last)| self.check_change(name).and(check_number(*last)))?;
        let turn = self.take_turn().await;
        lasts.retain(|(name, last)| self.with_history(name, |history| history.last < *last));
        if lasts.is_empty() {
            return Ok(());
        }
        let bytes = lasts.iter().map(|(name, _)| name_bytes(name)).sum();
        self.0.programs.registry.read().check_room((0, bytes), self.1.scope(), self.0.config.memory)?;
        let changes = lasts.iter().map(|(name, last)| last_version(name, *last)).collect();
        let retire = move |registry: &mut Registry| {
            lasts.into_iter().for_each(|(name, last)| registry.history_mut(&name).last = last);
        };
        self.commit(changes, turn, retire).await
    }

    /// Refuses a name under which the caller may not publish.
    pub fn check_change(&self, name: &str) -> Result<()> {
        self.1.check_write(name)?;
        if !self.1.scope().writes(name) {
            bail!(PermissionDenied, "this name is outside the token's prefixes: {name:?}");
        }
        check_name(name).map_err(|error| error.about("a program is named as an array is"))
    }

    async fn compile(&self, name: String, definition: Definition, publisher: Publisher) -> Result<Published> {
        self.check_change(&name)?;
        let guard = StopOnDrop(self.deadline(Instant::now(), None));
        let (shared, memory, cancel) = (self.0.clone(), self.memory().for_request(0), guard.0.clone());
        let work = move || Published::compile(&shared, name, definition, publisher, (&memory, &cancel));
        let program = finish(spawn_blocking(work), &guard.0).await?;
        if let Publisher::Token(scope) = &program.publisher
            && let Some(array) = program.array_outside(scope)
        {
            bail!(PermissionDenied, "the program uses {array:?}, and this token may not use that array so");
        }
        Ok(program)
    }

    async fn take_turn(&self) -> OwnedMutexGuard<()> {
        self.0.programs.changing.clone().lock_owned().await
    }

    fn with_history<T>(&self, name: &str, read: impl FnOnce(&History) -> T) -> T {
        read(self.0.programs.registry.read().history(name).unwrap_or(&History::default()))
    }

    async fn add(
        &self,
        program: Published,
        version: u64,
        turn: OwnedMutexGuard<()>,
    ) -> Result<Arc<Published>> {
        check_number(version)?;
        let (count, replaced) = self.with_history(&program.name, |History { versions, .. }| {
            (versions.len(), versions.get(&version).map(|old| old.charge.bytes()))
        });
        if count >= MAX_VERSIONS && replaced.is_none() {
            bail!(StorageFull, "{:?} is at the limit of {MAX_VERSIONS} versions; delete some", program.name);
        }
        let more = (replaced.is_none().into(), program.charge.bytes().saturating_sub(replaced.unwrap_or(0)));
        self.0.programs.registry.read().check_room(more, self.1.scope(), self.0.config.memory)?;
        let program = Arc::new(Published { version, ..program });
        let (change, added) =
            ((program.name.clone(), version, Some(program.document.clone())), program.clone());
        self.commit(vec![change], turn, move |registry| registry.insert(added)).await.map(|()| program)
    }

    /// Stores `changes`, and then has `apply` make them in the registry. Both happen even if the
    /// request goes away meanwhile, since the next version would otherwise take the same number.
    async fn commit(
        &self,
        changes: Vec<Change>,
        turn: OwnedMutexGuard<()>,
        apply: impl FnOnce(&mut Registry) + Send + 'static,
    ) -> Result<()> {
        let mut names: Vec<_> = changes.iter().map(|(name, ..)| name.clone()).collect();
        names.dedup();
        let engine = self.clone();
        let task = tokio::spawn(async move {
            engine.store().change_documents(changes).await?;
            apply(&mut engine.0.programs.registry.write());
            names.iter().for_each(|name| engine.1.note_change(name));
            drop(turn);
            Ok::<_, Error>(())
        });
        task.await.map_err(|_| error!(Internal, "the request failed unexpectedly"))?
    }
}
