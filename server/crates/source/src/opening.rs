//! What a client may ask of `load`, and of a description, beside a name.

use arrayd_tensor::{Result, bail};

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

impl Join {
    /// That of the options `concat` and `stack`.
    pub fn of(concat: Option<Dimension>, stack: bool) -> Result<Option<Self>> {
        if concat.is_some() && stack {
            bail!(InvalidArgument, "give concat or stack, not both");
        }
        Ok(concat.map(Self::Concat).or(stack.then_some(Self::Stack)))
    }
}

/// An axis, by its name or its number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dimension {
    /// By its name in the array's `dims`.
    Named(String),
    /// By its number, which counts from the end if it is negative.
    Axis(i64),
}

impl From<String> for Dimension {
    /// Text that is an integer is the number of an axis.
    fn from(text: String) -> Self {
        text.parse().map_or(Self::Named(text), Self::Axis)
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
