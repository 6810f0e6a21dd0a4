//! Programs at the limits parse on a small stack, and those past them are `too_large`.

use std::thread;

use arrayd_tensor::{Cancel, Code};

use crate::parse;

/// The number of steps in `text`, parsed on the stack that tokio and rayon give a thread.
fn steps(text: String) -> Result<usize, Code> {
    let count = move || parse(&text).map(|steps| steps.len()).map_err(|error| error.code());
    thread::Builder::new().stack_size(2 << 20).spawn(count).unwrap().join().unwrap()
}

#[test]
fn text_may_have_one_mebibyte() {
    let padded = |len: usize| format!("x#{}", "-".repeat(len - 2));
    assert_eq!(steps(padded(1 << 20)), Ok(1));
    assert_eq!(steps(padded((1 << 20) + 1)), Err(Code::TooLarge));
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
        assert!(steps(nested(200)).is_ok(), "{open}");
        assert_eq!(steps(nested(201)), Err(Code::TooLarge), "{open}");
    }
    assert!(steps(format!("{}y{} = x", "[".repeat(200), "]".repeat(200))).is_ok());
}

#[test]
fn lists_may_nest_40_deep() {
    for (open, close) in [("[", "]"), ("slice(", ")")] {
        let nested = |depth| format!("{}1{}", open.repeat(depth), close.repeat(depth));
        assert_eq!(steps(nested(40)), Ok(1));
        assert_eq!(steps(nested(41)), Err(Code::TooLarge));
    }
}

#[test]
fn a_flat_chain_may_have_100_000_steps() {
    for (before, after) in [("", "+1"), ("", "**x"), ("~", ""), ("", ".copy()"), ("", "[0]"), ("", ".T")] {
        let chain = |len| format!("{}x{}", before.repeat(len), after.repeat(len));
        assert_eq!(steps(chain(100_000)), Ok(100_000), "{before}{after}");
        assert_eq!(steps(chain(100_001)), Err(Code::TooLarge), "{before}{after}");
    }
}

#[test]
fn a_long_name_is_not_copied_into_every_step() {
    let steps = parse(&format!("{} = x+1+1", "n".repeat(100_000))).unwrap();
    assert!(steps[0].origin.as_ref().unwrap().statement.len() <= 128);
}

#[test]
fn an_integer_may_have_128_bits() {
    assert_eq!(steps(i128::MAX.to_string()), Ok(1));
    assert_eq!(steps((1u128 << 127).to_string()), Err(Code::InvalidArgument));
    assert_eq!(steps("9".repeat(100_000)), Err(Code::InvalidArgument));
}

#[test]
fn a_cancelled_request_is_not_parsed() {
    let cancel = Cancel::default();
    cancel.stop();
    assert_eq!(arrayd_expr::parse("1 +", &[], &cancel).unwrap_err().code(), Code::Unavailable);
}
