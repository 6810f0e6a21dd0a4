//! The steps that each construct stands for.

use arrayd_tensor::Position;

use crate::{lowered, parse};

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (text, steps) in cases {
        assert_eq!(lowered(text), *steps, "{text:?}");
    }
}

#[test]
fn the_last_step_is_the_value_of_the_last_statement() {
    check(&[
        ("x", "result = let(x)"),
        ("5", "result = let(5)"),
        ("y = sum(x)", "y = sum(x)"),
        ("y = sum(x); n = 2; y", "y = sum(x); n = let(2); result = let(y)"),
        ("y = sum(x); z = y", "y = sum(x); z = let(y)"),
        ("'a docstring'\nsave('n', x); x", "%1 = save('n', x); result = let(x)"),
        ("p, = x", "%1 = unpack(x, 1); p = let(%1.0); %3 = let(%1)"),
    ]);
}

#[test]
fn targets_see_the_value_as_it_was_before_any_was_assigned() {
    check(&[
        (
            "a, b = b, a; a",
            "%1 = tuple([b, a]); %2 = unpack(%1, 2); a = let(%2.0); b = let(%2.1); \
             result = let(a)",
        ),
        ("a = b = [a]", "%1 = let([a]); a = let(%1); b = let(%1)"),
    ]);
}

#[test]
fn only_a_minus_sign_on_a_number_is_folded() {
    check(&[
        ("[-1, -2.5, -2j]", "result = let([-1, -2.5, (-0-2j)])"),
        ("-2**2", "%1 = operator('**', 2, 2); result = operator('-', %1)"),
        ("(-2)**-2", "result = operator('**', -2, -2)"),
        ("-True", "result = operator('-', True)"),
        ("1 -1", "result = operator('-', 1, 1)"),
    ]);
}

#[test]
fn subscripts_spread_a_tuple_but_keep_a_tuple_within_it() {
    check(&[
        ("x[1:, ::-1, None, ...]", "result = getitem(x, 1:None:None, None:None:-1, None, ...)"),
        ("x[(1, 2)]", "result = getitem(x, 1, 2)"),
        ("x[()]", "result = getitem(x)"),
        ("x[[1, 2],]", "result = getitem(x, [1, 2])"),
        ("x[(1, 2),]", "%1 = tuple([1, 2]); %2 = tuple([%1]); result = getitem(x, %2)"),
        ("x[slice(3), slice(1, 2)]", "result = getitem(x, None:3:None, 1:2:None)"),
    ]);
}

#[test]
fn item_assignment_and_updates_rebind_the_name() {
    check(&[
        ("x[0, a] = 1", "x = setitem(x, 1, 0, a)"),
        ("x //= 2", "x = operator('//=', x, 2)"),
        ("x[a] += 1", "%1 = getitem(x, a); %2 = operator('+=', %1, 1); x = setitem(x, %2, a)"),
    ]);
}

#[test]
fn calls_methods_and_attributes_name_their_ops() {
    check(&[
        ("numpy.fft.rfft(x, n=4,)", "result = fft.rfft(x, n=4)"),
        ("linalg.solve(a, b)", "result = linalg.solve(a, b)"),
        ("x.max(0)", "result = max(x, 0)"),
        ("np.max(x, 0)", "result = max(x, 0)"),
        ("x.reshape(3, -1)", "%1 = tuple([3, -1]); result = reshape(x, %1)"),
        ("x.T.flatten()", "%1 = permute_dims(x); result = ravel(%1)"),
        ("np.e.imag", "result = imag(2.718281828459045)"),
        ("np.single(1)", "result = asarray(1, dtype='float32')"),
        ("float(x)", "result = float(x)"),
        ("abs(x)", "result = operator('abs', x)"),
        ("abs([-1])", "result = abs([-1])"),
        ("np.abs(x)", "result = abs(x)"),
        ("x.astype(int)", "result = astype(x, 'int64')"),
    ]);
}

#[test]
fn variables_shadow_constants_and_modules_but_not_functions() {
    check(&[
        ("e = x; [e, np.e]", "e = let(x); result = let([e, 2.718281828459045])"),
        ("fft = x; fft.sum()", "fft = let(x); result = sum(fft)"),
        ("diff = diff(x); diff(diff)", "diff = diff(x); result = diff(diff)"),
    ]);
}

#[test]
fn the_layout_of_the_text_changes_nothing() {
    for text in [
        "\u{feff}größe = a + 1\r\ngröße\r\n",
        "größe = a + 1\rgröße;",
        "\n    # An indented paste.\n    größe = a + 1  # why\n\n  \n    größe\n  ",
        "größe = a \\\n  + 1\ngröße",
        "größe = (a  # first\n\n+ 1\n     ); größe",
    ] {
        assert_eq!(lowered(text), "größe = operator('+', a, 1); result = let(größe)", "{text:?}");
    }
}

#[test]
fn each_step_knows_its_statement_and_its_place() {
    let origins: Vec<_> = (parse("é = np.diff(x)[0]\r\n(é +\n x.sum())").unwrap().into_iter())
        .map(|step| step.origin.unwrap())
        .map(|origin| (origin.statement, origin.position))
        .collect();
    let expected = [("é", 1, 5), ("é", 1, 15), ("result", 3, 4), ("result", 2, 4)];
    assert_eq!(origins, expected.map(|(name, line, column)| (name.to_owned(), Position { line, column })));
}
