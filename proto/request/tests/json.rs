//! Requests and arguments in JSON.

use std::time::Duration;

use arrayd_memory::Memory;
use arrayd_request::{Arg, Device, MAX_ARG_DEPTH, MAX_STEPS, Program, Request, arguments_from_json};
use arrayd_tensor::{Code, Result, Tuple};

/// An argument as Python would print it, and a tensor as its dtype and shape.
fn show(arg: &Arg) -> String {
    let join = |items: &[Arg]| items.iter().map(show).collect::<Vec<_>>().join(", ");
    match arg {
        Arg::None => "None".into(),
        Arg::Number(number) => number.to_string(),
        Arg::Str(text) => format!("{text:?}"),
        Arg::List(items) => format!("[{}]", join(items)),
        Arg::Numbers(list) => format!("packed {}{}", list.dtype(), Tuple(list.shape())),
        Arg::Tensor(tensor) => format!("{}{}", tensor.dtype(), Tuple(tensor.shape())),
        Arg::Ref(name) => name.clone(),
        Arg::Slice(bounds) => format!("slice({})", join(&bounds[..])),
        Arg::Ellipsis => "...".into(),
    }
}

fn arg(text: &str) -> Result<Arg> {
    Arg::from_json(text.as_bytes(), &Memory::unlimited())
}

fn request(text: &str) -> Result<Request> {
    Request::from_json(text.as_bytes(), &Memory::unlimited())
}

#[test]
fn each_form_of_argument_is_read() {
    for (text, expected) in [
        (
            "[null, true, 1, 1.0, 1e3, \"1\", NaN, -Infinity]",
            "[None, True, 1, 1.0, 1000.0, \"1\", NaN, -inf]",
        ),
        ("-170141183460469231731687303715884105728", "-170141183460469231731687303715884105728"),
        (r#"[{"float": 2}, {"float": "NaN"}, {"complex": [1, "-Infinity"]}]"#, "[2.0, NaN, (1-infj)]"),
        (r#"[{"slice": [null, {"ref": "n.0"}, -1]}, {"ellipsis": true}]"#, "[slice(None, n.0, -1), ...]"),
        (r#"{"data": [1, 2], "shape": [2, 1], "dtype": "uint8"}"#, "uint8(2, 1)"),
    ] {
        assert_eq!(show(&arg(text).unwrap()), expected);
    }
}

#[test]
fn every_field_of_a_request_is_read() {
    let text = "\u{FEFF}{\r\n".to_owned()
        + r#""steps": [{"op": "take", "id": "y", "args": [{"ref": "x"}], "kwargs": {"indices": [0]}}],
        "inputs": {"x": [[1, 2.5]], "k": 3, "s": "text"},
        "outputs": ["y"], "device": "cpu", "timeout": 0.5}"#;
    let Request { program: Program::Steps(steps), inputs, outputs, device, timeout } =
        request(&text).unwrap()
    else {
        panic!("the program is not steps");
    };
    let inputs: Vec<_> = inputs.iter().map(|(name, input)| format!("{name}={}", show(input))).collect();
    assert_eq!(inputs, ["x=float64(1, 2)", "k=3", "s=\"text\""]);
    assert_eq!((outputs.unwrap(), device), (vec!["y".to_owned()], Device::Cpu));
    assert_eq!(timeout, Some(Duration::from_millis(500)));
    let (step, (key, value)) = (&steps[0], &steps[0].kwargs[0]);
    assert_eq!(
        [&step.id, &step.op, &show(&step.args[0]), key, &show(value)],
        ["y", "take", "x", "indices", "[0]"]
    );
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_place() {
    let with_arg = |arg| format!(r#"{{"steps": [{{"id": "y", "op": "f", "args": [{arg}]}}]}}"#);
    for (text, words) in [
        (r#"{"exrp": "1"}"#.to_owned(), r#"unknown field "exrp"; did you mean "expr"?"#),
        (
            r#"{"steps": [{"kwarg": {}}]}"#.into(),
            r#"steps[0]: unknown field "kwarg"; did you mean "kwargs"?"#,
        ),
        (r#"{"steps": [{"op": "f"}]}"#.into(), r#"a step needs the field "id""#),
        (r#"{"expr": "1", "steps": []}"#.into(), "not both"),
        ("{}".into(), r#"needs "expr" or "steps""#),
        (r#"{"expr": "1", "expr": "2"}"#.into(), r#"the key "expr" is given twice"#),
        (r#"{"expr": 1}"#.into(), "expr: expected a string, found a number (line 1, column 10)"),
        ("{\"expr\":\n  \"é\" x}".into(), "invalid JSON: expected `,` or `}` (line 2, column 7)"),
        (r#"{"expr": "1"} {}"#.into(), "trailing characters"),
        (r#"{"expr": "1", "timeout": 0}"#.into(), "timeout: expected a positive number"),
        (r#"{"expr": "1", "timeout": NaN}"#.into(), "timeout: expected a positive number"),
        (r#"{"expr": "1", "device": "cpus"}"#.into(), r#"did you mean "cpu"?"#),
        (r#"{"expr": "1", "inputs": {"x": {"ref": "y"}}}"#.into(), r#"input "x": an input is a tensor"#),
        (r#"{"expr": "1", "inputs": {"x": {"dtpye": 1}}}"#.into(), r#"did you mean "dtype"?"#),
        (with_arg(r#"{"reff": "x"}"#), r#"step "y" (f): args: unknown field "reff"; did you mean "ref"?"#),
        (with_arg(r#"{"ref": "x", "data": 1}"#), "the only key"),
        (with_arg(r#"{"slice": [1, 2]}"#), "[start, stop, step], not a list of 2"),
        (with_arg(r#"{"complex": [1, 2, 3]}"#), "[re, im], not a list of 3"),
        (with_arg(r#"{"ellipsis": false}"#), "an ellipsis is"),
        (with_arg("170141183460469231731687303715884105728"), "128 bits"),
    ] {
        let error = request(&text).unwrap_err();
        assert!(error.code() == Code::InvalidArgument && error.message().contains(words), "{text}: {error}");
    }
}

#[test]
fn limits_hold_to_the_last_unit() {
    let steps = |count| format!(r#"{{"steps": [{}]}}"#, vec![r#"{"id": "a", "op": "f"}"#; count].join(","));
    assert!(request(&steps(MAX_STEPS)).is_ok());
    assert_eq!(request(&steps(MAX_STEPS + 1)).unwrap_err().code(), Code::TooLarge);

    for (open, close) in [("[", "]"), (r#"{"slice": [0, 0, "#, "]}")] {
        let nested = |depth| format!("{}0{}", open.repeat(depth), close.repeat(depth));
        assert!(arg(&nested(MAX_ARG_DEPTH)).is_ok());
        for depth in [MAX_ARG_DEPTH + 1, 100_000] {
            assert_eq!(arg(&nested(depth)).unwrap_err().code(), Code::TooLarge);
        }
    }
}

#[test]
fn a_long_list_of_numbers_is_packed_and_any_other_is_charged() {
    let memory = Memory::new(2 << 20).for_request(0);
    let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
    let (x, arrays) = (list("[1, 2]", 50_000), [list("true", 5000), list("0.5", 6000)].join(","));
    let arguments =
        arguments_from_json(format!(r#"{{"x": {x}, "y": [{arrays}]}}"#).as_bytes(), &memory).unwrap();
    assert_eq!(show(&arguments[0].1), "packed int64(50000, 2)");
    assert_eq!(show(&arguments[1].1), "[packed bool(5000,), packed float64(6000,)]");
    drop(arguments);

    assert_eq!(Arg::from_json(list("null", 100_000).as_bytes(), &memory).unwrap_err().code(), Code::TooLarge);
    assert_eq!(memory.used(), 0);
}
