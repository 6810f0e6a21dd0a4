//! Each refusal says what is wrong, and where.

use arrayd_tensor::{Code, Position};

use crate::parse;

#[track_caller]
fn check(cases: &[(&str, &str, u32, u32)]) {
    for &(text, says, line, column) in cases {
        let error = parse(text).expect_err(text);
        assert!(error.message().contains(says), "{text:?}: {error}");
        assert_eq!(error.position(), Some(Position { line, column }), "{text:?}: {error}");
        assert_eq!(error.code(), Code::InvalidArgument, "{text:?}");
    }
}

#[test]
fn python_beyond_the_subset_gets_a_hint() {
    check(&[
        ("import numpy as np", "need no import", 1, 1),
        ("for i in x:\n    i", "no loops", 1, 1),
        ("[i for i in x]", "comprehensions", 1, 4),
        ("def f(): pass", "no definitions", 1, 1),
        ("f = lambda v: v", "no definitions", 1, 5),
        ("a if x else b", "where(condition, a, b)", 1, 3),
        ("a > 0 and b > 0", "(a) & (b)", 1, 7),
        ("not a", "logical_not", 1, 1),
        ("0 < x < 1", "(a < b) & (b < c)", 1, 7),
        ("x > 0 & x < 1", "brackets included", 1, 11),
        ("load(f'{a}')", "f-strings", 1, 6),
        ("x[0][1] = 2", "x[i, j] = v", 1, 1),
        ("x.shape = 2, 3", "x = x.reshape", 1, 1),
        ("x.sort()", "x = sort(x)", 1, 3),
        ("x.reshape(*a)", "tuples join with +", 1, 11),
        ("load(“ecg”)", "straight quotes", 1, 6),
        ("x\u{a0}+ 1", "U+00A0", 1, 2),
        ("{1: 2}", "dicts", 1, 1),
    ]);
}

#[test]
fn bad_syntax_is_pointed_at() {
    check(&[
        (" # nothing\n", "empty", 2, 1),
        ("x +", "expected a value, found the end", 1, 4),
        ("x x", "found the name \"x\"", 1, 3),
        ("x;;", "found `;`", 1, 3),
        ("sum(x\n, 1", "`(` is never closed", 1, 4),
        ("[x)", "does not match", 1, 3),
        ("x)", "nothing to close", 1, 2),
        ("y = a\n    + b", "not indented as", 2, 5),
        ("'é\n'", "no closing '", 1, 1),
        ("'é\\ud800'", "U+D800", 1, 3),
        ("sum(axis=0, x)", "cannot follow", 1, 13),
        ("sum(x, axis=0, axis=1)", "twice", 1, 16),
        ("a + b = 1", "can be assigned to", 1, 1),
        ("a, b += 1", "can be assigned to", 1, 1),
        ("2(x)", "cannot be called", 1, 2),
        ("slice()", "1 to 3", 1, 1),
    ]);
}

#[test]
fn an_unknown_name_is_refused_with_the_nearest() {
    check(&[
        ("signal = x\nsignl.sum()", "did you mean \"signal\"?", 2, 1),
        ("y = y + 1", "unknown name \"y\"", 1, 5),
        ("y[0] = 1", "unknown name \"y\"", 1, 1),
        ("d + f4", "unknown name \"d\"", 1, 1),
        ("true", "did you mean \"True\"?", 1, 1),
        ("np.NaN", "did you mean \"nan\"?", 1, 1),
    ]);
}

#[test]
fn no_short_text_panics_or_is_refused_without_a_position() {
    let pieces = ["x", "1", ".", "e", "'", "\\", "(", ")", "[", "]", ",", ":", "=", "-", "**", "\r", "é"];
    let count = pieces.len();
    for code in 0..count.pow(4) {
        let text: String = (0..4).map(|place| pieces[code / count.pow(place) % count]).collect();
        if let Err(error) = parse(&text) {
            assert!(error.position().is_some(), "{text:?}: {error}");
        }
    }
}
