//! The catalogue: a redb database that says which file and which version each durable array has.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use arrayd_mounts::RequestId;
use arrayd_tensor::{Error, Result, bail, error};
use redb::{
    Builder, Database, ReadableDatabase, ReadableTable, TableDefinition, TableError, WriteTransaction,
};
use serde::{Deserialize, Serialize};

use super::encoding::Footer;
use super::{ArrayFile, DiskContext, unwritable};
use crate::Labels;

/// Goes up with any change to the directory that an older server would misread.
const FORMAT: u64 = 1;

const FILE: &str = "catalogue.redb";
/// A catalogue gets its name only once it is whole.
const NEW_FILE: &str = "catalogue.redb.new";

const SETTINGS: TableDefinition<&str, u64> = TableDefinition::new("settings");
const FORMAT_KEY: &str = "format";
const CEILING_KEY: &str = "version_ceiling";

/// Each array's [`Row`] as JSON, by its name.
const ARRAYS: TableDefinition<&str, &str> = TableDefinition::new("arrays");

/// Whether each request that saves to mounts too has committed, for as long as it has records there.
/// A catalogue has no such table until it needs one.
const REQUESTS: TableDefinition<u128, bool> = TableDefinition::new("requests");

/// redb's page cache. It can be small, since the catalogue is read only at the start.
const CACHE_BYTES: usize = 2 << 20;

#[derive(Deserialize, Serialize)]
struct Row<'a> {
    version: u64,
    file: u64,
    dtype: &'a str,
    shape: Vec<usize>,
    footer: Footer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    labels: Option<Labels>,
}

/// A durable array.
#[derive(Debug)]
pub(crate) struct Record {
    pub version: u64,
    pub file: Arc<ArrayFile>,
    pub labels: Option<Arc<Labels>>,
}

/// What a name stands for in the catalogue before a transaction, and after.
#[derive(Debug)]
pub(crate) struct Change {
    pub name: String,
    pub old: Option<Record>,
    pub new: Option<Record>,
}

/// What a catalogue held when it was opened.
pub(crate) struct Contents {
    pub arrays: Vec<(String, Record)>,
    /// No earlier server has used a higher version.
    pub ceiling: u64,
}

#[derive(Debug)]
pub(crate) struct Catalogue {
    /// redb refuses all work after an I/O error, so it is then closed, and opened for the next use.
    database: Option<Database>,
    /// The changes of a transaction that failed. They may have reached the disk all the same, so
    /// their files stay until they are undone.
    in_doubt: Vec<Change>,
    /// The request whose saves to mounts that transaction was to commit.
    in_doubt_request: Option<RequestId>,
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
        let contents = read(&database, context)?;
        let requests = read_requests(&database).map_err(unreadable)?;
        let (in_doubt, in_doubt_request, forgotten) = Default::default();
        let (database, context) = (Some(database), context.clone());
        Ok((Self { database, in_doubt, in_doubt_request, requests, forgotten, context }, contents))
    }

    /// Call this before writing an array's file. It fails unless the spare file is in place, since a disk that filled
    /// up without that would have no room to record a deletion.
    pub fn prepare(&mut self) -> Result<()> {
        self.undo_failed_commit().and_then(|()| self.context.directory.hold_spare())
    }

    /// Makes all of the changes durable, and commits `request` with them, or does none of that.
    pub fn commit(&mut self, changes: Vec<Change>, request: Option<RequestId>) -> Result<()> {
        if request.is_none() && changes.iter().all(|change| change.old.is_none() && change.new.is_none()) {
            return Ok(());
        }
        self.undo_failed_commit()?;
        let context = self.context.clone();
        let old_files = || changes.iter().flat_map(|change| &change.old).map(|record| record.file.id);
        old_files().for_each(|id| context.directory.mark(id));
        let rows = || changes.iter().map(|change| (&*change.name, &change.new));
        let committed = self.transact(|transaction| {
            write_rows(transaction, rows()).and_then(|()| write_request(transaction, request, true))
        });
        if let Err(error) = committed {
            context.directory.unmark(old_files());
            (self.in_doubt, self.in_doubt_request) = (changes, request);
            return self.undo_failed_commit().and(Err(error));
        }
        self.requests.extend(request.map(|id| (id, true)));
        // Of several changes to one name, only the last has left its file listed.
        let (mut seen, mut listed) = (HashSet::new(), Vec::new());
        for Change { old, new, .. } in changes.iter().rev().filter(|change| seen.insert(&change.name)) {
            old.iter().for_each(|record| record.file.set_listed(false));
            new.iter().for_each(|record| record.file.set_listed(true));
            listed.extend(new.iter().map(|record| record.file.id));
        }
        context.directory.unmark(listed);
        Ok(())
    }

    /// Undoes whatever a failed transaction may have done.
    pub fn undo_failed_commit(&mut self) -> Result<()> {
        if self.in_doubt.is_empty() {
            return Ok(());
        }
        let (in_doubt, request) = (std::mem::take(&mut self.in_doubt), self.in_doubt_request.take());
        let rows = || in_doubt.iter().map(|change| (&*change.name, &change.old));
        let undone = self.transact(|transaction| {
            write_rows(transaction, rows()).and_then(|()| write_request(transaction, request, false))
        });
        undone.inspect_err(|_| (self.in_doubt, self.in_doubt_request) = (in_doubt, request))
    }

    /// Notes a request that has not committed yet, and whose saves to mounts depend on this catalogue.
    pub fn add_request(&mut self, id: RequestId) -> Result<()> {
        self.requests.insert(id, false);
        self.transact(|transaction| write_request(transaction, Some(id), false))
    }

    /// Whether the request has committed, if it was added and that is not in doubt.
    pub fn has_committed(&self, id: RequestId) -> Option<bool> {
        self.requests.get(&id).copied().filter(|_| self.in_doubt_request != Some(id))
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
    commit(&builder().create(context.directory.join(NEW_FILE))?, |transaction| {
        transaction.open_table(SETTINGS)?.insert(FORMAT_KEY, FORMAT)?;
        Ok(transaction.open_table(ARRAYS).map(drop)?)
    })?;
    Ok(context.directory.rename(NEW_FILE, FILE)?)
}

fn read(database: &Database, context: &Arc<DiskContext>) -> Result<Contents> {
    let transaction = database.begin_read().map_err(unreadable)?;
    let settings = transaction.open_table(SETTINGS).map_err(unreadable)?;
    let setting =
        |key| settings.get(key).map(|found| found.map_or(0, |value| value.value())).map_err(unreadable);
    let format = setting(FORMAT_KEY)?;
    if format > FORMAT {
        bail!(Unavailable, "a newer arrayd wrote it in format {format}, and this one reads up to {FORMAT}");
    }
    let mut arrays = Vec::new();
    for pair in transaction.open_table(ARRAYS).map_err(unreadable)?.iter().map_err(unreadable)? {
        let (name, row) = pair.map_err(unreadable)?;
        let Row { version, file, dtype, shape, footer, labels } =
            serde_json::from_str(row.value()).map_err(unreadable)?;
        let file = ArrayFile::listed(context, file, name.value(), dtype.parse()?, shape.into(), footer)
            .map_err(|error| error.about("the index of its arrays does not fit in memory"))?;
        arrays.push((
            name.value().to_owned(),
            Record { version, file: Arc::new(file), labels: labels.map(Arc::new) },
        ));
    }
    Ok(Contents { arrays, ceiling: setting(CEILING_KEY)? })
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

fn write_rows<'a>(
    transaction: &WriteTransaction,
    rows: impl Iterator<Item = (&'a str, &'a Option<Record>)>,
) -> Result<(), redb::Error> {
    let mut arrays = transaction.open_table(ARRAYS)?;
    for (name, record) in rows {
        match record {
            Some(Record { version, file, labels }) => {
                let (dtype, shape) = (file.dtype.name(), file.shape.to_vec());
                let row = Row {
                    version: *version,
                    file: file.id,
                    dtype,
                    shape,
                    footer: file.footer,
                    labels: labels.as_deref().cloned(),
                };
                arrays.insert(name, &*serde_json::to_string(&row).map_err(io::Error::from)?)?
            }
            None => arrays.remove(name)?,
        };
    }
    Ok(())
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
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
        open().unwrap().catalogue.lock().transact(upgrade).unwrap();
        assert!(open().unwrap_err().message().contains(&format!("format {}", FORMAT + 1)));
    }

    #[test]
    fn a_failed_transaction_that_reached_the_disk_is_undone_before_its_files_go() {
        let (root, memory) = (tempfile::tempdir().unwrap(), Memory::unlimited());
        let disk = open_disk(&root).unwrap();
        let tensor = Tensor::dense(DType::UInt8, &[], memory.copy(&[7]).unwrap().freeze()).unwrap();
        let new = Some(Record {
            version: 2,
            labels: None,
            file: disk.write(1, "a", &tensor, &Cancel::default()).unwrap(),
        });
        let files = || {
            disk.remove_unused_files();
            disk.context.directory.file_ids("arrays").unwrap().len()
        };
        let mut catalogue = disk.catalogue.lock();
        catalogue.transact(|transaction| write_rows(transaction, [("a", &new)].into_iter())).unwrap();
        (catalogue.database, catalogue.in_doubt) = (None, vec![Change { name: "a".into(), old: None, new }]);
        assert_eq!(files(), 1);
        catalogue.undo_failed_commit().unwrap();
        assert_eq!(files(), 0);
        assert!(read(catalogue.database.as_ref().unwrap(), &disk.context).unwrap().arrays.is_empty());
    }
}
