//! The errors that codecs give.

use std::fmt::Display;

use arrayd_tensor::{Error, error};

pub fn unsupported(codec: impl Display) -> Error {
    error!(
        InvalidArgument,
        "the codec {codec} is not supported; bytes, transpose, zstd, gzip, zlib, blosc and crc32c are, in shards or not"
    )
}

pub fn damaged(fault: impl Display) -> Error {
    error!(Unavailable, "it is damaged: {fault}")
}

pub fn too_long(len: usize) -> Error {
    damaged(format_args!("it inflates past its declared size of {len} bytes"))
}
