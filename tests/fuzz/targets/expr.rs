//! Any text is refused or parsed, as a program, a subscript and a literal.

#![no_main]

use arrayd_expr::{parse, parse_literal, parse_subscript};
use arrayd_tensor::{Cancel, Code};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let program = parse(text, &Cancel::default());
    for error in [program.err(), parse_subscript(text).err(), parse_literal(text).err()].into_iter().flatten()
    {
        assert_ne!(error.code(), Code::Internal, "{error}");
    }
});
