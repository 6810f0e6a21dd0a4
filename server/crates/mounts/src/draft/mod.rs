//! Writes a new Zarr v3 array, which appears whole or not at all.

mod bucket;
mod folder;
mod site;

use std::cell::RefCell;
use std::sync::mpsc;
use std::time::Duration;

use arrayd_tensor::{
    BufferMut, ByteCount, Cancel, DType, Grid, Kind, Layout, Memory, Result, Scalar, Tensor, Tuple, bail,
    error,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Map, Value, json};
use zstd::zstd_safe::{self, CCtx};

pub use self::site::Site;
use crate::mounted::check_index;
use crate::mounts::about;
use crate::storage::Storage;
use crate::zarr::{MAX_METADATA, Metadata, Node, Zarr};
use crate::{Description, name};

const LEVEL: i32 = 1;

const GROUP: &[u8] = br#"{"zarr_format": 3, "node_type": "group", "attributes": {}}"#;

/// How long the end of a draft waits for the tidying, which then goes on behind it.
const TIDYING: Duration = Duration::from_secs(2);

/// Where an array is put together.
trait Stage: Send + Sync {
    /// Makes sure that no other writer's chunks mix with its own.
    fn begin(&mut self, _: &Cancel) -> Result<()> {
        Ok(())
    }

    /// Writes the file with this key in the array's folder.
    fn put(&self, key: &str, bytes: Bytes, cancel: &Cancel) -> Result<()>;

    /// Makes the missing groups, and then the array visible.
    fn publish(&mut self, metadata: Bytes, cancel: &Cancel) -> Result<()>;

    /// Removes what is not to stay.
    fn tidy(&mut self, keep: bool) -> Result<()>;
}

/// An array that is being written. Unless it is [kept](Self::keep), dropping it removes it.
pub struct Draft {
    site: Site,
    metadata: Metadata,
    document: Bytes,
    stage: Option<Box<dyn Stage>>,
    kept: bool,
}

impl std::fmt::Debug for Draft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Draft({:?})", self.site.name)
    }
}

impl Draft {
    pub(crate) fn begin(
        site: Site,
        grid: Grid,
        dims: Option<Vec<String>>,
        attrs: Map<String, Value>,
        cancel: &Cancel,
    ) -> Result<Self> {
        // xarray cannot open a group in which an array lacks them, or two give one name different lengths.
        let array = name::parent(&site.name).1;
        let dims = dims.or_else(|| {
            site.in_group.then(|| (0..grid.shape.len()).map(|axis| format!("{array}_dim_{axis}")).collect())
        });
        let document = document(&grid, dims, attrs)?;
        let metadata = Metadata::v3(&document)?.0;
        let mut stage: Box<dyn Stage> = match &site.storage {
            Storage::Folder(root) => Box::new(folder::Hidden::make(root, &site)?),
            Storage::Bucket(bucket) => Box::new(bucket::Claim::new(bucket, &site)),
        };
        // A failure is tidied up too.
        let begun = stage.begin(cancel);
        let draft = Self { site, metadata, document, stage: Some(stage), kept: false };
        begun.map(|()| draft)
    }

    /// Whether a write waits for a network.
    pub fn is_remote(&self) -> bool {
        matches!(self.site.storage, Storage::Bucket(_))
    }

    /// Writes the elements [`inside`](Grid::inside) the chunk at `index`.
    pub fn write(&self, index: &[usize], chunk: &Tensor, memory: &Memory, cancel: &Cancel) -> Result<()> {
        let Metadata { grid, keys, .. } = &self.metadata;
        check_index(grid, index)?;
        let (Some(stage), true) =
            (&self.stage, chunk.dtype() == grid.dtype && chunk.shape() == &grid.inside(index)[..])
        else {
            bail!(
                Internal,
                "{} of shape {} is not chunk {}",
                chunk.dtype(),
                Tuple(chunk.shape()),
                Tuple(index)
            );
        };
        cancel.check()?;
        let encoded = match chunk.dense_bytes().filter(|bytes| bytes.len() == grid.chunk_bytes()) {
            Some(bytes) => compress(&bytes, memory)?,
            None => compress(&padded(chunk, grid, memory)?, memory)?,
        };
        stage.put(&keys.of(index), encoded, cancel).map_err(about(&self.site.name))
    }

    /// Makes the array visible, unless its name has been taken meanwhile.
    pub fn publish(&mut self, cancel: &Cancel) -> Result<Description> {
        let Site { storage, name, .. } = &self.site;
        cancel.check()?;
        self.stage
            .iter_mut()
            .try_for_each(|stage| stage.publish(self.document.clone(), cancel))
            .map_err(about(name))?;
        match Zarr::open(storage, name, &Memory::unlimited(), cancel).map_err(about(name))? {
            Node::Array(array) => array.describe(cancel),
            _ => Err(about(name)(error!(Unavailable, "it was removed as soon as it was written"))),
        }
    }

    /// Lets the array stay, if it has been published.
    pub fn keep(mut self) {
        self.kept = true;
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let (Some(mut stage), kept) = (self.stage.take(), self.kept) else { return };
        let (done, wait) = mpsc::channel();
        if std::thread::Builder::new().spawn(move || done.send(stage.tidy(kept))).is_ok() {
            let _ = wait.recv_timeout(TIDYING);
        }
    }
}

fn document(grid: &Grid, dims: Option<Vec<String>>, mut attrs: Map<String, Value>) -> Result<Bytes> {
    let Grid { dtype, shape, chunk } = grid;
    if *dtype == DType::BFloat16 {
        bail!(UnsupportedDtype, "Zarr has no bfloat16; cast it to float32");
    }
    if let Some(dims) = dims.as_ref().filter(|dims| dims.len() != shape.len()) {
        bail!(InvalidArgument, "dims has {} names, but the shape is {}", dims.len(), Tuple(shape));
    }
    // xarray refuses a float's mask in any other spelling.
    if let Some(mask) = attrs.get_mut("_FillValue").filter(|_| dtype.kind() == Kind::Float)
        && let Some(number) = mask.as_f64().or_else(|| mask.as_str()?.parse().ok())
    {
        let mut bytes = [0; 16];
        Scalar::Float(number).write(*dtype, &mut bytes)?;
        *mask = BASE64_STANDARD.encode(Scalar::read(*dtype, &bytes).parts().0.to_le_bytes()).into();
    }
    let mut document = json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape[..],
        "data_type": dtype.name(),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk[..]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": match dtype.kind() {
            Kind::Bool => json!(false),
            Kind::Signed | Kind::Unsigned => json!(0),
            Kind::Float => json!(0.0),
            Kind::Complex => json!([0.0, 0.0]),
        },
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "zstd", "configuration": {"level": LEVEL, "checksum": true}},
        ],
        "attributes": attrs,
    });
    if let Some(dims) = dims {
        document["dimension_names"] = dims.into();
    }
    let text = format!("{document:#}\n");
    if text.len() > MAX_METADATA {
        bail!(TooLarge, "its metadata is past the limit of {}", ByteCount(MAX_METADATA));
    }
    Ok(text.into())
}

/// A whole chunk in C order, with zeros where it sticks out of the array.
fn padded(chunk: &Tensor, grid: &Grid, memory: &Memory) -> Result<BufferMut> {
    let (mut out, size) = (memory.alloc(grid.chunk_bytes())?, grid.dtype.size());
    if chunk.shape() != &grid.chunk[..] {
        out.fill(0);
    }
    let (from, bytes) = (chunk.layout(), &chunk.buffer()[..]);
    let to = Layout { shape: from.shape.clone(), ..Layout::dense(&grid.chunk) };
    let (len, stride) = from.axes().next_back().unwrap_or((1, 1));
    for row in (0..from.size()).step_by(len) {
        let (start, out) = (from.place(row), &mut out[to.place(row) * size..][..len * size]);
        if stride == 1 {
            out.copy_from_slice(&bytes[start * size..][..len * size]);
            continue;
        }
        for (at, element) in out.chunks_exact_mut(size).enumerate() {
            element.copy_from_slice(&bytes[start.wrapping_add_signed(at as isize * stride) * size..][..size]);
        }
    }
    Ok(out)
}

fn compress(bytes: &[u8], memory: &Memory) -> Result<Bytes> {
    thread_local!(static CONTEXT: RefCell<CCtx<'static>> = RefCell::new(CCtx::create()));
    let mut out = memory.alloc(zstd_safe::compress_bound(bytes.len()))?;
    let len = CONTEXT.with_borrow_mut(|context| {
        context.set_parameter(zstd_safe::CParameter::CompressionLevel(LEVEL))?;
        context.set_parameter(zstd_safe::CParameter::ChecksumFlag(true))?;
        context.compress2(&mut out[..], bytes)
    });
    let len = len.map_err(|code| error!(Internal, "zstd failed: {}", zstd_safe::get_error_name(code)))?;
    Ok(out.freeze().into_bytes().slice(..len))
}
