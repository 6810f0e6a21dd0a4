//! The catalogue: a redb database that says which segments and which version each durable array has.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::Arc;

use arrayd_mounts::RequestId;
use arrayd_tensor::{Error, Result, bail, error};
use redb::{
    Builder, Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, TableError,
    WriteTransaction,
};

use super::rows::{self, ARRAYS, Record, SEGMENTS};
use super::{ArrayFile, DiskContext, unwritable};

/// Goes up with any change to the directory that an older server would misread.
const FORMAT: u64 = 2;

const FILE: &str = "catalogue.redb";
/// A catalogue gets its name only once it is whole.
const NEW_FILE: &str = "catalogue.redb.new";

const SETTINGS: TableDefinition<&str, u64> = TableDefinition::new("settings");
const FORMAT_KEY: &str = "format";
const CEILING_KEY: &str = "version_ceiling";
/// The fields of [`LogPosition`].
const LOG_KEY: &str = "log";
const REPLAY_KEY: &str = "replay_from";

/// The text of each document, by its name and its number.
const DOCUMENTS: TableDefinition<(&str, u64), &str> = TableDefinition::new("documents");

/// Whether each request that saves to mounts too has committed, for as long as it has records there.
/// A catalogue has no such table until it needs one.
const REQUESTS: TableDefinition<u128, bool> = TableDefinition::new("requests");

/// redb's page cache. It can be small, since the catalogue is read only at the start.
const CACHE_BYTES: usize = 2 << 20;

/// What the catalogue has for something before a transaction, and after.
#[derive(Debug, Default)]
pub(crate) struct Change<T> {
    pub old: T,
    pub new: T,
}

impl<T> Change<T> {
    /// From the state that is left to the one that is reached.
    fn sides(&self, is_undone: bool) -> (&T, &T) {
        if is_undone { (&self.new, &self.old) } else { (&self.old, &self.new) }
    }
}

pub(crate) type ArrayChanges = HashMap<String, Change<Option<Record>>>;

/// How far the catalogue has followed the logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct LogPosition {
    /// The newest log, or 0.
    pub log: u64,
    /// The offset from which it may have records that the catalogue lacks. There is none once it is closed.
    pub replay_from: Option<u64>,
}

/// Changes that are made together.
#[derive(Debug, Default)]
pub(crate) struct Transaction {
    pub arrays: ArrayChanges,
    pub documents: HashMap<(String, u64), Change<Option<Arc<str>>>>,
    /// The request whose saves to mounts it commits.
    pub request: Option<RequestId>,
    pub(super) position: Change<LogPosition>,
}

impl Transaction {
    pub fn of(arrays: ArrayChanges) -> Self {
        Self { arrays, ..Self::default() }
    }

    fn write(&self, transaction: &WriteTransaction, is_undone: bool) -> Result<(), redb::Error> {
        for (name, change) in &self.arrays {
            let (from, to) = change.sides(is_undone);
            rows::write(transaction, name, from.as_ref(), to.as_ref())?;
        }
        for ((name, number), change) in &self.documents {
            let mut documents = transaction.open_table(DOCUMENTS)?;
            match change.sides(is_undone).1 {
                Some(text) => documents.insert((&**name, *number), &**text)?,
                None => documents.remove((&**name, *number))?,
            };
        }
        if let (from, to) = self.position.sides(is_undone)
            && from != to
        {
            let mut settings = transaction.open_table(SETTINGS)?;
            settings.insert(LOG_KEY, to.log)?;
            match to.replay_from {
                Some(offset) => settings.insert(REPLAY_KEY, offset)?,
                None => settings.remove(REPLAY_KEY)?,
            };
        }
        write_request(transaction, self.request, !is_undone)
    }

    /// The files that the catalogue lists only after the transaction, or only before it.
    fn files(&self, only_before: bool) -> Vec<Arc<ArrayFile>> {
        let mut files = Vec::new();
        for (other, own) in self.arrays.values().map(|change| change.sides(only_before)) {
            let shared: HashSet<_> = other.iter().flat_map(Record::files).map(|file| file.id).collect();
            files.extend(
                own.iter().flat_map(Record::files).filter(|file| !shared.contains(&file.id)).cloned(),
            );
        }
        files
    }
}

/// What a catalogue held when it was opened.
pub(crate) struct Contents {
    pub arrays: BTreeMap<String, Record>,
    pub documents: Vec<((String, u64), Arc<str>)>,
    /// No earlier server has used a higher version.
    pub ceiling: u64,
    pub(super) position: LogPosition,
}

#[derive(Debug)]
pub(crate) struct Catalogue {
    /// redb refuses all work after an I/O error, so it is then closed, and opened for the next use.
    database: Option<Database>,
    /// A transaction that failed. It may have reached the disk all the same, so its segments stay until it is undone.
    in_doubt: Option<Transaction>,
    /// A copy of the table of requests.
    requests: HashMap<RequestId, bool>,
    /// The rows of that table that are no longer needed, and have yet to be removed.
    forgotten: Vec<RequestId>,
    context: Arc<DiskContext>,
}

impl Catalogue {
    /// Opens the catalogue. If there is none, it makes one only if the directory `is_empty` of arrays.
    pub(super) fn open(context: &Arc<DiskContext>, is_empty: bool) -> Result<(Self, Contents)> {
        let path = context.directory.join(FILE);
        if !path.try_exists().map_err(unreadable)? {
            if !is_empty {
                bail!(Unavailable, "it has arrays' files but no {FILE}; restore that, or move them away");
            }
            create(context).map_err(failed)?;
        }
        let opened = context.directory.with_spare(|| {
            let mut database = builder().open(&path)?;
            // Files that it does not list are about to be removed, so it must be right.
            database.check_integrity().map(|_| database)
        });
        let database = opened.map_err(unreadable)?;
        let format = setting(&database.begin_read().map_err(unreadable)?, FORMAT_KEY)?.unwrap_or(0);
        if format > FORMAT {
            bail!(
                Unavailable,
                "a newer arrayd wrote it in format {format}, and this one reads up to {FORMAT}"
            );
        }
        let requests = read_requests(&database).map_err(unreadable)?;
        let (in_doubt, forgotten) = Default::default();
        let mut catalogue =
            Self { database: Some(database), in_doubt, requests, forgotten, context: context.clone() };
        if format < FORMAT {
            catalogue.transact(upgrade)?;
            tracing::info!("the data directory has been taken from format {format} to format {FORMAT}");
        }
        let contents = catalogue.read()?;
        Ok((catalogue, contents))
    }

    fn read(&self) -> Result<Contents> {
        let database = self.database.as_ref().ok_or_else(|| unreadable("it is closed"))?;
        let transaction = database.begin_read().map_err(unreadable)?;
        let setting = |key| setting(&transaction, key);
        Ok(Contents {
            arrays: rows::read(&transaction, &self.context)?,
            documents: read_documents(&transaction).map_err(unreadable)?,
            ceiling: setting(CEILING_KEY)?.unwrap_or(0),
            position: LogPosition { log: setting(LOG_KEY)?.unwrap_or(0), replay_from: setting(REPLAY_KEY)? },
        })
    }

    /// Call this before writing an array's file or a log. It fails unless the spare file is in place, since a disk that filled
    /// up without that would have no room to record a deletion.
    pub fn prepare(&mut self) -> Result<()> {
        self.undo_failed_commit().and_then(|()| self.context.directory.hold_spare())
    }

    /// Makes all of the changes durable, or none.
    pub(super) fn commit(&mut self, changes: Transaction) -> Result<()> {
        self.undo_failed_commit()?;
        let context = self.context.clone();
        let (removed, added) = (changes.files(true), changes.files(false));
        removed.iter().for_each(|file| context.directory.mark(file.id));
        if let Err(error) = self.transact(|transaction| changes.write(transaction, false)) {
            context.directory.unmark(removed.iter().map(|file| file.id));
            self.in_doubt = Some(changes);
            return self.undo_failed_commit().and(Err(error));
        }
        self.requests.extend(changes.request.map(|id| (id, true)));
        removed.iter().for_each(|file| file.set_listed(false));
        added.iter().for_each(|file| file.set_listed(true));
        context.directory.unmark(added.iter().map(|file| file.id));
        Ok(())
    }

    /// Whether the next start may find a transaction that was reported to have failed.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.in_doubt.is_some()
    }

    /// Undoes whatever a failed transaction may have done.
    pub fn undo_failed_commit(&mut self) -> Result<()> {
        let Some(changes) = self.in_doubt.take() else { return Ok(()) };
        self.transact(|transaction| changes.write(transaction, true))
            .inspect_err(|_| self.in_doubt = Some(changes))
    }

    /// Notes a request that has not committed yet, and whose saves to mounts depend on this catalogue.
    pub fn add_request(&mut self, id: RequestId) -> Result<()> {
        self.requests.insert(id, false);
        self.transact(|transaction| write_request(transaction, Some(id), false))
    }

    /// Whether the request has committed, if it was added and that is not in doubt.
    pub fn has_committed(&self, id: RequestId) -> Option<bool> {
        self.requests
            .get(&id)
            .copied()
            .filter(|_| self.in_doubt.as_ref().is_none_or(|changes| changes.request != Some(id)))
    }

    pub fn forget_request(&mut self, id: RequestId) {
        self.forgotten.extend(self.requests.remove(&id).map(|_| id));
    }

    pub fn remove_forgotten_requests(&mut self) -> Result<()> {
        let forgotten = std::mem::take(&mut self.forgotten);
        if forgotten.is_empty() {
            return Ok(());
        }
        let removed = self.transact(|transaction| {
            let mut requests = transaction.open_table(REQUESTS)?;
            Ok(forgotten.iter().try_for_each(|id| requests.remove(id.0).map(drop))?)
        });
        removed.inspect_err(|_| self.forgotten = forgotten)
    }

    /// Makes the next server start above `ceiling`.
    pub fn reserve_versions(&mut self, ceiling: u64) -> Result<()> {
        self.transact(|transaction| {
            Ok(transaction.open_table(SETTINGS)?.insert(CEILING_KEY, ceiling).map(drop)?)
        })
    }

    /// Commits `edit`, which must be harmless to repeat: a second try has the spare room.
    fn transact(&mut self, edit: impl Fn(&WriteTransaction) -> Result<(), redb::Error>) -> Result<()> {
        let Self { database, context, .. } = self;
        let committed = context.directory.with_spare(|| {
            let open = database.take().map_or_else(|| builder().open(context.directory.join(FILE)), Ok)?;
            commit(&open, &edit).map(|()| *database = Some(open))
        });
        committed.inspect_err(|cause| tracing::error!("{FILE} cannot be written: {cause}")).map_err(failed)
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn commit(
    database: &Database,
    edit: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error>,
) -> Result<(), redb::Error> {
    let mut transaction = database.begin_write()?;
    // In one phase, later damage to the last commit would pass for a crash in the midst of it, and
    // redb would silently go back to the one before.
    transaction.set_two_phase_commit(true);
    edit(&transaction)?;
    Ok(transaction.commit()?)
}

fn create(context: &DiskContext) -> Result<(), redb::Error> {
    context.directory.remove(NEW_FILE);
    commit(&builder().create(context.directory.join(NEW_FILE))?, upgrade)?;
    Ok(context.directory.rename(NEW_FILE, FILE)?)
}

/// Gives a new or an older catalogue the tables of this format. The rows of format 1 are valid as they are.
fn upgrade(transaction: &WriteTransaction) -> Result<(), redb::Error> {
    transaction.open_table(SETTINGS)?.insert(FORMAT_KEY, FORMAT)?;
    transaction.open_table(ARRAYS)?;
    transaction.open_table(SEGMENTS)?;
    Ok(transaction.open_table(DOCUMENTS).map(drop)?)
}

fn setting(transaction: &ReadTransaction, key: &str) -> Result<Option<u64>> {
    let settings = transaction.open_table(SETTINGS).map_err(unreadable)?;
    Ok(settings.get(key).map_err(unreadable)?.map(|value| value.value()))
}

#[expect(clippy::type_complexity, reason = "it is the type of a field of Contents")]
fn read_documents(transaction: &ReadTransaction) -> Result<Vec<((String, u64), Arc<str>)>, redb::Error> {
    let table = transaction.open_table(DOCUMENTS)?;
    let rows = table
        .iter()?
        .map(|row| row.map(|(key, text)| ((key.value().0.into(), key.value().1), text.value().into())));
    Ok(rows.collect::<Result<_, _>>()?)
}

fn read_requests(database: &Database) -> Result<HashMap<RequestId, bool>, redb::Error> {
    let table = match database.begin_read()?.open_table(REQUESTS) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(HashMap::new()),
        table => table?,
    };
    let rows = table.iter()?.map(|row| row.map(|(id, state)| (RequestId(id.value()), state.value())));
    Ok(rows.collect::<Result<_, _>>()?)
}

fn write_request(
    transaction: &WriteTransaction,
    id: Option<RequestId>,
    has_committed: bool,
) -> Result<(), redb::Error> {
    let Some(RequestId(id)) = id else { return Ok(()) };
    Ok(transaction.open_table(REQUESTS)?.insert(id, has_committed).map(drop)?)
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!(Unavailable, "{FILE} cannot be read: {cause}")
}

fn failed(cause: redb::Error) -> Error {
    unwritable(if let redb::Error::Io(cause) = cause { cause } else { io::Error::other(cause.to_string()) })
}

#[cfg(test)]
mod tests {
    use arrayd_memory::Memory;
    use arrayd_tensor::{Cancel, DType, Tensor};

    use super::*;
    use crate::cache::Cache;
    use crate::disk::Disk;
    use crate::manifest::Manifest;
    use crate::segment::Segment;

    fn open_disk(root: &tempfile::TempDir) -> Result<Disk> {
        let memory = Memory::unlimited();
        Disk::open(root.path(), Cache::within(&memory), &memory, &arrayd_source::Io::new(2))
            .map(|(disk, _)| disk)
    }

    #[test]
    fn a_newer_format_is_refused_by_its_number() {
        let root = tempfile::tempdir().unwrap();
        let open = || open_disk(&root);
        let upgrade = |transaction: &WriteTransaction| {
            Ok(transaction.open_table(SETTINGS)?.insert(FORMAT_KEY, FORMAT + 1).map(drop)?)
        };
        open().unwrap().journal.lock().catalogue.transact(upgrade).unwrap();
        assert!(open().unwrap_err().message().contains(&format!("format {}", FORMAT + 1)));
    }

    #[test]
    fn a_failed_transaction_that_reached_the_disk_is_undone_before_its_files_go() {
        let (root, memory) = (tempfile::tempdir().unwrap(), Memory::unlimited());
        let disk = open_disk(&root).unwrap();
        let tensor = Tensor::dense(DType::UInt8, &[], memory.copy(&[7]).unwrap().freeze()).unwrap();
        let mut manifest = Manifest::new(DType::UInt8, Default::default(), true, 2);
        manifest.push_run(Segment::File(disk.write(1, "a", &tensor, &Cancel::default()).unwrap().into()));
        let change = Change { old: None, new: Some(Record { version: 2, labels: None, manifest }) };
        let changes = Transaction { arrays: [("a".into(), change)].into(), ..Transaction::default() };
        let files = || {
            disk.remove_unused_files();
            disk.context.directory.file_ids("arrays").unwrap().len()
        };
        let catalogue = &mut disk.journal.lock().catalogue;
        catalogue.transact(|transaction| changes.write(transaction, false)).unwrap();
        (catalogue.database, catalogue.in_doubt) = (None, Some(changes));
        assert_eq!(files(), 1);
        catalogue.undo_failed_commit().unwrap();
        assert_eq!(files(), 0);
        assert!(catalogue.read().unwrap().arrays.is_empty());
    }
}
