//! Makes strings, and the exceptions that carry them.

use arrayd_tensor::{ByteCount, Code, Error, Result, bail, error};

use crate::namespaces::Native;
use crate::runtime::Runtime;
use crate::value::{Call, Val};

/// The most bytes of a string that a program makes.
const MAX_BYTES: usize = 64 << 10;

/// An exception is its own message, with its type's name in front.
macro_rules! exceptions {
    ($($name:literal => $code:ident,)*) => {
        const CODES: &[(&str, Code)] = &[("LinAlgError", Code::LinalgFailed), $(($name, Code::$code)),*];

        pub(super) const NATIVES: &[Native] = &[
            Native { name: "bare_str", run: |rt, call| convert(rt, &call, false) },
            Native { name: "bare_repr", run: |rt, call| convert(rt, &call, true) },
            Native { name: "bare_format", run: format },
            Native { name: "linalg_LinAlgError", run: |rt, call| describe(rt, "LinAlgError: ", &call) },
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

fn convert(rt: &mut Runtime<'_, '_>, call: &Call, is_repr: bool) -> Result<Val> {
    let text = call
        .positional(0, 1)?
        .first()
        .map(|value| rt.text_of(value, is_repr))
        .transpose()?
        .unwrap_or_default();
    rt.new_text(text.len(), || text)
}

fn format(rt: &mut Runtime<'_, '_>, call: Call) -> Result<Val> {
    let text = match call.positional(1, 2)? {
        [value] => rt.format(value, "")?,
        [value, Val::Str(format)] => rt.format(value, &format.text)?,
        _ => bail!(UnsupportedDtype, "a format must be a string"),
    };
    rt.new_text(text.len(), || text)
}

fn describe(rt: &mut Runtime<'_, '_>, lead: &str, call: &Call) -> Result<Val> {
    let text = match call.positional(0, 1)?.first() {
        Some(value @ Val::Array(x)) if x.rank() > 0 => value.to_string(),
        value => value.map(|value| rt.text_of(value, false)).transpose()?.unwrap_or_default(),
    };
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

/// Whether `message` is that of an exception.
pub(crate) fn is_exception(message: &str) -> bool {
    CODES.iter().any(|(name, _)| message.starts_with(name))
}

impl Runtime<'_, '_> {
    /// The string of `len` bytes that `make` gives, unless that is too long.
    pub(super) fn new_text(&mut self, len: usize, make: impl FnOnce() -> String) -> Result<Val> {
        self.check_text(len)?;
        self.work(len / 16).and_then(|()| Val::text(&self.heap, make()))
    }

    /// Fails if a string of `len` bytes is too long.
    pub(super) fn check_text(&mut self, len: usize) -> Result<()> {
        if len > MAX_BYTES {
            bail!(TooLarge, "a string is past the limit of {}", ByteCount(MAX_BYTES));
        }
        self.work(16)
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
}
