//! Reads JSON value by value, without building a tree of it.

use std::collections::BTreeSet;

use arrayd_tensor::{Code, Error, MAX_RANK, Position, Result, Scalar, Shape, bail, error};
use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};

use super::check_len;
use crate::format::refuse_foreign;

/// What kind of value comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool,
    /// A number, or a bare `NaN`, `Infinity` or `-Infinity`.
    Number,
    /// A string.
    String,
    /// A list.
    List,
    /// An object.
    Object,
}

impl Token {
    /// What a message calls it: `a list`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::List => "a list",
            Self::Object => "an object",
        }
    }
}

/// A place in JSON text. Each method but [`peek`](Self::peek) moves past one value.
#[derive(Clone)]
pub struct Reader<'a> {
    pub(super) text: &'a [u8],
    parser: Jiter<'a>,
}

impl<'a> Reader<'a> {
    /// Has `read` read the one value in `text`, and gives its errors a line and a column.
    pub fn parse<T>(text: &'a [u8], read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        check_len(text.len())?;
        refuse_foreign(text)?;
        let text = text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(text);
        let mut reader = Self { text, parser: Jiter::new(text).with_allow_inf_nan() };
        let value = read(&mut reader).map_err(|error| match error.code() {
            Code::InvalidArgument | Code::UnsupportedDtype if error.position().is_none() => {
                error.at(position(text, reader.parser.current_index()))
            }
            _ => error,
        })?;
        reader.parser.finish().map_err(syntax(text))?;
        Ok(value)
    }

    /// The kind of the next value.
    #[inline]
    pub fn peek(&mut self) -> Result<Token> {
        Ok(match self.parser.peek().map_err(syntax(self.text))? {
            peek if peek.is_num() => Token::Number,
            Peek::Array => Token::List,
            Peek::Object => Token::Object,
            Peek::String => Token::String,
            Peek::True | Peek::False => Token::Bool,
            Peek::Null => Token::Null,
            _ => {
                let place = position(self.text, self.parser.current_index());
                return Err(error!(InvalidArgument, "invalid JSON: expected a value").at(place));
            }
        })
    }

    fn expect(&mut self, expected: Token) -> Result<()> {
        match self.peek()? {
            found if found == expected => Ok(()),
            found => Err(self.unexpected(expected.name(), found)),
        }
    }

    /// The error for a value that starts like `found`: `nan` is bad syntax, not a misplaced null.
    fn unexpected(&self, expected: &str, found: Token) -> Error {
        let is_word = matches!(found, Token::Null | Token::Bool | Token::Number);
        (is_word.then(|| self.clone().skip().err()).flatten())
            .unwrap_or_else(|| error!(InvalidArgument, "expected {expected}, found {}", found.name()))
    }

    /// Moves past any value.
    pub fn skip(&mut self) -> Result<()> {
        self.parser.next_skip().map_err(syntax(self.text))
    }

    /// Moves past the next value only if it is `null`, and says whether it was.
    pub fn null(&mut self) -> Result<bool> {
        let is_null = self.peek()? == Token::Null;
        if is_null {
            self.skip()?;
        }
        Ok(is_null)
    }

    /// Reads a string.
    pub fn string(&mut self) -> Result<&str> {
        self.expect(Token::String)?;
        self.parser.known_str().map_err(syntax(self.text))
    }

    /// Calls `item` to read each item of a list.
    pub fn list(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(Token::List)?;
        let mut next = self.parser.known_array();
        while next.map_err(syntax(self.text))?.is_some() {
            item(self)?;
            next = self.parser.array_step();
        }
        Ok(())
    }

    /// Calls `field` to read the value of each key of an object. A repeated key is refused.
    pub fn object(&mut self, mut field: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.expect(Token::Object)?;
        let mut seen = BTreeSet::new();
        let mut next = self.parser.known_object();
        while let Some(key) = next.map_err(syntax(self.text))?.map(str::to_owned) {
            if seen.contains(&key) {
                bail!(InvalidArgument, "the key {key:?} is given twice");
            }
            field(self, &key)?;
            seen.insert(key);
            next = self.parser.next_key();
        }
        Ok(())
    }

    /// Moves past a value, and gives its text.
    pub fn raw(&mut self) -> Result<&str> {
        self.peek()?;
        let start = self.parser.current_index();
        self.skip()?;
        str::from_utf8(&self.text[start..self.parser.current_index()])
            .map_err(|_| error!(InvalidArgument, "the JSON is not UTF-8"))
    }

    /// Reads a boolean or a real number. An integer, which may be quoted, is exact up to 128 bits.
    /// `NaN`, `Infinity` and `-Infinity` may be quoted too.
    #[inline]
    pub fn scalar(&mut self) -> Result<Scalar> {
        match self.peek()? {
            Token::Number => match self.parser.next_number() {
                Ok(NumberAny::Int(NumberInt::Int(value))) => Ok(Scalar::Int(value.into())),
                Ok(NumberAny::Float(value)) => Ok(Scalar::Float(value)),
                // The parser stays where it was, and its own integers end at 64 bits.
                Err(_) => wide_integer(&String::from_utf8_lossy(self.number_text()?)),
            },
            Token::Bool => self.parser.next_bool().map(Scalar::Bool).map_err(syntax(self.text)),
            Token::String => match self.string()? {
                "NaN" => Ok(Scalar::Float(f64::NAN)),
                "Infinity" => Ok(Scalar::Float(f64::INFINITY)),
                "-Infinity" => Ok(Scalar::Float(f64::NEG_INFINITY)),
                text => wide_integer(text),
            },
            found => Err(self.unexpected("a number", found)),
        }
    }

    /// Reads a [`scalar`](Self::scalar) as a float, so an integer may have any number of digits.
    #[inline]
    pub fn float(&mut self) -> Result<f64> {
        match self.peek()? {
            Token::Number => self.parser.next_float().map_err(syntax(self.text)),
            _ => Ok(self.scalar()?.parts().0),
        }
    }

    /// Reads `[re, im]`.
    pub fn complex(&mut self) -> Result<Scalar> {
        let (mut parts, mut count) = ([0.0; 2], 0);
        self.list(|reader| {
            parts[count % 2] = reader.float()?;
            count += 1;
            Ok(())
        })?;
        if count != 2 {
            bail!(InvalidArgument, "a complex number is [re, im], not a list of {count}");
        }
        Ok(Scalar::Complex(parts[0], parts[1]))
    }

    /// Moves past a number without working out its value.
    pub(super) fn number_text(&mut self) -> Result<&[u8]> {
        self.parser.next_number_bytes().map_err(syntax(self.text))
    }

    /// Reads a list of lengths, or of axes. Languages whose numbers are all floats may write 2 as `2.0`.
    pub fn shape(&mut self) -> Result<Shape> {
        let mut shape = Shape::new();
        self.list(|reader| {
            if shape.len() == MAX_RANK {
                bail!(InvalidArgument, "a tensor can have at most {MAX_RANK} axes");
            }
            let number = match reader.scalar()? {
                Scalar::Float(value) if value.fract() == 0.0 => Scalar::Int(value as i128),
                other => other,
            };
            shape.push(match number {
                Scalar::Int(len @ 0..) => usize::try_from(len)
                    .map_err(|_| error!(TooLarge, "an axis is past the limit of 2**63 elements: {len}"))?,
                other => {
                    bail!(InvalidArgument, "expected a whole number that is not negative, found {other}")
                }
            });
            Ok(())
        })?;
        Ok(shape)
    }
}

fn wide_integer(text: &str) -> Result<Scalar> {
    text.parse().map(Scalar::Int).map_err(|_| {
        let digits = text.strip_prefix('-').unwrap_or(text);
        if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return error!(InvalidArgument, "an integer of {} digits does not fit 128 bits", digits.len());
        }
        let text: String = text.chars().take(40).collect();
        error!(
            InvalidArgument,
            "expected a number, found the string {text:?}; only integers, NaN, Infinity and -Infinity \
             may be quoted"
        )
    })
}

fn syntax(text: &[u8]) -> impl FnOnce(JiterError) -> Error {
    move |cause| error!(InvalidArgument, "invalid JSON: {}", cause.error_type).at(position(text, cause.index))
}

fn position(text: &[u8], index: usize) -> Position {
    let before = &text[..index.min(text.len())];
    let line = before.rsplit(|&byte| byte == b'\n').next().unwrap_or(before);
    let starts_character = |byte: &&u8| **byte & 0xC0 != 0x80;
    Position {
        line: before.iter().filter(|&&byte| byte == b'\n').count() as u32 + 1,
        column: line.iter().filter(starts_character).count() as u32 + 1,
    }
}
