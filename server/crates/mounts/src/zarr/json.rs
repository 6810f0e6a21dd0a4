//! JSON as Python writes it, and Zarr's spellings of numbers.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;

use arrayd_memory::Memory;
use arrayd_tensor::{DType, Kind, Result, Scalar, error};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};
use zarrs_metadata::v3::MetadataV3;

/// The little that is needed of a `zarr.json` that may be a group's, and large.
#[derive(Deserialize)]
pub struct Outline {
    node_type: String,
    consolidated_metadata: Option<IgnoredAny>,
}

impl Outline {
    pub fn parse(text: &[u8], memory: &Memory) -> Result<Self> {
        let _charge = memory.charge(3 * text.len())?;
        parse(text, "zarr.json")
    }

    pub fn is_group(&self) -> bool {
        self.node_type == "group"
    }

    pub fn is_consolidated(&self) -> bool {
        self.consolidated_metadata.is_some()
    }
}

pub fn parse<T: DeserializeOwned>(text: &[u8], file: &str) -> Result<T> {
    serde_json::from_slice(&quote_non_finite(text))
        .map_err(|cause| error!(InvalidArgument, "its {file} is damaged: {cause}"))
}

/// Checks the fields of a file, or of a part of it, against their type.
pub fn typed<T: DeserializeOwned>(fields: &Map<String, Value>, what: impl Display) -> Result<T> {
    serde_path_to_error::deserialize(fields)
        .map_err(|cause| error!(InvalidArgument, "its {what} is invalid: {cause}"))
}

/// The configuration of a codec, a chunk grid or a key encoding.
pub fn settings<T: DeserializeOwned>(of: &MetadataV3) -> Result<T> {
    let none = Map::new();
    typed(of.configuration().map_or(&none, |fields| fields), format_args!("configuration of {:?}", of.name()))
}

/// Where `text` has the bare `NaN`, `Infinity` and `-Infinity` that JSON does not allow.
pub fn non_finite_words(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let (mut at, mut in_string) = (0, false);
    std::iter::from_fn(move || {
        while let Some(&byte) = text.get(at) {
            match byte {
                b'"' => in_string = !in_string,
                b'\\' => at += 1,
                b'N' | b'I' | b'-' if !in_string => {
                    let words = [&b"NaN"[..], b"Infinity", b"-Infinity"];
                    if let Some(word) = words.into_iter().find(|word| text[at..].starts_with(word)) {
                        at += word.len();
                        return Some(at - word.len()..at);
                    }
                }
                _ => {}
            }
            at += 1;
        }
        None
    })
}

/// Makes strings of those words.
fn quote_non_finite(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut quoted, mut copied) = (Vec::new(), 0);
    for Range { start, end } in non_finite_words(text) {
        [&text[copied..start], b"\"", &text[start..end], b"\""]
            .iter()
            .for_each(|part| quoted.extend_from_slice(part));
        copied = end;
    }
    if copied == 0 {
        return text.into();
    }
    quoted.extend_from_slice(&text[copied..]);
    quoted.into()
}

pub fn number(value: &Value) -> Option<Scalar> {
    Some(match value {
        Value::Bool(value) => Scalar::Bool(*value),
        Value::Number(number) => number.as_i128().map(Scalar::Int).or(number.as_f64().map(Scalar::Float))?,
        Value::String(text) if matches!(text.as_str(), "NaN" | "Infinity" | "-Infinity") => {
            Scalar::Float(text.parse().ok()?)
        }
        _ => return None,
    })
}

/// A number in a string, such as `"-9999.0"` or `"nan"`.
pub fn number_in_text(value: &Value) -> Option<Scalar> {
    let text = value.as_str()?.trim();
    text.parse().map(Scalar::Int).ok().or_else(|| text.parse().map(Scalar::Float).ok())
}

/// The bytes of a `fill_value`. zarrs has such conversions, but they panic on some strings.
pub fn fill(value: &Value, dtype: DType) -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    write(value, dtype, &mut bytes)
        .ok_or_else(|| error!(InvalidArgument, "its fill_value {value} is no {dtype}"))?;
    Ok(bytes)
}

fn write(value: &Value, dtype: DType, out: &mut [u8]) -> Option<()> {
    match value {
        Value::Null => Some(()),
        Value::Array(parts) if dtype.kind() == Kind::Complex && parts.len() == 2 => {
            write(&parts[0], dtype.real(), out)?;
            write(&parts[1], dtype.real(), &mut out[dtype.size() / 2..])
        }
        Value::String(text) if text == "NaT" => Scalar::Int(i64::MIN.into()).write(dtype, out).ok(),
        Value::String(text) if text.starts_with("0x") => {
            let (bits, size) = (u128::from_str_radix(&text[2..], 16).ok()?.to_le_bytes(), text.len() / 2 - 1);
            if text.len() == 2 + 2 * dtype.size() {
                out[..size].copy_from_slice(&bits[..size]);
                return Some(());
            }
            // zarr-python also takes the bits of a float of another width.
            let floats = [DType::Float16, DType::Float32, DType::Float64];
            let written = floats.into_iter().find(|float| text.len() == 2 + 2 * float.size())?;
            Scalar::read(written, &bits)
                .write(Some(dtype).filter(|dtype| dtype.kind() == Kind::Float)?, out)
                .ok()
        }
        Value::String(_) if dtype == DType::Bool => None,
        _ => match number(value).or_else(|| number_in_text(value))? {
            Scalar::Float(number) if dtype.is_integer() && number.fract() != 0.0 => None,
            // The text "-0" parses as the integer 0, but a float must have the sign.
            Scalar::Int(0)
                if !dtype.is_integer() && value.as_str().is_some_and(|text| text.contains('-')) =>
            {
                Scalar::Float(-0.0).write(dtype, out).ok()
            }
            number => number.write(dtype, out).ok(),
        },
    }
}
