//! Python's operators, and the built-in functions that behave like them.

use std::fmt;

macro_rules! operators {
    ($($variant:ident $symbol:literal ($operands:pat) $op:literal,)*) => {
        /// An operator, with the number of its operands: `-x` and `x - y` are two different ones.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Operator {
            $(#[doc = concat!("`", $symbol, "`.")] $variant,)*
        }

        impl Operator {
            /// The operator that `symbol` stands for with this many operands. `+=` gives the one of `+`.
            pub fn parse(symbol: &str, operands: usize) -> Option<Self> {
                match (in_place(symbol).filter(|_| operands == 2).unwrap_or(symbol), operands) {
                    $(($symbol, $operands) => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The name of the op that does the same to tensors.
            pub fn op_name(self) -> &'static str {
                match self {
                    $(Self::$variant => $op,)*
                }
            }
        }

        /// Writes its symbol.
        impl fmt::Display for Operator {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $symbol,)*
                })
            }
        }
    };
}

// Each line has the variant, its symbol, how many operands it takes, and its op.
operators! {
    Positive "+" (1) "positive",
    Negative "-" (1) "negative",
    Invert "~" (1) "bitwise_invert",
    Abs "abs" (1) "abs",
    Round "round" (1) "round",
    Add "+" (2) "add",
    Subtract "-" (2) "subtract",
    Multiply "*" (2) "multiply",
    Divide "/" (2) "divide",
    FloorDivide "//" (2) "floor_divide",
    Remainder "%" (2) "remainder",
    Power "**" (2) "pow",
    MatMul "@" (2) "matmul",
    And "&" (2) "bitwise_and",
    Or "|" (2) "bitwise_or",
    Xor "^" (2) "bitwise_xor",
    ShiftLeft "<<" (2) "bitwise_left_shift",
    ShiftRight ">>" (2) "bitwise_right_shift",
    Min "min" (1 | 2) "min",
    Max "max" (1 | 2) "max",
    Equal "==" (2) "equal",
    NotEqual "!=" (2) "not_equal",
    Less "<" (2) "less",
    LessEqual "<=" (2) "less_equal",
    Greater ">" (2) "greater",
    GreaterEqual ">=" (2) "greater_equal",
}

/// The name under which an operator's errors are reported: that of the op which does the same to tensors.
pub(crate) fn operator_name(symbol: &str, operands: usize) -> Option<&'static str> {
    Operator::parse(symbol, operands).map(Operator::op_name)
}

/// The operator that `symbol` applies in place, if it is one such as `+=`.
pub(crate) fn in_place(symbol: &str) -> Option<&str> {
    symbol
        .strip_suffix('=')
        .filter(|plain| !matches!(*plain, "min" | "max" | "=" | "!" | "<" | ">") && !plain.ends_with('='))
}
