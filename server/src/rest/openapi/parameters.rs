//! The parameters that several routes share.
#![expect(dead_code, reason = "handlers take these from a `Query`, which refuses the ones left over")]

use utoipa::IntoParams;

use super::schemas::{Device, Format};

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Program {
    /// The program as text. The body, if the method has one, is then the input `x`.
    #[param(example = "tril(arange(9).reshape(3, 3))")]
    expr: Option<String>,
    /// The whole request as JSON, in place of `expr`.
    request: Option<String>,
    /// The names to return, joined by commas.
    outputs: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// Where to run. It overrides the request's own field.
    #[param(inline)]
    device: Option<Device>,
    /// Seconds after which to give up. It overrides the request's own field.
    #[param(exclusive_minimum = 0)]
    timeout: Option<f64>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Style {
    /// The format of the reply. Without it, `Accept` decides, and JSON is the default.
    #[param(inline)]
    format: Option<Format>,
    /// Makes each Arrow output a plain column, whatever its rank.
    flat: Option<bool>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Abridged {
    /// Lists an output with more elements than this under `omitted`, without computing it. Only for JSON.
    max_elements: Option<u64>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Opening {
    /// Joins the files that match the name, in which `*` is then a pattern, along this dimension or axis.
    concat: Option<String>,
    /// Joins them along a new first axis.
    stack: Option<bool>,
    /// With false, gives the dtype of the stored numbers.
    decode: Option<bool>,
    /// With false, gives the dtype that times have as numbers.
    decode_times: Option<bool>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// Answers only once the array has another version than this, or with 0 once it exists, or else at `timeout`.
    after_version: Option<u64>,
    /// The seconds to wait for that: 30 by default, and at most the server's own timeout.
    #[param(exclusive_minimum = 0)]
    timeout: Option<f64>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Saving {
    /// Drops the array after this many seconds without use.
    #[param(exclusive_minimum = 0)]
    ttl: Option<f64>,
    /// Writes only over this version, or with 0 only if the name is new.
    if_version: Option<u64>,
    /// The names of its axes, joined by commas.
    dims: Option<String>,
    /// Its attributes, as a JSON object.
    attrs: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct RawBody {
    /// With `Arrayd-Shape`, makes the body raw little-endian elements of this dtype.
    #[param(rename = "Arrayd-Dtype")]
    dtype: Option<String>,
    /// The shape of a raw body, as in `[2, 3]`.
    #[param(rename = "Arrayd-Shape")]
    shape: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub struct ArrayName {
    /// The array's name: segments of text with `/` between them, of up to 1,024 bytes in all.
    #[param(example = "ecg", min_length = 1)]
    name: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OpName {
    /// The op's name or alias.
    #[param(example = "tril", min_length = 1)]
    op: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Conditions {
    /// The versions of which the array must have one, as its `ETag` gives them, or `*` for any.
    #[param(rename = "If-Match", nullable = false)]
    if_match: Option<String>,
    /// The versions that it must not have, or `*` if it must not exist.
    #[param(rename = "If-None-Match", nullable = false)]
    if_none_match: Option<String>,
}
