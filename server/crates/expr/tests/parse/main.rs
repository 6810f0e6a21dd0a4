//! What text lowers to, and what is refused. The values that programs compute are compared with
//! Python's own by the black-box tests.

mod limits;
mod literals;
mod lowering;
mod refusals;

use arrayd_request::{Arg, Step};
use arrayd_tensor::{Cancel, Result};

/// Parses a program that has the inputs `x`, `a` and `b`.
fn parse(text: &str) -> Result<Vec<Step>> {
    arrayd_expr::parse(text, &["x", "a", "b"], &Cancel::default())
}

/// A program's steps as `id = op(args); …`.
#[track_caller]
fn lowered(text: &str) -> String {
    let steps = parse(text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    let shown = steps.iter().map(|step| {
        let kwargs = step.kwargs.iter().map(|(name, arg)| format!("{name}={}", show(arg)));
        let args: Vec<_> = step.args.iter().map(show).chain(kwargs).collect();
        format!("{} = {}({})", step.id, step.op, args.join(", "))
    });
    shown.collect::<Vec<_>>().join("; ")
}

fn show(arg: &Arg) -> String {
    let join = |items: &[Arg], separator| items.iter().map(show).collect::<Vec<_>>().join(separator);
    match arg {
        Arg::None => "None".to_owned(),
        Arg::Number(number) => number.to_string(),
        Arg::Str(text) => format!("'{}'", text.escape_default()),
        Arg::List(items) => format!("[{}]", join(items, ", ")),
        Arg::Numbers(list) => format!("{list:?}"),
        Arg::Tensor(tensor) => format!("{tensor:?}"),
        Arg::Ref(id) => id.clone(),
        Arg::Slice(bounds) => join(&bounds[..], ":"),
        Arg::Ellipsis => "...".to_owned(),
    }
}
