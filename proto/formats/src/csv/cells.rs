//! Holds the values of cells until the last of them has decided the dtype and the decimal mark.

use arrayd_tensor::time::Moment;
use arrayd_tensor::{Allocator, DType, NAT, Result, Tensor, TimeUnit, error};

use super::cell::{Mark, Value};
use super::{Place, excerpt};
use crate::collect::Collector;

/// What the eight bytes of a cell hold. A date's kind is `DATE` plus the number of its unit.
const EMPTY: u8 = 0;
const MISSING: u8 = 1;
const BOOL: u8 = 2;
const SIGNED: u8 = 3;
const UNSIGNED: u8 = 4;
const NEGATIVE_ZERO: u8 = 5;
const FLOAT: u8 = 6;
const DOUBTFUL: [u8; 2] = [7, 8];
const DATE: u8 = 9;

/// The first cell of some sort, for a message.
type First = Option<(Place, String)>;

/// Nine bytes for each cell. The eight of the values become the tensor where they lie.
pub struct Cells {
    values: Collector,
    kinds: Collector,
    separator: u8,
    /// For each mark, a cell that shows it to be the decimal mark, and one in which it may separate thousands.
    decimal: [First; 2],
    doubtful: [First; 2],
    date: First,
    number: First,
    /// An integer that `float64` would round, and one that needs `uint64`.
    inexact: First,
    unsigned: First,

    has_negative: bool,
}

impl Cells {
    pub fn new(separator: u8, memory: &Allocator) -> Result<Self> {
        Ok(Self {
            values: Collector::with_capacity(0, memory)?,
            kinds: Collector::with_capacity(0, memory)?,
            separator,
            decimal: [None, None],
            doubtful: [None, None],
            date: None,
            number: None,
            inexact: None,
            unsigned: None,

            has_negative: false,
        })
    }

    /// Adds the `value` of the cell of `text` at `place`, which may show that `mark` is the decimal mark.
    pub fn push(&mut self, value: Value, mark: Option<Mark>, text: &str, place: Place) -> Result<()> {
        let note = |first: &mut First| _ = first.get_or_insert_with(|| (place, excerpt(text)));
        let (kind, bits) = match value {
            Value::Text => return Err(place.refuse_text(text)),
            Value::Empty => (EMPTY, 0),
            Value::Missing => (MISSING, 0),
            Value::Bool(value) => (BOOL, value.into()),
            Value::NegativeZero => (NEGATIVE_ZERO, 0),
            Value::Float(value) => (FLOAT, value.to_bits()),
            Value::Integer(value) => {
                self.has_negative |= value < 0;
                if value.unsigned_abs() > 1 << 53 && value as f64 as i128 != value {
                    note(&mut self.inexact);
                }
                if i64::try_from(value).is_ok() {
                    (SIGNED, value as u64)
                } else if let Ok(value) = u64::try_from(value) {
                    note(&mut self.unsigned);
                    (UNSIGNED, value)
                } else {
                    let text = excerpt(text);
                    return Err(place.refuse(format_args!(
                        "neither int64 nor uint64 holds {text} exactly; write it as a float"
                    )));
                }
            }
            Value::Doubtful(mark, value) => {
                self.has_negative |= value < 0;
                note(&mut self.doubtful[mark as usize]);
                (DOUBTFUL[mark as usize], value as u64)
            }
            Value::Date(count, unit) => (DATE + unit as u8, count as u64),
        };
        if value.is_datum() {
            note(if kind >= DATE { &mut self.date } else { &mut self.number });
        }
        if let Some(mark) = mark {
            note(&mut self.decimal[mark as usize]);
        }
        self.kinds.extend(&[kind])?;
        self.values.extend(&bits.to_le_bytes())
    }

    /// The kinds of the cells in the columns that are used.
    fn used_kinds<'a>(&'a self, is_used: &'a [u8]) -> impl Iterator<Item = u8> + 'a {
        self.kinds.iter().zip(is_used.iter().cycle()).filter(|&(_, &used)| used == 1).map(|(&kind, _)| kind)
    }

    pub fn has_empty(&self, is_used: &[u8]) -> bool {
        self.used_kinds(is_used).any(|kind| kind == EMPTY)
    }

    /// The decimal mark. A lone point is one, except between semicolons, which are written where it separates thousands.
    fn decimal_mark(&self) -> Result<Mark> {
        let doubtful = match (&self.decimal, &self.doubtful) {
            ([Some((other, point)), Some((place, comma))], _) => {
                return Err(place.refuse(format_args!(
                    "{comma:?} needs the comma to be the decimal mark, but {point:?} at {other} needs the point to be it"
                )));
            }
            ([_, Some(_)], _) => return Ok(Mark::Comma),
            ([None, _], [_, Some(comma)]) => comma,
            ([None, _], [Some(point), _]) if self.separator == b';' => point,
            _ => return Ok(Mark::Point),
        };
        let (place, text) = doubtful;
        Err(place.refuse(format_args!(
            "{text:?} is ambiguous, since no cell shows whether its mark comes before decimals or between thousands; \
             write the numbers without separators of thousands, or one of them with another number of decimals"
        )))
    }

    fn dtype(&self, decimal: Mark, is_used: &[u8]) -> Result<DType> {
        let kinds = self.used_kinds(is_used).fold(0u32, |kinds, kind| kinds | 1 << kind);
        let has = |kind: u8| kinds >> kind & 1 == 1;
        if let Some((place, date)) = &self.date {
            if let Some((other, number)) = &self.number {
                return Err(place.refuse(format_args!(
                    "{date:?} is a date, and {number:?} at {other} is not; a tensor has one dtype, so send them apart"
                )));
            }
            return Ok(DType::Datetime(TimeUnit::ALL[(kinds.ilog2() - u32::from(DATE)) as usize]));
        }
        let (dtype, misfit) = if [EMPTY, MISSING, FLOAT, DOUBTFUL[decimal as usize]].into_iter().any(has) {
            (DType::Float64, &self.inexact)
        } else if kinds == 1 << BOOL {
            (DType::Bool, &None)
        } else if has(UNSIGNED) && self.has_negative {
            (DType::Int64, &self.unsigned)
        } else {
            (if has(UNSIGNED) { DType::UInt64 } else { DType::Int64 }, &None)
        };
        let Some((place, text)) = misfit else { return Ok(dtype) };
        Err(place.refuse(format_args!(
            "{dtype} cannot hold the integer {text} exactly, and the other cells need that dtype; send its column apart, or write it as a float"
        )))
    }

    /// The tensor of `rows` rows and the columns that are used. One column has one axis.
    pub fn into_tensor(mut self, rows: usize, is_used: &[u8]) -> Result<Tensor> {
        let decimal = self.decimal_mark()?;
        let dtype = self.dtype(decimal, is_used)?;
        let (bytes, size, mut len) = (self.values.bytes_mut(), dtype.size(), 0);
        let cells = self.kinds.iter().zip(is_used.iter().cycle()).enumerate();
        for (at, (&kind, _)) in cells.filter(|&(_, (_, &used))| used == 1) {
            let bits = u64::from_le_bytes(bytes.as_chunks().0[at]);
            let bits = match dtype {
                DType::Float64 => float(kind, bits, decimal).to_bits(),
                DType::Datetime(unit) => date(kind, bits as i64, unit)? as u64,
                _ => bits,
            };
            bytes[len..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
            len += size;
        }
        self.values.resize(len)?;
        let shape = [rows, len / size / rows];
        Tensor::dense(dtype, if shape[1] == 1 { &shape[..1] } else { &shape }, self.values.finish()?)
    }
}

fn float(kind: u8, bits: u64, decimal: Mark) -> f64 {
    match kind {
        EMPTY | MISSING => f64::NAN,
        NEGATIVE_ZERO => -0.0,
        FLOAT => f64::from_bits(bits),
        UNSIGNED => bits as f64,
        // Both numbers are exact, so their quotient is rounded as the text would be.
        _ if kind == DOUBTFUL[decimal as usize] => bits as i64 as f64 / 1000.0,
        _ => bits as i64 as f64,
    }
}

fn date(kind: u8, count: i64, unit: TimeUnit) -> Result<i64> {
    let Some(own) = kind.checked_sub(DATE).map(|number| TimeUnit::ALL[usize::from(number)]) else {
        return Ok(NAT);
    };
    Moment::from_count(count, own).and_then(|moment| moment.count(unit)).ok_or_else(|| {
        let date = arrayd_tensor::time::Iso(count, own);
        error!(
            InvalidArgument,
            "the CSV has {date}, which is out of bounds for the datetime64[{unit}] that other cells need"
        )
    })
}
