//! Turns the attributes in a file into JSON.

use arrayd_files::{Attribute, Attributes};
use arrayd_tensor::{DType, Scalar};
use serde_json::{Map, Number, Value};

use crate::description::AttrDtypes;

/// The attributes as clients see them, where a `float32` has the fewest digits that tell it from the others.
pub fn shown(attrs: &Attributes) -> Map<String, Value> {
    object(
        attrs,
        |dtype, x| if dtype == DType::Float32 { (x as f32).to_string().parse().unwrap_or(x) } else { x },
    )
}

/// The attributes with their exact values, for decoding.
pub fn exact(attrs: &Attributes) -> Map<String, Value> {
    object(attrs, |_, x| x)
}

/// About the most bytes that either takes.
pub fn size_in_memory(attrs: &Attributes) -> usize {
    let len = |value: &Attribute| match value {
        Attribute::Text(text) => 7 * text.len(),
        Attribute::Texts(texts) => texts.iter().map(|text| size_of::<Value>() + 7 * text.len()).sum(),
        Attribute::Numbers(_, numbers) => 2 * size_of::<Value>() * numbers.len(),
    };
    attrs.iter().map(|(name, value)| 256 + 2 * name.len() + len(value)).sum()
}

/// The name and the dtype of each attribute that is numbers.
pub fn dtypes(attrs: &Attributes) -> AttrDtypes {
    attrs
        .iter()
        .filter_map(|(name, value)| {
            if let Attribute::Numbers(dtype, _) = value { Some((name.clone(), *dtype)) } else { None }
        })
        .collect()
}

fn object(attrs: &Attributes, adjust: fn(DType, f64) -> f64) -> Map<String, Value> {
    let value = |attribute: &Attribute| match attribute {
        Attribute::Text(text) => text.as_str().into(),
        Attribute::Texts(texts) => texts.as_slice().into(),
        Attribute::Numbers(dtype, numbers) => {
            let real = |x: f64| float(adjust(dtype.real(), x));
            let number = |number: &Scalar| match *number {
                Scalar::Bool(flag) => flag.into(),
                Scalar::Int(integer) => Number::from_i128(integer).map_or(Value::Null, Value::Number),
                Scalar::Float(x) => real(x),
                Scalar::Complex(re, im) => vec![real(re), real(im)].into(),
            };
            if let [only] = &numbers[..] { number(only) } else { numbers.iter().map(number).collect() }
        }
    };
    attrs.iter().map(|(name, attribute)| (name.clone(), value(attribute))).collect()
}

/// What JSON has no number for is spelled as in Zarr.
fn float(x: f64) -> Value {
    match Number::from_f64(x) {
        Some(number) => number.into(),
        None if x.is_nan() => "NaN".into(),
        None => (if x > 0.0 { "Infinity" } else { "-Infinity" }).into(),
    }
}
