//! Works out from an array's attributes what xarray does to its numbers, with times left alone.

use arrayd_tensor::{DType, Kind, Packing, Result, Scalar, bail, error};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::json;

/// Each mask costs a comparison per element.
const MOST_MASKS: usize = 64;

/// `mask` stands in for the `_FillValue` attribute. Unless the array `has_dims`, xarray did not write
/// it, and attributes that make no sense are taken for someone else's.
pub fn of(
    dtype: DType,
    attrs: &Map<String, Value>,
    mask: Option<Scalar>,
    has_dims: bool,
) -> Result<Option<Packing>> {
    let changes = |packing: &Packing| {
        *packing != Packing { stored: dtype, dtype, missing: Vec::new(), scale: None, offset: None }
    };
    match packing(dtype, attrs, mask) {
        Err(_) if !has_dims => Ok(None),
        packing => Ok(Some(packing?).filter(changes)),
    }
}

fn packing(raw: DType, attrs: &Map<String, Value>, mask: Option<Scalar>) -> Result<Packing> {
    let attr = |name: &str| attrs.get(name).filter(|value| !value.is_null());
    let factor = |name: &str| {
        let number = |value: &Value| {
            json::number(value.as_array().filter(|list| list.len() == 1).map_or(value, |list| &list[0]))
        };
        let invalid = |value| error!(InvalidArgument, "its {name} is {value}, not a number");
        attr(name).map(|value| number(value).ok_or_else(|| invalid(value))).transpose()
    };
    let (scale, offset) = (factor("scale_factor")?, factor("add_offset")?);
    let other_sign = match (raw.kind(), attr("_Unsigned").and_then(Value::as_str)) {
        (Kind::Signed, Some("true")) => DType::of(Kind::Unsigned, raw.size()),
        (Kind::Unsigned, Some("false")) => DType::of(Kind::Signed, raw.size()),
        _ => None,
    };
    let stored = other_sign.unwrap_or(raw);

    let fill = mask.or_else(|| fill_value(attr("_FillValue")?, raw)).map(|fill| {
        let mut bytes = [0; 16];
        if stored != raw && fill.write(raw, &mut bytes).is_ok() { Scalar::read(stored, &bytes) } else { fill }
    });
    let listed = attr("missing_value")
        .map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    if listed.len() > MOST_MASKS {
        bail!(InvalidArgument, "its missing_value has more than {MOST_MASKS} numbers");
    }
    let mut masks: Vec<_> = listed.iter().filter_map(json::number).chain(fill).map(Scalar::parts).collect();
    let has_nan_mask = !masks.is_empty() && !raw.is_integer();
    masks.retain(|(re, im)| !re.is_nan() && !im.is_nan() && raw != DType::Bool);

    let is_scaled = scale.is_some() || offset.is_some();
    let dtype = match stored.kind() {
        _ if attr("dtype").is_some_and(|dtype| dtype == "bool") && masks.is_empty() && !is_scaled => {
            DType::Bool
        }
        Kind::Complex => stored,
        // With a mask of NaN, xarray takes the dtype to have been chosen already.
        Kind::Float if !is_scaled || (has_nan_mask && masks.is_empty()) => stored,
        _ if matches!((scale, offset), (Some(Scalar::Int(_)), None)) && masks.is_empty() => DType::Int64,
        _ if is_scaled => DType::Float64,
        _ if masks.is_empty() => stored,
        _ if stored.size() <= 2 => DType::Float32,
        _ => DType::Float64,
    };
    let mut missing = Vec::new();
    for (re, im) in masks {
        // xarray compares in 64 bits, where a number that the dtype cannot hold equals no element.
        let (mask, mut bytes) = (
            if dtype.kind() == Kind::Complex { Scalar::Complex(re, im) } else { Scalar::Float(re) },
            [0; 16],
        );
        if mask.write(dtype, &mut bytes).is_ok()
            && Scalar::read(dtype, &bytes) == mask
            && !missing.contains(&mask)
        {
            missing.push(mask);
        }
    }
    let [scale, offset] = [scale, offset].map(|factor| factor.map(|factor| factor.parts().0));
    Ok(Packing { stored, dtype, missing, scale, offset })
}

/// In v3, xarray writes a float as the base64 of its 64 bits.
fn fill_value(value: &Value, dtype: DType) -> Option<Scalar> {
    let real = |value: &Value| {
        let decoded = || {
            Some(Scalar::Float(f64::from_le_bytes(
                BASE64_STANDARD.decode(value.as_str()?).ok()?.try_into().ok()?,
            )))
        };
        json::number(value).or_else(decoded)
    };
    match value.as_array().map(Vec::as_slice) {
        Some([re, im]) if dtype.kind() == Kind::Complex => {
            Some(Scalar::Complex(real(re)?.parts().0, real(im)?.parts().0))
        }
        Some([only]) => real(only),
        _ => real(value),
    }
}
