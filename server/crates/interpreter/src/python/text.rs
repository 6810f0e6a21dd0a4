//! Makes strings of values, for the names of arrays and for the messages of errors.

use arrayd_tensor::{ByteCount, Code, DType, Error, Result, Scalar, bail, error};

use crate::namespaces::Native;
use crate::runtime::Runtime;
use crate::value::{Call, Val};

/// The most bytes of a string that a program makes.
const MAX_BYTES: usize = 64 << 10;

/// An exception is its own message, with its type's name in front.
macro_rules! exceptions {
    ($($name:literal => $code:ident,)*) => {
        const CODES: &[(&str, Code)] = &[$(($name, Code::$code)),*];

        pub(super) const NATIVES: &[Native] = &[
            Native { name: "bare_str", run: |rt, call| describe(rt, "", &call) },
            $(Native { name: concat!("bare_", $name), run: |rt, call| describe(rt, concat!($name, ": "), &call) }),*
        ];
    };
}

exceptions! {
    "Exception" => InvalidArgument,
    "ValueError" => InvalidArgument,
    "RuntimeError" => InvalidArgument,
    "AssertionError" => InvalidArgument,
    "ArithmeticError" => InvalidArgument,
    "ZeroDivisionError" => InvalidArgument,
    "NotImplementedError" => InvalidArgument,
    "TypeError" => UnsupportedDtype,
    "IndexError" => OutOfBounds,
    "KeyError" => OutOfBounds,
}

fn describe(rt: &mut Runtime<'_, '_>, lead: &str, call: &Call) -> Result<Val> {
    let text =
        call.positional(0, 1)?.first().map(|value| rt.format(value, "")).transpose()?.unwrap_or_default();
    rt.new_text(lead.len() + text.len(), || lead.to_owned() + &text)
}

/// The error that `raise exception` ends the program with.
pub(crate) fn raised(exception: &Val) -> Error {
    let text = match exception {
        Val::Str(text) => &text.text,
        Val::Builtin(type_) => type_.name(),
        other => return error!(UnsupportedDtype, "expected an exception, not {other}"),
    };
    Error::new(
        CODES
            .iter()
            .find(|(name, _)| text.starts_with(name))
            .map_or(Code::InvalidArgument, |(_, code)| *code),
        text,
    )
}

/// A float's shortest digits, as Rust writes them, in Python's spelling.
fn respelled(digits: &str) -> String {
    match digits
        .split_once('e')
        .and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?)))
    {
        Some((mantissa, exponent)) => format!("{mantissa}e{exponent:+03}"),
        None => digits.replace("NaN", "nan"),
    }
}

impl Runtime<'_, '_> {
    /// The string of `len` bytes that `make` gives, unless that is too long.
    pub(super) fn new_text(&mut self, len: usize, make: impl FnOnce() -> String) -> Result<Val> {
        if len > MAX_BYTES {
            bail!(TooLarge, "a string is past the limit of {}", ByteCount(MAX_BYTES));
        }
        self.work(len / 16).and_then(|()| Val::text(&self.heap, make()))
    }

    /// The text of an f-string, given each of its values followed by its format.
    pub fn join_formatted(&mut self, parts: &[Val]) -> Result<Val> {
        let mut text = String::new();
        for [value, format] in parts.as_chunks().0 {
            if text.len() <= MAX_BYTES {
                text += &self.format(value, if let Val::Str(format) = format { &format.text } else { "" })?;
            }
        }
        self.new_text(text.len(), || text)
    }

    /// Python's `format(value, format)`, for the formats `d`, `f` and `e` with a width and a precision.
    pub fn format(&mut self, value: &Val, format: &str) -> Result<String> {
        let value = self.known(value.clone())?;
        let (sizes, style) = format.split_at(format.trim_end_matches(['d', 'f', 'e']).len());
        let (width, precision) = sizes.split_once('.').unwrap_or((sizes, "6"));
        let [width_len, precision] = [width, precision].map(|digits| {
            if digits.is_empty() { Some(0) } else { digits.parse::<u8>().ok().map(usize::from) }
        });
        let is_plain = sizes.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let text = match (value.known_number(), style, precision.filter(|_| is_plain && width_len.is_some()))
        {
            _ if format.is_empty() => return Ok(plain_text(&value)),
            (Some(Scalar::Int(value)), "" | "d", Some(_)) if !sizes.contains('.') => value.to_string(),
            (Some(number @ (Scalar::Int(_) | Scalar::Float(_))), "f", Some(digits)) => {
                respelled(&format!("{:.digits$}", number.parts().0))
            }
            (Some(number @ (Scalar::Int(_) | Scalar::Float(_))), "e", Some(digits)) => {
                respelled(&format!("{:.digits$e}", number.parts().0))
            }
            _ => bail!(
                InvalidArgument,
                "the format {format:?} is not supported for {value}; those like 03d, .2f and .3e are"
            ),
        };
        let (fill, (sign, digits)) = (
            width_len.unwrap_or(0).saturating_sub(text.len()),
            text.split_at(usize::from(text.starts_with('-'))),
        );
        Ok(if width.starts_with('0') {
            [sign, &"0".repeat(fill), digits].concat()
        } else {
            " ".repeat(fill) + &text
        })
    }
}

/// Python's `str` of a number, a string, a dtype or a shape. Anything else is only described.
fn plain_text(value: &Val) -> String {
    match (value, value.known_number()) {
        (Val::Scalar(DType::Float32, _), Some(number)) => {
            respelled(&format!("{:?}", number.parts().0 as f32))
        }
        (_, Some(Scalar::Float(value))) => respelled(&format!("{value:?}")),
        (Val::Str(text), _) => text.text.to_string(),
        (Val::DType(dtype), _) => dtype.to_string(),
        (Val::Tuple(tuple), _)
            if tuple.items.len() <= 64 && tuple.items.iter().all(|item| matches!(item, Val::Int(_))) =>
        {
            arrayd_tensor::Tuple(&tuple.items).to_string()
        }
        _ => value.to_string(),
    }
}
