//! Reads nested lists of numbers in two passes, so that the text and the tensor are all the
//! memory they take: one finds the shape and the dtype, and one writes the elements.

use std::slice::ChunksExactMut;

use arrayd_tensor::{
    Allocator, DType, Kind, MAX_RANK, Result, Scalar, Shape, Tensor, TimeUnit, Tuple, bail, byte_size, error,
};
use smallvec::SmallVec;

use super::{Reader, Token, times};
use crate::collect::check_fits_beside;

/// The lists have one level more than the tensor has axes if its elements are `[re, im]`.
const MAX_DEPTH: usize = MAX_RANK + 1;

/// What the first pass finds.
pub struct Data<'a> {
    start: Reader<'a>,
    /// The length of the lists at each depth, once one of them has ended.
    lengths: SmallVec<[Option<usize>; 4]>,
    /// NumPy's dtype for the numbers so far.
    dtype: Option<DType>,
    /// Whether an integer lies outside both `int64` and `uint64`.
    has_huge: bool,
    /// Whether a number is neither an integer nor a boolean.
    has_float: bool,
    /// The place of the first `null`, in the lists and in the text.
    first_null: Option<(Shape, Reader<'a>)>,
    /// The same for the first string that is no number, and so can only be a time.
    first_text: Option<(Shape, Reader<'a>)>,
    /// The place of the value that is being read.
    path: Shape,
}

impl<'a> Data<'a> {
    /// Moves `reader` past the lists, refusing ragged ones and anything in them but numbers, text and `null`.
    pub fn survey(reader: &mut Reader<'a>) -> Result<Self> {
        let (lengths, dtype, has_huge, has_float, first_null, first_text, path) = Default::default();
        let mut data =
            Self { start: reader.clone(), lengths, dtype, has_huge, has_float, first_null, first_text, path };
        match data.visit(reader) {
            Ok(()) => Ok(data),
            Err(error) if data.path.is_empty() || data.path.len() == MAX_DEPTH => Err(error),
            Err(error) => Err(error.about(place(&data.path))),
        }
    }

    fn visit(&mut self, reader: &mut Reader<'a>) -> Result<()> {
        let (depth, token) = (self.path.len(), reader.peek()?);
        if token != Token::List {
            let dtype = self.classify(token, reader)?;
            if depth < self.lengths.len() {
                bail!(InvalidArgument, "the lists are ragged: expected a list, found {}", token.name());
            }
            if self.dtype != Some(dtype) {
                self.dtype = Some(self.dtype.map_or(dtype, |earlier| earlier.promote(dtype)));
            }
            return Ok(());
        }
        if depth == self.lengths.len() {
            if self.dtype.is_some() {
                bail!(InvalidArgument, "the lists are ragged: expected a number, found a list");
            } else if depth == MAX_DEPTH {
                bail!(
                    InvalidArgument,
                    "the lists nest deeper than the {MAX_RANK} axes that a tensor can have"
                );
            }
            self.lengths.push(None);
        }
        let mut found = 0;
        reader.list(|reader| {
            self.path.push(found);
            self.visit(reader)?;
            self.path.pop();
            found += 1;
            Ok(())
        })?;
        let expected = *self.lengths[depth].get_or_insert(found);
        if found != expected {
            bail!(
                InvalidArgument,
                "the lists are ragged: expected a list of {expected}, found one of {found}"
            );
        }
        Ok(())
    }

    /// Moves past a number, and returns the dtype that NumPy gives it.
    fn classify(&mut self, token: Token, reader: &mut Reader<'a>) -> Result<DType> {
        if token == Token::Null {
            self.first_null.get_or_insert_with(|| (self.path.clone(), reader.clone()));
            // The other elements decide the dtype, and `bool` gives way to any.
            return reader.skip().map(|()| DType::Bool);
        }
        if token == Token::String && (self.first_text.is_some() || reader.clone().scalar().is_err()) {
            self.first_text.get_or_insert_with(|| (self.path.clone(), reader.clone()));
            return reader.skip().map(|()| DType::Bool);
        }
        let number = if token == Token::Number {
            let text = reader.number_text()?;
            if text.iter().any(|byte| !matches!(byte, b'0'..=b'9' | b'-')) {
                Scalar::Float(0.0)
            } else if text.len() <= 18 {
                Scalar::Int(0)
            } else {
                Scalar::Int(String::from_utf8_lossy(text).parse().unwrap_or(i128::MAX))
            }
        } else {
            element(reader)?
        };
        if let Scalar::Int(value) = number {
            self.has_huge |= value < i64::MIN.into() || value > u64::MAX.into();
        }
        self.has_float |= matches!(number, Scalar::Float(_) | Scalar::Complex(..));
        Ok(number.dtype())
    }

    /// The dtype in which to read numbers that are meant for an array of `target`, where NumPy's would lose or refuse some.
    pub fn dtype_for(&self, target: DType) -> Option<DType> {
        let is_complex = self.dtype.is_some_and(|dtype| dtype.kind() == Kind::Complex);
        match target.kind() {
            Kind::Datetime | Kind::Timedelta => Some(target),
            Kind::Signed | Kind::Unsigned if !self.has_float => Some(target),
            Kind::Float | Kind::Complex if !is_complex => Some(DType::Float64),
            _ => None,
        }
    }

    fn nesting(&self) -> Shape {
        self.lengths.iter().flatten().copied().collect()
    }

    /// Reads the lists again, into a tensor. What is not given is inferred as NumPy does. After an
    /// error in an element, `reader` is at that element.
    pub fn into_tensor(
        self,
        reader: &mut Reader<'a>,
        dtype: Option<DType>,
        shape: Option<Shape>,
        memory: &Allocator,
    ) -> Result<Tensor> {
        if let Some((path, at_text)) = self.first_text.clone().filter(|_| !dtype.is_some_and(DType::is_time))
        {
            *reader = at_text;
            let error = reader.scalar().err().unwrap_or_else(|| error!(Internal, "text became a number"));
            return Err(if path.is_empty() { error } else { error.about(place(&path)) });
        }
        if dtype.is_none() && self.has_huge {
            bail!(UnsupportedDtype, "an integer fits neither int64 nor uint64; give a float dtype");
        }
        let dtype = match dtype.or(self.dtype).unwrap_or(DType::Float64) {
            dtype @ DType::Datetime(TimeUnit::Generic) => times::finest(&mut self.start.clone(), dtype)?,
            dtype => dtype,
        };
        let mut nesting = self.nesting();
        if let Some((path, at_null)) = self.first_null.filter(|_| dtype.kind() < Kind::Float) {
            *reader = at_null;
            let error = error!(
                InvalidArgument,
                "expected a number, found null, which is NaN only among floats or with a float \"dtype\""
            );
            return Err(if path.is_empty() { error } else { error.about(place(&path)) });
        }
        // The parts of `[re, im]` lie in the buffer as they do in the text.
        let mut written = dtype;
        if dtype.kind() == Kind::Complex && self.dtype.is_some_and(|found| found.kind() != Kind::Complex) {
            if nesting.pop() != Some(2) {
                bail!(InvalidArgument, "each element of {dtype} data is a list of two numbers, [re, im]");
            }
            written = dtype.real();
        }
        let shape = shape.unwrap_or_else(|| nesting.clone());
        let len = byte_size(dtype, &shape)?;
        let is_flat = nesting[..] == [len / dtype.size()];
        // The data does not show the axes after an empty one: `[[], []]` may have shape `(2, 0, 3)`.
        let is_nested = shape == nesting || (nesting.last() == Some(&0) && shape.starts_with(&nesting));
        if !is_flat && !is_nested {
            let (found, shape) = (Tuple(&nesting), Tuple(&shape));
            bail!(
                InvalidArgument,
                "the data has shape {found}, which is neither {shape} nor that shape flattened"
            );
        }

        check_fits_beside(reader.text.len(), len, memory)?;
        let mut buffer = memory.alloc(len)?;
        let end = std::mem::replace(reader, self.start);
        fill(reader, written, &mut buffer.chunks_exact_mut(written.size()))?;
        *reader = end;
        Tensor::dense(dtype, &shape, buffer.freeze())
    }
}

fn fill(reader: &mut Reader, dtype: DType, elements: &mut ChunksExactMut<u8>) -> Result<()> {
    let number = match reader.peek()? {
        Token::List => return reader.list(|reader| fill(reader, dtype, elements)),
        _ if dtype.is_time() => times::count(reader, dtype)?,
        Token::Number if dtype.kind() >= Kind::Float => Scalar::Float(reader.float()?),
        Token::Null if dtype.kind() == Kind::Complex => {
            reader.skip().map(|()| Scalar::Complex(f64::NAN, f64::NAN))?
        }
        Token::Null => reader.skip().map(|()| Scalar::Float(f64::NAN))?,
        _ => element(reader)?,
    };
    let Some(bytes) = elements.next() else {
        bail!(Internal, "JSON data has more elements than were counted")
    };
    number.write(dtype, bytes)
}

/// Reads a number in any of the forms that an argument may have.
fn element(reader: &mut Reader) -> Result<Scalar> {
    if reader.peek()? != Token::Object {
        return reader.scalar();
    }
    let mut numbers = SmallVec::<[Scalar; 2]>::new();
    reader.object(|reader, key| {
        numbers.push(match key {
            "float" => Scalar::Float(reader.float()?),
            "complex" => reader.complex()?,
            _ => bail!(InvalidArgument, "expected a number, found an object with the key {key:?}"),
        });
        Ok(())
    })?;
    let [number] = numbers[..] else { bail!(InvalidArgument, "expected a number, found an object") };
    Ok(number)
}

fn place(path: &[usize]) -> String {
    format!("at [{}]", path.iter().map(usize::to_string).collect::<Vec<_>>().join("]["))
}
