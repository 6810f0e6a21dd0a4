//! Dates and durations in Arrow, whose types have fewer units than NumPy's, and null in place of NaT.
//!
//! A time travels in the nearest unit that Arrow has and that holds it exactly, and `arrayd:dtype` names its own.

use arrayd_tensor::time::Moment;
use arrayd_tensor::{Allocator, DType, NAT, Result, TimeUnit, error};
use arrow_schema::{DataType, TimeUnit as ArrowUnit};
use bytes::Bytes;

const UNITS: [(TimeUnit, ArrowUnit); 4] = [
    (TimeUnit::Second, ArrowUnit::Second),
    (TimeUnit::Millisecond, ArrowUnit::Millisecond),
    (TimeUnit::Microsecond, ArrowUnit::Microsecond),
    (TimeUnit::Nanosecond, ArrowUnit::Nanosecond),
];

/// The Arrow type that carries a time. It is `int64` where Arrow has nothing that could.
pub fn time_type(dtype: DType) -> DataType {
    let fitting = |unit: TimeUnit| UNITS.into_iter().find(|(own, _)| *own >= unit).map(|(_, arrow)| arrow);
    let found = match dtype {
        DType::Datetime(TimeUnit::Generic) => None,
        DType::Datetime(unit) if unit <= TimeUnit::Day => Some(DataType::Date32),
        DType::Datetime(unit) => fitting(unit).map(|unit| DataType::Timestamp(unit, None)),
        DType::Timedelta(unit) if unit >= TimeUnit::Week => fitting(unit).map(DataType::Duration),
        _ => None,
    };
    found.unwrap_or(DataType::Int64)
}

/// What the values of an Arrow type count, if it is a time's. A timestamp counts in UTC, whatever its zone.
pub fn counted_by(data_type: &DataType) -> Option<DType> {
    let own = |unit: &ArrowUnit| UNITS.into_iter().find(|(_, arrow)| arrow == unit).map(|(own, _)| own);
    match data_type {
        DataType::Date32 => Some(DType::Datetime(TimeUnit::Day)),
        DataType::Date64 => Some(DType::Datetime(TimeUnit::Millisecond)),
        DataType::Timestamp(unit, _) => own(unit).map(DType::Datetime),
        DataType::Duration(unit) => own(unit).map(DType::Timedelta),
        _ => None,
    }
}

/// The bytes in one value of the Arrow type that carries a time.
pub fn value_size(dtype: DType) -> usize {
    if time_type(dtype) == DataType::Date32 { 4 } else { 8 }
}

/// A function that turns a count of `from` into the count of `to` for exactly the same time, if there is one.
pub fn converter(from: DType, to: DType) -> impl Fn(i64) -> Option<i64> {
    let [own, wanted] = [from, to].map(|dtype| dtype.unit().unwrap_or(TimeUnit::Generic));
    let by_calendar = matches!(from, DType::Datetime(_)) && own.is_calendar() != wanted.is_calendar();
    let ratio = own.ratio(wanted).ok();
    move |count| match ratio? {
        _ if count == NAT => Some(NAT),
        _ if by_calendar => {
            let moment = Moment::from_count(count, own)?;
            moment.count(wanted).filter(|&converted| Moment::from_count(converted, wanted) == Some(moment))
        }
        (factor, 1) => count.checked_mul(factor).filter(|&converted| converted != NAT),
        (factor, divisor) => (count % divisor == 0).then(|| (count / divisor).checked_mul(factor))?,
    }
}

/// The buffers of an Arrow array of times, each padded with zeros to a multiple of eight bytes.
pub struct EncodedTimes {
    pub validity: Bytes,
    pub values: Bytes,
    pub nulls: usize,
}

impl EncodedTimes {
    pub fn new(dtype: DType, elements: &[u8], memory: &Allocator) -> Result<Self> {
        let (elements, size, data_type) = (elements.as_chunks().0, value_size(dtype), time_type(dtype));
        let convert = converter(dtype, counted_by(&data_type).unwrap_or(dtype));
        let mut validity = memory.alloc(elements.len().div_ceil(8).next_multiple_of(8))?;
        let mut values = memory.alloc((elements.len() * size).next_multiple_of(8))?;
        validity.fill(0);
        values[elements.len() * size..].fill(0);
        let mut nulls = 0;
        for (at, (&element, out)) in elements.iter().zip(values.chunks_exact_mut(size)).enumerate() {
            let count = i64::from_le_bytes(element);
            let fits = |&value: &i64| size == 8 || count == NAT || i32::try_from(value).is_ok();
            let value = convert(count).filter(fits).ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "{count} of {dtype} is out of bounds for Arrow's {data_type}; ask for npy"
                )
            })?;
            out.copy_from_slice(&value.to_le_bytes()[..size]);
            validity[at / 8] |= u8::from(count != NAT) << (at % 8);
            nulls += usize::from(count == NAT);
        }
        Ok(Self { validity: validity.freeze().into_bytes(), values: values.freeze().into_bytes(), nulls })
    }
}
