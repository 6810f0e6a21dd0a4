//! Dates and durations: their casts and their order, as arithmetic on their counts.
//!
//! A node may have a time's dtype only if it moves elements, or is a cast between that dtype and `int64`, which keeps
//! the bits. So kernels compute on nothing but `int64`.

use arrayd_tensor::{DType, Kind, NAT, Result, Scalar, TimeUnit, bail};

use super::Builder;
use crate::Value;
use crate::function::Function::{self, *};
use crate::primitive::{Primitive, Reducer};

/// The days in 400 years, after which the calendar repeats.
const CYCLE: i64 = 146_097;

/// The days and the months from 0000-03-01 to 1970-01-01. A year that starts in March has its leap day last.
const EPOCH_DAYS: i64 = 719_468;
const EPOCH_MONTHS: i64 = 1970 * 12 - 2;

/// Refuses a node that would compute on a time as if it were a number.
pub(super) fn check_moved(primitive: &Primitive, inputs: &[Value]) -> Result<()> {
    let Some(time) = inputs.iter().find(|input| input.dtype.is_time()) else { return Ok(()) };
    match primitive {
        Primitive::Map(Select | Cast(DType::Int64))
        | Primitive::Concat { .. }
        | Primitive::Update(_)
        | Primitive::Band { .. }
        | Primitive::Gather { .. }
        | Primitive::Scatter { add: false, .. }
        | Primitive::Compress { .. } => Ok(()),
        _ => bail!(UnsupportedDtype, "not defined for {}", time.dtype),
    }
}

impl Builder<'_> {
    /// The same bits as `to`. That and the dtype of `x` are each `int64` or a time's.
    pub fn reinterpret(&mut self, x: &Value, to: DType) -> Result<Value> {
        match &x.primitive {
            _ if x.dtype == to => Ok(x.clone()),
            Primitive::Map(Cast(_)) if x.dtype.is_time() => self.reinterpret(&x.inputs[0], to),
            _ if x.dtype.is_time() && to.is_time() => {
                self.reinterpret(x, DType::Int64).and_then(|counts| self.reinterpret(&counts, to))
            }
            _ => self.map(Cast(to), &[x]),
        }
    }

    /// Where a time is NaT.
    pub fn is_nat(&mut self, x: &Value) -> Result<Value> {
        let counts = self.reinterpret(x, DType::Int64)?;
        self.with(Equal, &counts, NAT)
    }

    /// Integers in the order of the times `x`, with NaT last: one less than each count, wrapping.
    pub fn time_keys(&mut self, x: &Value) -> Result<Value> {
        let counts = self.reinterpret(x, DType::Int64)?;
        self.with(Subtract, &counts, 1)
    }

    /// The times of `dtype` that have these [keys](Self::time_keys).
    pub fn times_of_keys(&mut self, keys: &Value, dtype: DType) -> Result<Value> {
        let counts = self.with(Add, keys, 1)?;
        self.reinterpret(&counts, dtype)
    }

    /// A comparison or an extreme of two times of one dtype, where NaT acts as NaN does. Other functions give `None`.
    pub(super) fn order_times(&mut self, function: Function, a: &Value, b: &Value) -> Result<Option<Value>> {
        if function == Maximum {
            let (first, second) = (self.time_keys(a)?, self.time_keys(b)?);
            let greater = self.map(Maximum, &[&first, &second])?;
            return self.times_of_keys(&greater, a.dtype).map(Some);
        }
        if !matches!(function, Minimum | Equal | NotEqual | Less | LessEqual) {
            return Ok(None);
        }
        let (first, second) = (self.reinterpret(a, DType::Int64)?, self.reinterpret(b, DType::Int64)?);
        let plain = self.map(function, &[&first, &second])?;
        if function == Minimum {
            return self.reinterpret(&plain, a.dtype).map(Some);
        }
        // NaT is the least count, so where only the second is NaT, the counts compare rightly as they are.
        let (test, join) = if function == NotEqual { (Equal, Or) } else { (NotEqual, And) };
        let tested = self.with(test, &first, NAT)?;
        self.map(join, &[&plain, &tested]).map(Some)
    }

    /// The least or the greatest times, or NaT where there is one.
    pub(super) fn reduce_times(&mut self, reducer: Reducer, x: &Value, axes: &[bool]) -> Result<Value> {
        match reducer {
            Reducer::Min => {
                let counts = self.reinterpret(x, DType::Int64)?;
                self.reduce(reducer, &counts, axes).and_then(|least| self.reinterpret(&least, x.dtype))
            }
            Reducer::Max => {
                let keys = self.time_keys(x)?;
                self.reduce(reducer, &keys, axes).and_then(|greatest| self.times_of_keys(&greatest, x.dtype))
            }
            Reducer::Sum | Reducer::Product => bail!(UnsupportedDtype, "not defined for {}", x.dtype),
        }
    }

    /// NumPy's `astype` from or to a time. Only between two dates or two durations does the unit convert the count.
    pub(super) fn cast_times(&mut self, x: &Value, to: DType) -> Result<Value> {
        if to == DType::Datetime(TimeUnit::Generic) && x.dtype.kind() != Kind::Datetime {
            bail!(UnsupportedDtype, "a date needs a unit, as in datetime64[s]");
        }
        let (Some(from), Some(unit)) = (x.dtype.unit(), to.unit()) else {
            if to.is_time() {
                return self.cast(x, DType::Int64).and_then(|counts| self.reinterpret(&counts, to));
            }
            return self.reinterpret(x, DType::Int64).and_then(|counts| self.cast(&counts, to));
        };
        if x.dtype.kind() != to.kind() || from == TimeUnit::Generic {
            return self.reinterpret(x, to);
        }
        from.ratio(unit)?;
        let counts = self.reinterpret(x, DType::Int64)?;
        let converted = match (to.kind(), from.is_calendar(), unit.is_calendar()) {
            (Kind::Datetime, true, false) => {
                let months = self.rescale(&counts, from, TimeUnit::Month)?;
                self.days_of_months(&months).and_then(|days| self.rescale(&days, TimeUnit::Day, unit))?
            }
            (Kind::Datetime, false, true) => {
                let days = self.rescale(&counts, from, TimeUnit::Day)?;
                self.months_of_days(&days).and_then(|months| self.rescale(&months, TimeUnit::Month, unit))?
            }
            _ => self.rescale(&counts, from, unit)?,
        };
        let missing = self.is_nat(x)?;
        let converted = self.map(Select, &[&missing, &counts, &converted])?;
        self.reinterpret(&converted, to)
    }

    fn with(&mut self, function: Function, x: &Value, number: i64) -> Result<Value> {
        self.map_with(function, x, Scalar::Int(number.into()))
    }

    /// `(x * factor + shift) // divisor`, wrapping.
    fn affine(&mut self, x: &Value, factor: i64, shift: i64, divisor: i64) -> Result<Value> {
        let steps = [(Multiply, factor, 1), (Add, shift, 0), (FloorDivide, divisor, 1)];
        let mut needed = steps.into_iter().filter(|(_, number, neutral)| number != neutral);
        needed.try_fold(x.clone(), |x, (function, number, _)| self.with(function, &x, number))
    }

    /// Counts of `from` as counts of `to`, rounded down.
    fn rescale(&mut self, counts: &Value, from: TimeUnit, to: TimeUnit) -> Result<Value> {
        let (numerator, denominator) = from.ratio(to)?;
        self.affine(counts, numerator, 0, denominator)
    }

    /// The first day of each month, both counted from 1970.
    fn days_of_months(&mut self, months: &Value) -> Result<Value> {
        let months = self.with(Add, months, EPOCH_MONTHS)?;
        let (years, from_march) = (self.with(FloorDivide, &months, 12)?, self.with(Remainder, &months, 12)?);
        // From March on, every five months have 153 days.
        let mut days = self.affine(&from_march, 153, 2 - 5 * EPOCH_DAYS, 5)?;
        for (function, factor, divisor) in [(Add, 365, 1), (Add, 1, 4), (Subtract, 1, 100), (Add, 1, 400)] {
            let more = self.affine(&years, factor, 0, divisor)?;
            days = self.map(function, &[&days, &more])?;
        }
        Ok(days)
    }

    /// The month of each day, both counted from 1970.
    fn months_of_days(&mut self, days: &Value) -> Result<Value> {
        let days = self.with(Add, days, EPOCH_DAYS)?;
        let cycles = self.with(FloorDivide, &days, CYCLE)?;
        let mut months = self.affine(&cycles, 4800, -EPOCH_MONTHS, 1)?;
        let mut rest = self.with(Remainder, &days, CYCLE)?;
        // Four centuries have `CYCLE` days and four years have 1461. In both, the last of the four is the long one.
        for (days_in_four, months_in_one) in [(CYCLE, 1200), (1461, 12)] {
            let whole = self.affine(&rest, 4, 3, days_in_four)?;
            let passed = self.affine(&whole, days_in_four, 0, 4)?;
            let more = self.with(Multiply, &whole, months_in_one)?;
            rest = self.map(Subtract, &[&rest, &passed])?;
            months = self.map(Add, &[&months, &more])?;
        }
        let from_march = self.affine(&rest, 5, 2, 153)?;
        self.map(Add, &[&months, &from_march])
    }
}
