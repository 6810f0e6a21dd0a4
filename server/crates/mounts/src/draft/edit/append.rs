//! Works out how rows are added to an array that exists.

use arrayd_memory::Memory;
use arrayd_source::{Grid, Opening};
use arrayd_tensor::{ByteCount, Cancel, Result, Tuple, bail, byte_size};
use serde_json::{Map, Value, json};

use super::edits::Edits;
use super::existing::{Existing, check_version, no_zarr_array};
use super::journal::{Edit, Kind, NewFiles};
use crate::cf::{Decoder, Encoder};
use crate::draft::NewArray;
use crate::draft::pieces::Pieces;
use crate::mounted::Reader;
use crate::storage::{Occupant, Storage};
use crate::zarr::{Members, Metadata};
use crate::{Details, Mounted, Mounts, name};

/// How an append's values become the files of its array.
pub struct Append {
    /// Its number among the [`Edits`].
    pub edit: usize,
    /// The array with the new rows.
    pub metadata: Metadata,
    pub pieces: Pieces,
    /// The number of the file of the first piece.
    pub first_file: usize,
    pub encoder: Option<Encoder>,
    /// The version that the metadata has before the append.
    pub version: u64,
    pub dims: Vec<Option<String>>,
}

impl Append {
    /// Checks the rows of `array` against the `existing` one, and adds the edit. `position` is its place in the record.
    pub fn plan(
        edits: &mut Edits,
        mounts: &Mounts,
        (position, array): (usize, &NewArray),
        mut existing: Existing,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Self> {
        let is_v2 = existing.is_v2()?;
        let opened = mounts.open(&array.name, &Opening::default(), None, memory, cancel)?;
        check_rows(array, &opened)?;
        let (encoder, version, dims) =
            (encoder(array, &opened), opened.metadata_version(), opened.dims().to_vec());
        let Reader::Zarr(zarr) = opened.reader else {
            return Err(no_zarr_array("its name is that of a file"));
        };
        let mut metadata = zarr.metadata;
        let first_file = metadata.first_open_file();
        check_version(mounts, &array.name, array.if_version, first_file..usize::MAX, memory, cancel)?;

        let (old_rows, old_count, rows) =
            (metadata.grid.shape[0], metadata.files().count(), array.grid.shape[0]);
        let chunk = metadata.file_shape();
        metadata.grid.shape[0] = old_rows.saturating_add(rows);
        byte_size(metadata.grid.dtype, &metadata.grid.shape)?;
        if metadata.keys.separator.is_none() {
            metadata.keys.separator =
                Some(separator(&edits.storage, &existing.key, old_rows / chunk[0], cancel)?);
        }
        let skipped = old_rows % chunk[0];
        let mut grid = Grid::regular(array.grid.dtype, array.grid.shape.clone(), chunk.clone());
        grid.shape[0] = rows.saturating_add(skipped);
        if grid.chunk_bytes() > memory.limit() / 4 {
            let (bytes, limit) = (ByteCount(grid.chunk_bytes()), ByteCount(memory.limit()));
            bail!(
                TooLarge,
                "each of its files holds {} or {bytes}, past a quarter of {limit} (--memory)",
                Tuple(&chunk)
            );
        }
        let encoded = if encoder.is_some() { Memory::footprint(grid.chunk_bytes()) } else { 0 };
        let pieces = Pieces { grid, skipped, write_bytes: metadata.encode_bytes().saturating_add(encoded) };

        let document = if is_v2 { &mut existing.zarray } else { &mut existing.v3 };
        let text = Members::change(document.before.as_deref().unwrap_or_default(), &[], |members| {
            members.set("shape", json!(metadata.grid.shape[..]).to_string());
            // zarr-python can give an empty array chunks of length 0, which are read as 1.
            if old_rows == 0 && is_v2 {
                members.set("chunks", json!(chunk[..]).to_string());
            } else if old_rows == 0 {
                let grid = json!({"name": "regular", "configuration": {"chunk_shape": chunk[..]}});
                members.set("chunk_grid", grid.to_string());
            }
        })?;
        document.set(&text, edits.id)?;
        let files =
            NewFiles::new(&metadata.files(), if rows == 0 { old_count } else { first_file }..old_count);
        let key = existing.key.clone();
        let edit =
            edits.add(Edit { position, key, kind: Kind::Append, documents: existing.into_changed(), files });
        Ok(Self { edit, metadata, pieces, first_file, encoder, version, dims })
    }
}

/// Refuses rows that do not fit the `opened` array, and labels that it does not have.
fn check_rows(array: &NewArray, opened: &Mounted) -> Result<()> {
    let (rows, shape, dtype) = (&array.grid, &opened.header.grid.shape, opened.header.dtype());
    if shape.is_empty() {
        bail!(InvalidArgument, "it has no axes, so nothing can be appended to it");
    } else if rows.shape.get(1..) != Some(&shape[1..]) {
        bail!(
            InvalidArgument,
            "rows of shape {} cannot be appended to its shape {}",
            Tuple(&rows.shape),
            Tuple(shape)
        );
    } else if rows.dtype != dtype {
        bail!(
            Conflict,
            "the rows are {}, but it has become an array of {dtype} while this request ran",
            rows.dtype
        );
    }
    if let Some(dims) = &array.dims
        && !dims.iter().map(Some).eq(opened.dims().iter().map(Option::as_ref))
    {
        bail!(Conflict, "an append keeps the array's dims, which are not {dims:?}");
    }
    let own =
        opened.details().and_then(|Details { attrs, .. }| serde_json::from_str::<Map<_, _>>(attrs).ok());
    let (own, given) = (own.unwrap_or_default(), array.parsed_attrs()?);
    // `_FillValue` is not stored as it was spelled.
    let differs = |(name, value): &(&String, &Value)| {
        own.get(*name).is_none_or(|own| own != *value && *name != "_FillValue")
    };
    if let Some((name, _)) = given.iter().find(differs) {
        bail!(Conflict, "an append keeps the array's attrs, and it does not have this {name:?}");
    }
    let is_scaled = opened.header.packing.as_ref().is_some_and(|packing| packing.is_scaled());
    if is_scaled
        && array.packed.is_none()
        && ["scale_factor", "add_offset"].iter().any(|name| given.contains_key(*name))
    {
        bail!(
            InvalidArgument,
            "attrs has scale_factor or add_offset, so it is not clear whether the rows are packed; leave attrs out to \
             append values, or say packed=True"
        );
    }
    Ok(())
}

/// What makes stored numbers of the rows, unless they are those already.
fn encoder(array: &NewArray, opened: &Mounted) -> Option<Encoder> {
    let raw = opened.reader.grid().dtype;
    let decoder = match (&opened.decoder, &opened.header.packing) {
        (Some(decoder), _) => decoder.time_axis().map(|_| decoder.clone())?,
        // The numbers have only been cast to the dtype of the values.
        (None, Some(_)) if array.packed == Some(true) => Decoder::numbers(None, raw),
        (None, Some(packing)) => Decoder::numbers(Some(packing.clone()), packing.dtype),
        (None, None) => return None,
    };
    Some(Encoder::new(raw, decoder))
}

/// The separator in the keys of a v2 array whose metadata does not say. `last` is the number of its last row of chunks.
fn separator(storage: &Storage, key: &str, last: usize, cancel: &Cancel) -> Result<char> {
    for row in [0, last.saturating_sub(1), last] {
        if storage.occupant(&name::join(key, &row.to_string()), cancel)? == Occupant::Folder {
            return Ok('/');
        }
    }
    Ok('.')
}
