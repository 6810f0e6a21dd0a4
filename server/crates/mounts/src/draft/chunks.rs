//! Encodes the chunks of a new array.

use std::cell::RefCell;

use arrayd_files::copy_elements;
use arrayd_memory::Memory;
use arrayd_source::Grid;
use arrayd_tensor::{BufferMut, Layout, Result, Tensor, Tuple, bail, error};
use bytes::Bytes;
use zstd::zstd_safe::{self, CCtx};

use crate::chunk::check_index;

/// The level of zstd's compression.
pub const LEVEL: i32 = 1;

/// The file of the chunk at `index`, whose elements [`inside`](Grid::inside) the array are `chunk`.
pub fn encode(grid: &Grid, index: &[usize], chunk: &Tensor, memory: &Memory) -> Result<Bytes> {
    check_index(grid, index)?;
    if chunk.dtype().storage() != grid.dtype || chunk.shape() != &grid.inside(index)[..] {
        bail!(Internal, "{} of shape {} is not chunk {}", chunk.dtype(), Tuple(chunk.shape()), Tuple(index));
    }
    match chunk.dense_bytes().filter(|bytes| bytes.len() == grid.chunk_bytes()) {
        Some(bytes) => compress(&bytes, memory),
        None => compress(&padded(chunk, grid, memory)?, memory),
    }
}

/// A whole chunk in C order, with zeros where it sticks out of the array.
fn padded(chunk: &Tensor, grid: &Grid, memory: &Memory) -> Result<BufferMut> {
    let (mut out, size) = (memory.alloc(grid.chunk_bytes())?, grid.dtype.size());
    if chunk.shape() != &grid.chunk[..] {
        out.fill(0);
    }
    let to = Layout { shape: chunk.shape().into(), ..Layout::dense(&grid.chunk) };
    copy_elements(size, chunk.buffer(), chunk.layout(), &mut out, &to);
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
