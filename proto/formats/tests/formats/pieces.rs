//! Feeds decoders and encoders in pieces.

use arrayd_formats::{Decoder, Encoder, Format, Header};
use arrayd_memory::Memory;
use arrayd_tensor::{DType, Result, Tensor};
use bytes::Bytes;

/// A tensor's dtype, shape and elements in C order.
pub type Contents = (DType, Vec<usize>, Vec<u8>);

pub fn contents(tensor: &Tensor) -> Contents {
    let bytes = match tensor.dense_bytes() {
        Some(bytes) => bytes.to_vec(),
        None => tensor.elements().flatten().copied().collect(),
    };
    (tensor.dtype(), tensor.shape().to_vec(), bytes)
}

/// Decodes `bytes` in pieces whose lengths `cut` gives.
pub fn decode(mut bytes: &[u8], memory: &Memory, mut cut: impl FnMut() -> usize) -> Result<Tensor> {
    let mut decoder = Decoder::new(memory, None);
    while !bytes.is_empty() {
        let (piece, rest) = bytes.split_at(cut().min(bytes.len()));
        decoder.push(piece)?;
        bytes = rest;
    }
    decoder.finish()
}

pub fn decode_whole(bytes: &[u8]) -> Result<Tensor> {
    decode(bytes, &Memory::unlimited(), || usize::MAX)
}

/// Encodes a tensor from chunks whose numbers of elements `cut` gives, checking the promised length.
pub fn encode(format: Format, flat: bool, tensor: &Contents, mut cut: impl FnMut() -> usize) -> Vec<u8> {
    let (dtype, shape, bytes) = tensor;
    let header = Header { name: "x".into(), dtype: *dtype, shape: shape[..].into() };
    let mut encoder = Encoder::new(format, &header, flat, &Memory::unlimited()).unwrap();
    let (promised, mut rest, mut out) = (encoder.encoded_len(), Bytes::from(bytes.clone()), Vec::new());
    while !rest.is_empty() {
        let len = cut().saturating_mul(dtype.size()).min(rest.len());
        encoder.push(rest.split_to(len), &mut out).unwrap();
    }
    encoder.finish(&mut out).unwrap();
    assert!(out.iter().all(|piece| !piece.is_empty()));
    let encoded = out.concat();
    assert_eq!(promised, (format != Format::Json).then_some(encoded.len() as u64));
    encoded
}
