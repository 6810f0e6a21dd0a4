//! Any body of a call is refused or read as prost reads its messages, the same wherever it is cut.
//!
//! The reader is a module of the server's binary, so it is compiled here with stand-ins for what it imports.

#![no_main]

extern crate self as arrayd_proto;

#[allow(dead_code)]
#[path = "../../../server/src/flight/reader.rs"]
mod reader;

use arrayd_memory::Memory;
use arrayd_tensor::{Code, Result, error};
use bytes::Bytes;
use futures_util::FutureExt;
use prost::Message;

use crate::incoming::Incoming;
use crate::reader::Reader;

mod incoming {
    use arrayd_tensor::Result;
    use bytes::Bytes;

    /// A body that has all arrived, and is given out in pieces.
    pub struct Incoming {
        pub rest: Bytes,
        pub piece_len: usize,
    }

    impl Incoming {
        pub async fn next(&mut self) -> Result<Option<Bytes>> {
            Ok((!self.rest.is_empty()).then(|| self.rest.split_to(self.piece_len.min(self.rest.len()))))
        }
    }
}

fn decode<M: Message + Default>(bytes: Bytes, _max_fields: usize) -> Result<M> {
    M::decode(bytes).map_err(|cause| error!(InvalidArgument, "{cause}"))
}

#[derive(PartialEq, Message)]
struct FlightData {
    #[prost(bytes = "vec", tag = "1")]
    descriptor: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    header: Vec<u8>,
    #[prost(bytes = "vec", tag = "1000")]
    body: Vec<u8>,
}

async fn messages(mut reader: Reader) -> Result<Vec<FlightData>> {
    let mut messages = Vec::new();
    while reader.open().await? {
        let mut message = FlightData::default();
        while let Some((number, len)) = reader.field().await? {
            match number {
                1 => message.descriptor = reader.gather(len).await?.to_vec(),
                2 => message.header = reader.gather(len).await?.to_vec(),
                1000 => {
                    message.body.clear();
                    while message.body.len() < len {
                        let piece = reader.piece(len - message.body.len()).await?;
                        message.body.extend_from_slice(&piece);
                    }
                }
                _ => reader.skip(len).await?,
            }
        }
        messages.push(message);
    }
    Ok(messages)
}

fn finish<T>(work: impl Future<Output = Result<T>>) -> Option<T> {
    let result = work.now_or_never().expect("nothing is waited for");
    result.inspect_err(|error| assert_ne!(error.code(), Code::Internal, "{error}")).ok()
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let memory = Memory::new(4 << 20);
    let reader = |piece_len| Reader::new(Incoming { rest: Bytes::copy_from_slice(body), piece_len }, &memory);
    let whole = finish(messages(reader(usize::MAX)));
    assert_eq!(whole, finish(messages(reader(1 + body.len() % 61))));

    let mut rest = body;
    for message in whole.iter().flatten() {
        let len = u32::from_be_bytes(rest[1..5].try_into().unwrap()) as usize;
        let encoded = rest.split_off(..5 + len).unwrap();
        if let Ok(expected) = FlightData::decode(&encoded[5..]) {
            assert_eq!(*message, expected);
        }
    }
    assert!(whole.is_none() || rest.is_empty());

    finish(reader(7).only::<FlightData>());
    assert_eq!(memory.used(), 0);
});
