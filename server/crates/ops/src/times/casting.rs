//! NumPy's rules for the dtype in which times meet, and for which casts of them are allowed.

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{DType, Kind, Result, TimeUnit, bail};

use super::with_inferred_unit;
use crate::literal::to_tensor;
use crate::object::Object;
use crate::promotion::Operand;

/// Whether NumPy's rule `same_kind` allows a cast between any two dtypes.
pub fn is_same_kind(from: DType, to: DType) -> bool {
    match (from.unit(), to.unit()) {
        (None, None) => from.kind() <= to.kind(),
        (None, Some(_)) => from.kind() <= Kind::Signed && to.kind() == Kind::Timedelta,
        _ if from.kind() != to.kind() => false,
        (Some(TimeUnit::Generic), _) => true,
        (_, None | Some(TimeUnit::Generic)) => false,
        (Some(a), Some(b)) => to.kind() == Kind::Datetime || a.is_calendar() == b.is_calendar(),
    }
}

/// Whether NumPy's rule `safe` does.
pub(crate) fn is_safe(from: DType, to: DType) -> bool {
    // NumPy calls a cast of years or months safe even if the units are too far apart for it to be made.
    let is_calendar_date = matches!(from, DType::Datetime(unit) if unit.is_calendar());
    is_same_kind(from, to) && from.promote(to) == to && (is_calendar_date || from.try_promote(to).is_ok())
}

/// Refuses to turn a time into a number, or a date into a duration or back, where no cast was asked for.
pub(crate) fn check_implicit(from: DType, to: DType) -> Result<()> {
    if from.is_time() && from.kind() != to.kind() {
        bail!(UnsupportedDtype, "{from} becomes {to} only through astype");
    }
    Ok(())
}

/// NumPy's `astype`, in which a dtype without a unit keeps that of a time.
pub(crate) fn astype(g: &mut Builder, x: &Value, to: DType) -> Result<Value> {
    match (x.dtype().unit(), to.unit()) {
        (Some(unit), Some(TimeUnit::Generic)) => g.cast(x, to.with_unit(unit)),
        _ => g.cast(x, to),
    }
}

/// NumPy's `result_type`, if there is a time among `operands`.
pub(crate) fn promoted(operands: &[Operand]) -> Result<Option<DType>> {
    let mut dtypes = operands.iter().map(Operand::dtype);
    let time = dtypes.clone().filter(|dtype| dtype.is_time()).max_by_key(|dtype| dtype.kind());
    time.map(|time| dtypes.try_fold(time, DType::try_promote)).transpose()
}

/// The same for operands that are to be compared or mixed, which dates and durations cannot be.
pub(crate) fn shared_type(operands: &[Operand]) -> Result<Option<DType>> {
    let Some(dtype) = promoted(operands)? else { return Ok(None) };
    if let Some(other) = operands.iter().map(Operand::dtype).find(|&own| !is_same_kind(own, dtype)) {
        bail!(UnsupportedDtype, "{other} and {dtype} cannot be mixed");
    }
    Ok(Some(dtype))
}

/// Converts `args`, among which is a time, to one dtype. With `reads_text`, text beside a date is read as one.
pub(super) fn make_alike(g: &mut Builder, args: Vec<&mut Object>, reads_text: bool) -> Result<()> {
    let date = args.iter().find_map(|arg| arg.time()).filter(|dtype| dtype.kind() == Kind::Datetime);
    let mut operand = |arg: &Object| match (arg, date) {
        (Object::Str(_), Some(_)) if !reads_text => {
            bail!(UnsupportedDtype, "{arg} equals no date; convert it with datetime64")
        }
        // Text is read straight into the finer unit, so that a date which that cannot hold is refused.
        (Object::Str(_), Some(date)) => {
            let written = with_inferred_unit(g, arg, date.with_unit(TimeUnit::Generic))?;
            to_tensor(g, arg, Some(written.try_promote(date)?)).map(Operand::Strong)
        }
        _ => Operand::new(g, arg),
    };
    let operands = args.iter().map(|arg| operand(arg)).collect::<Result<Vec<_>>>()?;
    let Some(dtype) = shared_type(&operands)? else { return Ok(()) };
    args.into_iter()
        .zip(operands)
        .try_for_each(|(arg, operand)| operand.to(g, dtype).map(|x| *arg = x.into()))
}
