//! Writes the schema message of a tensor's column.

use arrayd_tensor::{DType, Kind};
use arrow_ipc as ipc;
use arrow_ipc::{
    Field, FieldArgs, KeyValue, KeyValueArgs, MessageHeader, Precision, Schema, SchemaArgs, Type,
};
use bytes::Bytes;
use flatbuffers::{FlatBufferBuilder, WIPOffset};

use super::message::write_message;
use super::{DTYPE_KEY, EXTENSION_KEY, EXTENSION_METADATA_KEY, SHAPE_KEY, TENSOR_EXTENSION};
use crate::Header;
use crate::json::shape_text;

/// The schema of a column of `levels` of fixed-size lists, of which the first is a tensor if
/// `is_tensor`, and the last is the parts of a value if the dtype is complex.
pub fn write_schema(
    builder: &mut FlatBufferBuilder,
    header: &Header,
    levels: &[usize],
    is_tensor: bool,
) -> Bytes {
    let shape = shape_text(&header.shape);
    let parameters = is_tensor.then(|| format!("{{\"shape\":{}}}", shape_text(&header.shape[1..])));
    let mut metadata = vec![(SHAPE_KEY, &*shape), (DTYPE_KEY, header.dtype.name())];
    if let Some(parameters) = &parameters {
        metadata.extend([(EXTENSION_KEY, TENSOR_EXTENSION), (EXTENSION_METADATA_KEY, parameters)]);
    }
    let column = write_field(builder, &header.name, levels, header.dtype.real(), &metadata);
    let fields = Some(builder.create_vector(&[column]));
    let schema = Schema::create(builder, &SchemaArgs { fields, ..Default::default() });
    write_message(builder, MessageHeader::Schema, schema.as_union_value(), 0)
}

fn write_field<'a>(
    builder: &mut FlatBufferBuilder<'a>,
    name: &str,
    levels: &[usize],
    stored: DType,
    metadata: &[(&str, &str)],
) -> WIPOffset<Field<'a>> {
    let child = levels.split_first().map(|(_, inner)| write_field(builder, "item", inner, stored, &[]));
    let (type_type, type_) = match (levels.first(), stored.kind()) {
        (Some(&len), _) => {
            let args = ipc::FixedSizeListArgs { listSize: len as i32 };
            (Type::FixedSizeList, ipc::FixedSizeList::create(builder, &args).as_union_value())
        }
        (_, Kind::Bool) => (Type::Bool, ipc::Bool::create(builder, &ipc::BoolArgs {}).as_union_value()),
        (_, kind @ (Kind::Signed | Kind::Unsigned)) => {
            let args = ipc::IntArgs { bitWidth: 8 * stored.size() as i32, is_signed: kind == Kind::Signed };
            (Type::Int, ipc::Int::create(builder, &args).as_union_value())
        }
        _ if stored == DType::BFloat16 => {
            let args = ipc::FixedSizeBinaryArgs { byteWidth: 2 };
            (Type::FixedSizeBinary, ipc::FixedSizeBinary::create(builder, &args).as_union_value())
        }
        _ => {
            let precision = match stored {
                DType::Float16 => Precision::HALF,
                DType::Float32 => Precision::SINGLE,
                _ => Precision::DOUBLE,
            };
            let args = ipc::FloatingPointArgs { precision };
            (Type::FloatingPoint, ipc::FloatingPoint::create(builder, &args).as_union_value())
        }
    };
    let pairs: Vec<_> = (metadata.iter())
        .map(|(key, value)| {
            let (key, value) = (Some(builder.create_string(key)), Some(builder.create_string(value)));
            KeyValue::create(builder, &KeyValueArgs { key, value })
        })
        .collect();
    let args = FieldArgs {
        name: Some(builder.create_string(name)),
        // No value is null, but the tensor extension's type is defined over nullable items.
        nullable: true,
        type_type,
        type_: Some(type_),
        dictionary: None,
        children: Some(builder.create_vector(child.as_slice())),
        custom_metadata: (!pairs.is_empty()).then(|| builder.create_vector(&pairs)),
    };
    Field::create(builder, &args)
}
