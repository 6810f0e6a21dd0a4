//! What a name means: a variable, one of NumPy's constants, a dtype or a module.

use std::f64::consts::{E, EULER_GAMMA, PI};

use arrayd_request::{Arg, did_you_mean};
use arrayd_tensor::{DType, Position, Result, Scalar};

use super::Lowering;

/// The names of NumPy itself, which add nothing to an op's name.
pub const NUMPY: [&str; 2] = ["np", "numpy"];

/// NumPy's modules, which may stand without `np.` as its functions may.
pub const MODULES: [&str; 3] = ["fft", "linalg", "lib"];

/// Modules that numerical code often uses beside NumPy, under their usual names.
const OTHER_LIBRARIES: [&str; 20] = [
    "scipy",
    "sp",
    "ndimage",
    "math",
    "cmath",
    "random",
    "itertools",
    "pandas",
    "pd",
    "xarray",
    "xr",
    "sklearn",
    "skimage",
    "cv2",
    "torch",
    "jax",
    "jnp",
    "tf",
    "cupy",
    "plt",
];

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
        constant(name).ok_or_else(|| invalid!(position, "unknown name {name:?}{}", self.why_unknown(name)))
    }

    fn why_unknown(&self, name: &str) -> String {
        if NUMPY.contains(&name) {
            return format!("; it only serves as a prefix, as in {name}.sum(x)");
        } else if OTHER_LIBRARIES.contains(&name) {
            return format!(": arrayd does not have the module {name}, only the ops that /v1/ops lists");
        }
        let known = (self.variables.iter().copied()).chain(constant_names().map(|name| name as &str));
        match did_you_mean(name, known.chain(["True", "False", "None"])) {
            hint if !hint.is_empty() => hint,
            _ if self.has_inputs => ": it is not an input, and no earlier statement assigns it".into(),
            _ => ": the request has no inputs, and no earlier statement assigns it".into(),
        }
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
