//! What NumPy does with the memory of each op's results.

use arrayd_ops::Op;

/// An op, under one of its names.
pub(crate) struct Function {
    pub name: &'static str,
    pub op: &'static Op,
    pub results: Results,
    /// Whether a result without axes is an array, and not a scalar.
    pub gives_arrays: bool,
    /// The number of its operands if it is a ufunc, and otherwise 0.
    pub operands: usize,
}

/// Where the results of an op lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Results {
    /// In the memory of its argument, if strides can describe them there.
    Views,
    ReadOnlyViews,
    /// In new memory, in the order of its operands.
    Elementwise,
    /// In new memory, in the order of its first argument.
    Like,
    /// In new memory, in C order.
    InCOrder,
    /// The same if its arguments are in C order, and otherwise in an order that is not followed here.
    Usual,
    /// In an order that is not followed here.
    Irregular,
    /// In storage.
    Stored,
}

const ELEMENTWISE_FAMILIES: [&str; 5] = [
    "Arithmetic",
    "Elementary functions",
    "Rounding and signs",
    "Comparisons and logic",
    "NaN, infinity and closeness",
];

impl Function {
    pub fn new(name: &'static str, op: &'static Op) -> Self {
        let results = match op.name {
            "reshape"
            | "ravel"
            | "expand_dims"
            | "squeeze"
            | "permute_dims"
            | "matrix_transpose"
            | "linalg.matrix_transpose"
            | "flip"
            | "flipud"
            | "fliplr"
            | "moveaxis"
            | "swapaxes"
            | "atleast_1d"
            | "atleast_2d"
            | "unstack"
            | "split"
            | "array_split"
            | "einsum"
            | "asarray"
            | "astype"
            | "real"
            | "imag"
            | "broadcast_arrays" => Results::Views,
            "broadcast_to" | "sliding_window_view" | "diagonal" | "linalg.diagonal" | "diag" => {
                Results::ReadOnlyViews
            }
            "copy" | "zeros_like" | "ones_like" | "empty_like" | "full_like" | "nan_to_num" => Results::Like,
            "where" | "isnat" => Results::Elementwise,
            "allclose" | "array_equal" => Results::InCOrder,
            _ if ELEMENTWISE_FAMILIES.contains(&op.family) => Results::Elementwise,
            "take" | "repeat" | "tensordot" | "isin" | "searchsorted" | "interp" | "outer" | "grad"
            | "vjp" => Results::InCOrder,
            "nonzero" | "argwhere" | "delete" | "insert" | "unique" | "linspace" | "cross"
            | "linalg.cross" | "cov" | "corrcoef" | "quantile" | "nanquantile" | "percentile"
            | "nanpercentile" | "histogram2d" | "linalg.eig" | "linalg.eigvals" | "linalg.lstsq" => {
                Results::Irregular
            }
            "load" | "save" | "keep" => Results::Stored,
            _ => Results::Usual,
        };
        let is_ufunc =
            results == Results::Elementwise && op.params.iter().all(|param| param.default.is_none());
        let gives_arrays =
            matches!(op.family, "Creation" | "Stored arrays" | "Repetition" | "Padding" | "Shapes")
                || matches!(
                    op.name,
                    "where" | "isin" | "tensordot" | "cov" | "cross" | "setitem" | "setattr"
                );
        Self { name, op, results, gives_arrays, operands: if is_ufunc { op.params.len() } else { 0 } }
    }

    pub fn takes(&self, keyword: &str) -> bool {
        self.op.params.iter().any(|param| param.name == keyword || param.aliases.contains(&keyword))
    }
}
