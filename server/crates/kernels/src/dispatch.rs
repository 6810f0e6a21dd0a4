//! Chooses a loop by SIMD level and by dtype.

#[cfg(target_arch = "x86_64")]
use fearless_simd::Simd;

/// A set of SIMD instructions that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Level(pub(crate) fearless_simd::Level);

impl Level {
    /// The widest.
    pub fn best() -> Self {
        Self(fearless_simd::Level::new())
    }

    /// Each level that has loops of its own, from the portable one up.
    pub fn all() -> Vec<Self> {
        #[allow(unused_mut, reason = "only x86 has several levels")]
        let mut levels = vec![Self(fearless_simd::Level::baseline())];
        #[cfg(target_arch = "x86_64")]
        {
            levels.extend(Self::best().0.as_sse4_2().map(fearless_simd::Level::Sse4_2).map(Self));
            levels.extend(Self::best().0.as_avx2().map(fearless_simd::Level::Avx2).map(Self));
            levels.extend(Self::best().0.as_avx512().map(fearless_simd::Level::Avx512).map(Self));
        }
        levels
    }

    /// Whether `mul_add` is one instruction in loops that are [vectorized](Self::vectorize).
    pub(crate) fn has_fma(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self.0.as_avx2().is_some();
        #[cfg(not(target_arch = "x86_64"))]
        return cfg!(target_arch = "aarch64");
    }

    /// Runs a plain loop, which must be inlined, as the compiler vectorises it for this level. The loop is given
    /// the level as a constant.
    #[inline(always)]
    pub(crate) fn vectorize<R>(self, body: impl FnOnce(Self) -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx512) = self.0.as_avx512() {
            return avx512.vectorize(
                #[inline(always)]
                move || with_aligned_frame(Self(avx512.level()), body),
            );
        } else if let Some(avx2) = self.0.as_avx2() {
            return avx2.vectorize(
                #[inline(always)]
                move || with_aligned_frame(Self(avx2.level()), body),
            );
        }
        body(Self(fearless_simd::Level::baseline()))
    }
}

/// Aligns the stack frame that `body` is inlined into to a cache line, and with it the vectors that it spills.
///
/// LLVM may otherwise spill to slots that are aligned to 16 bytes. At an unlucky depth of the stack, one of them lies
/// across two pages, and the loop takes twice as long on that thread.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn with_aligned_frame<R>(level: Level, body: impl FnOnce(Level) -> R) -> R {
    #[repr(align(64))]
    struct Line(#[allow(dead_code, reason = "only its address is used")] u8);
    std::hint::black_box(&mut Line(0));
    body(level)
}

/// Runs a block under [`Level::vectorize`], in which the variable `$level` is then a constant.
macro_rules! vectorized {
    ($level:ident, $body:expr) => {
        $level.vectorize(
            #[inline(always)]
            move |#[allow(unused_variables)] $level| $body,
        )
    };
}

/// Marks a closure in a vectorised loop as always inlined, since it would otherwise be compiled for the portable
/// level. The callee must take it as `Fn` or `FnMut`: a call through `FnOnce` goes by a shim that is not inlined.
macro_rules! inlined {
    ($closure:expr) => {
        std::convert::identity(
            #[inline(always)]
            $closure,
        )
    };
}

/// The body of the first arm with a group that holds the dtype, with `T` as its element type, or
/// `None`. The group `words` is every integer as the unsigned one of its width.
macro_rules! by_dtype {
    ($dtype:expr, $($($group:ident)|+ => $body:expr),+ $(,)?) => {
        None$($(.or(by_dtype!(@$group $dtype, $body)))+)+
    };
    (@bool $d:expr, $b:expr) => { by_dtype!(@of $d, $b, Bool => u8) };
    (@signed $d:expr, $b:expr) => { by_dtype!(@of $d, $b, Int8 => i8, Int16 => i16, Int32 => i32, Int64 => i64) };
    (@unsigned $d:expr, $b:expr) => {
        by_dtype!(@of $d, $b, UInt8 => u8, UInt16 => u16, UInt32 => u32, UInt64 => u64)
    };
    (@words $d:expr, $b:expr) => {
        by_dtype!(@of $d, $b, Int8 | UInt8 => u8, Int16 | UInt16 => u16, Int32 | UInt32 => u32, Int64 | UInt64 => u64)
    };
    (@floats $d:expr, $b:expr) => { by_dtype!(@of $d, $b, Float32 => f32, Float64 => f64) };
    (@complex $d:expr, $b:expr) => {
        by_dtype!(@of $d, $b, Complex64 => num_complex::Complex32, Complex128 => num_complex::Complex64)
    };
    (@of $dtype:expr, $body:expr, $($($variant:ident)|+ => $element:ty),+) => {
        match $dtype {
            $($(arrayd_tensor::DType::$variant)|+ => {
                type T = $element;
                Some($body)
            })+
            _ => None,
        }
    };
}

/// The body with `T` as a plain type of `width` bytes: data moves by width, never by dtype.
macro_rules! by_width {
    ($width:expr, $body:expr) => {
        by_width!($width, $body, 1 => u8, 2 => u16, 4 => u32, 8 => u64, 16 => [u64; 2])
    };
    ($width:expr, $body:expr, $($bytes:literal => $element:ty),+) => {
        match $width {
            $($bytes => {
                type T = $element;
                $body
            })+
            width => unreachable!("no dtype is {width} bytes wide"),
        }
    };
}
