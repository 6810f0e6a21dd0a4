//! Lowers a request's program, in either of its forms, to the values that it returns.

use arrayd_graph::{Builder, Options, Value};
use arrayd_interpreter::{Environment, Outputs};
use arrayd_memory::Charge;
use arrayd_ops::{Scope, Stop, check_steps};
use arrayd_request::{MAX_STEPS, MAX_TEXT, Program, Request, Step};
use arrayd_tensor::{Cancel, Error, Result, bail, error};
use foldhash::HashSet;

use crate::attempt::Attempt;
use crate::placement::Placement;
use crate::storage::RequestStorage;

/// The most that parsing and compiling take for each byte of text, as for a long list of digits.
pub(crate) const PARSED_BYTES: usize = 96;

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
    attempt: Attempt<'_>,
    placement: &mut Placement,
    storage: &mut RequestStorage<'_>,
    reads_data: bool,
) -> Result<Lowered> {
    let Attempt { shared, request, memory, cancel, allowance, compiled, published } = attempt;
    let options = Options { reads_data, most_chunk_row_bytes: memory.limit() / CHUNK_ROWS_IN_BUDGET };
    let mut g = Builder::new(placement, memory, cancel, options)?;
    let Outputs { values, stopped_at } = match &request.program {
        _ if let Some(call) = published => call.lower(&mut g, attempt, storage)?,
        Program::Steps(steps) => lower_steps(&mut g, storage, request, steps)?,
        Program::Expr(text) => {
            // Text past the limit is left for the parser to refuse by name.
            let _for_code =
                memory.charge(if text.len() <= MAX_TEXT { text.len() * PARSED_BYTES } else { 0 })?;
            let mut own = None;
            let program = match compiled.get() {
                Some(program) => program,
                None if allowance.is_inline() => {
                    compile(request, text, cancel).map(|program| compiled.get_or_init(|| program))?
                }
                None => own.insert(compile(request, text, cancel)?),
            };
            let environment = Environment { storage, pool: &shared.pool, memory, cancel };
            program.run(&mut g, environment, &request.inputs, request.outputs.as_deref())?
        }
    };
    Ok(Lowered { outputs: values, stopped_at, charge: g.finish() })
}

fn lower_steps(
    g: &mut Builder<'_>,
    storage: &mut RequestStorage<'_>,
    request: &Request,
    steps: &[Step],
) -> Result<Outputs> {
    check_ids(request, steps).and_then(|()| check_steps(steps))?;
    if steps.is_empty() && request.outputs.is_none() {
        bail!(InvalidArgument, "the program has no steps");
    }
    let mut scope = Scope::new(g, &request.inputs, steps, request.outputs.as_deref().unwrap_or_default())?;
    let unreached = match scope.lower(g, storage) {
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
    let names: Vec<Option<&str>> = match &request.outputs {
        Some(names) => {
            names.iter().map(|name| Some(name.as_str()).filter(|name| !means_default(name))).collect()
        }
        None => vec![None],
    };
    let mut values = Vec::new();
    for name in names {
        match (name, unreached.last()) {
            (None, Some(last)) if last.op == "save" => {}
            (None, Some(_)) => values.push(("result".to_owned(), None)),
            (Some(name), _) if is_pending(name) => values.push((name.to_owned(), None)),
            _ => values.extend(scope.outputs(g, name)?.into_iter().map(|(name, value)| (name, Some(value)))),
        }
    }
    Ok(Outputs { values, stopped_at: unreached.first().map(|step| step.id.clone()) })
}

/// `error`, naming the request's step at `index`. Text is not kept compiled for this, but compiled again.
pub(crate) fn blame(Attempt { request, published, .. }: Attempt<'_>, index: usize, error: Error) -> Error {
    match &request.program {
        _ if let Some(call) = published => call.program.code.blame(index, error),
        Program::Expr(text) if let Ok(program) = compile(request, text, &Cancel::default()) => {
            program.blame(index, error)
        }
        Program::Steps(steps) if let Some(step) = steps.get(index) => arrayd_ops::blame(step, error),
        Program::Expr(_) | Program::Steps(_) => error,
    }
}

fn compile(request: &Request, text: &str, cancel: &Cancel) -> Result<arrayd_interpreter::Program> {
    arrayd_interpreter::Program::compile(
        text,
        &request.inputs,
        request.outputs.as_deref().unwrap_or_default(),
        cancel,
    )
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
