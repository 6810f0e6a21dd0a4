//! Builders for a program and its inputs.

use std::collections::BTreeMap;
use std::time::Duration;

use arrayd_proto::v1;
use arrayd_request as inner;
use arrayd_tensor::Scalar;
use num_complex::Complex;

use crate::{DType, Error, ErrorCode, Result, Upload};

/// A program, its inputs, and how to run it.
///
/// ```
/// use arrayd_client::ndarray::array;
/// use arrayd_client::{Arg, Request, Step};
///
/// let as_text = Request::expr("d = diff(x, n=order); d[::2]")
///     .input("x", array![1, 4, 9, 16])
///     .value("order", 1);
///
/// let as_data = Request::steps([
///     Step::new("d", "diff").arg(Arg::reference("x")).kwarg("n", 1),
///     Step::new("even", "getitem").arg(Arg::reference("d")).arg(Arg::slice(Arg::NONE, Arg::NONE, 2)),
/// ])
/// .input("x", array![1, 4, 9, 16]);
/// ```
#[derive(Debug)]
pub struct Request {
    /// Everything but the inputs.
    head: inner::Request,
    values: BTreeMap<String, inner::Arg>,
    uploads: BTreeMap<String, Upload>,
    /// The program to run in place of that in `head`.
    pub(crate) published: Option<Published>,
}

/// The name of a published program, and its version unless that is the newest.
#[derive(Clone, Debug)]
pub(crate) struct Published {
    pub(crate) name: String,
    pub(crate) version: Option<u64>,
}

impl Request {
    /// A program as text, in a subset of Python. Bind users' text with [`value`](Self::value)
    /// rather than pasting it in.
    pub fn expr(text: impl Into<String>) -> Self {
        Self::new(inner::Program::Expr(text.into()))
    }

    /// A program as steps, each of which may use the inputs and earlier steps.
    pub fn steps(steps: impl IntoIterator<Item = Step>) -> Self {
        Self::new(inner::Program::Steps(steps.into_iter().map(|step| step.0).collect()))
    }

    /// A call of this version of a published program, or with `None` of its newest. The program decides its own
    /// [`outputs`](Self::outputs).
    ///
    /// ```
    /// # use arrayd_client::{ndarray::array, Request};
    /// let request = Request::call("model/scores", None).input("x", array![[0.5, 2.0]]).value("gain", 3);
    /// ```
    pub fn call(name: impl Into<String>, version: Option<u64>) -> Self {
        Self { published: Some(Published { name: name.into(), version }), ..Self::steps([]) }
    }

    fn new(program: inner::Program) -> Self {
        Self {
            head: inner::Request::new(program),
            values: BTreeMap::new(),
            uploads: BTreeMap::new(),
            published: None,
        }
    }

    /// Binds `name` to a tensor of any size, in place of what it was bound to.
    #[must_use]
    pub fn input(mut self, name: impl Into<String>, tensor: impl Into<Upload>) -> Self {
        let name = name.into();
        self.values.remove(&name);
        self.uploads.insert(name, tensor.into());
        self
    }

    /// Binds `name` to a number, a boolean or a string, in place of what it was bound to. A number
    /// is weak, as in Python: it takes the dtype of the tensor that it meets.
    #[must_use]
    pub fn value(mut self, name: impl Into<String>, value: impl Into<Arg>) -> Self {
        let name = name.into();
        self.uploads.remove(&name);
        self.values.insert(name, value.into().0);
        self
    }

    /// Returns these names, which may be none, instead of the last step or statement as `result`.
    #[must_use]
    pub fn outputs(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.head.outputs = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Says where to run.
    #[must_use]
    pub fn device(mut self, device: Device) -> Self {
        self.head.device = match device {
            Device::Auto => inner::Device::Auto,
            Device::Cpu => inner::Device::Cpu,
            Device::Gpu => inner::Device::Gpu,
        };
        self
    }

    /// Has the server give up after `timeout`, if that is sooner than its own limit. If the server does
    /// not say so within another second, the client gives up by itself.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.head.timeout = Some(timeout);
        self
    }

    pub(crate) fn time_limit(&self) -> Option<Duration> {
        self.head.timeout
    }

    /// The message, which asks for raw outputs within `timeout`, and the tensors that it does not hold yet.
    pub(crate) fn into_parts(
        mut self,
        timeout: Option<Duration>,
    ) -> Result<(v1::RunRequest, BTreeMap<String, Upload>)> {
        if self.published.is_some() && self.head.outputs.is_some() {
            return Err(Error::new(
                ErrorCode::InvalidArgument,
                "a call cannot choose a published program's outputs",
            ));
        }
        self.head.timeout = timeout;
        self.head.inputs = self.values.into_iter().collect();
        let mut message = arrayd_proto::write_request(&self.head).map_err(Error::inner)?;
        message.set_encoding(v1::Encoding::Raw);
        Ok((message, self.uploads))
    }
}

/// Where a request runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// Wherever the server thinks best.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The GPU. If it cannot run there, the request is refused.
    Gpu,
}

/// One call of an op.
#[derive(Clone, Debug)]
pub struct Step(inner::Step);

impl Step {
    /// A call of `op`, whose result is named `id`.
    pub fn new(id: impl Into<String>, op: impl Into<String>) -> Self {
        Self(inner::Step { id: id.into(), op: op.into(), args: Vec::new(), kwargs: Vec::new() })
    }

    /// Adds the next positional argument.
    #[must_use]
    pub fn arg(mut self, value: impl Into<Arg>) -> Self {
        self.0.args.push(value.into().0);
        self
    }

    /// Adds an argument by name.
    #[must_use]
    pub fn kwarg(mut self, name: impl Into<String>, value: impl Into<Arg>) -> Self {
        self.0.kwargs.push((name.into(), value.into().0));
        self
    }
}

/// An argument of a [`Step`].
///
/// Numbers, booleans, strings and dtypes convert into one, as do arrays, vectors and options of
/// those. A tensor is bound with [`Request::input`], and given as a [`reference`](Self::reference).
#[derive(Clone, Debug)]
pub struct Arg(pub(crate) inner::Arg);

impl Arg {
    /// Python's `None`.
    pub const NONE: Self = Self(inner::Arg::None);

    /// Python's `...`.
    pub const ELLIPSIS: Self = Self(inner::Arg::Ellipsis);

    /// An input or an earlier step by its name, or an item of a tuple as `name.0`.
    pub fn reference(name: impl Into<String>) -> Self {
        Self(inner::Arg::Ref(name.into()))
    }

    /// Python's `start:stop:step`, with [`NONE`](Self::NONE) for a part that is left out.
    pub fn slice(start: impl Into<Self>, stop: impl Into<Self>, step: impl Into<Self>) -> Self {
        Self(inner::Arg::Slice(Box::new([start.into().0, stop.into().0, step.into().0])))
    }
}

macro_rules! conversions {
    ($($($source:ty),+ => |$value:ident| $arg:expr;)*) => {$($(
        impl From<$source> for Arg {
            fn from($value: $source) -> Self {
                Self($arg)
            }
        }
    )+)*};
}

conversions! {
    bool => |value| inner::Arg::Number(Scalar::Bool(value));
    i8, i16, i32, i64, u8, u16, u32, u64 => |value| inner::Arg::Number(Scalar::Int(value.into()));
    isize, usize => |value| inner::Arg::Number(Scalar::Int(value as i128));
    f32 => |value| inner::Arg::Number(Scalar::Float(value.into()));
    f64 => |value| inner::Arg::Number(Scalar::Float(value));
    Complex<f32> => |value| inner::Arg::Number(Scalar::Complex(value.re.into(), value.im.into()));
    Complex<f64> => |value| inner::Arg::Number(Scalar::Complex(value.re, value.im));
    &str, &String => |text| inner::Arg::Str(text.to_owned());
    String => |text| inner::Arg::Str(text);
    DType => |dtype| inner::Arg::Str(dtype.name().to_owned());
}

impl<T: Into<Self>> From<Option<T>> for Arg {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::NONE, Into::into)
    }
}

impl<T: Into<Self>> From<Vec<T>> for Arg {
    fn from(items: Vec<T>) -> Self {
        Self(inner::Arg::List(items.into_iter().map(|item| item.into().0).collect()))
    }
}

impl<T: Into<Self>, const N: usize> From<[T; N]> for Arg {
    fn from(items: [T; N]) -> Self {
        Vec::from(items).into()
    }
}
