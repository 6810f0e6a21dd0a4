//! Lowers a request's program, in either of its forms, to the values that it returns.

use std::borrow::Cow;

use arrayd_graph::{Builder, Options, Value};
use arrayd_memory::Charge;
use arrayd_ops::{Scope, Stop, check_steps};
use arrayd_request::{MAX_STEPS, MAX_TEXT, Program, Request, Step};
use arrayd_tensor::{Cancel, Error, Result, bail, error};
use foldhash::HashSet;

use crate::attempt::Attempt;
use crate::placement::Placement;
use crate::storage::RequestStorage;

/// The most that parsing takes for each byte of text, as for a long list of digits.
const PARSED_BYTES: usize = 96;

/// A reduction goes in C order, and so has the bits of an array in memory, while this many rows of chunks would fit.
const CHUNK_ROWS_IN_BUDGET: usize = 8;

/// A lowered program.
pub(crate) struct Lowered {
    /// Each output, without a value if lowering stopped short of it.
    pub outputs: Vec<(String, Option<Value>)>,
    /// The step that needed data, when none may be read.
    pub stopped_at: Option<String>,
    /// For the graph.
    pub charge: Charge,
}

pub(crate) fn lower(
    Attempt { request, memory, cancel, allowance, parsed, .. }: Attempt<'_>,
    placement: &mut Placement,
    storage: &mut RequestStorage<'_>,
    reads_data: bool,
) -> Result<Lowered> {
    let mut for_steps = memory.charge(0)?;
    let steps = match (&request.program, parsed.get()) {
        (_, Some(steps)) => Cow::Borrowed(&steps[..]),
        (Program::Expr(text), None) => {
            // Text past the limit is left for the parser to refuse by name.
            for_steps.resize(if text.len() <= MAX_TEXT { text.len() * PARSED_BYTES } else { 0 })?;
            let steps = parse(request, text, cancel)?;
            check_steps(&steps)?;
            if allowance.is_inline() {
                Cow::Borrowed(&parsed.get_or_init(|| steps)[..])
            } else {
                Cow::Owned(steps)
            }
        }
        (Program::Steps(steps), None) => {
            check_ids(request, steps).and_then(|()| check_steps(steps))?;
            Cow::Borrowed(&steps[..])
        }
    };
    if steps.is_empty() && request.outputs.is_none() {
        bail!(InvalidArgument, "the program has no steps");
    }

    let options = Options { reads_data, most_chunk_row_bytes: memory.limit() / CHUNK_ROWS_IN_BUDGET };
    let mut g = Builder::new(placement, memory, cancel, options)?;
    let mut scope =
        Scope::new(&mut g, &request.inputs, &steps, request.outputs.as_deref().unwrap_or_default())?;
    let unreached = match scope.lower(&mut g, storage) {
        Ok(()) => &[][..],
        Err(Stop { index, .. }) if g.wanted_data() => &steps[index..],
        Err(Stop { error, .. }) => return Err(error),
    };
    let pending: HashSet<&str> = unreached.iter().map(|step| step.id.as_str()).collect();
    let is_pending = |name: &str| {
        pending.contains(name) || name.split_once('.').is_some_and(|(id, _)| pending.contains(id))
    };

    let is_bound = |name: &str| {
        request.inputs.iter().any(|(input, _)| input == name) || steps.iter().any(|step| step.id == name)
    };
    let is_default = request.outputs.iter().flatten().any(|name| name == "result")
        && !steps.is_empty()
        && !is_bound("result");
    let means_default = |name: &str| is_default && name == "result";
    if let (Program::Expr(_), Some(name)) =
        (&request.program, request.outputs.iter().flatten().find(|name| name.starts_with('%')))
    {
        bail!(InvalidArgument, "outputs: {name:?} is not a name");
    }
    let names: Vec<Option<&str>> = match &request.outputs {
        Some(names) => {
            names.iter().map(|name| Some(name.as_str()).filter(|name| !means_default(name))).collect()
        }
        None => vec![None],
    };
    let mut outputs = Vec::new();
    for name in names {
        match (name, unreached.last()) {
            (None, Some(last)) if last.op == "save" => {}
            (None, Some(_)) => outputs.push(("result".to_owned(), None)),
            (Some(name), _) if is_pending(name) => outputs.push((name.to_owned(), None)),
            _ => outputs
                .extend(scope.outputs(&mut g, name)?.into_iter().map(|(name, value)| (name, Some(value)))),
        }
    }
    let label = |step: &Step| step.origin.as_ref().map_or(&step.id, |origin| &origin.statement).clone();
    Ok(Lowered { outputs, stopped_at: unreached.first().map(label), charge: g.finish() })
}

/// `error`, naming the request's step at `index`. Steps are not kept for this, but parsed again.
pub(crate) fn blame(request: &Request, index: usize, error: Error) -> Error {
    let steps = match &request.program {
        Program::Expr(text) => Cow::Owned(parse(request, text, &Cancel::default()).unwrap_or_default()),
        Program::Steps(steps) => Cow::Borrowed(&steps[..]),
    };
    match steps.get(index) {
        Some(step) => arrayd_ops::blame(step, error),
        None => error,
    }
}

fn parse(request: &Request, text: &str, cancel: &Cancel) -> Result<Vec<Step>> {
    let inputs: Vec<&str> = request.inputs.iter().map(|(name, _)| name.as_str()).collect();
    arrayd_expr::parse(text, &inputs, cancel)
}

fn check_ids(request: &Request, steps: &[Step]) -> Result<()> {
    if steps.len() > MAX_STEPS {
        bail!(TooLarge, "a program can have at most {MAX_STEPS} steps, not {}", steps.len());
    }
    let mut taken: HashSet<&str> = request.inputs.iter().map(|(name, _)| name.as_str()).collect();
    match steps.iter().find(|step| !taken.insert(&step.id)) {
        Some(step) => {
            let error = error!(InvalidArgument, "an input or an earlier step has this id already");
            Err(error.in_step(&step.id, &step.op))
        }
        None => Ok(()),
    }
}
