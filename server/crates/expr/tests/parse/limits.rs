//! Programs at the limits parse on a small stack, and those past them are `too_large`.

use std::thread;

use arrayd_tensor::{Cancel, Code};

use crate::parse;

/// The number of statements in `text`, parsed on the stack that tokio and rayon give a thread.
fn statements(text: String) -> Result<usize, Code> {
    let count = move || parse(&text).map_err(|error| error.code());
    thread::Builder::new().stack_size(2 << 20).spawn(count).unwrap().join().unwrap()
}

#[test]
fn text_may_have_one_mebibyte() {
    let padded = |len: usize| format!("x#{}", "-".repeat(len - 2));
    assert_eq!(statements(padded(1 << 20)), Ok(1));
    assert_eq!(statements(padded((1 << 20) + 1)), Err(Code::TooLarge));
}

#[test]
fn brackets_may_nest_200_deep() {
    for (open, close) in [
        ("(", ")"),
        ("(", ",)"),
        ("1<1|1^1&1>>1+1*-1**np.f(k=", ")[0]"),
        ("1+x[0,1:-", "].T"),
        ("1+(-", ",).T"),
        ("1+[1+", "].T"),
    ] {
        let nested = |depth| format!("{}x{}", open.repeat(depth), close.repeat(depth));
        assert!(statements(nested(200)).is_ok(), "{open}");
        assert_eq!(statements(nested(201)), Err(Code::TooLarge), "{open}");
    }
    assert!(statements(format!("{}y{} = x", "[".repeat(200), "]".repeat(200))).is_ok());
}

#[test]
fn blocks_and_lambdas_may_not_nest_without_end() {
    let blocks = |depth| {
        (0..depth).map(|at| " ".repeat(at) + "if x:\n").collect::<String>() + &" ".repeat(depth) + "x"
    };
    let lambdas = |depth| "lambda: ".repeat(depth) + "x";
    for nested in [blocks, lambdas] {
        assert_eq!(statements(nested(100)), Ok(1));
        assert_eq!(statements(nested(1000)), Err(Code::TooLarge));
    }
}

#[test]
fn a_flat_chain_may_have_any_length() {
    for (before, after) in [
        ("", "+1"),
        ("", "**x"),
        ("~", ""),
        ("", ".f()"),
        ("", "[0]"),
        ("", " or x"),
        ("", "<x"),
        ("x if x else ", ""),
    ] {
        let chain = format!("{}x{}", before.repeat(80_000), after.repeat(80_000));
        assert_eq!(statements(chain), Ok(1), "{before}{after}");
    }
}

#[test]
fn a_cancelled_request_is_not_parsed() {
    let cancel = Cancel::default();
    cancel.stop();
    assert_eq!(arrayd_expr::parse("1 +", &cancel).err().unwrap().code(), Code::Unavailable);
}
