//! What is parsed, and what is refused. The values that programs compute are compared with Python's own by the
//! black-box tests.

mod limits;
mod literals;
mod refusals;

use arrayd_request::Arg;
use arrayd_tensor::{Cancel, Result};

/// The number of statements in a program.
fn parse(text: &str) -> Result<usize> {
    arrayd_expr::parse(text, &Cancel::default()).map(|statements| statements.len())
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
