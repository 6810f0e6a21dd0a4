//! Turns the list of codecs in Zarr's metadata into one chain, and the arrangement of what that decodes to.

use std::sync::Arc;

use arrayd_files::Arrangement;
use arrayd_files::codecs::Chain;
use arrayd_tensor::{DType, Error, Result, Scalar, Shape, Tuple, bail, error};
use serde_json::Map;
use zarrs_metadata::Endianness;
use zarrs_metadata::v2::MetadataV2;
use zarrs_metadata::v3::MetadataV3;
use zarrs_metadata_ext::codec::bytes::BytesCodecConfigurationV1;
use zarrs_metadata_ext::codec::transpose::TransposeCodecConfigurationV1;

use super::json;
use super::numcodecs::{Filter, Named, Step, unsupported};
use super::sharding::Sharding;
use super::whole_shard::WholeShard;

const MOST_CODECS: usize = 16;

const SHARDING: &str = "sharding_indexed";

#[derive(Clone, Debug)]
pub struct Codecs {
    pub arrangement: Arrangement,
    pub chain: Chain,
}

/// What a list of codecs encodes: a chunk, a shard or a shard's index.
#[derive(Clone, Debug)]
pub struct Block {
    pub dtype: DType,
    pub shape: Shape,
    /// The little-endian element of the chunks that a shard lacks.
    pub fill: [u8; 16],
}

impl Codecs {
    /// In v2 each codec takes the bytes that the one before it gave, whatever their type was.
    pub fn v2(codecs: &[&MetadataV2], dtype: DType, arrangement: Arrangement) -> Result<Self> {
        check_count(codecs.len())?;
        let mut chain = Chain::default();
        for codec in codecs {
            match (Named { name: codec.id(), settings: codec.configuration(), dtype }).step()? {
                Step::Bytes(codec) => chain.0.push(codec),
                Step::Filter(filter) => chain.0.extend(filter.codec),
                Step::BitRound => {}
            }
        }
        Ok(Self { arrangement, chain })
    }

    /// The codecs of the pieces in which a v3 array is read. Those are the chunks inside its shards, if each can be
    /// found in its shard's file and decoded alone. `block` then becomes such a chunk.
    pub fn of_array(codecs: &[MetadataV3], block: &mut Block) -> Result<(Self, Option<Sharding>)> {
        check_count(codecs.len())?;
        match codecs {
            [before @ .., last]
                if last.name() == SHARDING && before.iter().all(|codec| codec.name() == "transpose") =>
            {
                let order = before.iter().try_fold((0..block.shape.len()).collect(), transposed)?;
                let (sharding, codecs) = Sharding::parse(last, order, block)?;
                Ok((codecs, Some(sharding)))
            }
            _ => Ok((Self::v3(codecs, block)?, None)),
        }
    }

    /// The codecs of a block that is decoded whole.
    pub fn v3(codecs: &[MetadataV3], block: &Block) -> Result<Self> {
        check_count(codecs.len())?;
        let none = Map::new();
        let step = |codec: &MetadataV3| {
            let settings = codec.configuration().map_or(&none, |settings| settings);
            Named { name: codec.name(), settings, dtype: block.dtype }.step()
        };
        let is_serialiser = |codec: &MetadataV3| matches!(codec.name(), "bytes" | SHARDING);
        let Some(at) = codecs.iter().position(is_serialiser) else {
            // One that is not supported may stand in its place.
            codecs
                .iter()
                .filter(|codec| codec.name() != "transpose")
                .try_for_each(|codec| step(codec).map(drop))?;
            return Err(disordered());
        };

        let mut order: Shape = (0..block.shape.len()).collect();
        let (mut filters, mut is_rounded) = (Vec::<Filter>::new(), false);
        for codec in &codecs[..at] {
            if codec.name() == "transpose" {
                if order.len() > 1 && filters.iter().any(|filter| !filter.keeps_shape) {
                    return Err(unsupported("\"transpose\" after a filter that flattens the chunk"));
                }
                order = transposed(order, codec)?;
                continue;
            }
            match step(codec)? {
                Step::Bytes(_) => return Err(disordered()),
                // Rounding hands on the bits as integers.
                Step::BitRound => is_rounded = true,
                Step::Filter(filter)
                    if filters.is_empty() && !is_rounded && filter.decoded.dtype != block.dtype =>
                {
                    let (name, dtype) = (codec.name(), filter.decoded.dtype);
                    return Err(unsupported(format_args!(
                        "{name:?} of {dtype} on an array of {}",
                        block.dtype
                    )));
                }
                Step::Filter(filter) => filters.push(filter),
            }
        }
        let mut chain = Chain(filters.iter().filter_map(|filter| filter.codec.clone()).collect());

        let stored = filters.last().map(|filter| filter.stored);
        let is_stored_big = if codecs[at].name() == SHARDING {
            if filters.iter().any(|filter| filter.decoded.dtype == DType::Bool && !filter.keeps_shape) {
                return Err(unsupported("\"sharding_indexed\" after a filter that packs booleans"));
            }
            let mut inner = block.filtered(&order, stored.map_or(block.dtype, |stored| stored.dtype))?;
            let (sharding, codecs) = Sharding::parse(&codecs[at], (0..order.len()).collect(), &mut inner)?;
            chain.0.push(Arc::new(WholeShard::new(sharding, codecs, inner)));
            false
        } else {
            json::settings::<BytesCodecConfigurationV1>(&codecs[at])?.endian == Some(Endianness::Big)
        };
        // zarr-python would swap the bytes when it writes, and not when it reads.
        if stored.is_some_and(|stored| stored.dtype.size() > 1 && stored.big_endian != is_stored_big) {
            bail!(InvalidArgument, "its last filter and its codec \"bytes\" disagree about the byte order");
        }
        for codec in &codecs[at + 1..] {
            if is_serialiser(codec) || codec.name() == "transpose" {
                return Err(disordered());
            }
            let Step::Bytes(codec) = step(codec)? else { return Err(disordered()) };
            chain.0.push(codec);
        }
        let big_endian = filters.first().map_or(is_stored_big, |filter| filter.decoded.big_endian);
        Ok(Self { arrangement: Arrangement { order, big_endian }, chain })
    }
}

impl Block {
    /// The block that transposes and filters have made of this one.
    fn filtered(&self, order: &[usize], dtype: DType) -> Result<Self> {
        let mut fill = self.fill;
        if dtype != self.dtype {
            Scalar::read(self.dtype, &self.fill).write(dtype, &mut fill).map_err(|error| {
                error!(InvalidArgument, "its fill_value does not pass its filters: {error}")
            })?;
        }
        Ok(Self { dtype, shape: order.iter().map(|&axis| self.shape[axis]).collect(), fill })
    }
}

fn check_count(count: usize) -> Result<()> {
    if count > MOST_CODECS {
        bail!(InvalidArgument, "it has {count} codecs, past the limit of {MOST_CODECS}");
    }
    Ok(())
}

fn disordered() -> Error {
    error!(
        InvalidArgument,
        "its codecs are not any transposes and filters, then \"bytes\" or a shard, then the others"
    )
}

/// The axes, from the slowest to the fastest, once `codec` has transposed those in `order`.
fn transposed(order: Shape, codec: &MetadataV3) -> Result<Shape> {
    // zarrs refuses an order of no axes, which zarr-python writes.
    if order.is_empty() {
        return Ok(order);
    }
    let axes = json::settings::<TransposeCodecConfigurationV1>(codec)?.order.0;
    if axes.len() != order.len() {
        bail!(InvalidArgument, "it has {} axes, but is transposed by {}", order.len(), Tuple(&axes));
    }
    Ok(axes.iter().map(|&axis| order[axis]).collect())
}
