//! Turns a dataset's pipeline of filters into codecs.

mod bitshuffle;
mod bzip2;
mod fletcher32;
mod lz4;
mod lzf;
mod nbit;
mod scale_offset;
mod szip;

use std::sync::Arc;

use arrayd_tensor::{Result, bail};

pub use self::bzip2::Bzip2;
pub use self::fletcher32::Fletcher32;
use super::fields::{Fields, before_zero, damaged, text};
use crate::ChunkTable;
use crate::codecs::{Blosc, Chain, Codec, Shuffle, Zlib, Zstd};

/// A chunk's mask has a bit for each filter.
const MOST_FILTERS: usize = 32;

/// Registered filters that are not read, for files that do not name them.
const OTHERS: &[(u64, &str)] = &[
    (305, "LZO"),
    (32003, "Snappy"),
    (32013, "ZFP"),
    (32017, "SZ"),
    (32018, "FCIDECOMP"),
    (32019, "JPEG"),
    (32024, "SZ3"),
    (32026, "Blosc2"),
    (32028, "SPERR"),
];

pub(super) fn parse(mut fields: Fields) -> Result<Chain> {
    let is_old = fields.version("a pipeline of filters", 1, 2)? == 1;
    let count = fields.count(1)?;
    fields.take(if is_old { 6 } else { 0 })?;
    if count > MOST_FILTERS {
        return Err(damaged(format_args!("a dataset has {count} filters")));
    }
    let mut codecs = Vec::new();
    for _ in 0..count {
        let id = fields.number(2)?;
        let name_len = if is_old || id >= 256 { fields.count(2)? } else { 0 };
        fields.take(2)?;
        let value_count = fields.count(2)?;
        let name = fields.take(name_len)?;
        let values = fields.padded(4 * value_count, if is_old { 8 } else { 1 })?.as_chunks().0;
        let values: Vec<u32> = values.iter().take(32).map(|value| u32::from_le_bytes(*value)).collect();
        codecs.push(codec(id, name, &values)?);
    }
    Ok(Chain(codecs))
}

fn codec(id: u64, name: &[u8], values: &[u32]) -> Result<Arc<dyn Codec>> {
    const BLOSC_SNAPPY: u32 = 3;
    Ok(match (id, values) {
        (1, _) => Arc::new(Zlib),
        (2, &[size, ..]) => Arc::new(Shuffle { size: size as usize }),
        (2, _) => return Err(bad_settings("shuffle")),
        (3, _) => Arc::new(Fletcher32),
        (4, _) => Arc::new(szip::Szip::new(values)?),
        (5, _) => Arc::new(nbit::NBit::new(values)?),
        (6, _) => Arc::new(scale_offset::ScaleOffset::new(values)?),
        (307, _) => Arc::new(Bzip2),
        (32000, _) => Arc::new(lzf::Lzf),
        (32001, [_, _, _, _, _, _, BLOSC_SNAPPY, ..]) => {
            bail!(InvalidArgument, "it is compressed by Blosc with Snappy, which is not read")
        }
        (32001, _) => Arc::new(Blosc),
        (32004, _) => Arc::new(lz4::Lz4::new(values)),
        (32008, _) => Arc::new(bitshuffle::Bitshuffle::new(values)?),
        (32015, _) => Arc::new(Zstd),
        _ => {
            let known = OTHERS.iter().find(|(other, _)| *other == id).map(|(_, name)| name.as_bytes());
            let name =
                known.or(Some(before_zero(name)).filter(|name| !name.is_empty())).unwrap_or(b"unnamed");
            let name = text(&name[..name.len().min(80)]);
            bail!(InvalidArgument, "it is encoded by the HDF5 filter {id} ({name}), which is not read")
        }
    })
}

fn bad_settings(filter: &str) -> arrayd_tensor::Error {
    damaged(format_args!("its {filter} filter has impossible settings"))
}

/// Adds a step that follows the decoding of the chunks whose numbers it `applies` to.
pub(super) fn run_last(
    table: &mut ChunkTable,
    step: Arc<dyn Codec>,
    applies: impl Fn(u64) -> bool,
) -> Result<()> {
    if table.codecs.0.len() == MOST_FILTERS {
        bail!(InvalidArgument, "decoding its chunks takes more than {MOST_FILTERS} steps");
    }
    table.codecs.0.insert(0, step);
    for chunk in &mut table.chunks {
        chunk.skipped = chunk.skipped << 1 | u32::from(!applies(chunk.number));
    }
    Ok(())
}
