//! What decoding and encoding cost in memory.

use std::sync::Arc;

use arrayd_formats::{Decoder, Encoder, Format, Header};
use arrayd_memory::Memory;
use arrayd_tensor::{Code, DType};
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use fastrand::Rng;

use crate::pieces::{contents, decode, encode};
use crate::samples::{Sample, arrow_tables, random};

const MIB: usize = 1 << 20;

#[test]
fn an_upload_needs_little_more_than_its_tensor() {
    let mut rng = Rng::with_seed(5);
    for shape in [[1, 8 * MIB], [8 * MIB, 1]] {
        let tensor = random(DType::UInt8, &shape, &mut rng);
        for format in [Format::Npy, Format::Arrow] {
            let bytes = encode(format, false, &tensor, || usize::MAX);
            let read = decode(&bytes, &Memory::new(8 * MIB + MIB / 8), || 60_001).unwrap();
            assert!(read.is_compact() && contents(&read) == tensor, "{format}");
        }
    }
}

#[test]
fn what_arrow_ipc_inflates_is_charged() {
    let flags: ArrayRef = Arc::new(BooleanArray::from(vec![true; 8 * MIB]));
    let batch = RecordBatch::try_from_iter([("x", flags)]).unwrap();
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD)).unwrap();
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    let stream = writer.into_inner().unwrap();
    // The tensor takes 8 MiB, and its bits 1 MiB.
    let within =
        |limit| decode(&stream, &Memory::new(limit), || usize::MAX).map(drop).map_err(|error| error.code());
    assert_eq!((within(8 * MIB + MIB / 2), within(9 * MIB + MIB / 2)), (Err(Code::TooLarge), Ok(())));
}

#[test]
fn a_schema_is_charged_before_it_is_converted() {
    let labels: Vec<_> = (0..5000).map(|_| Field::new("", DataType::Null, true)).collect();
    let fields = vec![Field::new("x", DataType::Int8, true), Field::new_struct("i", labels, true)];
    let schema = Schema::new(fields).with_metadata([("pandas", r#"{"index_columns": ["i"]}"#)]);
    let stream = StreamWriter::try_new(Vec::new(), &schema).unwrap().into_inner().unwrap();
    let within =
        |limit| decode(&stream, &Memory::new(limit), || usize::MAX).map(drop).map_err(|error| error.code());
    assert_eq!((within(5000 * size_of::<Field>()), within(4 * MIB)), (Err(Code::TooLarge), Ok(())));
}

#[test]
fn json_needs_its_text_and_its_tensor() {
    let text = format!("[{}1]", "0,".repeat(MIB / 4 - 1));
    let tensor = decode(text.as_bytes(), &Memory::new(3 * MIB), || 60_001).unwrap();
    assert_eq!((tensor.dtype(), tensor.shape()), (DType::Int64, &[MIB / 4][..]));
}

#[test]
fn input_that_could_never_fit_is_too_large_whatever_else_is_held() {
    let memory = Memory::new(MIB);
    let _stored = memory.charge(MIB / 8).unwrap();
    let stream =
        encode(Format::Arrow, false, &(DType::UInt8, vec![2 * MIB], vec![0; 2 * MIB]), || usize::MAX);
    let text = format!("[{}1]", "0,".repeat(MIB / 9));
    let columns = arrow_tables(90_000).into_iter().find(|table| table.name == "columns uncompressed file");
    for bytes in [stream, text.into_bytes(), columns.unwrap().bytes] {
        let mut decoder = Decoder::new(&memory, Some(bytes.len()));
        let error = decoder.push(&bytes).and_then(|()| decoder.finish()).unwrap_err();
        assert_eq!(error.code(), Code::TooLarge, "{error}");
    }
}

#[test]
fn room_that_a_hint_set_aside_is_given_back() {
    let memory = Memory::new(8 * MIB);
    for Sample { name, bytes, .. } in arrow_tables(10) {
        for size_hint in [4 * MIB, usize::MAX] {
            let mut decoder = Decoder::new(&memory, Some(size_hint));
            decoder.push(&bytes).unwrap();
            let tensor = decoder.finish().unwrap();
            assert!(tensor.is_compact() && memory.used() < 64 << 10, "{name}");
        }
    }
}

#[test]
fn no_stale_byte_of_a_pooled_block_reaches_a_tensor() {
    let memory = Memory::new(64 * MIB);
    for Sample { name, bytes, expected } in arrow_tables(40_000) {
        let mut blocks: Vec<_> = (1..12).map(|len| memory.alloc(len << 16).unwrap()).collect();
        blocks.iter_mut().for_each(|block| block.fill(0xAA));
        drop(blocks);
        assert!(contents(&decode(&bytes, &memory, || 9_999).unwrap()) == expected, "{name}");
    }
}

#[test]
fn chunks_pass_through_binary_formats_without_a_copy() {
    let chunk = Bytes::from(vec![7; 4096]);
    // One row of 1 GiB, which a budget of nothing could not buffer.
    let header = Header { name: "x".into(), dtype: DType::Float32, shape: [1, 1 << 28][..].into() };
    for format in [Format::Raw, Format::Npy, Format::Arrow] {
        let mut out = Vec::new();
        Encoder::new(format, &header, false, &Memory::new(0)).unwrap().push(chunk.clone(), &mut out).unwrap();
        assert_eq!(out.last().unwrap().as_ptr_range(), chunk.as_ptr_range(), "{format}");
    }
}

#[test]
fn json_that_cannot_fit_its_limit_is_refused_before_it_is_written() {
    for shape in [&[1 << 27][..], &[1 << 40, 0], &[1 << 23, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]] {
        let header = Header { name: "x".into(), dtype: DType::UInt8, shape: shape.into() };
        let refusal = Encoder::new(Format::Json, &header, false, &Memory::unlimited()).err();
        assert_eq!(refusal.map(|error| error.code()), Some(Code::TooLarge), "{shape:?}");
    }
}

#[test]
fn raw_booleans_become_zero_or_one() {
    let mut decoder = Decoder::raw(DType::Bool, &[4], &Memory::unlimited()).unwrap();
    [[0, 255], [2, 1]].iter().try_for_each(|piece| decoder.push(piece)).unwrap();
    assert_eq!(decoder.finish().unwrap().buffer()[..], [0, 1, 1, 1]);
}
