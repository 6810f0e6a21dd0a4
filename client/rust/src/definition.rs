//! Builders for a program to publish.

use arrayd_proto::{v1, write_argument};
use arrayd_request as inner;
use arrayd_tensor::Allocator;

use crate::upload::raw_head;
use crate::{Arg, DType, Error, Result, Tensor};

/// A program for [`Client::publish`](crate::Client::publish).
///
/// ```
/// use arrayd_client::{DType, Definition, Input};
///
/// let scores = Definition::new("x @ load('model/weights') * gain")
///     .input(Input::new("x").dtype(DType::Float32).shape([None, Some(2)]))
///     .input(Input::new("gain").default_value(1.0))
///     .summary("Scores each row of x.");
/// ```
#[derive(Clone, Debug)]
pub struct Definition {
    expr: String,
    inputs: Vec<Input>,
    outputs: Option<Vec<String>>,
    summary: String,
}

impl Definition {
    /// A program with this text, in the same subset of Python as [`Request::expr`](crate::Request::expr).
    pub fn new(expr: impl Into<String>) -> Self {
        Self { expr: expr.into(), inputs: Vec::new(), outputs: None, summary: String::new() }
    }

    /// Reads the JSON that REST and `arrayd --programs` take: `{"expr", "inputs", "outputs", "summary"}`.
    pub fn from_json(text: &[u8]) -> Result<Self> {
        let inner::Definition { expr, inputs, outputs, summary } =
            inner::Definition::from_json(text, &Allocator::heap()).map_err(Error::inner)?;
        let input = |inner::DeclaredInput { name, dtype, shape, default }| Input {
            name,
            dtype: dtype.map(DType::of),
            shape,
            default: default.map(|value| DefaultValue::Value(Arg(value))),
        };
        Ok(Self { expr, inputs: inputs.into_iter().map(input).collect(), outputs, summary })
    }

    /// Declares the next input.
    #[must_use]
    pub fn input(mut self, input: Input) -> Self {
        self.inputs.push(input);
        self
    }

    /// Returns these names, which may be none, instead of the last statement as `result`.
    #[must_use]
    pub fn outputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { outputs: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Says what it does, for its callers.
    #[must_use]
    pub fn summary(self, summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..self }
    }

    pub(crate) fn into_message(self, name: &str) -> Result<v1::PublishRequest> {
        Ok(v1::PublishRequest {
            name: name.to_owned(),
            expr: self.expr,
            inputs: self.inputs.into_iter().map(Input::into_message).collect::<Result<_>>()?,
            no_outputs: self.outputs.as_ref().is_some_and(Vec::is_empty),
            outputs: self.outputs.unwrap_or_default(),
            summary: self.summary,
        })
    }
}

/// A declared input of a [`Definition`]. Unless it is told otherwise, it is required and takes any dtype and shape.
#[derive(Clone, Debug)]
pub struct Input {
    name: String,
    dtype: Option<DType>,
    shape: Option<Vec<Option<usize>>>,
    default: Option<DefaultValue>,
}

#[derive(Clone, Debug)]
enum DefaultValue {
    Value(Arg),
    Tensor(Tensor),
}

impl Input {
    /// An input that the program knows by `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), dtype: None, shape: None, default: None }
    }

    /// Has it converted to `dtype`.
    #[must_use]
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Takes only this shape, in which `None` is any length.
    #[must_use]
    pub fn shape(self, shape: impl IntoIterator<Item = Option<usize>>) -> Self {
        Self { shape: Some(shape.into_iter().collect()), ..self }
    }

    /// Gives it a number, a boolean or a list of them for calls that leave it out.
    #[must_use]
    pub fn default_value(self, value: impl Into<Arg>) -> Self {
        Self { default: Some(DefaultValue::Value(value.into())), ..self }
    }

    /// Gives it a tensor for calls that leave it out.
    #[must_use]
    pub fn default_tensor(self, tensor: impl Into<Tensor>) -> Self {
        Self { default: Some(DefaultValue::Tensor(tensor.into())), ..self }
    }

    fn into_message(self) -> Result<v1::ProgramInput> {
        let length = |len: Option<usize>| len.map_or(-1, |len| len.try_into().unwrap_or(i64::MAX));
        Ok(v1::ProgramInput {
            name: self.name,
            dtype: self.dtype.map_or("", DType::name).to_owned(),
            shape: self.shape.map(|shape| v1::Shape { lengths: shape.into_iter().map(length).collect() }),
            default: self.default.map(DefaultValue::into_message).transpose()?,
        })
    }
}

impl DefaultValue {
    fn into_message(self) -> Result<v1::Argument> {
        match self {
            Self::Value(value) => write_argument(&value.0).map_err(Error::inner),
            Self::Tensor(tensor) => {
                let head = raw_head(tensor.dtype(), tensor.shape());
                let tensor = Box::new(v1::Tensor { data: tensor.into_bytes(), ..head });
                Ok(v1::Argument { kind: Some(v1::argument::Kind::Tensor(tensor)) })
            }
        }
    }
}
