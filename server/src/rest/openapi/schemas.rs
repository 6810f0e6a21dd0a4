//! The shapes of the bodies that are read or written piece by piece, and so are never one Rust value.
#![expect(dead_code, reason = "these types only describe")]

use std::collections::BTreeMap;

use serde_json::Value;
use utoipa::openapi::schema::{KnownFormat, SchemaFormat};
use utoipa::openapi::{Content, Header, ObjectBuilder, Ref, RefOr, Response, ResponseBuilder, Schema, Type};
use utoipa::{IntoResponses, PartialSchema, ToSchema};

use crate::metadata::{Dtype, one_of};
use crate::rest::documents::{Metadata, Omitted};

/// Declares types whose schemas are given, not derived.
macro_rules! given {
    ($($name:ident = $schema:expr;)*) => {$(
        pub struct $name;

        impl ToSchema for $name {}

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                $schema.into()
            }
        }
    )*};
}

given! {
    Format = one_of(arrayd_formats::Format::ALL.map(|format| format.name()));
    Device = one_of(["auto", "cpu", "gpu"]);
    Code = one_of(arrayd_tensor::Code::ALL.iter().map(|code| code.name()));
    Binary = ObjectBuilder::new()
        .schema_type(Type::String)
        .format(Some(SchemaFormat::KnownFormat(KnownFormat::Binary)));
}

/// A program and its inputs. It has either `expr` or `steps`.
#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"expr": "diff(x)", "inputs": {"x": [1, 4, 9]}})))]
pub struct Request {
    /// The program as text, in a subset of Python.
    expr: Option<String>,
    /// The program as data. Each step may refer to inputs and to earlier steps.
    steps: Option<Vec<Step>>,
    /// Names for the program to use, each bound to a tensor, a list, a number, a boolean or a string.
    inputs: Option<BTreeMap<String, Value>>,
    /// The names to return. By default the last value comes back, as `result`.
    outputs: Option<Vec<String>>,
    /// Where to run.
    device: Option<Device>,
    /// Seconds after which to give up.
    #[schema(exclusive_minimum = 0)]
    timeout: Option<f64>,
}

/// One call of an op. An argument is plain JSON, a tensor, `{"ref": "id"}`, `{"float": 2}`,
/// `{"complex": [re, im]}`, `{"slice": [start, stop, step]}` or `{"ellipsis": true}`.
#[derive(ToSchema)]
#[serde(deny_unknown_fields)]
struct Step {
    /// The name of its value.
    id: String,
    /// An op of the catalogue.
    op: String,
    /// The arguments by position.
    args: Option<Vec<Value>>,
    /// The arguments by name.
    kwargs: Option<BTreeMap<String, Value>>,
}

/// A form with the program in `expr` or `request`. Every other part is an input: a file, or a plain value.
#[derive(ToSchema)]
pub struct Form {
    /// The program as text.
    #[schema(nullable = false)]
    expr: Option<String>,
    /// The request as JSON.
    #[schema(nullable = false)]
    request: Option<String>,
}

/// An op's arguments by name.
#[derive(ToSchema)]
#[schema(examples(json!({"x": [[1, 2], [3, 4]], "k": -1})))]
pub struct Arguments(BTreeMap<String, Value>);

/// A number, a nested list, or an object with `data` and, if wanted, `dtype` and `shape`.
#[derive(ToSchema)]
#[schema(examples(json!({"dtype": "float32", "data": [[1, 2], [3, 4]]})))]
pub struct Tensor(Value);

/// What a program gave, and what it stored.
#[derive(ToSchema)]
pub struct Results<'a> {
    /// The outputs, in order.
    outputs: Vec<Output>,
    /// The outputs that `max_elements` left out, if there are any.
    #[schema(nullable = false)]
    omitted: Option<Vec<Omitted<'a>>>,
    /// The arrays that it saved.
    saved: Vec<Metadata<'a>>,
}

/// A tensor that a program returned.
#[derive(ToSchema)]
struct Output {
    /// Its name in the program. The items of a tuple `y` are `y.0`, `y.1` and so on.
    name: String,
    /// The type of its elements.
    dtype: Dtype,
    /// The length of each axis.
    shape: Vec<u64>,
    /// The elements, in nested lists. A complex one is `[re, im]`, and one that is not finite is `"NaN"`,
    /// `"Infinity"` or `"-Infinity"`. A date is ISO 8601 text or `"NaT"`, and a duration is a count of its unit or `null`.
    data: Value,
}

/// The reply of every route that computes.
pub struct Computed;

impl IntoResponses for Computed {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        let mut response = ResponseBuilder::new().description("The outputs, sent while they are computed.");
        for format in arrayd_formats::Format::ALL {
            let schema =
                if format == arrayd_formats::Format::Json { Results::name() } else { Binary::name() };
            response =
                response.content(format.media_type(), Content::new(Some(Ref::from_schema_name(schema))));
        }
        for (name, description) in [
            ("Arrayd-Device", "Where the program ran: `cpu` or `gpu`."),
            ("Arrayd-Dtype", "The dtype of a raw output."),
            ("Arrayd-Shape", "The shape of a raw output, as a JSON list."),
            ("Arrayd-Output", "The name of the only output in raw or npy, percent-encoded."),
            (
                "Arrayd-Saved",
                "The new versions of the arrays that were saved, joined by commas, if there are 1 to 64.",
            ),
        ] {
            let mut header = Header::new(String::schema());
            header.description = Some(description.to_owned());
            response = response.header(name, header);
        }
        [("200".to_owned(), response.build().into())].into()
    }
}
