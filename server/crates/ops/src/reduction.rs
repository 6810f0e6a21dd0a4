//! What reductions share: which axes go, which elements count, and the shape that is left.

use arrayd_graph::{Builder, Function, Reducer, Value};
use arrayd_tensor::{DType, Kind, Result, Scalar, Shape, bail};

use crate::argument::Argument;
use crate::elementwise::{binary, choose};
use crate::object::Object;
use crate::shapes;

/// The argument `axis`, which is `None` for all of them.
pub(crate) type Axes = Option<Vec<i128>>;

/// The argument `where`, unless it chooses everything.
pub(crate) struct Chosen(Option<Value>);

impl Chosen {
    pub const EVERYTHING: Self = Self(None);

    pub fn is_everything(&self) -> bool {
        self.0.is_none()
    }
}

impl Argument for Chosen {
    fn from_object(g: &mut Builder, object: &Object) -> Result<Self> {
        if matches!(object, Object::None | Object::Number(Scalar::Bool(true))) {
            return Ok(Self::EVERYTHING);
        }
        match Value::from_object(g, object)? {
            flags if flags.dtype() == DType::Bool => Ok(Self(Some(flags))),
            other => bail!(UnsupportedDtype, "must be of bool, not {}", other.dtype()),
        }
    }
}

/// Whether NaN takes part, or is left out as in `nansum`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nan {
    Counts,
    Skipped,
}

impl Nan {
    /// The elements of `x` that take part, unless all do.
    pub fn valid(self, g: &mut Builder, x: &Value) -> Result<Option<Value>> {
        if self == Self::Counts || x.dtype().kind() < Kind::Float {
            return Ok(None);
        }
        let x = g.cast(x, x.dtype().working())?;
        binary(g, Function::Equal, &x, &x).map(Some)
    }

    /// `x` with `fill` in the place of each NaN that is left out.
    pub fn replace(self, g: &mut Builder, x: &Value, fill: Scalar) -> Result<Value> {
        let valid = self.valid(g, x)?;
        or_fill(g, valid.as_ref(), x, fill)
    }
}

/// `x` where `flags` hold, or everywhere if there are none, and `fill` elsewhere.
pub(crate) fn or_fill(g: &mut Builder, flags: Option<&Value>, x: &Value, fill: Scalar) -> Result<Value> {
    let Some(flags) = flags else { return Ok(x.clone()) };
    let fill = g.full(fill, x.dtype(), x.shape())?;
    choose(g, flags, x, &fill)
}

/// A sum or a product.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Total {
    Sum,
    Product,
}

impl Total {
    /// Its value for no elements.
    pub fn identity(self) -> Scalar {
        Scalar::Int((self == Self::Product).into())
    }

    /// What computes it in `dtype`.
    pub fn reducer(self, dtype: DType) -> Reducer {
        match (self, dtype) {
            (Self::Sum, DType::Bool) => Reducer::Max,
            (Self::Product, DType::Bool) => Reducer::Min,
            (Self::Sum, _) => Reducer::Sum,
            (Self::Product, _) => Reducer::Product,
        }
    }

    /// The dtype of a total of `x`, unless another is asked for.
    pub fn dtype(x: &Value) -> DType {
        match x.dtype().kind() {
            Kind::Bool | Kind::Signed => DType::Int64,
            Kind::Unsigned => DType::UInt64,
            _ => x.dtype(),
        }
    }
}

/// The narrowest dtype that counts to `most`, since narrower elements go faster.
pub(crate) fn counting_type(most: usize) -> DType {
    let holds = |dtype: &DType| dtype.integer_range().is_some_and(|(_, max)| most as i128 <= max);
    [DType::UInt8, DType::UInt16, DType::UInt32].into_iter().find(holds).unwrap_or(DType::Int64)
}

/// A reduction over some axes of one shape. Its intermediate results have length 1 along those axes, and
/// [`finish`](Self::finish) gives them their final shape.
pub(crate) struct Reduction {
    reduced: Vec<bool>,
    kept: Shape,
    finished: Shape,
    /// How many elements are reduced into each element of the result, including any that are left out.
    pub len: usize,
    /// The elements that take part, unless all do.
    pub chosen: Option<Value>,
}

impl Reduction {
    pub fn new(x: &Value, axes: Axes, keepdims: bool) -> Result<Self> {
        let axes: Shape = match axes.as_deref() {
            Some([0 | -1]) if x.rank() == 0 => Shape::new(),
            Some(axes) => shapes::axes(axes, x.rank())?,
            None => (0..x.rank()).collect(),
        };
        let reduced: Vec<bool> = (0..x.rank()).map(|axis| axes.contains(&axis)).collect();
        let shape = |keepdims: bool| {
            let lengths = x.shape().iter().zip(&reduced);
            lengths
                .filter_map(|(&len, &reduced)| if reduced { keepdims.then_some(1) } else { Some(len) })
                .collect()
        };
        let len = axes.iter().map(|&axis| x.shape()[axis]).product();
        Ok(Self { kept: shape(true), finished: shape(keepdims), reduced, len, chosen: None })
    }

    /// The same reduction, of a tensor that has length 1 along some of the axes that stay.
    pub fn like(&self, x: &Value) -> Result<Self> {
        Self::new(
            x,
            Some((0..x.rank()).filter(|&axis| self.reduced[axis]).map(|axis| axis as i128).collect()),
            true,
        )
    }

    /// Takes in only the elements of `x` that are `chosen`, and that `nan` does not leave out.
    pub fn only(self, g: &mut Builder, x: &Value, Chosen(chosen): Chosen, nan: Nan) -> Result<Self> {
        let chosen = chosen.map(|chosen| shapes::broadcast_to(g, &chosen, x.shape())).transpose()?;
        let chosen = match (chosen, nan.valid(g, x)?) {
            (Some(chosen), Some(valid)) => Some(binary(g, Function::And, &chosen, &valid)?),
            (chosen, valid) => chosen.or(valid),
        };
        Ok(Self { chosen, ..self })
    }

    /// Refuses a reduction of no elements, for an op that has no value there.
    pub fn require_elements(&self) -> Result<()> {
        if self.len == 0 {
            bail!(InvalidArgument, "an axis to reduce has size 0, and there is no extreme of nothing");
        }
        Ok(())
    }

    /// Combines the chosen elements in their working dtype. `neutral` stands in for the others.
    pub fn fold(&self, g: &mut Builder, reducer: Reducer, x: &Value, neutral: Scalar) -> Result<Value> {
        let x = g.cast(x, x.dtype().working())?;
        if x.size() == 0 {
            return g.full(neutral, x.dtype(), &self.kept);
        }
        let x = or_fill(g, self.chosen.as_ref(), &x, neutral)?;
        g.reduce(reducer, &x, &self.reduced)
    }

    /// The sum of the chosen elements once they are converted to `dtype`, in its working dtype.
    pub fn sum(&self, g: &mut Builder, x: &Value, dtype: DType) -> Result<Value> {
        let terms = g.cast(x, dtype)?;
        let sum = self.fold(g, Total::Sum.reducer(dtype), &terms, Scalar::Int(0))?;
        // NumPy starts from 0.0, which turns a sum of negative zeros positive.
        if dtype.kind() < Kind::Float { Ok(sum) } else { binary(g, Function::Add, &sum, Scalar::Int(0)) }
    }

    /// How many elements are chosen, as some integer dtype.
    pub fn count(&self, g: &mut Builder) -> Result<Value> {
        match &self.chosen {
            Some(chosen) if chosen.size() > 0 => {
                let ones = g.cast(chosen, counting_type(self.len))?;
                g.reduce(Reducer::Sum, &ones, &self.reduced)
            }
            _ => g.full(Scalar::Int(self.len as i128), DType::Int64, &self.kept),
        }
    }

    /// A result in `dtype`, and in the shape that was asked for.
    pub fn finish(&self, g: &mut Builder, result: &Value, dtype: DType) -> Result<Value> {
        let result = g.cast(result, dtype)?;
        g.reshape(&result, &self.finished)
    }
}

/// One element that stands for all of `x`, which is not empty.
pub(crate) fn overall(g: &mut Builder, reducer: Reducer, x: &Value) -> Result<Value> {
    let widened = g.cast(x, x.dtype().working())?;
    let result = g.reduce(reducer, &widened, &vec![true; x.rank()])?;
    let result = g.cast(&result, x.dtype())?;
    g.reshape(&result, &[])
}
