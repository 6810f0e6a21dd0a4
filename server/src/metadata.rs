//! The JSON that describes an array, a group or a mount, for REST and for Flight.

use std::collections::BTreeMap;

use arrayd_store as store;
use arrayd_tensor::DType;
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

/// A string schema that allows only `names`.
pub fn one_of(names: impl IntoIterator<Item = &'static str>) -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String).enum_values(Some(names))
}

/// Stands for the name of a dtype in the OpenAPI document.
pub struct Dtype;

impl ToSchema for Dtype {}

impl PartialSchema for Dtype {
    fn schema() -> RefOr<Schema> {
        one_of(DType::ALL.iter().copied().chain(DType::times()).map(|dtype| dtype.name())).into()
    }
}

/// The text of `document`.
pub fn to_json(document: &impl Serialize) -> Vec<u8> {
    let mut text = Vec::new();
    append_json(&mut text, document);
    text
}

/// Adds the text of `document` to `text`.
pub fn append_json(text: &mut Vec<u8>, document: &impl Serialize) {
    serde_json::to_writer(text, document).expect("documents have only strings as keys");
}

/// A stored or mounted array.
#[derive(Serialize, ToSchema)]
pub struct Metadata<'a> {
    /// Its name.
    name: &'a str,
    /// The type of its elements.
    #[schema(value_type = Dtype)]
    dtype: &'a str,
    /// The length of each axis.
    shape: &'a [usize],
    /// It changes with every write, and never repeats.
    version: u64,
    /// Whether it would survive a restart of the server.
    durable: bool,
    /// If set, it is dropped after this many seconds without use.
    #[schema(required)]
    ttl: Option<f64>,
    /// If it has labels: the names of the axes, or null if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Option<String>>>)]
    dims: Option<Option<&'a [Option<String>]>>,
    /// If it is stored in chunks: the shape of one.
    #[serde(skip_serializing_if = "Option::is_none")]
    chunks: Option<&'a [usize]>,
    /// If it has labels: its attributes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    attrs: Option<Option<&'a RawValue>>,
    /// If it has coordinates: the name of each, and the name of that array. A listing has none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(required = false)]
    coords: BTreeMap<&'a str, &'a str>,
    /// Only for Zarr and NetCDF, whose numbers are decoded: the type of the stored ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Dtype>)]
    stored_dtype: Option<&'a str>,
    /// The dtype of each attribute that a file holds as numbers, if there are any.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(required = false)]
    attr_dtypes: BTreeMap<&'a str, &'a str>,
}

impl<'a> From<&'a store::Metadata> for Metadata<'a> {
    fn from(
        store::Metadata { name, dtype, shape, version, durable, ttl, details, encoding }: &'a store::Metadata,
    ) -> Self {
        let details = details.as_deref();
        Self {
            name,
            dtype: dtype.name(),
            shape,
            version: *version,
            durable: *durable,
            ttl: ttl.map(|ttl| ttl.as_secs_f64()),
            dims: details.map(|details| details.dims.as_deref()),
            chunks: details.and_then(|details| details.chunks.as_deref()),
            attrs: details.map(|details| serde_json::from_str(&details.attrs).ok()),
            coords: details.map(|details| by_name(&details.coords)).unwrap_or_default(),
            stored_dtype: encoding.as_ref().and_then(|encoding| encoding.stored_dtype).map(DType::name),
            attr_dtypes: encoding
                .as_ref()
                .map(|encoding| dtype_names(&encoding.attr_dtypes))
                .unwrap_or_default(),
        }
    }
}

fn dtype_names(attrs: &[(String, DType)]) -> BTreeMap<&str, &str> {
    attrs.iter().map(|(name, dtype)| (name.as_str(), dtype.name())).collect()
}

fn by_name(coords: &[(String, String)]) -> BTreeMap<&str, &str> {
    coords.iter().map(|(name, array)| (name.as_str(), array.as_str())).collect()
}

/// A file, or a group in a file, in a Zarr store or among the stored arrays.
#[derive(Serialize, ToSchema)]
pub struct Group<'a> {
    /// Its name.
    name: &'a str,
    /// The length of each dimension of its arrays.
    dims: BTreeMap<&'a str, usize>,
    /// Its attributes.
    #[schema(value_type = Object)]
    attrs: Option<&'a RawValue>,
    /// The dtype of each attribute that a file holds as numbers, if there are any.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(required = false)]
    attr_dtypes: BTreeMap<&'a str, &'a str>,
    /// The name of each coordinate, and the name of that array.
    coords: BTreeMap<&'a str, &'a str>,
    /// The arrays that are directly in it.
    arrays: Vec<Metadata<'a>>,
    /// The names of the groups that are directly in it.
    groups: &'a [String],
    /// Its members that cannot be read.
    unreadable: Vec<Unreadable<'a>>,
}

impl<'a> From<&'a store::GroupDescription<store::Metadata>> for Group<'a> {
    fn from(group: &'a store::GroupDescription<store::Metadata>) -> Self {
        Self {
            name: &group.name,
            dims: group.arrays.iter().flat_map(store::Metadata::dimensions).collect(),
            attrs: serde_json::from_str(&group.attrs).ok(),
            attr_dtypes: dtype_names(&group.attr_dtypes),
            coords: by_name(&group.coords),
            arrays: group.arrays.iter().map(Metadata::from).collect(),
            groups: &group.groups,
            unreadable: group.unreadable.iter().map(Unreadable::from).collect(),
        }
    }
}

/// A file, or something in one, that cannot be read.
#[derive(Serialize, ToSchema)]
pub struct Unreadable<'a> {
    /// Its name.
    name: &'a str,
    /// The class of the cause, as in an error.
    code: &'a str,
    /// What it is and why it cannot be read, for people.
    detail: &'a str,
}

impl<'a> From<&'a store::Unreadable> for Unreadable<'a> {
    fn from(store::Unreadable { name, cause }: &'a store::Unreadable) -> Self {
        Self { name, code: cause.code().name(), detail: cause.message() }
    }
}

/// A mount that could not be listed.
#[derive(Serialize, ToSchema)]
pub struct UnavailableMount<'a> {
    /// The mount's name.
    mount: &'a str,
    /// The class of the cause, as in an error.
    code: &'a str,
    /// The cause, for people.
    detail: &'a str,
}

impl<'a> From<&'a store::UnavailableMount> for UnavailableMount<'a> {
    fn from(store::UnavailableMount { mount, cause }: &'a store::UnavailableMount) -> Self {
        Self { mount, code: cause.code().name(), detail: cause.message() }
    }
}
