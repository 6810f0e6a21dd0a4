//! Routines: algorithms that need a whole line or a whole matrix at once.

use std::sync::Arc;

/// What a routine computes from the core axes of its inputs, those after the batch axes.
#[derive(Clone, Debug, PartialEq)]
pub enum Routine {
    /// Orders one line, stably, with NaN last.
    Sort(Sort),
    /// Transforms one line.
    Fourier(Fourier),
    /// Factorises or solves with one matrix, in `float64` or `complex128`.
    Factor(Factor),
}

/// How a line is ordered.
#[derive(Clone, Debug, PartialEq)]
pub struct Sort {
    /// Whether the result is the `int64` indices that order the line, rather than its values.
    pub indices: bool,
    /// If given, ascending positions: only the elements there need be those of the sorted line,
    /// with no greater one before each and no lesser one after.
    pub kth: Option<Arc<[usize]>>,
}

/// A discrete Fourier transform, without any scaling, in single or double precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fourier {
    /// `n` complex values to as many, with `exp(-2πi jk/n)`.
    Forward,
    /// The same with `exp(2πi jk/n)`.
    Inverse,
    /// `n` real values to the first `n/2 + 1` of `Forward`.
    RealForward,
    /// `n/2 + 1` complex values, half of a Hermitian line, to the `n` real values of `Inverse`.
    RealInverse,
}

/// A factorisation. One with several results writes them one after another, along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// `x` of `(n, k)` for which `a @ x == b`, from `a` of `(n, n)` and `b` of `(n, k)`.
    Solve,
    /// The determinant, its sign, and the logarithm of its magnitude.
    Determinant,
    /// The lower factor of a Hermitian matrix, which is given with zeros above its diagonal.
    Cholesky,
    /// The `min(m, n)` rows of `R`, then columns of `Q`.
    Qr {
        /// How many: none, `min(m, n)` or `m`.
        q_columns: usize,
    },
    /// The singular values, descending.
    Svd {
        /// Whether `U` and `Vh` follow.
        vectors: bool,
        /// Whether those are square.
        full: bool,
    },
    /// The eigenvalues, ascending, of a matrix given as for `Cholesky`.
    Eigh {
        /// Whether the eigenvectors follow, as columns.
        vectors: bool,
    },
    /// The eigenvalues of any square matrix, as `complex128`.
    Eig {
        /// Whether the eigenvectors follow, as columns.
        vectors: bool,
    },
}

impl Routine {
    /// Its name in plans and errors.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Sort(_) => "sort",
            Self::Fourier(_) => "fft",
            Self::Factor(factor) => factor.name(),
        }
    }
}

impl Factor {
    fn name(self) -> &'static str {
        match self {
            Self::Solve => "solve",
            Self::Determinant => "det",
            Self::Cholesky => "cholesky",
            Self::Qr { .. } => "qr",
            Self::Svd { .. } => "svd",
            Self::Eigh { .. } => "eigh",
            Self::Eig { .. } => "eig",
        }
    }
}
