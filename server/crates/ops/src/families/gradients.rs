//! Gradients of whatever a program has computed.

use arrayd_graph::{Builder, Value};
use arrayd_tensor::{Kind, Result, Scalar, Tuple, bail};

use crate::literal::to_tensor;
use crate::object::Object;
use crate::{Op, Yields};

pub(super) fn ops() -> Vec<Op> {
    vec![
        Op::new("grad(y, x)", grad)
            .yields(Yields::Tensors, &[])
            .summary("The gradient of the single real number `y` with respect to the name `x`, or to each of a tuple of names.")
            .example("x = array([1.0, 2.0, 3.0]); grad(sum(x * x), x)"),
        Op::new("vjp(y, x, cotangent)", vjp)
            .yields(Yields::Tensors, &[])
            .summary("The product of `cotangent`, which has the shape of `y`, with the Jacobian of `y` with respect to `x`.")
            .example("x = array([1.0, 2.0, 3.0]); vjp(take(x, [2, 0, 2]), x, [1.0, 10.0, 100.0])"),
    ]
}

fn grad(g: &mut Builder, y: Value, x: Object) -> Result<Object> {
    if y.rank() > 0 {
        bail!(
            InvalidArgument,
            "y must be a single number, not of shape {}; sum it, or use vjp",
            Tuple(y.shape())
        );
    }
    if y.dtype().kind() == Kind::Complex {
        bail!(UnsupportedDtype, "y must be real, not {}; take its real part, or use vjp", y.dtype());
    }
    vjp(g, y, x, Scalar::Int(1).into())
}

fn vjp(g: &mut Builder, y: Value, x: Object, cotangent: Object) -> Result<Object> {
    let cotangent = to_tensor(g, &cotangent, Some(y.dtype())).map_err(|error| error.about("cotangent"))?;
    if cotangent.shape() != y.shape() {
        let (found, needed) = (Tuple(cotangent.shape()), Tuple(y.shape()));
        bail!(InvalidArgument, "the cotangent must have the shape {needed} of y, not {found}");
    }
    let variable = |x: Object| match x {
        Object::Tensor(x) if x.dtype().kind() >= Kind::Float => Ok(x),
        other => bail!(UnsupportedDtype, "x must be a tensor of floats, or a tuple of them, not {other}"),
    };
    let variables = match x.sequence() {
        Some(items) => items.iter().map(variable).collect::<Result<_>>()?,
        None => vec![variable(x.clone())?],
    };
    let mut gradients = g.vjp(&y, &variables, &cotangent)?;
    match x.sequence() {
        Some(_) => Object::tuple(g, gradients),
        None => Ok(gradients.swap_remove(0).into()),
    }
}
