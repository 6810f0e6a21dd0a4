//! What a client may ask of `load`, and of a description, beside a name.

use std::fmt;

/// How the files that a name stands for become an array.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Opening {
    /// How the files that match the name are joined. Without it, the name is no pattern.
    pub join: Option<Join>,
    /// How far stored numbers are decoded.
    pub decoding: Decoding,
}

/// How the arrays of many files become one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Join {
    /// Along a dimension that they have.
    Concat(Dimension),
    /// Along a new first axis.
    Stack,
}

/// An axis, by its name or its number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dimension {
    /// By its name in the array's `dims`.
    Named(String),
    /// By its number, which counts from the end if it is negative.
    Axis(i64),
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => write!(f, "dimension {name:?}"),
            Self::Axis(axis) => write!(f, "axis {axis}"),
        }
    }
}

/// How much of the CF conventions is applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Decoding {
    /// None: the stored numbers are the values.
    Nothing,
    /// Fill values, scales and offsets.
    Packing,
    /// Those, and times.
    #[default]
    All,
}

impl Decoding {
    /// That of the options `decode` and `decode_times`.
    pub fn of(decode: bool, decode_times: bool) -> Self {
        match (decode, decode_times) {
            (false, _) => Self::Nothing,
            (true, false) => Self::Packing,
            (true, true) => Self::All,
        }
    }
}
