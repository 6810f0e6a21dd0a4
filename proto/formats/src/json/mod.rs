//! JSON: a pull [`Reader`] for requests and the tensors in them, and the writer of tensors.

mod data;
pub(crate) mod float;
mod reader;
mod tensor;
mod times;
mod writer;

use arrayd_tensor::{ByteCount, Result, bail};

pub use self::data::Data;
pub use self::reader::{Reader, Token};
pub use self::tensor::TensorObject;
pub use self::writer::TensorWriter;
pub(crate) use self::writer::shape_text;

/// The most bytes of JSON in a request, and in a reply.
pub const MAX_JSON: usize = 256 << 20;

pub(crate) fn check_len(len: usize) -> Result<()> {
    if len > MAX_JSON {
        let limit = ByteCount(MAX_JSON);
        bail!(TooLarge, "the JSON is past the limit of {limit}; large tensors travel as Arrow, npy or raw");
    }
    Ok(())
}
