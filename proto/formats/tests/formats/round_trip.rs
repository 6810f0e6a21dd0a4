//! Good input gives the same tensor, and a tensor the same output, wherever they are cut.

use arrayd_formats::{Format, Header, arrays};
use arrayd_memory::Memory;
use arrayd_tensor::{DType, Scalar};
use arrow_array::RecordBatch;
use arrow_ipc::MetadataVersion;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use fastrand::Rng;

use crate::pieces::{contents, decode, decode_whole, encode};
use crate::samples::{self, Sample, random};

#[test]
fn every_form_is_read_wherever_it_is_cut() {
    for Sample { name, bytes, expected } in samples::all() {
        for piece in [1, 2, 3, 7, 64, usize::MAX] {
            let tensor = decode(&bytes, &Memory::unlimited(), || piece);
            assert_eq!(tensor.as_ref().map(contents), Ok(expected.clone()), "{name} in pieces of {piece}");
        }
    }
}

#[test]
fn what_is_written_reads_back_and_does_not_depend_on_the_chunks() {
    let mut rng = Rng::with_seed(2);
    let shapes: [&[usize]; 9] = [&[], &[0], &[1], &[19], &[0, 3], &[2, 0], &[2, 0, 3], &[3, 5, 2], &[1; 32]];
    for (&dtype, shape) in DType::ALL.iter().flat_map(|dtype| shapes.map(|shape| (dtype, shape))) {
        let tensor = random(dtype, shape, &mut rng);
        let forms =
            [(Format::Json, false), (Format::Npy, false), (Format::Arrow, false), (Format::Arrow, true)];
        for (format, flat) in
            forms.into_iter().filter(|form| (form.0, dtype) != (Format::Npy, DType::BFloat16))
        {
            let whole = encode(format, flat, &tensor, || usize::MAX);
            assert_eq!(encode(format, flat, &tensor, || rng.usize(0..12)), whole);
            assert_eq!(decode_whole(&whole).as_ref().map(contents), Ok(tensor.clone()), "{format} {flat}");
        }
    }
}

#[test]
fn batches_hold_about_a_mebibyte_and_at_least_one_row() {
    let mut rng = Rng::with_seed(3);
    for (dtype, shape, expected) in [
        (DType::Int8, [2500, 1001], vec![1047, 1047, 406]),
        (DType::Int64, [2, 200_000], vec![1, 1]),
        (DType::Bool, [3, 4_000_001], vec![2, 1]),
        (DType::Int8, [1 << 40, 0], vec![1 << 40]),
    ] {
        let tensor = random(dtype, &shape, &mut rng);
        let stream = encode(Format::Arrow, false, &tensor, || rng.usize(1..100_000));
        let batches = StreamReader::try_new(&stream[..], None).unwrap();
        assert_eq!(batches.map(|batch| batch.unwrap().num_rows()).collect::<Vec<_>>(), expected);
        assert!(contents(&decode_whole(&stream).unwrap()) == tensor, "{dtype}");
    }
}

#[test]
fn arrow_ipc_reads_what_is_written_and_writes_what_is_read() {
    let mut rng = Rng::with_seed(6);
    for &dtype in DType::ALL {
        for shape in [&[][..], &[19], &[2, 0], &[3, 5, 2]] {
            let tensor = random(dtype, shape, &mut rng);
            let header = Header { name: "x".into(), dtype, shape: shape.into() };
            let (field, column) = arrays::to_column(&header, tensor.2.clone().into()).unwrap();
            let batch =
                RecordBatch::try_new(arrow_schema::Schema::new(vec![field]).into(), vec![column]).unwrap();
            let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5).unwrap();
            let mut writer =
                StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
            writer.write(&batch).unwrap();
            assert_eq!(contents(&decode_whole(&writer.into_inner().unwrap()).unwrap()), tensor);

            let ours = encode(Format::Arrow, false, &tensor, || 3);
            let read: Vec<_> = StreamReader::try_new(&ours[..], None).unwrap().map(Result::unwrap).collect();
            assert_eq!(read, [batch], "{dtype} {shape:?}");
        }
    }
}

#[test]
fn every_16_bit_float_reads_back_from_json() {
    for dtype in [DType::Float16, DType::BFloat16] {
        let is_number = |bytes: &[u8; 2]| !Scalar::read(dtype, bytes).parts().0.is_nan();
        let bytes: Vec<u8> = (0..=u16::MAX).map(u16::to_le_bytes).filter(is_number).flatten().collect();
        let tensor = (dtype, vec![bytes.len() / 2], bytes);
        let text = encode(Format::Json, false, &tensor, || usize::MAX);
        assert!(contents(&decode_whole(&text).unwrap()) == tensor, "{dtype}");
    }
}
