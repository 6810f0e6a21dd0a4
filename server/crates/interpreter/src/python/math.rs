//! The functions of Python's `math` that take floats.

use arrayd_tensor::{Result, bail};

use crate::namespaces::{Native, op};
use crate::runtime::Runtime;
use crate::value::{Call, Val};

macro_rules! natives {
    ($($name:literal => $function:expr,)*) => {
        pub(super) const NATIVES: &[Native] = &[$(Native { name: $name, run: |rt, call| apply(rt, &call, $function) }),*];
    };
}

natives! {
    "math_sqrt" => |[x]| x.sqrt(),
    "math_cbrt" => |[x]| x.cbrt(),
    "math_exp" => |[x]| x.exp(),
    "math_exp2" => |[x]| x.exp2(),
    "math_expm1" => |[x]| x.exp_m1(),
    "private_natural_log" => |[x]| x.ln(),
    "math_log2" => |[x]| x.log2(),
    "math_log10" => |[x]| x.log10(),
    "math_log1p" => |[x]| x.ln_1p(),
    "math_sin" => |[x]| x.sin(),
    "math_cos" => |[x]| x.cos(),
    "math_tan" => |[x]| x.tan(),
    "math_asin" => |[x]| x.asin(),
    "math_acos" => |[x]| x.acos(),
    "math_atan" => |[x]| x.atan(),
    "math_sinh" => |[x]| x.sinh(),
    "math_cosh" => |[x]| x.cosh(),
    "math_tanh" => |[x]| x.tanh(),
    "math_asinh" => |[x]| libm::asinh(x),
    "math_acosh" => |[x]| libm::acosh(x),
    "math_atanh" => |[x]| libm::atanh(x),
    "math_erf" => |[x]| libm::erf(x),
    "math_erfc" => |[x]| libm::erfc(x),
    "math_gamma" => |[x]| libm::tgamma(x),
    "math_lgamma" => |[x]| libm::lgamma(x),
    "math_fabs" => |[x]| x.abs(),
    "math_degrees" => |[x]| x * (180.0 / std::f64::consts::PI),
    "math_radians" => |[x]| x * (std::f64::consts::PI / 180.0),
    "math_atan2" => |[y, x]| y.atan2(x),
    "math_pow" => |[x, y]| x.powf(y),
    "math_fmod" => |[x, y]| x % y,
    "math_copysign" => |[x, y]| x.copysign(y),
    "private_hypotenuse" => |[x, y]| x.hypot(y),
}

/// As Python does, it refuses to make a NaN out of numbers, or an infinity out of finite ones.
fn apply<const N: usize>(
    rt: &mut Runtime<'_, '_>,
    call: &Call,
    function: fn([f64; N]) -> f64,
) -> Result<Val> {
    let mut args = [0.0; N];
    for (arg, value) in args.iter_mut().zip(call.positional(N, N)?) {
        let number = match value {
            Val::Array(_) => rt.call_op(op("float"), Call::of([value.clone()]))?.number(),
            _ => value.known_number(),
        };
        *arg = match number {
            Some(arrayd_tensor::Scalar::Complex(..)) | None => {
                bail!(UnsupportedDtype, "expected a real number, not {value}")
            }
            Some(number) => number.parts().0,
        };
    }
    match function(args) {
        result if result.is_nan() && !args.iter().any(|arg| arg.is_nan()) => {
            bail!(InvalidArgument, "{:?} is outside the domain", args[0])
        }
        result if result.is_infinite() && args.iter().all(|arg| arg.is_finite()) => {
            bail!(InvalidArgument, "the result for {:?} is infinite", args[0])
        }
        result => Ok(Val::Float(result)),
    }
}
