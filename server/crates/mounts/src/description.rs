//! What is known about a mounted array or group without reading its elements.

use arrayd_source::{Grid, Packing};
use arrayd_tensor::{DType, Error, Result, Shape, bail};

/// What a request needs of an array's metadata.
#[derive(Clone, Debug)]
pub struct Header {
    /// Its full name.
    pub name: String,
    /// The chunks in which it is read: those inside a shard, if it has shards.
    pub grid: Grid,
    /// How the numbers in those chunks become values, unless they are the values.
    pub packing: Option<Packing>,
}

impl Header {
    /// The type of its values.
    pub fn dtype(&self) -> DType {
        self.packing.as_ref().map_or(self.grid.dtype, |packing| packing.dtype)
    }
}

/// A mounted array as clients see it.
#[derive(Clone, Debug)]
pub struct Description {
    /// Its full name.
    pub name: String,
    /// The type of its values.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
    /// The version that clients are given and can pin. It covers the chunks as well as the metadata, and is
    /// from 1 to below 2⁵³.
    pub version: u64,
    /// Its labels, if its format has any.
    pub details: Option<Details>,
    /// How its file holds it, if it is a Zarr array or its file has attributes.
    pub encoding: Option<Encoding>,
}

/// The name and the dtype of each attribute that a file holds as numbers.
pub type AttrDtypes = Vec<(String, DType)>;

/// What a client needs to write an array again as its file holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoding {
    /// The type of its stored numbers, if the CF conventions apply to those.
    pub stored_dtype: Option<DType>,
    /// What JSON loses of its attributes.
    pub attr_dtypes: AttrDtypes,
}

/// The metadata of an array that reading does not need.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Details {
    /// The names of the axes.
    pub dims: Option<Vec<Option<String>>>,
    /// The shape of a stored chunk, if it is stored in chunks.
    pub chunks: Option<Shape>,
    /// The attributes, as the text of a JSON object.
    pub attrs: String,
    /// The name of each of its coordinates, and the full name of that array. A listing has none.
    pub coords: Vec<(String, String)>,
}

impl Details {
    /// The bytes of its names and attributes, which only its source bounds.
    pub fn text_len(&self) -> usize {
        let coords = self.coords.iter().map(|(name, array)| name.len() + array.len());
        self.attrs.len() + self.dims.iter().flatten().flatten().map(String::len).chain(coords).sum::<usize>()
    }
}

/// A file, or something in one, that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    /// Its full name.
    pub name: String,
    /// What it is, and why it cannot be read.
    pub cause: Error,
}

/// A group: what is directly inside a file, or a group of Zarr, of a file or of stored arrays. `A` describes an array.
#[derive(Clone, Debug)]
pub struct GroupDescription<A = Description> {
    /// Its full name.
    pub name: String,
    /// Its attributes, as the text of a JSON object.
    pub attrs: String,
    /// What JSON loses of those.
    pub attr_dtypes: AttrDtypes,
    /// Its arrays.
    pub arrays: Vec<A>,
    /// The name of each coordinate of those or of the group itself, and the full name of that array.
    pub coords: Vec<(String, String)>,
    /// The full names of the groups in it.
    pub groups: Vec<String>,
    /// Its members that cannot be read.
    pub unreadable: Vec<Unreadable>,
}

/// What a name stands for.
#[derive(Clone, Debug)]
pub enum Described<A = Description> {
    /// An array.
    Array(A),
    /// A group.
    Group(GroupDescription<A>),
}

impl<A> Described<A> {
    /// The array, for a caller that has no use for a group.
    pub fn into_array(self) -> Result<A> {
        match self {
            Self::Array(array) => Ok(array),
            Self::Group(group) => {
                bail!(InvalidArgument, "{:?} is a group, not an array; list it to see its arrays", group.name)
            }
        }
    }
}

impl Described {
    /// The same, with its arrays described in another way.
    pub fn convert<A: From<Description>>(self) -> Described<A> {
        match self {
            Self::Array(array) => Described::Array(array.into()),
            Self::Group(GroupDescription {
                name,
                attrs,
                attr_dtypes,
                arrays,
                coords,
                groups,
                unreadable,
            }) => {
                let arrays = arrays.into_iter().map(A::from).collect();
                Described::Group(GroupDescription {
                    name,
                    attrs,
                    attr_dtypes,
                    arrays,
                    coords,
                    groups,
                    unreadable,
                })
            }
        }
    }
}
