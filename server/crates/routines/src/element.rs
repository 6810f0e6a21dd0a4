//! The two element types in which matrices are factorised.

use bytemuck::Pod;
use faer::traits::ComplexField;
use num_complex::Complex64;

/// `f64` or `Complex64`.
pub(crate) trait Element: ComplexField<Real = f64> + Pod + From<f64> + Into<Complex64> {
    /// A real type drops the imaginary part.
    fn narrowed(value: Complex64) -> Self;

    fn widened(self) -> Complex64 {
        self.into()
    }

    fn scaled(self, factor: f64) -> Self {
        Self::narrowed(self.widened() * factor)
    }
}

impl Element for f64 {
    fn narrowed(value: Complex64) -> Self {
        value.re
    }
}

impl Element for Complex64 {
    fn narrowed(value: Complex64) -> Self {
        value
    }
}
