//! The protocol's names for dtypes.

use arrayd_tensor::{DType, Result, bail};

const NAMES: [(&str, DType); 13] = [
    ("BOOL", DType::Bool),
    ("UINT8", DType::UInt8),
    ("UINT16", DType::UInt16),
    ("UINT32", DType::UInt32),
    ("UINT64", DType::UInt64),
    ("INT8", DType::Int8),
    ("INT16", DType::Int16),
    ("INT32", DType::Int32),
    ("INT64", DType::Int64),
    ("FP16", DType::Float16),
    ("FP32", DType::Float32),
    ("FP64", DType::Float64),
    ("BF16", DType::BFloat16),
];

/// What stands for a dtype that the protocol lacks, or that is not known before a call.
pub const INVALID: &str = "INVALID";

/// The name of `dtype`. Complex numbers and times have none.
pub fn datatype(dtype: DType) -> Option<&'static str> {
    NAMES.into_iter().find(|&(_, named)| named == dtype).map(|(name, _)| name)
}

/// The dtype that `datatype` names.
pub fn dtype(datatype: &str) -> Result<DType> {
    match NAMES.into_iter().find(|&(name, _)| name == datatype) {
        Some((_, dtype)) => Ok(dtype),
        None if datatype == "BYTES" => bail!(UnsupportedDtype, "BYTES is not supported: arrays hold numbers"),
        None => {
            let names = NAMES.map(|(name, _)| name).join(", ");
            bail!(InvalidArgument, "unknown datatype {datatype:?}; there are {names}")
        }
    }
}
