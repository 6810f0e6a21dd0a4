//! The attributes of an array or a group.

use arrayd_tensor::{DType, Scalar};

/// Names and values, in the file's order.
pub type Attributes = Vec<(String, Attribute)>;

/// The value of an attribute. Numbers keep their dtype, since xarray chooses the dtype of unpacked values by it.
#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    /// A string.
    Text(String),
    /// Several strings.
    Texts(Vec<String>),
    /// One number or several, in C order.
    Numbers(DType, Vec<Scalar>),
}
