//! Reads dates, as ISO 8601 text or as counts, and durations, as counts. `null` and `"NaT"` are NaT.

use arrayd_tensor::time::parse_datetime;
use arrayd_tensor::{DType, NAT, Result, Scalar, TimeUnit, bail};

use super::{Reader, Token};

/// `so_far`, a date's dtype, in the finest unit that the text in these lists has.
pub fn finest(reader: &mut Reader, mut so_far: DType) -> Result<DType> {
    match reader.peek()? {
        Token::List => reader.list(|reader| finest(reader, so_far).map(|dtype| so_far = dtype))?,
        Token::String => {
            let (_, unit) = parse_datetime(reader.string()?, TimeUnit::Generic)?;
            so_far = so_far.try_promote(DType::Datetime(unit))?;
        }
        _ => reader.skip()?,
    }
    Ok(so_far)
}

/// Reads one element of `dtype`, as its count.
pub fn count(reader: &mut Reader, dtype: DType) -> Result<Scalar> {
    let missing = Scalar::Int(NAT.into());
    match (reader.peek()?, dtype) {
        (Token::Null, _) => reader.skip().map(|()| missing),
        (Token::String, DType::Datetime(unit)) => {
            Ok(Scalar::Int(parse_datetime(reader.string()?, unit)?.0.into()))
        }
        (Token::String, _) if reader.clone().string()?.eq_ignore_ascii_case("nat") => {
            reader.skip().map(|()| missing)
        }
        (_, DType::Datetime(TimeUnit::Generic)) => {
            bail!(UnsupportedDtype, "a number needs a unit to be a date, as in datetime64[s]")
        }
        _ => reader.scalar(),
    }
}
