//! The machine's instructions, and the loop that runs them on one block of elements.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use bytemuck::Pod;
use fearless_simd::{Select, Simd, SimdBase, SimdElement, SimdFloat};

use super::{MAX_OPERANDS, MAX_SPILLS, Source};

/// Where each operand's current row begins, and then where each spilled value lies.
pub(super) type Table = [*const u8; MAX_OPERANDS + MAX_SPILLS];

/// A function of the accumulator and a term, in that order. Those that are `Reversed` take the term first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the function of the same name in `map`")]
pub enum Op {
    /// The term itself.
    Load,
    Add,
    Subtract,
    SubtractReversed,
    Multiply,
    Divide,
    DivideReversed,
    Minimum,
    MinimumReversed,
    Maximum,
    MaximumReversed,
    Less,
    LessReversed,
    LessEqual,
    LessEqualReversed,
    Equal,
    NotEqual,
}

impl Op {
    /// Whether its term may be a pair.
    pub fn takes_pairs(self) -> bool {
        matches!(self, Self::Load | Self::Add | Self::Subtract | Self::SubtractReversed | Self::Multiply)
    }
}

/// A function of the accumulator alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the function of the same name in `map`")]
pub enum Unary {
    Negative,
    Absolute,
    Sqrt,
    Square,
    /// Of a flag.
    Invert,
}

/// How a term is made of a step's two places.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Vector,
    Constant,
    Sum,
    Difference,
    Product,
    /// A vector times a constant.
    Multiple,
}

impl Form {
    pub fn of_pair(op: Op, a: Source, b: Source) -> Option<Self> {
        match (op, a.is_constant(), b.is_constant()) {
            (Op::Add, false, false) => Some(Self::Sum),
            (Op::Subtract, false, false) => Some(Self::Difference),
            (Op::Multiply, false, false) => Some(Self::Product),
            (Op::Multiply, false, true) => Some(Self::Multiple),
            _ => None,
        }
    }
}

/// An entry of the [`Table`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    index: u8,
    /// All ones if it moves along the row with the block, and else zero.
    mask: i8,
}

impl Place {
    pub fn moving(index: usize) -> Self {
        Self { index: index as u8, mask: -1 }
    }

    pub fn fixed(index: usize) -> Self {
        Self { index: index as u8, mask: 0 }
    }
}

/// One instruction. What it does is one number, so that running it takes one jump.
#[derive(Clone, Copy, Debug)]
#[repr(align(8))]
pub(super) struct Step {
    code: u8,
    a: Place,
    b: Place,
}

/// The code of each step is its group, of which each op has one, and its number within that.
struct Code<const GROUP: u8, const NUMBER: u8>;

impl<const GROUP: u8, const NUMBER: u8> Code<GROUP, NUMBER> {
    const OF: u8 = code(GROUP, NUMBER);
}

const fn code(group: u8, number: u8) -> u8 {
    group * (Form::Multiple as u8 + 1) + number
}

const UNARY: u8 = Op::NotEqual as u8 + 1;
const SELECT: u8 = UNARY + 1;
const SPILL: u8 = SELECT + 1;

impl Step {
    pub fn combine(op: Op, form: Form, a: Place, b: Place) -> Self {
        Self { code: code(op as u8, form as u8), a, b }
    }

    pub fn apply(function: Unary) -> Self {
        Self { code: code(UNARY, function as u8), a: Place::default(), b: Place::default() }
    }

    pub fn select(are_constant: [bool; 2], a: Place, b: Place) -> Self {
        Self { code: code(SELECT, 2 * u8::from(are_constant[0]) + u8::from(are_constant[1])), a, b }
    }

    pub fn spill(a: Place) -> Self {
        Self { code: code(SPILL, 0), a, b: a }
    }
}

/// An element type, with the functions that differ between floats and integers.
pub(super) trait Number: SimdElement + Pod {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;

    fn negative<S: Simd>(simd: S, a: Self::Vector<S>) -> Self::Vector<S>;
    fn minimum<S: Simd>(a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    fn maximum<S: Simd>(a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;

    fn divide<S: Simd>(_: Self::Vector<S>, _: Self::Vector<S>) -> Self::Vector<S> {
        unreachable!("integers are converted before they are divided")
    }

    fn sqrt<S: Simd>(_: Self::Vector<S>) -> Self::Vector<S> {
        unreachable!("integers are converted before their roots are taken")
    }
}

macro_rules! floats {
    ($($element:ty: $vector:ident),+) => {$(
        impl Number for $element {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn negative<S: Simd>(_: S, a: S::$vector) -> S::$vector {
                -a
            }

            #[inline(always)]
            fn minimum<S: Simd>(a: S::$vector, b: S::$vector) -> S::$vector {
                (a.simd_lt(b) | a.is_nan()).select(a, b)
            }

            #[inline(always)]
            fn maximum<S: Simd>(a: S::$vector, b: S::$vector) -> S::$vector {
                (a.simd_gt(b) | a.is_nan()).select(a, b)
            }

            #[inline(always)]
            fn divide<S: Simd>(a: S::$vector, b: S::$vector) -> S::$vector {
                a / b
            }

            #[inline(always)]
            fn sqrt<S: Simd>(a: S::$vector) -> S::$vector {
                a.sqrt()
            }
        }
    )+};
}

macro_rules! integers {
    ($($element:ty: $vector:ident),+) => {$(
        impl Number for $element {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn negative<S: Simd>(simd: S, a: S::$vector) -> S::$vector {
                S::$vector::splat(simd, 0) - a
            }

            #[inline(always)]
            fn minimum<S: Simd>(a: S::$vector, b: S::$vector) -> S::$vector {
                a.simd_lt(b).select(a, b)
            }

            #[inline(always)]
            fn maximum<S: Simd>(a: S::$vector, b: S::$vector) -> S::$vector {
                a.simd_gt(b).select(a, b)
            }
        }
    )+};
}

floats!(f32: f32s, f64: f64s);
integers!(i32: i32s, i64: i64s);

/// Runs `steps` for the `N` vectors that begin at element `at` of the current rows, and writes the result to `out`.
///
/// # Safety
///
/// Each place that a step names can be read for those elements, or for one if it is a constant. The places of spills, and
/// `out`, can be written for `N` vectors. All are aligned for `T`.
#[inline(always)]
pub(super) unsafe fn run_block<S: Simd, T: Number, const N: usize>(
    simd: S,
    steps: &[Step],
    table: &Table,
    at: usize,
    out: *mut T,
) {
    let lanes = T::Vector::<S>::LEN;
    let address = inlined!(|Place { index, mask }| {
        table[usize::from(index) % table.len()].cast::<T>().wrapping_add(at & mask as usize)
    });
    let vector = inlined!(|first: *const T, number: usize| {
        // SAFETY: the caller vouches for each place.
        T::Vector::<S>::from_slice(simd, unsafe { from_raw_parts(first.add(number * lanes), lanes) })
    });
    // SAFETY: likewise.
    let constant = inlined!(|place| T::Vector::<S>::splat(simd, unsafe { *address(place) }));
    let store = inlined!(|value: T::Vector<S>, first: *mut T, number: usize| {
        // SAFETY: likewise.
        value.store_slice(unsafe { from_raw_parts_mut(first.add(number * lanes), lanes) });
    });
    let (zero, one) = (T::Vector::<S>::splat(simd, false.into()), T::Vector::<S>::splat(simd, true.into()));
    let mut accumulator = [zero; N];

    /// Replaces each vector `$x` of the accumulator, whose number is `$n`.
    macro_rules! update {
        (|$x:ident, $n:ident| $value:expr) => {
            for $n in 0..N {
                #[allow(unused_variables, reason = "a load ignores it")]
                let $x = accumulator[$n];
                accumulator[$n] = $value;
            }
        };
    }
    /// The same, with `$y` as the term of a step in this form.
    macro_rules! combine {
        ($step:ident, Vector, |$x:ident, $y:ident| $value:expr) => {{
            let a = address($step.a);
            update!(|$x, n| { let $y = vector(a, n); $value })
        }};
        ($step:ident, Constant, |$x:ident, $y:ident| $value:expr) => {{
            let $y = constant($step.a);
            update!(|$x, n| $value)
        }};
        ($step:ident, Multiple, |$x:ident, $y:ident| $value:expr) => {{
            let (a, factor) = (address($step.a), constant($step.b));
            update!(|$x, n| { let $y = vector(a, n) * factor; $value })
        }};
        ($step:ident, Sum, $($rest:tt)+) => { combine!($step, +, $($rest)+) };
        ($step:ident, Difference, $($rest:tt)+) => { combine!($step, -, $($rest)+) };
        ($step:ident, Product, $($rest:tt)+) => { combine!($step, *, $($rest)+) };
        ($step:ident, $inner:tt, |$x:ident, $y:ident| $value:expr) => {{
            let (a, b) = (address($step.a), address($step.b));
            update!(|$x, n| { let $y = vector(a, n) $inner vector(b, n); $value })
        }};
    }
    /// Runs a step. The ops of the first table take pairs too.
    macro_rules! run {
        (
            $step:ident, |$x:ident, $y:ident|
            { $($paired:ident => $of_pair:expr,)+ } { $($op:ident => $value:expr,)+ } { $($others:tt)+ }
        ) => {
            run!(@arms $step, $x, $y, { $($others)+ }
                $($paired [Vector Constant Sum Difference Product Multiple] $of_pair,)+
                $($op [Vector Constant] $value,)+
            )
        };
        (@arms $step:ident, $x:ident, $y:ident, { $($others:tt)+ } $($op:ident [$($form:ident)+] $value:expr,)+) => {
            match $step.code {
                $($(Code::<{ Op::$op as u8 }, { Form::$form as u8 }>::OF => combine!($step, $form, |$x, $y| $value),)+)+
                $($others)+
            }
        };
    }

    for step in steps {
        run!(step, |x, y| {
            Load => y,
            Add => x + y,
            Subtract => x - y,
            SubtractReversed => y - x,
            Multiply => x * y,
        } {
            Divide => T::divide::<S>(x, y),
            DivideReversed => T::divide::<S>(y, x),
            Minimum => T::minimum::<S>(x, y),
            MinimumReversed => T::minimum::<S>(y, x),
            Maximum => T::maximum::<S>(x, y),
            MaximumReversed => T::maximum::<S>(y, x),
            Less => x.simd_lt(y).select(one, zero),
            LessReversed => y.simd_lt(x).select(one, zero),
            LessEqual => x.simd_le(y).select(one, zero),
            LessEqualReversed => y.simd_le(x).select(one, zero),
            Equal => x.simd_eq(y).select(one, zero),
            NotEqual => x.simd_eq(y).select(zero, one),
        } {
            Code::<UNARY, { Unary::Negative as u8 }>::OF => update!(|x, n| T::negative(simd, x)),
            Code::<UNARY, { Unary::Absolute as u8 }>::OF => update!(|x, n| x.abs()),
            Code::<UNARY, { Unary::Sqrt as u8 }>::OF => update!(|x, n| T::sqrt::<S>(x)),
            Code::<UNARY, { Unary::Square as u8 }>::OF => update!(|x, n| x * x),
            Code::<UNARY, { Unary::Invert as u8 }>::OF => update!(|x, n| one - x),
            Code::<SELECT, 0>::OF => {
                let (yes, no) = (address(step.a), address(step.b));
                update!(|x, n| x.simd_eq(zero).select(vector(no, n), vector(yes, n)))
            }
            Code::<SELECT, 1>::OF => {
                let (yes, no) = (address(step.a), constant(step.b));
                update!(|x, n| x.simd_eq(zero).select(no, vector(yes, n)))
            }
            Code::<SELECT, 2>::OF => {
                let (yes, no) = (constant(step.a), address(step.b));
                update!(|x, n| x.simd_eq(zero).select(vector(no, n), yes))
            }
            Code::<SELECT, 3>::OF => {
                let (yes, no) = (constant(step.a), constant(step.b));
                update!(|x, n| x.simd_eq(zero).select(no, yes))
            }
            Code::<SPILL, 0>::OF => {
                let place = address(step.a).cast_mut();
                for (n, &value) in accumulator.iter().enumerate() {
                    store(value, place, n);
                }
            }
            _ => unreachable!("a program has no other steps"),
        });
    }
    for (n, &value) in accumulator.iter().enumerate() {
        store(value, out, n);
    }
}
