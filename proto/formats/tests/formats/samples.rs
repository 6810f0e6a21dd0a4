//! Inputs in every form, with the tensors that they hold. arrow-rs writes the Arrow tables.

use std::sync::Arc;

use arrayd_formats::Format;
use arrayd_tensor::{DType, Kind, Scalar};
use arrow_array::types::{Float32Type, Int8Type, Int16Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, DictionaryArray, FixedSizeListArray, Float32Array, Int8Array, Int16Array,
    LargeListArray, ListArray, RecordBatch,
};
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use arrow_ipc::{self as ipc, CompressionType, MetadataVersion};
use arrow_schema::Field;
use fastrand::Rng;
use flatbuffers::FlatBufferBuilder;

use crate::pieces::{Contents, encode};

pub struct Sample {
    pub name: String,
    pub bytes: Vec<u8>,
    pub expected: Contents,
}

/// Random elements, none of them NaN, whose payload JSON would not keep.
pub fn random(dtype: DType, shape: &[usize], rng: &mut Rng) -> Contents {
    let mut bytes = vec![0; shape.iter().product::<usize>() * dtype.size()];
    rng.fill(&mut bytes);
    match dtype.kind() {
        Kind::Bool => bytes.iter_mut().for_each(|byte| *byte &= 1),
        Kind::Float | Kind::Complex => (bytes.chunks_mut(dtype.real().size()))
            .filter(|number| Scalar::read(dtype.real(), number).parts().0.is_nan())
            .for_each(|number| number.fill(0)),
        _ => {}
    }
    (dtype, shape.to_vec(), bytes)
}

fn int16(shape: &[usize], values: impl IntoIterator<Item = i16>) -> Contents {
    (DType::Int16, shape.to_vec(), values.into_iter().flat_map(i16::to_le_bytes).collect())
}

/// Each form of table, `rows` long.
fn tables(rows: usize) -> Vec<(&'static str, Vec<ArrayRef>, Contents)> {
    let counting = |len: usize| (0..len).map(|at| at as i16);
    let every_third =
        |first| Arc::new(Int16Array::from_iter_values(counting(3 * rows).skip(first).step_by(3)));
    let lists = || (0..rows).map(|row| Some((3 * row..3 * row + 3).map(|at| Some(at as i16))));
    let matrix = int16(&[rows, 3], counting(3 * rows));
    let bits = |first: usize| (0..rows).map(move |row| (2 * row + first).is_multiple_of(3));
    let bools = |first| Arc::new(BooleanArray::from(bits(first).collect::<Vec<_>>()));
    let pairs = (0..2 * rows).map(|at| u8::from(at % 3 == 0)).collect();
    let fixed = FixedSizeListArray::from_iter_primitive::<Int16Type, _, _>(lists(), 3);
    let gappy = || (0..rows).map(|row| (row % 5 != 1).then_some(row as f32 / 2.0));
    let mixed =
        counting(rows).zip(gappy()).flat_map(|(count, half)| [count.into(), half.unwrap_or(f32::NAN)]);
    let labels: DictionaryArray<Int8Type> = (0..rows).map(|row| ["odd", "even"][row % 2]).collect();
    let keys = Int8Array::from_iter((0..rows).map(|row| (row % 5 != 1).then_some((row % 3) as i8)));
    let categories = [0.5, 1.5, 2.5];
    let looked_up = keys.iter().map(|key| key.map_or(f32::NAN, |key| categories[key as usize]));
    let looked_up = looked_up.flat_map(f32::to_le_bytes).collect();
    let dictionary = DictionaryArray::new(keys, Arc::new(Float32Array::from(categories.to_vec())));
    let gappy_pairs = gappy().map(|half| Some([half, Some(1.0)]));
    let gappy_pairs = ListArray::from_iter_primitive::<Float32Type, _, _>(gappy_pairs);
    let field = Field::new_list_field(gappy_pairs.data_type().clone(), true);
    let nested = FixedSizeListArray::new(field.into(), 1, Arc::new(gappy_pairs), None);
    let unnested =
        gappy().flat_map(|half| [half.unwrap_or(f32::NAN), 1.0]).flat_map(f32::to_le_bytes).collect();
    vec![
        ("dictionary", vec![Arc::new(dictionary)], (DType::Float32, vec![rows], looked_up)),
        ("nested", vec![Arc::new(nested)], (DType::Float32, vec![rows, 1, 2], unnested)),
        (
            "pandas",
            vec![
                Arc::new(Int16Array::from_iter_values(counting(rows))),
                Arc::new(labels),
                Arc::new(Float32Array::from_iter(gappy())),
            ],
            (DType::Float32, vec![rows, 2], mixed.flat_map(f32::to_le_bytes).collect()),
        ),
        (
            "plain",
            vec![Arc::new(Int16Array::from_iter_values(counting(rows)))],
            int16(&[rows], counting(rows)),
        ),
        ("columns", vec![every_third(0), every_third(1), every_third(2)], matrix.clone()),
        ("fixed", vec![Arc::new(fixed)], matrix.clone()),
        ("list", vec![Arc::new(ListArray::from_iter_primitive::<Int16Type, _, _>(lists()))], matrix.clone()),
        ("large", vec![Arc::new(LargeListArray::from_iter_primitive::<Int16Type, _, _>(lists()))], matrix),
        ("bools", vec![bools(0), bools(1)], (DType::Bool, vec![rows, 2], pairs)),
    ]
}

/// Every table in three batches, as a stream and as a file, with every codec and either framing.
pub fn arrow_tables(rows: usize) -> Vec<Sample> {
    let compressed = |codec| IpcWriteOptions::default().try_with_compression(Some(codec)).unwrap();
    let options = [
        ("uncompressed", IpcWriteOptions::default()),
        ("unmarked", IpcWriteOptions::try_new(8, true, MetadataVersion::V4).unwrap()),
        ("lz4", compressed(CompressionType::LZ4_FRAME)),
        ("zstd", compressed(CompressionType::ZSTD)),
    ];
    let mut samples = Vec::new();
    for (form, columns, expected) in tables(rows) {
        let named = columns.into_iter().enumerate().map(|(at, column)| (format!("c{at}"), column));
        let mut table = RecordBatch::try_from_iter(named).unwrap();
        if form == "pandas" {
            table
                .schema_metadata_mut()
                .insert("pandas".to_owned(), r#"{"index_columns": ["c1"]}"#.to_owned());
        }
        let batches = [table.slice(0, 3), table.slice(3, 0), table.slice(3, rows - 3)];
        for (variant, options) in &options {
            let schema = table.schema();
            let mut stream =
                StreamWriter::try_new_with_options(Vec::new(), &schema, options.clone()).unwrap();
            let mut file = FileWriter::try_new_with_options(Vec::new(), &schema, options.clone()).unwrap();
            for batch in &batches {
                stream.write(batch).and_then(|()| file.write(batch)).unwrap();
            }
            for (container, bytes) in [("stream", stream.into_inner()), ("file", file.into_inner())] {
                let name = format!("{form} {variant} {container}");
                samples.push(Sample { name, bytes: bytes.unwrap(), expected: expected.clone() });
            }
        }
    }
    samples
}

fn framed(mut builder: FlatBufferBuilder, args: &ipc::MessageArgs, body: &[u8]) -> Vec<u8> {
    let message = ipc::Message::create(&mut builder, args);
    builder.finish(message, None);
    let metadata = builder.finished_data();
    [&[0xFF; 4], &(metadata.len() as u32).to_le_bytes()[..], metadata, body].concat()
}

fn message_args<'a>(header_type: ipc::MessageHeader, body: &[u8]) -> ipc::MessageArgs<'a> {
    let (version, body_len) = (MetadataVersion::V5, body.len() as i64);
    ipc::MessageArgs { version, header_type, bodyLength: body_len, ..Default::default() }
}

/// A Tensor message over the `int16` values 0 to 5, whatever `shape` and `strides` claim.
pub fn tensor_message(shape: &[i64], strides: &[i64]) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let axis = |&size| ipc::TensorDim::create(&mut builder, &ipc::TensorDimArgs { size, name: None });
    let axes: Vec<_> = shape.iter().map(axis).collect();
    let int = ipc::Int::create(&mut builder, &ipc::IntArgs { bitWidth: 16, is_signed: true });
    let args = ipc::TensorArgs {
        type_type: ipc::Type::Int,
        type_: Some(int.as_union_value()),
        shape: Some(builder.create_vector(&axes)),
        strides: Some(builder.create_vector(strides)),
        data: Some(&ipc::Buffer::new(0, 12)),
    };
    let header = Some(ipc::Tensor::create(&mut builder, &args).as_union_value());
    let body = int16(&[6], 0..6).2;
    framed(builder, &ipc::MessageArgs { header, ..message_args(ipc::MessageHeader::Tensor, &body) }, &body)
}

/// A stream of one batch of lists of `int16`, with whatever offsets, values and places it is given.
pub fn list_stream(offsets: &[i32], values: &[i16], values_at: i64) -> Vec<u8> {
    let lists = ListArray::from_iter_primitive::<Int16Type, _, _>([Some([Some(0)])]);
    let schema = RecordBatch::try_from_iter([("x", Arc::new(lists) as ArrayRef)]).unwrap().schema();
    let schema = StreamWriter::try_new(Vec::new(), &schema).unwrap().get_ref().clone();

    let (rows, count) = (offsets.len() as i64 - 1, values.len() as i64);
    let mut body: Vec<u8> = offsets.iter().flat_map(|offset| offset.to_le_bytes()).collect();
    body.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    let places = [(0, 0), (0, 4 * (rows + 1)), (0, 0), (values_at, 2 * count)];
    let mut builder = FlatBufferBuilder::new();
    let args = ipc::RecordBatchArgs {
        length: rows,
        nodes: Some(builder.create_vector(&[rows, count].map(|len| ipc::FieldNode::new(len, 0)))),
        buffers: Some(builder.create_vector(&places.map(|(at, len)| ipc::Buffer::new(at, len)))),
        ..Default::default()
    };
    let header = Some(ipc::RecordBatch::create(&mut builder, &args).as_union_value());
    let args = ipc::MessageArgs { header, ..message_args(ipc::MessageHeader::RecordBatch, &body) };
    [schema, framed(builder, &args, &body)].concat()
}

/// Small inputs of every form.
pub fn all() -> Vec<Sample> {
    let mut samples = arrow_tables(40);
    let mut add = |name: &str, bytes, expected| samples.push(Sample { name: name.into(), bytes, expected });
    let mut rng = Rng::with_seed(1);
    for dtype in [DType::Bool, DType::UInt64, DType::Float16, DType::Complex64] {
        let tensor = random(dtype, &[3, 2, 2], &mut rng);
        for (format, flat) in
            [(Format::Json, false), (Format::Npy, false), (Format::Arrow, false), (Format::Arrow, true)]
        {
            add(&format!("own {format} {dtype} {flat}"), encode(format, flat, &tensor, || 5), tensor.clone());
        }
    }
    let transposed = int16(&[2, 3], [0, 2, 4, 1, 3, 5]);
    add("tensor message", tensor_message(&[2, 3], &[2, 4]), transposed.clone());
    add("unrebased offsets", list_stream(&[1, 3, 5], &[9, 0, 1, 2, 3, 9], 12), int16(&[2, 2], 0..4));
    let header = b"{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L)}\n";
    let elements: Vec<u8> = (0..6i16).flat_map(i16::to_be_bytes).collect();
    let npy = [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header, &elements].concat();
    add("big-endian npy", npy, transposed.clone());
    let json = br#"{"data": [0, "2", 4.0, true, {"float": 3}, 5e0], "shape": [2, 3], "dtype": "int16"}"#;
    add("flat json", json.to_vec(), transposed);
    samples
}
