//! The JSON files in a backup. This is a stored format: every later release must read what is written here.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use arrayd_store::{Labels, Metadata};
use arrayd_tensor::{DType, Result, bail, error};
use serde::{Deserialize, Serialize};

/// The format that is written, and the newest that is read.
const FORMAT: u32 = 1;

/// The first file of a backup, in every format.
pub const MANIFEST: &str = "manifest.json";

/// Lists what a backup holds, in the order of its files. Files are numbered, so that no name becomes a path.
#[derive(Deserialize, Serialize)]
pub struct Manifest {
    format: u32,
    /// The release that wrote it.
    arrayd: String,
    /// When its snapshot was taken, in RFC 3339.
    created: String,
    /// The prefix that was asked for.
    prefix: String,
    pub arrays: Vec<ArrayEntry>,
    pub programs: Vec<ProgramEntry>,
    /// For each program whose greatest version has been dropped, the number of that.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub last_dropped: BTreeMap<String, u64>,
}

impl Manifest {
    pub fn new(
        created: SystemTime,
        prefix: &str,
        arrays: Vec<ArrayEntry>,
        programs: Vec<ProgramEntry>,
        last_dropped: BTreeMap<String, u64>,
    ) -> Self {
        Self {
            format: FORMAT,
            arrayd: env!("CARGO_PKG_VERSION").into(),
            created: humantime::format_rfc3339_seconds(created).to_string(),
            prefix: prefix.into(),
            arrays,
            programs,
            last_dropped,
        }
    }

    /// Reads a manifest, and refuses another format by its number.
    pub fn parse(text: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Numbered {
            format: u32,
        }
        let Numbered { format } = parse(MANIFEST, text)?;
        if format != FORMAT {
            bail!(InvalidArgument, "the backup has format {format}, and this arrayd reads format {FORMAT}");
        }
        parse(MANIFEST, text)
    }
}

/// One array of a backup.
#[derive(Deserialize, Serialize)]
pub struct ArrayEntry {
    pub name: String,
    dtype: String,
    pub shape: Vec<usize>,
    /// The version that it had. A restored array gets a new one.
    version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl: Option<f64>,
    /// The file of its [`LabelsFile`], if it has labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<String>,
    /// The npy file of its elements.
    pub file: String,
}

impl ArrayEntry {
    /// The entry of the array that comes at `index`.
    pub fn new(index: usize, array: &Metadata, has_labels: bool) -> Self {
        Self {
            name: array.name.clone(),
            dtype: array.dtype.name().into(),
            shape: array.shape.to_vec(),
            version: array.version,
            ttl: array.ttl.map(|ttl| ttl.as_secs_f64()),
            labels: has_labels.then(|| format!("arrays/{index:06}.json")),
            file: format!("arrays/{index:06}.npy"),
        }
    }

    pub fn dtype(&self) -> Result<DType> {
        self.dtype.parse()
    }

    pub fn ttl(&self) -> Result<Option<Duration>> {
        self.ttl.map(|seconds| arrayd_proto::read_seconds("ttl", seconds)).transpose()
    }
}

/// The dtype of an array's npy file. That format has no bfloat16, so the file holds its bits.
pub fn npy_dtype(dtype: DType) -> DType {
    if dtype == DType::BFloat16 { DType::UInt16 } else { dtype }
}

/// One version of a published program.
#[derive(Deserialize, Serialize)]
pub struct ProgramEntry {
    pub name: String,
    pub version: u64,
    /// The file of its document.
    pub file: String,
}

impl ProgramEntry {
    /// The entry of the program that comes at `index`.
    pub fn new(index: usize, name: &str, version: u64) -> Self {
        Self { name: name.into(), version, file: format!("programs/{index:06}.json") }
    }
}

/// An array's labels. Attributes stay the text that was saved, so that no number in them is rounded.
#[derive(Deserialize, Serialize)]
pub struct LabelsFile {
    dims: Option<Vec<String>>,
    attrs: Option<String>,
    group_attrs: Option<String>,
}

impl From<Labels> for LabelsFile {
    fn from(Labels { dims, attrs, group_attrs }: Labels) -> Self {
        Self { dims, attrs, group_attrs }
    }
}

impl From<LabelsFile> for Labels {
    fn from(LabelsFile { dims, attrs, group_attrs }: LabelsFile) -> Self {
        Self { dims, attrs, group_attrs }
    }
}

/// The text of one of these files.
pub fn text(value: &impl Serialize) -> Vec<u8> {
    let mut text = serde_json::to_vec(value).expect("these types have only strings as keys");
    text.push(b'\n');
    text
}

/// Reads the `text` of `file`.
pub fn parse<'a, T: Deserialize<'a>>(file: &str, text: &'a [u8]) -> Result<T> {
    serde_json::from_slice(text)
        .map_err(|cause| error!(InvalidArgument, "{file:?} in the backup is not valid: {cause}"))
}
