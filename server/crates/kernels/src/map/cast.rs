//! Conversions between dtypes.

use arrayd_tensor::{DType, Kind, f16_from_f64};
use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use num_complex::{Complex, Complex32, Complex64};

use super::MapFn;

/// The loop from one dtype to another, for the pairs that other casts are composed of.
pub fn cast(from: DType, to: DType) -> Option<MapFn> {
    use DType::{BFloat16, Complex64 as C64, Complex128 as C128, Float16, Float32, Float64};
    Some(match (from, to) {
        (Float16, Float32) => {
            |_, args, out| cast_slice::<_, f16>(&args[0]).convert_to_f32_slice(cast_slice_mut(out))
        }
        (Float32, Float16) => {
            |_, args, out| cast_slice_mut::<_, f16>(out).convert_from_f32_slice(cast_slice(&args[0]))
        }
        (Float64, Float16) => unary!(|a: f64| f16_from_f64(a)),
        (BFloat16, Float32) => unary!(|a: u16| u32::from(a) << 16),
        (Float32, BFloat16) => unary!(|a: f32| bf16::from_f32(a)),
        (Float32, C64) => unary!(|a: f32| Complex::new(a, 0.0)),
        (Float64, C128) => unary!(|a: f64| Complex::new(a, 0.0)),
        (C64, C128) => unary!(|a: Complex32| Complex64::new(a.re.into(), a.im.into())),
        (C128, C64) => unary!(|a: Complex64| Complex32::new(a.re as f32, a.im as f32)),
        _ if from.kind() == Kind::Float && to.is_integer() => return truncate(from, to),
        _ => return convert(from, to),
    })
}

#[allow(clippy::unnecessary_cast, reason = "the table has a loop for every pair")]
fn convert(from: DType, to: DType) -> Option<MapFn> {
    let from = if from == DType::Bool { DType::UInt8 } else { from };
    let to_any = by_dtype!(from, signed | unsigned => {
        type From = T;
        by_dtype!(to, words | floats => unary!(|a: From| a as T))
    }, floats => {
        type From = T;
        by_dtype!(to, floats => unary!(|a: From| a as T))
    });
    to_any.flatten()
}

/// Floats that are out of range wrap as they do in NumPy on x86, as far as 64 bits reach.
#[allow(unsafe_code)]
fn truncate(from: DType, to: DType) -> Option<MapFn> {
    by_dtype!(from, floats => {
        /// Unlike the saturating `as`, this vectorises.
        #[inline(always)]
        fn to_i32(a: T) -> i32 {
            let fits = if a.abs() < 2_147_483_648.0 { a } else { -2_147_483_648.0 };
            // SAFETY: `fits` is not NaN, and truncates to a value from -2³¹ up to 2³¹ - 1.
            unsafe { fits.to_int_unchecked() }
        }
        match to {
            DType::Int8 | DType::UInt8 => unary!(|a| to_i32(a) as u8),
            DType::Int16 | DType::UInt16 => unary!(|a| to_i32(a) as u16),
            DType::Int32 => unary!(|a| to_i32(a)),
            DType::UInt32 => unary!(|a| a as i64 as u32),
            DType::Int64 => unary!(|a| if a < 9_223_372_036_854_775_808.0 { a as i64 } else { i64::MIN }),
            _ => unary!(|a| if a < 0.0 { a as i64 as u64 } else { a as u64 }),
        }
    })
}
