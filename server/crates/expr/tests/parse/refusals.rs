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
        ("class A: pass", "keep values in a dict", 1, 1),
        ("def f():\n    yield 1", "append to a list", 2, 5),
        ("try: x\nexcept: y", "any error ends the program", 1, 1),
        ("load(“ecg”)", "straight quotes", 1, 6),
        ("x\u{a0}+ 1", "U+00A0", 1, 2),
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
        ("y = a\n    + b", "found an indented line", 2, 5),
        ("'é\n'", "no closing '", 1, 1),
        ("'é\\ud800'", "U+D800", 1, 3),
        ("sum(axis=0, x)", "cannot follow", 1, 13),
        ("sum(x, axis=0, axis=1)", "twice", 1, 16),
        ("a + b = 1", "can be assigned to", 1, 1),
        ("a, b += 1", "can be assigned to", 1, 1),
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
