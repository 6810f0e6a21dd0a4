//! The Arrow column that carries a tensor: its field, and the Arrow type of each dtype.

use arrayd_tensor::{DType, Kind};
use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, Metadata};

use super::times::time_type;
use crate::Header;
use crate::json::shape_text;

pub const SHAPE_KEY: &str = "arrayd:shape";
pub const DTYPE_KEY: &str = "arrayd:dtype";
pub const TENSOR_EXTENSION: &str = "arrow.fixed_shape_tensor";

/// A row of this size would overflow the 32-bit length of a fixed-size list of bytes.
const MAX_ROW: usize = 2 << 30;

/// A row of times must be far smaller, since the writer holds all of it in memory.
const MAX_ROW_OF_TIMES: usize = 8 << 20;

/// The Arrow type of the values of `dtype`, or of their parts if they are complex.
pub fn value_type(dtype: DType) -> DataType {
    match dtype {
        DType::Bool => DataType::Boolean,
        DType::Int8 => DataType::Int8,
        DType::Int16 => DataType::Int16,
        DType::Int32 => DataType::Int32,
        DType::Datetime(_) | DType::Timedelta(_) => time_type(dtype),
        DType::Int64 => DataType::Int64,
        DType::UInt8 => DataType::UInt8,
        DType::UInt16 => DataType::UInt16,
        DType::UInt32 => DataType::UInt32,
        DType::UInt64 => DataType::UInt64,
        DType::Float16 => DataType::Float16,
        DType::BFloat16 => DataType::FixedSizeBinary(2),
        DType::Float32 | DType::Complex64 => DataType::Float32,
        DType::Float64 | DType::Complex128 => DataType::Float64,
    }
}

/// The column that carries a tensor.
pub struct TensorColumn {
    pub field: Field,
    pub rows: usize,
    /// The lengths of the fixed-size lists in a row, outermost first. For `complex64` of shape
    /// `(5, 3, 4)` they are 12 and 2.
    pub lists: Vec<usize>,
}

impl TensorColumn {
    /// `flat` asks for a plain column of elements at any rank.
    pub fn of(header: &Header, flat: bool) -> Self {
        let Header { name, dtype, shape } = header;
        let mut metadata = Metadata::from([(SHAPE_KEY, shape_text(shape))]).with(DTYPE_KEY, dtype.name());
        let mut rows = shape.iter().product();
        let mut lists = Vec::new();
        let row_len: usize = shape.iter().skip(1).product();
        let max_row = if dtype.is_time() { MAX_ROW_OF_TIMES } else { MAX_ROW };
        if shape.len() >= 2 && !flat && row_len * dtype.size() < max_row {
            metadata.insert(EXTENSION_TYPE_NAME_KEY, TENSOR_EXTENSION);
            metadata
                .insert(EXTENSION_TYPE_METADATA_KEY, format!("{{\"shape\":{}}}", shape_text(&shape[1..])));
            rows = shape[0];
            lists.push(row_len);
        }
        lists.extend((dtype.kind() == Kind::Complex).then_some(2));
        // No value is null, but the tensor extension's type is defined over nullable items.
        let wrap = |items, &len: &usize| DataType::new_fixed_size_list(items, len as i32, true);
        let data_type = lists.iter().rfold(value_type(*dtype), wrap);
        Self { field: Field::new(name, data_type, true).with_metadata(metadata), rows, lists }
    }
}
