//! The inference protocol's typed contents, which stay in their wire form until a tensor is made of them.
//!
//! Decoded into vectors, a byte on the wire could take sixteen of memory, and none of it would be charged.

use arrayd_tensor::{Allocator, DType, Result, Scalar, Tensor, Tuple, bail, byte_size, error};
use prost::bytes::{Buf, BufMut, Bytes};
use prost::encoding::{self, DecodeContext, WireType, decode_varint, encode_varint};
use prost::{DecodeError, Message};

/// The fields of the message, from the tag 1.
const FIELDS: [&str; 8] = ["bool", "int", "int64", "uint", "uint64", "fp32", "fp64", "bytes"];

/// An `inference.InferTensorContents`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// Each run of packed elements, with the tag of its field.
    runs: Vec<(u32, Bytes)>,
}

impl Contents {
    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The tensor that it holds.
    pub fn to_tensor(&self, dtype: DType, shape: &[usize], memory: &Allocator) -> Result<Tensor> {
        let len = byte_size(dtype, shape)?;
        let (tag, count) = (tag_of(dtype), len / dtype.size());
        let field = |tag: u32| FIELDS[tag as usize - 1];
        match (tag, self.runs.iter().find(|run| Some(run.0) != tag)) {
            (None, _) if count > 0 || !self.is_empty() => {
                bail!(InvalidArgument, "{dtype} has no typed contents; send it in raw_input_contents")
            }
            (Some(tag), Some(&(found, _))) => {
                let (tag, found) = (field(tag), field(found));
                bail!(InvalidArgument, "{dtype} goes in {tag}_contents, not in {found}_contents")
            }
            _ => {}
        }
        let is_float = matches!(dtype, DType::Float32 | DType::Float64);
        let count_run = |(_, run): &(u32, Bytes)| match is_float {
            true if run.len() % dtype.size() == 0 => Ok(run.len() / dtype.size()),
            // A varint ends with its only byte below 128.
            false if run.last() < Some(&0x80) => Ok(run.iter().filter(|&&byte| byte < 0x80).count()),
            _ => Err(error!(InvalidArgument, "the contents end in the middle of an element")),
        };
        let found = self.runs.iter().map(count_run).sum::<Result<usize>>()?;
        if found != count {
            bail!(
                InvalidArgument,
                "shape {} has {count} elements, but the contents have {found}",
                Tuple(shape)
            );
        }

        let mut buffer = memory.alloc(len)?;
        let mut rest = &mut buffer[..];
        for (tag, run) in &self.runs {
            if is_float {
                rest.put_slice(run);
                continue;
            }
            let mut run = &run[..];
            while !run.is_empty() {
                let bits = decode_varint(&mut run).map_err(|cause| error!(InvalidArgument, "{cause}"))?;
                let value = match field(*tag) {
                    "int" => i128::from(bits as i32),
                    "int64" => i128::from(bits as i64),
                    _ => i128::from(bits),
                };
                Scalar::Int(value).write(dtype, rest)?;
                rest = &mut rest[dtype.size()..];
            }
        }
        Tensor::dense(dtype, shape, buffer.freeze())
    }
}

fn tag_of(dtype: DType) -> Option<u32> {
    Some(match dtype {
        DType::Bool => 1,
        DType::Int8 | DType::Int16 | DType::Int32 => 2,
        DType::Int64 => 3,
        DType::UInt8 | DType::UInt16 | DType::UInt32 => 4,
        DType::UInt64 => 5,
        DType::Float32 => 6,
        DType::Float64 => 7,
        _ => return None,
    })
}

impl Message for Contents {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.runs.iter().for_each(|(tag, run)| encoding::bytes::encode(*tag, run, buffer));
    }

    /// An element that is not packed becomes a run of one.
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut run = Bytes::new();
        match (tag, wire_type) {
            (1..=5, WireType::Varint) => {
                let mut varint = Vec::new();
                encode_varint(decode_varint(buffer)?, &mut varint);
                run = varint.into();
            }
            (6, WireType::ThirtyTwoBit) if buffer.remaining() >= 4 => run = buffer.copy_to_bytes(4),
            (7, WireType::SixtyFourBit) if buffer.remaining() >= 8 => run = buffer.copy_to_bytes(8),
            (1..=8, _) => encoding::bytes::merge(wire_type, &mut run, buffer, context)?,
            _ => encoding::skip_field(wire_type, tag, buffer, context)?,
        }
        if !run.is_empty() {
            self.runs.push((tag, run));
        }
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        self.runs.iter().map(|(tag, run)| encoding::bytes::encoded_len(*tag, run)).sum()
    }

    fn clear(&mut self) {
        self.runs.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_and_single_elements_join_in_order() {
        // int_contents: the packed run [1, 300], then -2 by itself.
        let wire = [&[0x12, 3, 1, 0xAC, 2, 0x10, 0xFE][..], &[0xFF; 8], &[1]].concat();
        let contents = Contents::decode(&wire[..]).unwrap();
        let tensor = contents.to_tensor(DType::Int16, &[3], &Allocator::heap()).unwrap();
        assert_eq!(tensor.scalars().collect::<Vec<_>>(), [1, 300, -2].map(Scalar::Int));
        assert!(contents.to_tensor(DType::Int8, &[3], &Allocator::heap()).is_err());
    }
}
