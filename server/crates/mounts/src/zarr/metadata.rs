//! Brings the metadata of v2 and v3 arrays, as zarrs parses it, into one checked form.

use std::num::NonZeroU64;
use std::sync::Arc;

use arrayd_files::Arrangement;
use arrayd_files::codecs::Chain;
use arrayd_source::{Grid, Packing};
use arrayd_tensor::{DType, Result, Scalar, Shape, Tuple, bail, byte_size, error};
use serde_json::{Map, Value};
use zarrs_metadata::DimensionName;
use zarrs_metadata::v2::{ArrayMetadataV2, ArrayMetadataV2Order};
use zarrs_metadata::v3::{ArrayMetadataV3, MetadataV3};
use zarrs_metadata_ext::chunk_grid::regular::RegularChunkGridConfiguration;
use zarrs_metadata_ext::chunk_key_encoding::default::DefaultChunkKeyEncodingConfiguration;
use zarrs_metadata_ext::chunk_key_encoding::v2::V2ChunkKeyEncodingConfiguration;

use super::codecs::{Block, Codecs};
use super::files::{Files, Keys};
use super::json;
use super::sharding::Sharding;
use super::whole_shard::WholeShard;
use crate::Details;
use crate::cf::{Conventions, Spelling};

#[derive(Debug)]
pub struct Metadata {
    pub grid: Grid,
    pub keys: Keys,
    pub codecs: Codecs,
    pub sharding: Option<Sharding>,
    pub fill: [u8; 16],
}

/// What reading an array needs, what clients are told of it, and how its numbers become values.
pub type Parsed = (Metadata, Details, Conventions);

impl Metadata {
    pub fn parse_v2(text: &[u8], attrs: Option<&[u8]>) -> Result<Parsed> {
        let mut fields: Map<_, _> = json::parse(text, ".zarray")?;
        let mut attrs: Map<_, _> =
            attrs.map(|attrs| json::parse(attrs, ".zattrs")).transpose()?.unwrap_or_default();
        if fields.get("dtype").is_some_and(Value::is_array) {
            bail!(UnsupportedDtype, "structured dtypes are not read");
        }
        // Some writers spell the default as null, which zarrs refuses.
        fields.retain(|field, value| field != "dimension_separator" || !value.is_null());
        widen_empty_chunks(&mut fields, "chunks", "");
        let array: ArrayMetadataV2 = json::typed(&fields, ".zarray")?;

        let code = array.dtype.to_string();
        let bare = code.trim_start_matches(['<', '>', '|', '=']);
        let is_time = bare.starts_with("M8") || bare.starts_with("m8");
        let dtype = dtype(is_time, &code, |dtype| dtype.type_code() == Some(bare))?;
        let grid = grid(dtype, &array.shape, &array.chunks)?;
        let fortran_order = array.order == ArrayMetadataV2Order::F;
        let arrangement = Arrangement::new(grid.shape.len(), fortran_order, code.starts_with('>'));
        let codecs: Vec<_> = array.filters.iter().flatten().chain(&array.compressor).collect();
        let codecs = Codecs::v2(&codecs, dtype, arrangement)?;

        let fill = json::fill(fields.get("fill_value").unwrap_or_default(), dtype)?;
        let names =
            attrs.shift_remove("_ARRAY_DIMENSIONS").and_then(|names| serde_json::from_value(names).ok());
        let dims = dims(names, &grid);
        // xarray treats the fill value as a mask, and zarr-python does not. Named dimensions show that xarray
        // wrote the array.
        let mask = (dims.is_some() && !array.fill_value.is_null()).then(|| Scalar::read(dtype, &fill));
        let conventions = if is_time {
            Conventions::of_ticks(bare.parse().ok(), &attrs)
        } else {
            Conventions::of(dtype, &attrs, Spelling::V2(mask))
        };
        // xarray shows the mask as an attribute too. A copy that is saved with these attributes needs it.
        if mask.is_some_and(|mask| !mask.parts().0.is_nan()) && !is_time && dtype != DType::Bool {
            attrs.insert("_FillValue".into(), fields["fill_value"].clone());
        }
        let details = details(dims, &grid, attrs);
        let separator = fields.contains_key("dimension_separator").then(|| array.dimension_separator.into());
        let keys = Keys { prefixed: false, separator };
        Ok((Self { grid, keys, codecs, sharding: None, fill }, details, conventions))
    }

    /// The metadata of a new array, which is refused if its packing attributes are not understood.
    pub fn v3(text: &[u8]) -> Result<(Self, Option<Packing>)> {
        let (metadata, _, conventions) = Self::parse_v3(text)?;
        Ok((metadata, conventions.packing?))
    }

    pub fn parse_v3(text: &[u8]) -> Result<Parsed> {
        let mut fields: Map<_, _> = json::parse(text, "zarr.json")?;
        // Taken out first, since they may be large and the rest is copied.
        let attrs = match fields.remove("attributes").unwrap_or_default() {
            Value::Object(attrs) => attrs,
            Value::Null => Map::new(),
            _ => bail!(InvalidArgument, "its attributes are not a JSON object"),
        };
        widen_empty_chunks(&mut fields, "chunk_grid", "/configuration/chunk_shape");
        let array: ArrayMetadataV3 = json::typed(&fields, "zarr.json")?;
        if let Some((field, _)) = array.additional_fields.iter().find(|(_, field)| field.must_understand()) {
            bail!(InvalidArgument, "the Zarr extension {field:?} is not supported");
        }
        if let Some(transformer) = array.storage_transformers.first() {
            bail!(InvalidArgument, "the storage transformer {:?} is not supported", transformer.name());
        }

        let name = array.data_type.name();
        let is_time = matches!(name, "numpy.datetime64" | "numpy.timedelta64");
        let dtype = dtype(is_time, name, |dtype| dtype.name() == name)?;
        if array.chunk_grid.name() != "regular" {
            bail!(InvalidArgument, "the chunk grid {:?} is not supported", array.chunk_grid.name());
        }
        let RegularChunkGridConfiguration { chunk_shape } = json::settings(&array.chunk_grid)?;
        let mut grid = grid(dtype, &array.shape, &chunk_shape)?;
        let fill = json::fill(fields.get("fill_value").unwrap_or_default(), dtype)?;
        let mut block = Block { dtype, shape: grid.chunk.clone(), fill };
        let (codecs, sharding) = Codecs::of_array(&array.codecs, &mut block)?;
        grid.chunk = block.shape;
        let keys = keys(&array.chunk_key_encoding)?;
        let dims = dims(array.dimension_names, &grid);
        let conventions = if is_time {
            Conventions::of_ticks(time_dtype(&array.data_type), &attrs)
        } else {
            Conventions::of(dtype, &attrs, Spelling::V3)
        };
        let details = details(dims, &grid, attrs);
        Ok((Self { grid, keys, codecs, sharding, fill }, details, conventions))
    }

    /// Makes each shard one chunk, which is read whole.
    pub fn merge_shards(&mut self) {
        let Some(sharding) = self.sharding.take() else { return };
        let chunk = Block { dtype: self.grid.dtype, shape: self.grid.chunk.clone(), fill: self.fill };
        let shard = WholeShard::new(sharding, self.codecs.clone(), chunk);
        self.grid.chunk = shard.shape();
        let arrangement = Arrangement::new(self.grid.chunk.len(), false, false);
        self.codecs = Codecs { arrangement, chain: Chain(vec![Arc::new(shard)]) };
    }

    /// The most bytes in all the array's files.
    pub fn most_stored(&self) -> usize {
        let chunk = self.codecs.chain.most_encoded(self.grid.chunk_bytes());
        let shard =
            |sharding: &Sharding| chunk.saturating_mul(sharding.count()).saturating_add(sharding.index_len());
        self.sharding.as_ref().map_or(chunk, shard).saturating_mul(self.files().count())
    }

    /// The number of the first file that has room for more rows, or of the one that more rows would start.
    pub fn first_open_file(&self) -> usize {
        let (Some(rows), counts) = (self.grid.shape.first(), self.files().counts) else { return 1 };
        counts[1..].iter().fold(rows / self.file_shape()[0], |number, count| number * count)
    }

    pub fn files(&self) -> Files {
        let per_file = |axis: usize| self.sharding.as_ref().map_or(1, |sharding| sharding.chunks[axis]);
        let count = |(axis, len): (usize, &usize)| len.div_ceil(self.grid.chunk[axis] * per_file(axis));
        Files { keys: self.keys, counts: self.grid.shape.iter().enumerate().map(count).collect() }
    }
}

fn details(dims: Option<Vec<DimensionName>>, grid: &Grid, attrs: Map<String, Value>) -> Details {
    Details {
        dims,
        chunks: Some(grid.chunk.clone()),
        attrs: Value::Object(attrs).to_string(),
        coords: Vec::new(),
    }
}

/// The dtype of v3's dates or durations, unless their ticks are several units long.
fn time_dtype(data_type: &MetadataV3) -> Option<DType> {
    let settings = data_type
        .configuration()
        .filter(|settings| settings.get("scale_factor").is_none_or(|scale| scale == 1))?;
    let (kind, unit) =
        (data_type.name().strip_prefix("numpy.")?, settings.get("unit")?.as_str()?.replace('μ', "u"));
    if unit == "generic" { kind.parse().ok() } else { format!("{kind}[{unit}]").parse().ok() }
}

fn keys(encoding: &MetadataV3) -> Result<Keys> {
    let (prefixed, separator) = match encoding.name() {
        "default" => (true, json::settings::<DefaultChunkKeyEncodingConfiguration>(encoding)?.separator),
        "v2" => (false, json::settings::<V2ChunkKeyEncodingConfiguration>(encoding)?.separator),
        name => bail!(InvalidArgument, "the chunk key encoding {name:?} is not supported"),
    };
    Ok(Keys { prefixed, separator: Some(separator.into()) })
}

/// zarr-python can give an empty array chunks of length 0, which the format forbids and zarrs refuses.
fn widen_empty_chunks(fields: &mut Map<String, Value>, field: &str, pointer: &str) {
    let shape = fields.get("shape").and_then(Value::as_array);
    if shape.is_some_and(|shape| shape.iter().any(|len| len == 0))
        && let Some(Value::Array(chunk)) = fields.get_mut(field).and_then(|field| field.pointer_mut(pointer))
    {
        chunk.iter_mut().filter(|len| **len == 0).for_each(|len| *len = 1.into());
    }
}

/// A length that does not fit becomes one that [`byte_size`] refuses.
pub fn lengths<T: Copy + Into<u64>>(lengths: &[T]) -> Shape {
    lengths.iter().map(|&len| usize::try_from(len.into()).unwrap_or(usize::MAX)).collect()
}

fn dtype(is_time: bool, name: &str, is_named: impl Fn(&DType) -> bool) -> Result<DType> {
    let found = if is_time { Some(DType::Int64) } else { DType::ALL.iter().copied().find(is_named) };
    found.ok_or_else(|| {
        error!(UnsupportedDtype, "the Zarr dtype {name:?} is not read; booleans, numbers and times are")
    })
}

fn grid(dtype: DType, shape: &[u64], chunk: &[NonZeroU64]) -> Result<Grid> {
    let (shape, chunk) = (lengths(shape), lengths(chunk));
    byte_size(dtype, &shape).and(byte_size(dtype, &chunk))?;
    if chunk.len() != shape.len() {
        bail!(
            InvalidArgument,
            "its chunks {} do not have the axes of its shape {}",
            Tuple(&chunk),
            Tuple(&shape)
        );
    }
    Ok(Grid::regular(dtype, shape, chunk))
}

fn dims(names: Option<Vec<DimensionName>>, grid: &Grid) -> Option<Vec<DimensionName>> {
    names.filter(|names| names.len() == grid.shape.len())
}
