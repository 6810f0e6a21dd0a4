//! The arrays that one request saves to mounts, from the writing of their chunks to its commit. The steps are listed in
//! [the parent module](super).

mod preparation;

use std::collections::BTreeMap;

use arrayd_memory::{Charge, Memory};
use arrayd_source::{Io, IoThreads};
use arrayd_tensor::{Cancel, Result, Tensor, Tuple, bail, byte_size, error};
use bytes::Bytes;

use super::dimensions::GroupCheck;
use super::edit::Edits;
use super::pieces::Pieces;
use super::record::{Outcome, RequestId};
use super::recovery::Names;
use super::staging::Staging;
use super::target::Target;
use super::transaction::Transaction;
use crate::cf::Encoder;
use crate::chunk::check_index;
use crate::name::{self, about};
use crate::storage::Storage;
use crate::zarr::{Metadata, Node, Zarr, with_shape};
use crate::{Description, Mounted};

/// The arrays that a request is writing. Dropping it blocks for the clean-up, which takes them all back unless
/// the request has committed.
pub struct Batch {
    transaction: Transaction,
    /// The drafts, by each array's position in the call of [`begin`](Self::begin).
    drafts: BTreeMap<usize, Draft>,
    /// The edits in each of the transaction's mounts.
    edits: Vec<Edits>,
    groups: Vec<GroupCheck>,
    metadata_bytes: usize,
    /// For the drafts, and for parsing the metadata of one of them at a time.
    charge: Charge,
    memory: Memory,
    io: Io,
}

struct Draft {
    name: String,
    part: usize,
    /// The array as it is to be.
    metadata: Metadata,
    pieces: Pieces,
    destination: Destination,
    growth: Option<Growth>,
}

/// That a draft's first axis has its final length only when it is published.
struct Growth {
    /// The name of that axis.
    dim: Option<String>,
}

enum Destination {
    New {
        target: Target,
        staging: Box<dyn Staging>,
        document: Bytes,
    },
    /// `edit` is its number among the edits of its mount.
    Overwrite {
        edit: usize,
    },
    /// The other fields are those of [`Append`](super::edit::Append).
    Append {
        edit: usize,
        first_file: usize,
        encoder: Option<Encoder>,
        version: u64,
    },
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Batch({})", Names(&self.transaction.parts))
    }
}

impl Batch {
    /// The request's id, which is unique across servers.
    pub fn id(&self) -> RequestId {
        self.transaction.id
    }

    /// The length of all the arrays' metadata.
    pub fn metadata_bytes(&self) -> usize {
        self.metadata_bytes
    }

    /// The threads on which the pieces of array number `array` are to be written.
    pub fn threads(&self, array: usize) -> Result<&IoThreads> {
        self.io.threads(self.storage(self.drafts[&array].part).is_remote())
    }

    /// How the value of array number `array` is to be cut.
    pub fn pieces(&self, array: usize) -> &Pieces {
        &self.drafts[&array].pieces
    }

    /// The most that one call of [`write`](Self::write) charges for array number `array`.
    pub fn write_bytes(&self, array: usize) -> usize {
        self.pieces(array).write_bytes()
    }

    /// Gives the value of array number `array`, which [may grow](super::NewArray::may_grow), this many `rows`. Only whole
    /// pieces may have been written so far.
    pub fn set_rows(&mut self, array: usize, rows: usize) -> Result<()> {
        let draft =
            self.drafts.get_mut(&array).filter(|draft| draft.growth.is_some() && rows >= draft.pieces.rows());
        let Some(Draft { part, metadata, pieces, destination, .. }) = draft else {
            bail!(Internal, "the value was not begun as one that grows, or it shrinks")
        };
        let more = rows - pieces.rows();
        for grid in [&mut metadata.grid, &mut pieces.grid] {
            grid.shape[0] = grid.shape[0].saturating_add(more);
            byte_size(grid.dtype, &grid.shape)?;
        }
        match destination {
            Destination::New { document, .. } => {
                *document = with_shape(&String::from_utf8_lossy(document), &metadata.grid.shape)?.into();
                Ok(())
            }
            Destination::Overwrite { edit } => self.edits[*part].resize(*edit, metadata, None),
            Destination::Append { edit, first_file, .. } => {
                self.edits[*part].resize(*edit, metadata, (rows > 0).then_some(*first_file))
            }
        }
    }

    /// Records and checks the final lengths of the drafts that may have grown.
    fn end_growth(&mut self, cancel: &Cancel) -> Result<()> {
        for Draft { name, part, metadata, destination, growth, .. } in self.drafts.values_mut() {
            let Some(Growth { dim }) = growth.take() else { continue };
            for (group, dim) in self.groups.iter_mut().zip(dim.iter().cycle()) {
                group.set_length(name, dim, metadata.grid.shape[0]);
                group.check_all(&self.memory, cancel)?;
            }
            self.transaction.parts[*part].record.check()?;
            match destination {
                Destination::New { staging, document, .. } => staging.revise(document, cancel)?,
                _ => self.edits[*part].write_journal(cancel)?,
            }
        }
        Ok(())
    }

    fn storage(&self, part: usize) -> &Storage {
        &self.transaction.writer.mounts[&self.transaction.parts[part].mount].records.storage
    }

    /// Writes the elements [`inside`](Pieces::inside) the piece at `index` of array number `array`.
    pub fn write(
        &self,
        array: usize,
        index: &[usize],
        piece: &Tensor,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<()> {
        let draft @ Draft { name, pieces, .. } = &self.drafts[&array];
        cancel.check()?;
        check_index(&pieces.grid, index)?;
        if piece.dtype().storage() != pieces.grid.dtype.storage()
            || piece.shape() != &pieces.inside(index)[..]
        {
            bail!(
                Internal,
                "{} of shape {} is not piece {}",
                piece.dtype(),
                Tuple(piece.shape()),
                Tuple(index)
            );
        }
        self.write_piece(draft, index, piece, memory, cancel).map_err(about(name))
    }

    fn write_piece(
        &self,
        Draft { part, metadata, pieces, destination, .. }: &Draft,
        index: &[usize],
        piece: &Tensor,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<()> {
        let (edits, mut number, kept) =
            (&self.edits[*part], metadata.files().number(index), pieces.kept(index));
        let (mut stored, mut old) = (None, None);
        if let Destination::Append { edit, first_file, encoder, .. } = destination {
            number += first_file;
            stored = encoder.as_ref().map(|encoder| encoder.chunk(piece, memory, cancel)).transpose()?;
            old = if kept > 0 { edits.read_old(*edit, number, memory, cancel)? } else { None };
        }
        let file = metadata.encode_file(old, kept, stored.as_ref().unwrap_or(piece), memory, cancel)?;
        self.transaction.parts[*part].record.check()?;
        match destination {
            Destination::New { staging, .. } => staging.put(&metadata.keys.of(index), file, cancel),
            Destination::Overwrite { edit } | Destination::Append { edit, .. } => {
                edits.put(*edit, number, file, cancel)
            }
        }
    }

    /// Makes the arrays visible, unless another writer has come in their way meanwhile, and describes them.
    pub fn publish<T: From<Description>>(&mut self, cancel: &Cancel) -> Result<Vec<T>> {
        self.end_growth(cancel)?;
        self.groups.iter_mut().try_for_each(|group| group.check(&self.memory, cancel))?;
        self.edits.iter().try_for_each(|edits| edits.check_unchanged(cancel))?;
        let Transaction { writer, parts, .. } = &self.transaction;
        for Draft { name, part, destination, .. } in self.drafts.values() {
            let Destination::New { target, staging, document } = destination else { continue };
            cancel.check()?;
            parts[*part].record.check()?;
            staging.publish(target, document.clone(), cancel).map_err(about(name))?;
            // Another request may have made the group first.
            if let Some((group, attrs)) = &target.labelled_group {
                attrs.check(&target.storage, group, &Memory::unlimited(), cancel).map_err(about(name))?;
            }
        }
        let mut publishing = Vec::new();
        for (edits, part) in self.edits.iter().zip(parts) {
            publishing.push(edits.publish(writer.table.changes(&part.mount)?, &*part.record, cancel)?);
        }
        let open_if_appended = |draft: &Draft| {
            let Destination::Append { edit, version, .. } = draft.destination else { return Ok(None) };
            let zarr = self.open(draft, cancel)?;
            publishing[draft.part][edit].note_append(version, zarr.metadata_version());
            Ok(Some(zarr))
        };
        let appended = self.drafts.values().map(open_if_appended).collect::<Result<Vec<_>>>()?;
        drop(publishing);
        self.groups.iter().try_for_each(|group| group.check_published(&self.memory, cancel))?;
        let describe = |(draft, zarr): (&Draft, Option<Box<Zarr>>)| {
            let zarr = zarr.map_or_else(|| self.open(draft, cancel), Ok)?;
            let mut description = Mounted::zarr(&draft.name, zarr).into_saved().describe(cancel)?;
            if let Destination::Append { .. } = draft.destination {
                description.dtype = draft.pieces.grid.dtype;
            }
            Ok(description.into())
        };
        self.drafts.values().zip(appended).map(describe).collect()
    }

    /// Opens an array that has been published. The batch's charge covers the parsing.
    fn open(&self, Draft { name, part, .. }: &Draft, cancel: &Cancel) -> Result<Box<Zarr>> {
        match Zarr::open(self.storage(*part), name::split(name).1, &Memory::unlimited(), cancel)
            .map_err(about(name))?
        {
            Node::Array(zarr) => Ok(zarr),
            _ => Err(about(name)(error!(Unavailable, "it was removed as soon as it was written"))),
        }
    }

    /// Records that the published arrays are to stay after a crash. Dropping the batch still takes them back,
    /// unless it ends with [`finish`](Self::finish).
    pub fn commit(&mut self, cancel: &Cancel) -> Result<()> {
        self.transaction.decide(Outcome::Committed, cancel)
    }

    /// Records that the [`CommitLog`](super::CommitLog) decides whether the published arrays stay. The log
    /// must already know of the request.
    pub fn follow_commit_log(&mut self, cancel: &Cancel) -> Result<()> {
        self.transaction.decide(Outcome::InCatalogue, cancel)
    }

    /// Ends a request that has committed, and leaves its arrays in place.
    pub fn finish(self) {
        self.transaction.finish();
    }
}
