//! The JSON that describes an array or a mount, for REST and for Flight.

use arrayd_store as store;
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
        one_of(arrayd_tensor::DType::ALL.iter().map(|dtype| dtype.name())).into()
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
    /// Only from Zarr: the names of the axes, or null if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Option<String>>>)]
    dims: Option<Option<&'a [Option<String>]>>,
    /// Only from Zarr: the shape of a chunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    chunks: Option<&'a [usize]>,
    /// Only from Zarr: its attributes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    attrs: Option<Option<&'a RawValue>>,
}

impl<'a> From<&'a store::Metadata> for Metadata<'a> {
    fn from(
        store::Metadata { name, dtype, shape, version, durable, ttl, zarr }: &'a store::Metadata,
    ) -> Self {
        let zarr = zarr.as_deref();
        Self {
            name,
            dtype: dtype.name(),
            shape,
            version: *version,
            durable: *durable,
            ttl: ttl.map(|ttl| ttl.as_secs_f64()),
            dims: zarr.map(|zarr| zarr.dims.as_deref()),
            chunks: zarr.map(|zarr| &zarr.chunks[..]),
            attrs: zarr.map(|zarr| serde_json::from_str(&zarr.attrs).ok()),
        }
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
