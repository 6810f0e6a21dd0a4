//! Parses the header of an npy file, which is a Python dict of three literals.

use arrayd_tensor::{DType, Error, MAX_RANK, Result, Shape, bail, error};

/// What an npy file says of its elements.
#[derive(Clone, Debug)]
pub struct NpyHeader {
    /// Their type.
    pub dtype: DType,
    /// Whether their most significant bytes come first.
    pub big_endian: bool,
    /// Whether the first axis varies fastest.
    pub fortran_order: bool,
    /// The length of each axis.
    pub shape: Shape,
}

impl NpyHeader {
    /// Parses the text of a header.
    pub fn parse(header: &[u8]) -> Result<Self> {
        let mut text = Text(header);
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        text.expect("{")?;
        text.items("}", |text| {
            let key = text.string()?;
            text.expect(":")?;
            let repeated = match key {
                "descr" => descr.replace(text.descr()?).is_some(),
                "fortran_order" => fortran_order.replace(text.boolean()?).is_some(),
                "shape" => shape.replace(text.shape()?).is_some(),
                _ => bail!(InvalidArgument, "the npy header has the unknown key {key:?}"),
            };
            if repeated {
                bail!(InvalidArgument, "the npy header has the key {key:?} twice");
            }
            Ok(())
        })?;
        if !text.0.trim_ascii().is_empty() {
            return Err(text.expected("its end"));
        }
        let (Some(descr), Some(fortran_order), Some(shape)) = (descr, fortran_order, shape) else {
            bail!(InvalidArgument, "the npy header lacks one of 'descr', 'fortran_order' and 'shape'");
        };
        Ok(Self { dtype: dtype_of(descr)?, big_endian: descr.starts_with('>'), fortran_order, shape })
    }
}

fn dtype_of(descr: &str) -> Result<DType> {
    let code = descr.strip_prefix(['<', '>', '=', '|']).unwrap_or(descr);
    code.parse().map_err(|_| {
        let found = match code.as_bytes() {
            [b'O', ..] => "pickled Python objects",
            [b'U' | b'S' | b'a', ..] => "strings",
            [b'M' | b'm', ..] => "times in a multiple of a unit",
            b"V2" => "void values, which is how NumPy saves bfloat16",
            [b'V', ..] => "void values",
            b"f12" | b"f16" | b"c24" | b"c32" => "long doubles",
            _ => "values of an unknown dtype",
        };
        error!(UnsupportedDtype, "the npy file holds {found} ({descr:?}), which are not read")
    })
}

/// The part of the header that is still to be read.
struct Text<'a>(&'a [u8]);

impl<'a> Text<'a> {
    fn expected(&self, what: &str) -> Error {
        let found = String::from_utf8_lossy(&self.0[..self.0.len().min(24)]);
        error!(InvalidArgument, "the npy header is damaged: expected {what}, found {:?}", found.trim())
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(token.as_bytes()).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// Reads items up to `close`, with a comma between them and perhaps after the last.
    fn items(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn string(&mut self) -> Result<&'a str> {
        let quoted = || {
            let [quote @ (b'\'' | b'"'), rest @ ..] = self.0.trim_ascii_start() else { return None };
            let len = rest.iter().position(|byte| byte == quote)?;
            Some((str::from_utf8(&rest[..len]).ok()?, &rest[len + 1..]))
        };
        let (string, rest) = quoted().ok_or_else(|| self.expected("a string"))?;
        self.0 = rest;
        Ok(string)
    }

    fn descr(&mut self) -> Result<&'a str> {
        if self.eat("[") || self.eat("(") {
            bail!(UnsupportedDtype, "the npy file holds a structured array; send one field at a time");
        }
        self.string()
    }

    fn boolean(&mut self) -> Result<bool> {
        let value = self.eat("True");
        if value || self.eat("False") { Ok(value) } else { Err(self.expected("True or False")) }
    }

    fn shape(&mut self) -> Result<Shape> {
        let mut shape = Shape::new();
        self.expect("(")?;
        self.items(")", |text| {
            if shape.len() == MAX_RANK {
                bail!(
                    InvalidArgument,
                    "the npy file has more than the {MAX_RANK} axes that a tensor can have"
                );
            }
            shape.push(text.length()?);
            Ok(())
        })?;
        Ok(shape)
    }

    fn length(&mut self) -> Result<usize> {
        let (digits, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_digit()).count());
        if digits.is_empty() {
            return Err(self.expected("the length of an axis"));
        }
        // Python 2 wrote long integers as `3L`.
        self.0 = rest.strip_prefix(b"L").unwrap_or(rest);
        let digits = String::from_utf8_lossy(digits);
        digits.parse().map_err(|_| error!(TooLarge, "an axis is past the limit of 2**63 elements: {digits}"))
    }
}
