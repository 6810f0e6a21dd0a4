//! Files and groups of arrays, and the options with which they are described.

use std::collections::BTreeMap;

use arrayd_proto::v1;

use crate::arrays::code_named;
use crate::download::lengths;
use crate::{Client, Error, Metadata, Result};

/// A file, or a group in a file, in a Zarr store or among the stored arrays.
#[derive(Debug)]
#[non_exhaustive]
pub struct Group {
    /// Its name.
    pub name: String,
    /// The length of each dimension of its arrays.
    pub dims: BTreeMap<String, usize>,
    /// Its attributes, as the text of a JSON object.
    pub attrs: String,
    /// The name of each coordinate, and the name of that array.
    pub coords: BTreeMap<String, String>,
    /// The arrays that are directly in it.
    pub arrays: Vec<Metadata>,
    /// The names of the groups that are directly in it.
    pub groups: Vec<String>,
    /// Its members that cannot be read.
    pub unreadable: Vec<Unreadable>,
}

/// A file, or something in one, that cannot be read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unreadable {
    /// Its name.
    pub name: String,
    /// What it is and why it cannot be read, in a message that names it.
    pub cause: Error,
}

impl Unreadable {
    pub(crate) fn read(v1::Unreadable { name, code, detail }: v1::Unreadable) -> Self {
        let cause =
            arrayd_tensor::Error::new(code_named(&code), format!("{name:?} cannot be read: {detail}"));
        Self { name, cause: Error::inner(cause) }
    }
}

/// The options of [`Client::describe_with`] and [`Client::describe_group`], which are those of the op `load`.
#[derive(Clone, Debug, Default)]
pub struct DescribeOptions(v1::DescribeRequest);

impl DescribeOptions {
    /// Makes `*` in the name a pattern, and joins the files that match along this dimension, or this axis if it is an
    /// integer.
    #[must_use]
    pub fn concat(self, dimension: impl ToString) -> Self {
        Self(v1::DescribeRequest { concat: Some(dimension.to_string()), ..self.0 })
    }

    /// The same along a new first axis.
    #[must_use]
    pub fn stack(self, stack: bool) -> Self {
        Self(v1::DescribeRequest { stack, ..self.0 })
    }

    /// With false, asks for the dtype of the stored numbers.
    #[must_use]
    pub fn decode(self, decode: bool) -> Self {
        Self(v1::DescribeRequest { decode: Some(decode), ..self.0 })
    }

    /// With false, asks for the dtype that times have as numbers.
    #[must_use]
    pub fn decode_times(self, decode_times: bool) -> Self {
        Self(v1::DescribeRequest { decode_times: Some(decode_times), ..self.0 })
    }
}

impl Client {
    /// Fetches an array's metadata. This does not renew its time to live.
    pub async fn describe(&self, name: &str) -> Result<Metadata> {
        self.describe_with(name, DescribeOptions::default()).await
    }

    /// Like [`describe`](Self::describe), for joined files or undecoded numbers.
    pub async fn describe_with(&self, name: &str, options: DescribeOptions) -> Result<Metadata> {
        let request = v1::DescribeRequest { name: name.to_owned(), ..options.0 };
        Metadata::read(self.call(request, |request| async { self.arrays().describe(request).await }).await?)
    }

    /// Says what a file, or a group of arrays, directly holds.
    pub async fn describe_group(&self, name: &str, options: DescribeOptions) -> Result<Group> {
        let request = v1::DescribeRequest { name: name.to_owned(), ..options.0 };
        let group =
            self.call(request, |request| async { self.arrays().describe_group(request).await }).await?;
        let (dims, lens): (Vec<_>, Vec<_>) = group.dims.into_iter().unzip();
        Ok(Group {
            name: group.name,
            dims: dims.into_iter().zip(lengths(&lens)?).collect(),
            attrs: group.attrs,
            coords: group.coords.into_iter().collect(),
            arrays: group.arrays.into_iter().map(Metadata::read).collect::<Result<_>>()?,
            groups: group.groups,
            unreadable: group.unreadable.into_iter().map(Unreadable::read).collect(),
        })
    }
}
