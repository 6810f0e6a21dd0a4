//! An array in a file.

use std::sync::{Arc, OnceLock};

use arrayd_files::{Container, Input, ReadAt, Reader};
use arrayd_memory::{Charge, Memory};
use arrayd_tensor::{Cancel, Result, Scalar};
use serde_json::Value;

use super::attributes;
use crate::cf::{Conventions, Spelling};
use crate::chunk::Fetched;
use crate::description::{AttrDtypes, Details};
use crate::storage::{Pinned, VersionToken, version};

/// All that is parsed of an array, which requests share.
#[derive(Debug)]
pub struct ArrayMetadata {
    pub reader: Reader,
    pub details: Option<Details>,
    pub attr_dtypes: AttrDtypes,
    pub conventions: Conventions,
    pub samples: Samples,
}

/// What has been read of an array's elements, to put files in order and to compare them.
#[derive(Debug, Default)]
pub struct Samples {
    /// Its first and last stored numbers.
    pub ends: OnceLock<Vec<Scalar>>,
    /// A hash of its unpacked values.
    pub digest: OnceLock<u64>,
}

impl ArrayMetadata {
    pub fn parse(
        container: &dyn Container,
        path: &str,
        array: arrayd_files::Array,
        input: &Input,
    ) -> Result<Self> {
        let reader = Reader::new(&array, container.index(path)?, input.file.size())?;
        let _charge = input.memory.charge(attributes::size_in_memory(&array.attrs))?;
        let attr_dtypes = attributes::dtypes(&array.attrs);
        let conventions = if container.follows_cf() {
            let [scale, offset] = ["scale_factor", "add_offset"]
                .map(|name| attr_dtypes.iter().find(|(found, _)| found == name).map(|(_, dtype)| *dtype));
            Conventions::of(array.dtype, &attributes::exact(&array.attrs), Spelling::NetCdf { scale, offset })
        } else {
            Conventions::NONE
        };
        let has_details = !matches!(container.format(), "npy" | "npz");
        let details = has_details.then(|| Details {
            attrs: Value::Object(attributes::shown(&array.attrs)).to_string(),
            dims: array.dims,
            chunks: array.chunks,
            coords: Vec::new(),
        });
        Ok(Self { reader, details, attr_dtypes, conventions, samples: Samples::default() })
    }

    pub fn size_in_memory(&self) -> usize {
        let text = self.details.as_ref().map_or(0, Details::text_len) + self.conventions.text_len();
        size_of::<Self>()
            + self.reader.size_in_memory()
            + text
            + self.attr_dtypes.iter().map(|(name, _)| 32 + name.len()).sum::<usize>()
    }
}

/// One request's handle on an array in a file.
#[derive(Debug)]
pub struct FileArray {
    pub file: Arc<Pinned>,
    pub metadata: Arc<ArrayMetadata>,
    pub(super) _charge: Charge,
}

impl FileArray {
    /// A number that changes whenever the file does.
    pub fn version(&self) -> u64 {
        version([&self.file.token])
    }

    /// Reads through `blocks`, if it is given those.
    pub fn chunk(
        &self,
        index: &[usize],
        known: Option<&VersionToken>,
        blocks: Option<Arc<dyn ReadAt>>,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Fetched> {
        if known == Some(&self.file.token) {
            return Ok(Fetched::Unchanged);
        }
        let (reader, file) = (&self.metadata.reader, blocks.unwrap_or_else(|| self.file.clone()));
        let tensor = reader.chunk(index, &Input { file, memory: memory.clone(), cancel: cancel.clone() })?;
        // A write through a memory map need not change a file's times, so a cached copy could go stale. The
        // operating system caches the file's bytes anyway.
        let may_be_mapped = !self.file.storage.is_remote() && !reader.is_encoded();
        Ok(Fetched::Fresh(tensor, self.file.reliable_token().filter(|_| !may_be_mapped)))
    }
}
