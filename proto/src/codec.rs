//! The codec of the generated services: prost's, with bounded decoding and arrayd's own errors.

use std::marker::PhantomData;

use arrayd_request::MAX_ARG_DEPTH;
use arrayd_tensor::{Result, error};
use prost::Message;
use prost::bytes::{Buf, Bytes};
use tonic::Status;
use tonic::codec::{self, DecodeBuf};
use tonic_prost::ProstEncoder;

use crate::to_status;

/// The most fields in a message, nested ones included. An empty step is two bytes on the wire and
/// a hundred in memory, so a limit on a message's size alone would not bound its decoded size.
const MAX_FIELDS: usize = 1 << 21;

/// Writes messages of type `T` and reads messages of type `U`.
#[derive(Default)]
pub(crate) struct Codec<T, U>(PhantomData<(T, U)>);

impl<T: Message + 'static, U: Message + Default + 'static> codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self {
        Self(PhantomData)
    }
}

impl<T, U: Message + Default> codec::Decoder for Codec<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        decode(bytes.copy_to_bytes(bytes.remaining()), MAX_FIELDS).map(Some).map_err(to_status)
    }
}

/// Decodes a message, unless it has more than `max_fields` fields, nested ones included.
pub fn decode<U: Message + Default>(bytes: Bytes, max_fields: usize) -> Result<U> {
    // A field is read in two moves: its tag, then its length or value.
    let mut metered = Metered { bytes, moves_left: 2 * max_fields + 1 };
    let decoded = U::decode(&mut metered);
    if metered.moves_left == 0 {
        return Err(error!(
            TooLarge,
            "a message is past the limit of {max_fields} fields; send data as tensors"
        ));
    }
    decoded.map_err(|cause| match cause.to_string() {
        // prost has no other way to tell this error from the rest.
        cause if cause.ends_with("recursion limit reached") => {
            error!(TooLarge, "an argument is nested past the limit of {MAX_ARG_DEPTH} deep")
        }
        cause => error!(InvalidArgument, "{cause}"),
    })
}

/// Bytes that turn unreadable after so many moves. A `Buf` cannot fail, so this is the one way to
/// stop prost midway: no tag or length is made of `0xFF` bytes alone.
struct Metered {
    bytes: Bytes,
    moves_left: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        if self.moves_left > 0 { &self.bytes } else { &[0xFF; 16][..self.bytes.len().min(16)] }
    }

    fn advance(&mut self, count: usize) {
        self.moves_left = self.moves_left.saturating_sub(1);
        self.bytes.advance(count);
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        self.bytes.split_to(len)
    }
}

#[cfg(test)]
mod tests {
    use arrayd_tensor::Code;

    use super::*;
    use crate::v1;

    #[test]
    fn decoding_stops_at_the_limit_on_fields() {
        let empty_items = |count| decode::<v1::List>([0x0A, 0].repeat(count).into(), MAX_FIELDS);
        assert_eq!(empty_items(MAX_FIELDS).unwrap().items.len(), MAX_FIELDS);
        assert_eq!(empty_items(MAX_FIELDS + 1).unwrap_err().code(), Code::TooLarge);
    }
}
