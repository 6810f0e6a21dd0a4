//! Arrow: IPC streams, IPC files, the Tensor message, and arrays in memory.
//!
//! arrow-rs converts schemas, frames the messages that are written, and decodes and validates lists,
//! nulls, booleans, dictionaries and compressed columns. Its readers and writers need a whole batch in
//! memory, and one row may take gigabytes. So a buffer of plain numbers bypasses them in both directions,
//! and moves between the socket and the tensor piece by piece.

pub mod arrays;
mod batch;
mod codec;
mod column;
mod columns;
mod decode;
mod encoded;
mod file;
mod index;
pub mod ipc;
mod message;
mod numbers;
mod pandas;
mod schema;
mod stream;
mod table;
mod tensor;
mod times;
mod writer;

use arrayd_tensor::{Error, Result, error};

pub use self::file::{FILE_MAGIC, read_file};
pub use self::index::{FileIndex, FileMap};
pub use self::message::starts_message;
pub use self::stream::StreamReader;
pub use self::writer::StreamWriter;

fn damaged(fault: impl std::fmt::Display) -> Error {
    error!(InvalidArgument, "the Arrow data is damaged: {fault}")
}

/// Checks a length or an offset, which Arrow stores with a sign.
fn unsigned(value: impl Into<i64>, what: &str) -> Result<usize> {
    let value = value.into();
    usize::try_from(value).map_err(|_| damaged(format_args!("{what} is {value}")))
}
