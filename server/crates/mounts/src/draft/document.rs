//! Checks what a save asks for, and writes the new array's metadata.

use std::sync::Arc;

use arrayd_source::{Grid, Mode, Packing};
use arrayd_tensor::{ByteCount, DType, Kind, Result, Tuple, bail, error};
use bytes::Bytes;
use serde_json::{Map, Value, json};

use crate::cf::{mask_for_xarray, take_mask};
use crate::name;
use crate::zarr::{Keys, MAX_METADATA, Metadata};

/// The level of zstd's compression.
const LEVEL: i32 = 1;

/// The size of a new array's chunks when nobody says.
const CHUNK_BYTES: usize = 4 << 20;

/// The same for an array that an append creates, if its rows are shorter. Each append rewrites its last chunk.
const GROWING_CHUNK_BYTES: usize = 256 << 10;

/// An array that a request is to create, or the rows that it is to append to one.
#[derive(Clone, Debug)]
pub struct NewArray {
    /// Its full name.
    pub name: String,
    /// Its dtype, its shape and its chunks. An array that is appended to keeps its own chunks.
    pub grid: Grid,
    /// The names of its axes.
    pub dims: Option<Vec<String>>,
    /// The text of a JSON object.
    pub attrs: Option<Arc<str>>,
    /// The same for the group that it is in, which it must be creating unless that has these attributes already.
    pub group_attrs: Option<Arc<str>>,
    /// Whether its values are packed numbers, which readers are meant to scale, if that is known.
    pub packed: Option<bool>,
    /// What it does with the array that has its name.
    pub mode: Mode,
    /// The version that that array must have; 0 if the name must be new.
    pub if_version: Option<u64>,
    /// Whether it may get more rows than `grid` has, by [`set_rows`](super::Batch::set_rows).
    pub may_grow: bool,
}

impl NewArray {
    /// The chunks of a value of this `shape`, if nobody says.
    pub fn default_grid(dtype: DType, shape: &[usize], mode: &Mode) -> Grid {
        let (Mode::Append, [_, row @ ..]) = (mode, shape) else {
            return Grid::runs(dtype, shape, CHUNK_BYTES);
        };
        let row_bytes = row.iter().fold(dtype.size(), |bytes, &len| bytes.saturating_mul(len.max(1)));
        let rows = (GROWING_CHUNK_BYTES / row_bytes).max(1);
        Grid::regular(dtype, shape.into(), Grid::runs(dtype, &[&[rows], row].concat(), CHUNK_BYTES).chunk)
    }

    pub(super) fn parsed_attrs(&self) -> Result<Map<String, Value>> {
        let attrs = self.attrs.as_deref().map_or(Ok(Map::new()), serde_json::from_str);
        attrs.map_err(|cause| {
            error!(InvalidArgument, "attrs must be a JSON object, or the text of one: {cause}")
        })
    }

    /// The texts of its `.zarray` and its `.zattrs` in Zarr v2, and what a reader makes of those.
    pub(super) fn documents_v2(&self, in_group: bool) -> Result<([String; 2], Metadata)> {
        // The checks are those of v3.
        self.document(in_group, Keys::USUAL)?;
        let (Grid { dtype, shape, chunk, .. }, mut attrs) = (&self.grid, self.parsed_attrs()?);
        let dims = if in_group { Some(self.dims_in_group()) } else { self.dims.clone() };
        // Where the axes have names, xarray takes the array's fill value for its mask.
        let fill = dims.as_ref().and_then(|_| take_mask(&mut attrs, *dtype));
        attrs.extend(dims.map(|dims| ("_ARRAY_DIMENSIONS".to_owned(), dims.into())));
        let code = match (dtype.kind(), dtype.unit()) {
            (Kind::Datetime, Some(unit)) => format!("<M8[{}]", unit.code()),
            (_, Some(unit)) => format!("<m8[{}]", unit.code()),
            _ => format!(
                "{}{}",
                if dtype.size() == 1 { '|' } else { '<' },
                dtype.type_code().unwrap_or_default()
            ),
        };
        let array = json!({
            "zarr_format": 2,
            "shape": shape[..],
            "chunks": chunk[..],
            "dtype": code,
            "fill_value": fill,
            "order": "C",
            "filters": null,
            "compressor": {"id": "zstd", "level": LEVEL},
            "dimension_separator": ".",
        });
        let [array, attrs] = [array, attrs.into()].map(|document| document.to_string());
        let (metadata, ..) = Metadata::parse_v2(array.as_bytes(), Some(attrs.as_bytes()))?;
        Ok(([array, attrs], metadata))
    }

    /// The names of its axes in a group, where xarray needs every array to have some.
    pub(super) fn dims_in_group(&self) -> Vec<String> {
        let array = name::parent(&self.name).1;
        let default = || (0..self.grid.shape.len()).map(|axis| format!("{array}_dim_{axis}")).collect();
        self.dims.clone().unwrap_or_else(default)
    }

    /// The most memory that its attributes take while they are parsed. That is no less than a reader
    /// is charged, so a server saves no array that it could not load.
    pub(super) fn parsing_bytes(&self) -> usize {
        // A list or an object starts with room for four items, and doubles.
        let cost = |byte| match byte {
            b',' => 2 * size_of::<Value>() + 16,
            b':' => 128,
            b'[' => 4 * size_of::<Value>() + 16,
            b'{' => 512,
            _ => 4,
        };
        let parsed = |text: &Arc<str>| text.bytes().map(cost).sum::<usize>().max(32 * text.len());
        self.attrs.iter().chain(&self.group_attrs).map(parsed).sum()
    }

    /// The text of its `zarr.json`, and what a reader makes of that.
    pub(super) fn document(&self, in_group: bool, keys: Keys) -> Result<(Bytes, Metadata)> {
        let attrs = self.parsed_attrs()?;
        let dims = if in_group { Some(self.dims_in_group()) } else { self.dims.clone() };
        let text = text(&self.grid, keys, dims, attrs)?;
        let (metadata, packing) = Metadata::v3(&text)?;
        let dtype = self.grid.dtype;
        let is_packed = |packing: &Packing| self.packed.unwrap_or(!may_be_decoded(dtype, packing));
        if packing.is_some_and(|packing| rescales(&packing) && !is_packed(&packing)) {
            bail!(
                InvalidArgument,
                "attrs has scale_factor or add_offset, which readers would apply to these {dtype} values a second time \
                 if they are decoded already; leave both out, or say packed=True if the values are packed"
            );
        }
        Ok((text, metadata))
    }
}

/// Whether values of `dtype` could be what a scale or an offset gives, and not what it is applied to.
fn may_be_decoded(dtype: DType, packing: &Packing) -> bool {
    dtype == packing.dtype || !dtype.is_integer()
}

fn rescales(packing: &Packing) -> bool {
    packing.scale.is_some_and(|scale| scale.number != 1.0)
        || packing.offset.is_some_and(|offset| offset.number != 0.0)
}

fn text(grid: &Grid, keys: Keys, dims: Option<Vec<String>>, mut attrs: Map<String, Value>) -> Result<Bytes> {
    let Grid { dtype, shape, chunk, .. } = grid;
    if *dtype == DType::BFloat16 {
        bail!(UnsupportedDtype, "Zarr has no bfloat16; cast it to float32");
    }
    if let Some(dims) = dims.as_ref().filter(|dims| dims.len() != shape.len()) {
        bail!(InvalidArgument, "dims has {} names, but the shape is {}", dims.len(), Tuple(shape));
    }
    let data_type = match dtype.unit() {
        Some(_)
            if attrs.get("units").and_then(Value::as_str).is_some_and(|units| units.contains("since")) =>
        {
            bail!(
                InvalidArgument,
                "attrs has units that readers would apply to these {dtype} values again; leave them out"
            )
        }
        Some(unit) => {
            let name = if dtype.kind() == Kind::Datetime { "numpy.datetime64" } else { "numpy.timedelta64" };
            json!({"name": name, "configuration": {"unit": unit.code(), "scale_factor": 1}})
        }
        None => json!(dtype.name()),
    };
    mask_for_xarray(&mut attrs, *dtype);
    let mut document = json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape[..],
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk[..]}},
        "chunk_key_encoding": {
            "name": if keys.prefixed { "default" } else { "v2" },
            "configuration": {"separator": keys.separator},
        },
        "fill_value": match dtype.kind() {
            Kind::Bool => json!(false),
            Kind::Signed | Kind::Unsigned | Kind::Timedelta | Kind::Datetime => json!(0),
            Kind::Float => json!(0.0),
            Kind::Complex => json!([0.0, 0.0]),
        },
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "zstd", "configuration": {"level": LEVEL, "checksum": true}},
        ],
    });
    document["attributes"] = Value::Object(attrs);
    if let Some(dims) = dims {
        document["dimension_names"] = dims.into();
    }
    // Not indented, which could make deeply nested attributes a hundred times longer.
    let mut text = format!("{document}\n");
    if text.len() > MAX_METADATA {
        bail!(TooLarge, "its metadata is past the limit of {}", ByteCount(MAX_METADATA));
    }
    text.shrink_to_fit();
    Ok(text.into())
}
