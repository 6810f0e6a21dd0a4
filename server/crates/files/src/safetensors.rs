//! Parses safetensors files: the length of a header, that header in JSON, and plain little-endian tensors.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;

use arrayd_memory::Charge;
use arrayd_tensor::{DType, MAX_RANK, Result, Shape, Tuple, bail, byte_size, error};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use crate::{Arrangement, Array, Attribute, Container, Group, Index, Input, Node, Placement};

/// The format's own limit on its header.
const LONGEST_HEADER: u64 = 100_000_000;

/// What a byte of the header may take once parsed. An entry of `__metadata__` has 6 bytes, and becomes two strings in a tree.
const EXPANSION: usize = 24;

pub fn open(input: Input) -> Result<Box<dyn Container>> {
    let len = input.read(0, 8)?.iter().rev().fold(0, |len, &byte| len << 8 | u64::from(byte));
    if len > LONGEST_HEADER {
        bail!(InvalidArgument, "the safetensors file is damaged: its header would take {len} bytes");
    }
    let text = input.read(8, len)?;
    let _charge = input.memory.charge(EXPANSION * text.len())?;
    let header: Header = serde_json::from_slice(&text)
        .map_err(|fault| error!(InvalidArgument, "the header of the safetensors file is damaged: {fault}"))?;
    let start = 8 + len;
    header.check_tiling(input.file.size() - start)?;
    Ok(Box::new(Safetensors { header, start, _charge }))
}

struct Safetensors {
    header: Header,
    /// Where the tensors start.
    start: u64,
    _charge: Charge,
}

#[derive(Default)]
struct Header {
    tensors: BTreeMap<String, Entry>,
    metadata: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                self.metadata = map.next_value::<Option<_>>()?.unwrap_or_default();
            } else {
                self.tensors.insert(name, map.next_value()?);
            }
        }
        Ok(self)
    }
}

impl Header {
    /// The format requires the tensors to cover the `len` bytes after the header, without gaps or overlaps.
    fn check_tiling(&self, len: u64) -> Result<()> {
        let mut ranges: Vec<_> = self.tensors.values().map(|entry| entry.data_offsets).collect();
        ranges.sort_unstable();
        match ranges.iter().try_fold(0, |at, &[start, end]| (start == at && start <= end).then_some(end)) {
            Some(end) if end == len => Ok(()),
            Some(end) => {
                bail!(
                    InvalidArgument,
                    "the safetensors file is damaged or cut short: its tensors take {end} bytes, not {len}"
                )
            }
            None => {
                bail!(InvalidArgument, "the safetensors file is damaged: its tensors overlap or leave gaps")
            }
        }
    }
}

impl Entry {
    fn array(&self) -> Result<Array> {
        let dtype = match self.dtype.as_str() {
            "BOOL" => DType::Bool,
            "U8" => DType::UInt8,
            "U16" => DType::UInt16,
            "U32" => DType::UInt32,
            "U64" => DType::UInt64,
            "I8" => DType::Int8,
            "I16" => DType::Int16,
            "I32" => DType::Int32,
            "I64" => DType::Int64,
            "F16" => DType::Float16,
            "BF16" => DType::BFloat16,
            "F32" => DType::Float32,
            "F64" => DType::Float64,
            "C64" => DType::Complex64,
            name if name.starts_with("F8_") => {
                bail!(
                    UnsupportedDtype,
                    "it is a safetensors tensor of 8-bit floats ({name:.16}), which are not read"
                )
            }
            name => bail!(
                UnsupportedDtype,
                "it is a safetensors tensor of the dtype {name:.16}, which is not read"
            ),
        };
        if self.shape.len() > MAX_RANK {
            bail!(InvalidArgument, "it has {} axes, which is past the limit of {MAX_RANK}", self.shape.len());
        }
        let (shape, [start, end]) = (Shape::from(&self.shape[..]), self.data_offsets);
        if byte_size(dtype, &shape)? as u64 != end - start {
            let (shape, len) = (Tuple(&shape), end - start);
            bail!(
                InvalidArgument,
                "the safetensors file is damaged: it gives {len} bytes to {dtype} of shape {shape}"
            );
        }
        Ok(Array { dtype, shape, chunks: None, dims: None, attrs: Vec::new() })
    }
}

impl Container for Safetensors {
    fn node(&self, path: &str) -> Result<Node> {
        let Header { tensors, metadata } = &self.header;
        if let Some(entry) = tensors.get(path).filter(|_| !path.is_empty()) {
            return entry.array().map(Node::Array);
        }
        // A name may hold slashes, and what comes before one is then a group.
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let later = tensors.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        let inside = later.map_while(|(name, _)| name.strip_prefix(&prefix)?.split('/').next());
        let mut members: Vec<_> = inside.filter(|name| !name.is_empty()).map(String::from).collect();
        members.sort_unstable();
        members.dedup();
        if members.is_empty() && !path.is_empty() {
            bail!(NotFound, "the safetensors file has no such tensor");
        }
        let attrs = metadata.iter().filter(|_| path.is_empty());
        let attrs = attrs.map(|(name, text)| (name.clone(), Attribute::Text(text.clone()))).collect();
        Ok(Node::Group(Group { members, attrs }))
    }

    fn index(&self, path: &str) -> Result<Index> {
        let entry = self
            .header
            .tensors
            .get(path)
            .ok_or_else(|| error!(NotFound, "the safetensors file has no such tensor"))?;
        let Array { dtype, shape, .. } = entry.array()?;
        let placement = if shape.contains(&0) {
            Placement::Unwritten
        } else {
            let strides = Arrangement::new(shape.len(), false, false).layout(&shape).strides;
            let strides = strides.iter().map(|&stride| stride as u64 * dtype.size() as u64).collect();
            Placement::Strided { offset: self.start + entry.data_offsets[0], strides }
        };
        Ok(Index { placement, big_endian: false, fill: [0; 16] })
    }

    fn follows_cf(&self) -> bool {
        false
    }

    fn format(&self) -> &'static str {
        "safetensors"
    }
}
