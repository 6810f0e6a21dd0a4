//! What a name means: a variable, one of NumPy's constants, a dtype or a module.

use std::f64::consts::{E, EULER_GAMMA, PI};

use arrayd_request::{Arg, did_you_mean};
use arrayd_tensor::{DType, Position, Result, Scalar};

use super::Lowering;

/// The names of NumPy itself, which add nothing to an op's name.
pub const NUMPY: [&str; 2] = ["np", "numpy"];

/// NumPy's modules, which may stand without `np.` as its functions may.
pub const MODULES: [&str; 3] = ["fft", "linalg", "lib"];

const CONSTANTS: [(&str, Arg); 7] = [
    ("pi", Arg::Number(Scalar::Float(PI))),
    ("e", Arg::Number(Scalar::Float(E))),
    ("euler_gamma", Arg::Number(Scalar::Float(EULER_GAMMA))),
    ("inf", Arg::Number(Scalar::Float(f64::INFINITY))),
    ("nan", Arg::Number(Scalar::Float(f64::NAN))),
    ("newaxis", Arg::None),
    ("Ellipsis", Arg::Ellipsis),
];

impl Lowering<'_> {
    /// The value of a bare name. Variables shadow everything else.
    pub(super) fn name(&self, name: &str, position: Position) -> Result<Arg> {
        if self.variables.contains(name) {
            return Ok(Arg::Ref(name.to_owned()));
        }
        constant(name).ok_or_else(|| {
            let known = (self.variables.iter().copied()).chain(constant_names().map(|name| name as &str));
            let hint = match name {
                _ if NUMPY.contains(&name) => format!("; it only serves as a prefix, as in {name}.sum(x)"),
                _ => did_you_mean(name, known.chain(["True", "False", "None"])),
            };
            invalid!(position, "unknown name {name:?}{hint}")
        })
    }
}

/// The value of `np.name`, when it is not called.
pub fn constant(name: &str) -> Option<Arg> {
    let number = CONSTANTS.into_iter().find_map(|(known, value)| (known == name).then_some(value));
    number.or_else(|| dtype(name).map(|dtype| Arg::Str(dtype.name().to_owned())))
}

/// The names to suggest in place of one that [`constant`] does not know.
pub fn constant_names() -> impl Iterator<Item = &'static str> {
    CONSTANTS.map(|(name, _)| name).into_iter().chain(DType::ALL.iter().map(|dtype| dtype.name()))
}

/// The dtype that `name` stands for. Type codes, such as `f4` and `d`, are strings and not names.
pub fn dtype(name: &str) -> Option<DType> {
    name.parse().ok().filter(|dtype: &DType| name.len() > 1 && dtype.type_code() != Some(name))
}
