//! Reads the codecs that Zarr's metadata names.

use std::sync::Arc;

use arrayd_files::Arrangement;
use arrayd_files::codecs::{Blosc, Chain, Codec, Crc32c, Gzip, Zlib, Zstd};
use arrayd_tensor::{Error, Result, Tuple, bail, error};
use zarrs_metadata::v3::MetadataV3;
use zarrs_metadata::{Configuration, Endianness};
use zarrs_metadata_ext::codec::bytes::BytesCodecConfigurationV1;
use zarrs_metadata_ext::codec::transpose::TransposeCodecConfigurationV1;

use super::json;

const MOST_CODECS: usize = 8;

#[derive(Debug)]
pub struct Codecs {
    pub arrangement: Arrangement,
    pub chain: Chain,
}

pub fn unsupported(codec: impl std::fmt::Display) -> Error {
    error!(
        InvalidArgument,
        "the codec {codec} is not supported; bytes, transpose, zstd, gzip, zlib, blosc and crc32c are, in shards or not"
    )
}

/// The compressor called `name`. A compressed frame describes itself, so the settings are read only to
/// refuse what is unsupported.
pub fn compressor(name: &str, settings: Option<&Configuration>) -> Result<Arc<dyn Codec>> {
    let is_snappy = settings.and_then(|settings| settings.get("cname")).is_some_and(|name| name == "snappy");
    Ok(match name.strip_prefix("numcodecs.").unwrap_or(name) {
        "blosc" if is_snappy => return Err(unsupported("\"snappy\" of blosc")),
        "blosc" => Arc::new(Blosc),
        "gzip" => Arc::new(Gzip),
        "zlib" => Arc::new(Zlib),
        "zstd" => Arc::new(Zstd),
        _ => return Err(unsupported(format_args!("{name:?}"))),
    })
}

impl Codecs {
    pub fn v3(codecs: &[MetadataV3], rank: usize) -> Result<Self> {
        if codecs.len() > MOST_CODECS {
            bail!(InvalidArgument, "it has {} codecs, past the limit of {MOST_CODECS}", codecs.len());
        }
        let disordered =
            || error!(InvalidArgument, "its codecs are not any transposes, then \"bytes\", then the others");
        let (mut arrangement, mut bytes_codecs, mut is_bytes) =
            (Arrangement::new(rank, false, false), Vec::new(), false);
        for codec in codecs {
            match codec.name() {
                "transpose" | "bytes" if is_bytes || !bytes_codecs.is_empty() => return Err(disordered()),
                // zarrs refuses an order of no axes, which zarr-python writes.
                "transpose" if rank == 0 => {}
                "transpose" => {
                    let order = json::settings::<TransposeCodecConfigurationV1>(codec)?.order.0;
                    if order.len() != rank {
                        bail!(InvalidArgument, "it has {rank} axes, but is transposed by {}", Tuple(&order));
                    }
                    arrangement.order = order.iter().map(|&axis| arrangement.order[axis]).collect();
                }
                "bytes" => {
                    let BytesCodecConfigurationV1 { endian } = json::settings(codec)?;
                    (arrangement.big_endian, is_bytes) = (endian == Some(Endianness::Big), true);
                }
                "sharding_indexed" => {
                    return Err(unsupported("\"sharding_indexed\" beside or inside another"));
                }
                "crc32c" => bytes_codecs.push(Arc::new(Crc32c) as Arc<dyn Codec>),
                name => bytes_codecs.push(compressor(name, codec.configuration())?),
            }
        }
        if is_bytes { Ok(Self { arrangement, chain: Chain(bytes_codecs) }) } else { Err(disordered()) }
    }
}
