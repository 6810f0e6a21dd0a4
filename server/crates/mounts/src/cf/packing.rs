//! Works out from an array's attributes what xarray does to its numbers.
//! An attribute that asks for decoding and is not understood is an error, since the values would be wrong.

use arrayd_source::{Factor, Packing};
use arrayd_tensor::{DType, Error, Kind, Result, Scalar, bail, error};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Number, Value};

use crate::zarr::json;

/// Each mask costs a comparison per element.
const MOST_MASKS: usize = 64;

/// How a format spells the attributes of packing.
#[derive(Clone, Copy)]
pub enum Spelling {
    /// Zarr v2, where the mask is the array's own fill value if xarray wrote one, and else the attribute `_FillValue`.
    V2(Option<Scalar>),
    /// Zarr v3.
    V3,
    /// NetCDF, where the scale and the offset have dtypes of their own.
    NetCdf { scale: Option<DType>, offset: Option<DType> },
}

pub fn of(dtype: DType, attrs: &Map<String, Value>, spelling: Spelling) -> Result<Option<Packing>> {
    let unchanged = Packing { stored: dtype, dtype, missing: Vec::new(), scale: None, offset: None };
    if dtype == DType::Bool {
        refuse_any(&["_FillValue", "missing_value"], attrs, "booleans")?;
    }
    Ok(Some(packing(dtype, attrs, spelling)?).filter(|packing| *packing != unchanged))
}

/// Zarr's own dates and durations have no packing.
pub fn of_times(attrs: &Map<String, Value>) -> Result<Option<Packing>> {
    refuse_any(&["_FillValue", "missing_value", "scale_factor", "add_offset"], attrs, "times").map(|()| None)
}

fn refuse_any(names: &[&str], attrs: &Map<String, Value>, elements: &str) -> Result<()> {
    match names.iter().find(|&&name| attrs.get(name).is_some_and(|value| !value.is_null())) {
        Some(name) => bail!(InvalidArgument, "its {name} cannot be applied to {elements}"),
        None => Ok(()),
    }
}

fn not_understood(name: &str, value: &Value, expected: &str) -> Error {
    error!(InvalidArgument, "its {name} is not {expected}, but {value}")
}

fn packing(raw: DType, attrs: &Map<String, Value>, spelling: Spelling) -> Result<Packing> {
    let attr = |name: &str| attrs.get(name).filter(|value| !value.is_null());
    let factor = |name: &str| {
        let number = |value: &Value| {
            json::number(value.as_array().filter(|list| list.len() == 1).map_or(value, |list| &list[0]))
        };
        let invalid = |value| not_understood(name, value, "a number");
        attr(name).map(|value| number(value).ok_or_else(|| invalid(value))).transpose()
    };
    let (scale, offset) = (factor("scale_factor")?, factor("add_offset")?);
    let stored = attr("_Unsigned").map_or(Ok(raw), |value| with_sign(value, raw))?;

    let fill = match (spelling, attr("_FillValue")) {
        (Spelling::V2(Some(mask)), _) => Some(mask),
        (_, Some(value)) => {
            let expected = || not_understood("_FillValue", value, &format!("a number of {raw}"));
            Some(fill_value(value, raw, spelling).ok_or_else(expected)?)
        }
        (_, None) => None,
    };
    let fill = fill.map(|fill| {
        let mut bytes = [0; 16];
        if stored != raw && fill.write(raw, &mut bytes).is_ok() { Scalar::read(stored, &bytes) } else { fill }
    });
    let listed = attr("missing_value")
        .map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    if listed.len() > MOST_MASKS {
        bail!(InvalidArgument, "its missing_value has more than {MOST_MASKS} numbers");
    }
    let listed = listed.iter().filter(|value| !value.is_null());
    let listed = listed
        .map(|value| json::number(value).ok_or_else(|| not_understood("missing_value", value, "a number")));
    let mut masks =
        listed.chain(fill.map(Ok)).map(|mask| mask.map(Scalar::parts)).collect::<Result<Vec<_>>>()?;
    let has_nan_mask = !masks.is_empty() && !raw.is_integer();
    masks.retain(|(re, im)| !re.is_nan() && !im.is_nan() && raw != DType::Bool);

    let is_scaled = scale.is_some() || offset.is_some();
    // xarray reads a number in JSON as one of Python's, which takes on the dtype of the values.
    let (scale_dtype, offset_dtype) =
        if let Spelling::NetCdf { scale, offset } = spelling { (scale, offset) } else { (None, None) };
    let is_float32 = |dtype| dtype == Some(DType::Float32);
    let dtype = match stored.kind() {
        _ if attr("dtype").is_some_and(|dtype| dtype == "bool") && masks.is_empty() && !is_scaled => {
            DType::Bool
        }
        Kind::Complex => stored,
        // If a float array's only mask is NaN, xarray leaves its dtype as it is, even when it scales it.
        Kind::Float if !is_scaled || (has_nan_mask && masks.is_empty()) => stored,
        _ if matches!((scale, offset), (Some(Scalar::Int(_)), None)) && masks.is_empty() => {
            scale_dtype.unwrap_or(DType::Int64)
        }
        _ if is_float32(scale_dtype) && offset.is_none() => DType::Float32,
        _ if is_float32(scale_dtype)
            && is_float32(offset_dtype)
            && !(stored.is_integer() && stored.size() == 4) =>
        {
            DType::Float32
        }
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
    let factor = |number: Option<Scalar>, own: Option<DType>| {
        let working = own.filter(|_| !dtype.is_integer()).map_or(dtype, |own| dtype.promote(own));
        let number = number?.parts().0;
        Some(Factor {
            number: if working == DType::Float32 { f64::from(number as f32) } else { number },
            working,
        })
    };
    Ok(Packing {
        stored,
        dtype,
        missing,
        scale: factor(scale, scale_dtype),
        offset: factor(offset, offset_dtype),
    })
}

/// The integer dtype that `_Unsigned` asks for. xarray heeds only the strings "true" and "false", so another
/// spelling is accepted only where it would change nothing.
fn with_sign(unsigned: &Value, raw: DType) -> Result<DType> {
    let spelled = unsigned.as_str().map_or_else(|| unsigned.to_string(), str::to_ascii_lowercase);
    Ok(match (raw.kind(), spelled.as_str()) {
        (Kind::Signed, _) if unsigned == "true" => DType::of(Kind::Unsigned, raw.size()).unwrap_or(raw),
        (Kind::Unsigned, _) if unsigned == "false" => DType::of(Kind::Signed, raw.size()).unwrap_or(raw),
        (Kind::Signed, "false") | (Kind::Unsigned, "true") => raw,
        (Kind::Signed | Kind::Unsigned, _) => {
            return Err(not_understood("_Unsigned", unsigned, r#""true" or "false""#));
        }
        _ => raw,
    })
}

/// In v3, xarray writes a float as the base64 of its 64 bits. Other writers give a number or its text in
/// decimal, which stands for the nearest float of the array's dtype.
fn fill_value(value: &Value, dtype: DType, spelling: Spelling) -> Option<Scalar> {
    let real = |value: &Value| {
        let Some(number) = json::number(value).or_else(|| json::number_in_text(value)) else {
            let bits = BASE64_STANDARD.decode(value.as_str()?).ok()?;
            return Some(Scalar::Float(f64::from_le_bytes(bits.try_into().ok()?)));
        };
        // xarray does read a number in v2 and in NetCDF, and compares it as it is.
        if dtype.is_integer() || (value.is_number() && !matches!(spelling, Spelling::V3)) {
            return Some(number);
        }
        let mut bytes = [0; 16];
        number.write(dtype.real(), &mut bytes).ok().map(|()| Scalar::read(dtype.real(), &bytes))
    };
    let fill = match value.as_array().map(Vec::as_slice) {
        Some([re, im]) if dtype.kind() == Kind::Complex => {
            Scalar::Complex(real(re)?.parts().0, real(im)?.parts().0)
        }
        Some([only]) => real(only)?,
        _ => real(value)?,
    };
    let has_fraction = matches!(fill, Scalar::Float(number) if number.fract().abs() > 0.0);
    (!dtype.is_integer() || !has_fraction).then_some(fill)
}

/// Spells `_FillValue` in the one way that xarray reads for a v3 array of `dtype`, since it opens no group that has
/// another. A value that is not understood is left for [`of`] to refuse.
pub fn mask_for_xarray(attrs: &mut Map<String, Value>, dtype: DType) {
    let given = attrs.get("_FillValue").filter(|_| dtype != DType::Bool);
    let Some(mask) = given.and_then(|value| fill_value(value, dtype, Spelling::V3)) else { return };
    let float = |number: f64| Value::from(BASE64_STANDARD.encode(number.to_le_bytes()));
    let (re, im) = mask.parts();
    let spelled = match (dtype.kind(), mask) {
        (Kind::Float, _) => Some(float(re)),
        (Kind::Complex, _) => Some(vec![float(re), float(im)].into()),
        (_, Scalar::Int(number)) => Number::from_i128(number).map(Value::Number),
        _ => Number::from_i128(re as i128).filter(|_| re.is_finite()).map(Value::Number),
    };
    match spelled {
        Some(spelled) => attrs.insert("_FillValue".into(), spelled),
        // No integer equals it, so it masks nothing.
        None => attrs.shift_remove("_FillValue"),
    };
}

/// Takes `_FillValue` out of `attrs`, and spells it as the `fill_value` of a v2 array of `dtype`.
pub fn take_mask(attrs: &mut Map<String, Value>, dtype: DType) -> Option<Value> {
    let mask = fill_value(&attrs.shift_remove("_FillValue")?, dtype, Spelling::V3)?;
    let mut bytes = [0; 16];
    // A mask that the dtype cannot hold masks nothing.
    mask.write(dtype, &mut bytes).ok()?;
    let float = |number: f64| match Number::from_f64(number) {
        Some(number) => Value::Number(number),
        None if number.is_nan() => "NaN".into(),
        None => if number > 0.0 { "Infinity" } else { "-Infinity" }.into(),
    };
    match Scalar::read(dtype, &bytes) {
        Scalar::Int(number) => Number::from_i128(number).map(Value::Number),
        Scalar::Float(number) => Some(float(number)),
        Scalar::Complex(re, im) => Some(vec![float(re), float(im)].into()),
        Scalar::Bool(_) => None,
    }
}
