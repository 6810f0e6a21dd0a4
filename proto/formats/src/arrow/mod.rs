//! Arrow IPC: streams, files and the Tensor message.
//!
//! Only arrow-ipc's flatbuffer types are used, and only once verified. Its readers and writers hold
//! each batch whole, and allocate whatever a message declares.

mod batch;
mod codec;
mod column;
mod columns;
mod file;
mod index;
pub mod ipc;
mod message;
mod pandas;
mod schema;
mod stream;
mod table;
mod tensor;
mod writer;

use arrayd_tensor::{Error, Result, error};
use arrow_ipc::KeyValue;
use flatbuffers::{ForwardsUOffset, Vector};

pub use self::file::{FILE_MAGIC, read_file};
pub use self::index::{FileIndex, FileMap};
pub use self::message::starts_message;
pub use self::stream::StreamReader;
pub use self::writer::StreamWriter;

// Keys and values of a field's metadata.
const SHAPE_KEY: &str = "arrayd:shape";
const DTYPE_KEY: &str = "arrayd:dtype";
const EXTENSION_KEY: &str = "ARROW:extension:name";
const EXTENSION_METADATA_KEY: &str = "ARROW:extension:metadata";
const TENSOR_EXTENSION: &str = "arrow.fixed_shape_tensor";

/// The value of `key` in the custom metadata of a field, a schema or a footer.
fn metadata<'a>(pairs: Option<Vector<'a, ForwardsUOffset<KeyValue<'a>>>>, key: &str) -> Option<&'a str> {
    pairs?.iter().find(|pair| pair.key() == Some(key))?.value()
}

fn damaged(fault: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "the Arrow data is damaged: {fault}")
}

/// Checks a length or an offset, which Arrow stores with a sign.
fn unsigned(value: impl Into<i64>, what: &str) -> Result<usize> {
    let value = value.into();
    usize::try_from(value).map_err(|_| damaged(format_args!("{what} is {value}")))
}
