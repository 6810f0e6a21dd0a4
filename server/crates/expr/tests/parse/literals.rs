//! The spellings of numbers and strings, and the parsers that take nothing else.

use arrayd_expr::{parse_literal, parse_subscript};
use arrayd_request::Arg;
use arrayd_tensor::Code;

use crate::show;

#[test]
fn literals_have_their_values_in_python() {
    for (text, value) in [
        ("1_000, 0x_fF, 0O17, 0b1_01, 0_0", "[1000, 255, 15, 5, 0]"),
        ("1., .5, 1E-3, 1.e1_0, 007.5, 1e400", "[1.0, 0.5, 0.001, 10000000000.0, 7.5, inf]"),
        ("2j, 01.5J, 1 - 2j", "[(0+2j), (0+1.5j), (1-2j)]"),
        ("-170141183460469231731687303715884105728", "-170141183460469231731687303715884105728"),
        ("(None, True, [+1, -inf, nan], ())", "[None, True, [1, -inf, NaN], []]"),
    ] {
        assert_eq!(show(&parse_literal(text).unwrap()), value, "{text:?}");
    }
}

#[test]
fn strings_have_their_values_in_python() {
    for (text, value) in [
        (r#"'a"b' "c'd" u''"#, "a\"bc'd"),
        (r"'\n\t\\\'\x41\101\0\u00e9\U0001F600\d'", "\n\t\\'AA\0é😀\\d"),
        (r"r'\n\''", r"\n\'"),
        ("'''a'b\r\n# c\\\nd'''", "a'b\n# cd"),
    ] {
        assert!(matches!(parse_literal(text), Ok(Arg::Str(found)) if found == value), "{text:?}");
    }
}

#[test]
fn misspelt_numbers_and_whatever_needs_computing_are_refused() {
    let numbers = ["1_", "1__0", "1._5", "1e", "1e_5", "0x", "0b2", "012", "1.real", "2x"];
    for text in numbers.into_iter().chain(["", "e", "wrap", "1 + 2", "-'a'", "f(1)", "1\n2", "1:2"]) {
        assert_eq!(parse_literal(text).unwrap_err().code(), Code::InvalidArgument, "{text:?}");
    }
}

#[test]
fn a_subscript_gives_its_keys() {
    for (text, keys) in [
        ("0:10,::2", "[0:10:None, None:None:2]"),
        ("-1", "[-1]"),
        ("..., None, :", "[..., None, None:None:None]"),
        ("(1, 2),", "[[1, 2]]"),
        ("[0, 2]", "[[0, 2]]"),
    ] {
        assert_eq!(show(&Arg::List(parse_subscript(text).unwrap())), keys, "{text:?}");
    }
    for text in ["", "n", "1:2:3:4", "0]; save('a', 1)[0", "load('a')"] {
        assert_eq!(parse_subscript(text).unwrap_err().code(), Code::InvalidArgument, "{text:?}");
    }
}
