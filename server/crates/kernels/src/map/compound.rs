//! Loops that apply several cheap functions at once, which saves storing and reloading the values between them.
//!
//! Each function still rounds its own result, so a compound loop gives the bits of the single loops in sequence.

use arrayd_tensor::DType;

use super::{MapFn, map_loop};
use crate::pattern::Pattern;
use crate::pattern::scalar::*;

/// An expression with a loop of its own.
pub struct Compound {
    /// The expression, which has no constant.
    pub pattern: Pattern,
    /// The loop for arguments and a result that all have this dtype, if there is one.
    pub kernel: fn(DType) -> Option<MapFn>,
}

/// Each row is `dtypes: [arguments] => expression;`.
macro_rules! compounds {
    ($($($group:ident)|+: [$($arg:ident),+] => $op:ident $args:tt;)+) => {
        &[$(Compound {
            pattern: pattern!($op $args),
            kernel: |dtype| by_dtype!(dtype, $($group)|+ => (|level, args, out| {
                const ARITY: usize = [$(stringify!($arg)),+].len();
                map_loop(level, args, out, inlined!(|[$($arg),+]: [T; ARITY]| -> T { $op $args }))
            }) as MapFn),
        }),+]
    };
}

/// All the compound loops. A pattern comes before any that is a part of it, so the first that matches saves most.
pub static COMPOUNDS: &[Compound] = compounds! {
    // A stencil of two points, applied three times and twice: differences and binomial smoothing.
    words | floats: [a, b, c, d] => Subtract(
        Subtract(Subtract(a, b), Subtract(b, c)),
        Subtract(Subtract(b, c), Subtract(c, d))
    );
    words | floats: [a, b, c, d] => Add(Add(Add(a, b), Add(b, c)), Add(Add(b, c), Add(c, d)));
    words | floats: [a, b, c] => Subtract(Subtract(a, b), Subtract(b, c));
    words | floats: [a, b, c] => Add(Add(a, b), Add(b, c));

    // Three arithmetic functions: weighted sums, the neighbours of a Laplacian, and squared distances.
    floats: [a, b, c, d] => Add(Multiply(a, b), Multiply(c, d));
    floats: [a, b, c, d] => Subtract(Multiply(a, b), Multiply(c, d));
    floats: [a, b, c, d] => Add(Add(Add(a, b), c), d);
    floats: [a, b, c, d] => Multiply(Subtract(a, b), Subtract(c, d));

    // Every pair of additions, subtractions and multiplications, up to the order of commutative arguments.
    floats: [a, b, c] => Add(Multiply(a, b), c);
    floats: [a, b, c] => Add(Add(a, b), c);
    floats: [a, b, c] => Add(Subtract(a, b), c);
    floats: [a, b, c] => Multiply(Multiply(a, b), c);
    floats: [a, b, c] => Multiply(Add(a, b), c);
    floats: [a, b, c] => Multiply(Subtract(a, b), c);
    floats: [a, b, c] => Subtract(Multiply(a, b), c);
    floats: [a, b, c] => Subtract(Add(a, b), c);
    floats: [a, b, c] => Subtract(Subtract(a, b), c);
    floats: [a, b, c] => Subtract(a, Multiply(b, c));
    floats: [a, b, c] => Subtract(a, Add(b, c));
    floats: [a, b, c] => Subtract(a, Subtract(b, c));

    // A comparison that is used at once, so that its flags are never narrowed to bytes and widened again.
    floats: [a, b, c, d] => Select(Less(a, b), c, d);
    floats: [a, b, c, d] => Select(LessEqual(a, b), c, d);
    floats: [a, b, c, d] => Select(Equal(a, b), c, d);
    floats: [a, b, c, d] => Select(NotEqual(a, b), c, d);
    floats: [a, b] => Cast(Less(a, b));
    floats: [a, b] => Cast(LessEqual(a, b));
};
