//! Tells which dtype an HDF5 datatype is, as h5py does, or else what it holds.

use arrayd_formats::to_little_endian;
use arrayd_tensor::{DType, Kind, MAX_RANK, Result, Shape, bail};

use super::conversion::{BitField, Conversion, FloatFormat, NumberFormat};
use super::fields::{Fields, before_zero, damaged, width_of};

/// The deepest nesting of types that is followed.
const DEEPEST: usize = 8;

pub struct Datatype {
    /// The bytes in one stored element.
    pub size: usize,
    pub class: Class,
}

pub enum Class {
    Number(Number),
    /// A string of fixed length, which is padded with spaces or with zeros.
    FixedString {
        has_spaces: bool,
    },
    /// A string in the global heap.
    String,
    /// The address of an object.
    Reference,
    /// A sequence of those in the global heap.
    References,
    /// Anything else, in words.
    Other(String),
}

#[derive(Clone, PartialEq)]
pub struct Number {
    pub dtype: DType,
    pub big_endian: bool,
    /// The axes that an array datatype adds.
    pub axes: Shape,
    /// How to convert the stored numbers, if they do not have the format of `dtype`.
    pub conversion: Option<Conversion>,
}

impl Number {
    /// The bytes in one stored number.
    pub fn stored_size(&self) -> usize {
        self.conversion.map_or(self.dtype.size(), |conversion| conversion.size)
    }

    /// The little-endian element for one stored number.
    pub fn element(&self, stored: &[u8]) -> [u8; 16] {
        let mut element = [0; 16];
        let out = &mut element[..self.dtype.size()];
        match self.conversion {
            Some(conversion) => conversion.apply(stored, out),
            None => out.copy_from_slice(stored),
        }
        if self.big_endian {
            to_little_endian(self.dtype, out);
        }
        element
    }
}

impl Datatype {
    pub fn parse(mut fields: Fields) -> Result<Self> {
        parse(&mut fields, 0)
    }

    /// The numbers that a dataset of this type holds.
    pub fn number(self) -> Result<Number> {
        let what = match self.class {
            Class::Number(number) => return Ok(number),
            Class::FixedString { .. } | Class::String => "text (strings or characters)".to_owned(),
            Class::Reference | Class::References => "references to other objects".to_owned(),
            Class::Other(what) => what,
        };
        bail!(InvalidArgument, "it holds {what}, which a tensor cannot hold")
    }
}

/// The fields with which every datatype starts.
#[derive(Clone, Copy)]
struct Head {
    version: u8,
    flags: u64,
    size: usize,
    depth: usize,
}

/// Takes all of a number's description from `fields`. It may stop anywhere in that of another class.
fn parse(fields: &mut Fields, depth: usize) -> Result<Datatype> {
    let first = fields.byte()?;
    let head =
        Head { version: first >> 4, flags: fields.number(3)?, size: fields.count(4)?, depth: depth + 1 };
    if !(1..=5).contains(&head.version) || head.size == 0 {
        return Err(damaged("a datatype has an unknown version or no size"));
    }
    let class = match first & 15 {
        _ if depth > DEEPEST => other("deeply nested types"),
        0 => integer(fields, head, if head.flags & 8 != 0 { Kind::Signed } else { Kind::Unsigned })?,
        1 => float(fields, head)?,
        2 => other("times of HDF5's own type"),
        3 => Class::FixedString { has_spaces: head.flags & 15 == 2 },
        4 => integer(fields, head, Kind::Unsigned)?,
        5 => opaque(fields, head)?,
        6 => compound(fields, head)?,
        7 if head.flags & 15 == 0 => Class::Reference,
        7 => other("references to regions or to other objects"),
        8 => enumeration(fields, head)?,
        9 if head.flags & 15 == 1 => Class::String,
        9 => match parse(fields, head.depth)?.class {
            Class::Reference => Class::References,
            _ => other("sequences of variable length"),
        },
        10 => array(fields, head)?,
        11 => match parse(fields, head.depth)?.class {
            Class::Number(part) if head.flags & 7 == 1 => complex(&part),
            _ => None,
        }
        .unwrap_or_else(|| other("complex numbers that are not pairs of float32 or float64")),
        class => Class::Other(format!("elements of the unknown class {class}")),
    };
    if let Class::Number(number) = &class
        && number.axes.iter().try_fold(number.stored_size(), |size, &len| size.checked_mul(len))
            != Some(head.size)
    {
        return Err(damaged("a datatype's size is not that of its parts"));
    }
    Ok(Datatype { size: head.size, class })
}

fn other(what: &str) -> Class {
    Class::Other(what.to_owned())
}

fn plain(dtype: DType, head: Head) -> Number {
    Number { dtype, big_endian: head.flags & 1 != 0, axes: Shape::new(), conversion: None }
}

fn converted(dtype: DType, format: NumberFormat, head: Head) -> Number {
    let number = plain(dtype, head);
    Number {
        conversion: Some(Conversion { format, size: head.size, dtype, big_endian: number.big_endian }),
        ..number
    }
}

fn bit_field(fields: &mut Fields, len: usize) -> Result<BitField> {
    Ok(BitField { offset: fields.number(len)? as u32, width: fields.number(len)? as u32 })
}

fn integer(fields: &mut Fields, head: Head, kind: Kind) -> Result<Class> {
    let bits = bit_field(fields, 2)?;
    Ok(match DType::of(kind, head.size) {
        None => Class::Other(format!("integers of {} bytes", head.size)),
        Some(_) if !bits.fits(head.size) => return Err(damaged("an integer's bits lie outside it")),
        Some(dtype) if bits.width as usize == 8 * head.size => Class::Number(plain(dtype, head)),
        Some(dtype) => Class::Number(converted(dtype, NumberFormat::Integer(bits), head)),
    })
}

fn float(fields: &mut Fields, head: Head) -> Result<Class> {
    let precision = bit_field(fields, 2)?.width;
    let format = FloatFormat {
        sign: BitField { offset: (head.flags >> 8 & 0xff) as u32, width: 1 },
        exponent: bit_field(fields, 1)?,
        mantissa: bit_field(fields, 1)?,
        bias: fields.number(4)? as i64,
    };
    // The mantissa's leading one is implied, and the bytes are not in the order of a VAX.
    let is_like_ieee = head.flags & 0x70 == 0x20;
    Ok(match format.dtype(head.size).filter(|_| is_like_ieee) {
        Some(dtype) if format == FloatFormat::of(dtype) => Class::Number(plain(dtype, head)),
        Some(dtype) => Class::Number(converted(dtype, NumberFormat::Float(format), head)),
        None if head.size > 8 => Class::Other(format!("long doubles of {precision} bits")),
        None => Class::Other(format!("floats of {precision} bits in a format that is not like IEEE's")),
    })
}

/// h5py writes NumPy's times as opaque bytes, with a tag such as `NUMPY:<M8[s]`.
fn opaque(fields: &mut Fields, head: Head) -> Result<Class> {
    let tag = before_zero(fields.take((head.flags & 0xff) as usize)?);
    if let Some([order @ (b'<' | b'>'), code @ ..]) = tag.strip_prefix(b"NUMPY:")
        && let Some(dtype) = DType::times().find(|time| time.type_code().map(str::as_bytes) == Some(code))
    {
        return Ok(Class::Number(Number { big_endian: *order == b'>', ..plain(dtype, head) }));
    }
    Ok(other("opaque bytes"))
}

fn complex(part: &Number) -> Option<Class> {
    let dtype = match part.dtype {
        _ if !part.axes.is_empty() || part.conversion.is_some() => return None,
        DType::Float32 => DType::Complex64,
        DType::Float64 => DType::Complex128,
        _ => return None,
    };
    Some(Class::Number(Number { dtype, ..part.clone() }))
}

/// h5py writes a complex number as a record of two floats named `r` and `i`.
fn compound(fields: &mut Fields, head: Head) -> Result<Class> {
    let records = || other("records (a compound type)");
    if head.flags & 0xffff != 2 {
        return Ok(records());
    }
    let mut parts = Vec::new();
    for (name, offset) in [(b"r", 0), (b"i", head.size / 2)] {
        if fields.name(if head.version < 3 { 8 } else { 1 })? != name
            || fields.count(if head.version < 3 { 4 } else { width_of(head.size as u64) })? != offset
            || (head.version == 1 && fields.take(28)?[0] != 0)
        {
            return Ok(records());
        }
        match parse(fields, head.depth)? {
            Datatype { size, class: Class::Number(part) } if 2 * size == head.size => parts.push(part),
            _ => return Ok(records()),
        }
    }
    Ok(complex(&parts[0]).filter(|_| parts[0] == parts[1]).unwrap_or_else(records))
}

/// h5py writes a boolean as an enumeration of `FALSE` and `TRUE`. Any other is read as its integers.
fn enumeration(fields: &mut Fields, head: Head) -> Result<Class> {
    let Datatype { size, class: Class::Number(mut number) } = parse(fields, head.depth)? else {
        return Ok(other("an enumeration of unusual integers"));
    };
    let count = (head.flags & 0xffff) as usize;
    let mut names: [&[u8]; 2] = [b""; 2];
    for at in 0..count {
        names[at % 2] = fields.name(if head.version < 3 { 8 } else { 1 })?;
    }
    let members = (names, fields.take(count * size)?);
    let is_boolean = matches!(members, ([b"FALSE", b"TRUE"], [0, 1]) | ([b"TRUE", b"FALSE"], [1, 0]));
    if is_boolean && number.conversion.is_none() {
        number.dtype = DType::Bool;
    }
    Ok(Class::Number(number))
}

fn array(fields: &mut Fields, head: Head) -> Result<Class> {
    let rank = fields.count(1)?;
    fields.take(if head.version < 3 { 3 } else { 0 })?;
    let mut axes = (0..rank).map(|_| fields.count(4)).collect::<Result<Shape>>()?;
    fields.take(if head.version < 3 { 4 * rank } else { 0 })?;
    Ok(match parse(fields, head.depth)?.class {
        Class::Number(number) if rank + number.axes.len() <= MAX_RANK => {
            axes.extend_from_slice(&number.axes);
            Class::Number(Number { axes, ..number })
        }
        Class::Other(what) => Class::Other(what),
        _ => other("arrays of text, of references or of too many axes"),
    })
}
