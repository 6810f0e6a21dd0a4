//! The inputs that a published program declares, and how a call's values are checked against them.

use arrayd_formats::json::{Reader, TensorObject, Token};
use arrayd_formats::{Encoder, Format, Header};
use arrayd_tensor::time::parse_datetime;
use arrayd_tensor::{Allocator, DType, Error, Kind, Result, Scalar, Tensor, TimeUnit, Tuple, bail, error};
use serde_json::json;

use crate::conversion::{convert, convert_number};
use crate::json::read_input;
use crate::{Arg, hint_or_choices};

/// An input of a published program.
#[derive(Clone, Debug, Default)]
pub struct DeclaredInput {
    /// The name that the program knows it by.
    pub name: String,
    /// The dtype that it is converted to. Without one it stays as it is sent, and may be a string.
    pub dtype: Option<DType>,
    /// The length of each axis, or `None` for any length. Without a shape it may have any.
    pub shape: Option<Vec<Option<usize>>>,
    /// Its value when a call leaves it out.
    pub default: Option<Arg>,
}

impl DeclaredInput {
    /// The index of the one among `inputs` that has this name.
    pub fn find(inputs: &[Self], name: &str) -> Result<usize> {
        inputs.iter().position(|input| input.name == name).ok_or_else(|| {
            let shown = &name[..name.floor_char_boundary(64)];
            let hint = match inputs {
                [] => ": the program has none".to_owned(),
                _ => hint_or_choices(name, inputs.iter().map(|input| input.name.as_str())),
            };
            error!(InvalidArgument, "unknown input {shown:?}{hint}")
        })
    }

    /// The value of each of `inputs` in their order: the one that is `given`, converted and checked, or else its default.
    pub fn bind(
        inputs: &[Self],
        mut given: Vec<(String, Arg)>,
        memory: &Allocator,
    ) -> Result<Vec<(String, Arg)>> {
        given.iter().try_for_each(|(name, _)| Self::find(inputs, name).map(drop))?;
        let mut bound = Vec::with_capacity(inputs.len());
        for input in inputs {
            let at = given.iter().position(|(name, _)| *name == input.name);
            bound.push(match (at.map(|at| given.swap_remove(at)), &input.default) {
                (Some((name, value)), _) => {
                    (name, input.accept(value, memory).map_err(|error| input.blame(error))?)
                }
                (None, Some(default)) => (input.name.clone(), default.clone()),
                (None, None) => bail!(InvalidArgument, "the input {:?} is missing", input.name),
            });
        }
        match given.first() {
            Some((name, _)) => bail!(InvalidArgument, "the input {name:?} is given twice"),
            None => Ok(bound),
        }
    }

    /// `error`, naming this input.
    pub fn blame(&self, error: Error) -> Error {
        error.about(format_args!("input {:?}", self.name))
    }

    /// `value` in the declared dtype, unless it has another shape or would change by more than rounding.
    pub(crate) fn accept(&self, value: Arg, memory: &Allocator) -> Result<Arg> {
        let value = match value {
            // The inference protocol has no scalars, and its clients send one element in their place.
            Arg::Tensor(x) if x.shape() == [1] && self.shape.as_ref().is_some_and(Vec::is_empty) => {
                let element = memory.copy(x.elements().next().unwrap_or_default())?;
                Tensor::dense(x.dtype(), &[], element.freeze())?.into()
            }
            other => other,
        };
        self.check_shape(if let Arg::Tensor(x) = &value { x.shape() } else { &[] })?;
        Ok(match (value, self.dtype) {
            (Arg::Tensor(x), Some(dtype)) if x.dtype() != dtype => convert(&x, dtype, memory)?.into(),
            (Arg::Number(number), Some(dtype)) => convert_number(number, dtype, memory)?.into(),
            (Arg::Str(text), Some(dtype @ DType::Datetime(_))) => {
                let (count, unit) = parse_datetime(&text, TimeUnit::Generic)?;
                let date =
                    Tensor::from_scalars(DType::Datetime(unit), &[], &[Scalar::Int(count.into())], memory)?;
                convert(&date, dtype, memory)?.into()
            }
            (Arg::Str(_), Some(dtype)) => bail!(InvalidArgument, "expected {dtype}, found a string"),
            (value @ (Arg::Tensor(_) | Arg::Number(_) | Arg::Str(_)), _) => value,
            _ => bail!(InvalidArgument, "an input is a tensor, a number, a boolean or a string"),
        })
    }

    fn check_shape(&self, found: &[usize]) -> Result<()> {
        let Some(shape) = &self.shape else { return Ok(()) };
        let fits = |(len, found): (&Option<usize>, &usize)| len.is_none_or(|len| len == *found);
        if shape.len() != found.len() || !shape.iter().zip(found).all(fits) {
            let lengths: Vec<_> =
                shape.iter().map(|len| len.map_or("any".into(), |len| len.to_string())).collect();
            bail!(InvalidArgument, "expected the shape {}, found {}", Tuple(&lengths), Tuple(found));
        }
        Ok(())
    }

    /// Reads an object with values for some of `inputs`.
    pub fn values_from_json(inputs: &[Self], text: &[u8], memory: &Allocator) -> Result<Vec<(String, Arg)>> {
        Reader::parse(text, |reader| {
            if reader.peek()? != Token::Object {
                bail!(
                    InvalidArgument,
                    "expected an object of inputs by name, found {}",
                    reader.peek()?.name()
                );
            }
            let mut values = Vec::with_capacity(inputs.len());
            reader.object(|reader, name| {
                let input = &inputs[Self::find(inputs, name)?];
                values
                    .push((name.to_owned(), input.read(reader, memory).map_err(|error| input.blame(error))?));
                Ok(())
            })?;
            Ok(values)
        })
    }

    /// Reads a value for this input.
    pub fn value_from_json(&self, text: &[u8], memory: &Allocator) -> Result<Arg> {
        Reader::parse(text, |reader| self.read(reader, memory))
    }

    /// Reads a value in a dtype that holds what is written. The declared dtype says what its text and its `null`s mean.
    pub(crate) fn read(&self, reader: &mut Reader, memory: &Allocator) -> Result<Arg> {
        match (self.dtype, reader.peek()?) {
            (Some(dtype), Token::List) => read_list(reader, dtype, memory).map(Arg::from),
            (Some(dtype), Token::String) if !dtype.is_time() && reader.clone().scalar().is_ok() => {
                reader.scalar().map(Arg::Number)
            }
            _ => read_input(reader, memory),
        }
    }

    /// `inputs` as an object by name, as a definition has them.
    pub fn all_to_json(inputs: &[Self]) -> Result<String> {
        let entry = |input: &Self| {
            let (name, dtype, shape) =
                (json!(input.name), json!(input.dtype.map(DType::name)), json!(input.shape));
            let default =
                input.default_to_json()?.map(|text| format!(r#","default":{text}"#)).unwrap_or_default();
            Ok(format!(r#"{name}:{{"dtype":{dtype},"shape":{shape}{default}}}"#))
        };
        Ok(format!("{{{}}}", inputs.iter().map(entry).collect::<Result<Vec<_>>>()?.join(",")))
    }

    /// Its default as JSON, if it has one: bare numbers and lists where those read back the same, and else a tensor.
    pub fn default_to_json(&self) -> Result<Option<String>> {
        let memory = Allocator::heap();
        let tensor = match &self.default {
            Some(Arg::Tensor(tensor)) => Tensor::clone(tensor),
            Some(Arg::Str(text)) => return Ok(Some(json!(text).to_string())),
            Some(Arg::Number(Scalar::Int(value))) => return Ok(Some(value.to_string())),
            Some(Arg::Number(number)) => Tensor::from_scalars(number.dtype(), &[], &[*number], &memory)?,
            _ => return Ok(None),
        };
        let header = Header { name: self.name.clone(), dtype: tensor.dtype(), shape: tensor.shape().into() };
        let (mut encoder, mut pieces) = (Encoder::new(Format::Json, &header, false, &memory)?, Vec::new());
        if tensor.size() > 0 {
            encoder.push(tensor.elements().flatten().copied().collect(), &mut pieces)?;
        }
        encoder.finish(&mut pieces)?;
        let (whole, mut data) = (pieces.concat(), String::new());
        Reader::parse(&whole, |reader| {
            reader.object(|reader, key| {
                if key == "data" { reader.raw().map(|raw| data = raw.into()) } else { reader.skip() }
            })
        })?;
        let is_plain = !matches!(tensor.dtype().kind(), Kind::Complex | Kind::Timedelta) && tensor.size() > 0;
        Ok(Some(match &self.default {
            Some(Arg::Number(Scalar::Complex(..))) => format!(r#"{{"complex":{data}}}"#),
            Some(Arg::Number(Scalar::Float(value))) if !value.is_finite() => format!(r#"{{"float":{data}}}"#),
            Some(Arg::Number(Scalar::Float(value))) => json!(value).to_string(),
            Some(Arg::Number(_)) => data,
            _ if self.dtype.is_some() && is_plain => data,
            _ => format!(
                r#"{{"dtype":{},"shape":{},"data":{data}}}"#,
                json!(tensor.dtype().name()),
                json!(tensor.shape())
            ),
        }))
    }
}

/// Reads nested lists for an input that is declared as `declared`.
fn read_list(reader: &mut Reader, declared: DType, memory: &Allocator) -> Result<Tensor> {
    let start = reader.clone();
    let mut read_as = |dtype| {
        *reader = start.clone();
        let mut object = TensorObject::of(dtype);
        object.field(reader, "data").and_then(|()| object.finish(reader, memory))
    };
    match declared.kind() {
        Kind::Float => read_as(Some(DType::Float64)),
        // Text keeps its own unit, so that converting it tells whether it is cut short. Integers are counts.
        Kind::Datetime => read_as(Some(DType::Datetime(TimeUnit::Generic)))
            .or_else(|error| read_as(None).ok().filter(|counts| counts.dtype().is_integer()).ok_or(error)),
        Kind::Timedelta => read_as(Some(declared)),
        // Integers beside a float, or beside one from 2**63 up, are inferred as floats, which may round them.
        Kind::Signed | Kind::Unsigned => match read_as(None)? {
            floats
                if floats.dtype() == DType::Float64
                    && floats.scalars().all(|x| x.parts().0.fract() == 0.0) =>
            {
                read_as(Some(declared))
            }
            exact => Ok(exact),
        },
        Kind::Bool | Kind::Complex => read_as(None),
    }
}
