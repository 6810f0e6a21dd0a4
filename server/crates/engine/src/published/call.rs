//! One call of a published program: its inputs, its rights, and what its caller may learn when it fails.

use std::sync::Arc;
use std::time::Duration;

use arrayd_fair::spawn_blocking;
use arrayd_graph::Builder;
use arrayd_interpreter::{Environment, Outputs};
use arrayd_request::{Arg, DeclaredInput, Device, Program, Request, hint_or_choices};
use arrayd_tensor::{Buffer, Code, DType, Error, Result, Tensor, bail, byte_size, error};
use parking_lot::Mutex;

use super::arrays::Confined;
use super::{Published, Recorded};
use crate::attempt::{Attempt, finish};
use crate::engine::Engine;
use crate::reply::Reply;
use crate::run::Terms;
use crate::storage::RequestStorage;

/// Up to this many elements are converted on the thread that received them.
const FEW_ELEMENTS: usize = 32 << 10;

/// What a caller gives a published program.
#[derive(Default)]
pub struct Arguments {
    /// Values for its declared inputs.
    pub inputs: Vec<(String, Arg)>,
    /// Where to run.
    pub device: Device,
    /// How long it may take, if that is less than the server allows.
    pub timeout: Option<Duration>,
    /// The outputs that are wanted, in this order, unless all are.
    pub outputs: Option<Vec<String>>,
}

/// A published program, as one call runs it.
pub(crate) struct Invocation {
    pub program: Arc<Published>,
    pub(super) chosen: Option<Vec<String>>,
    /// The schedule that it runs, if an earlier call has left one.
    pub recorded: Option<Arc<Recorded>>,
    /// The last error that concerned only the call, and so tells nothing about the program.
    shown: Mutex<Option<Error>>,
}

/// A request that has only `inputs`, for a program that comes from elsewhere.
pub(super) fn request(inputs: Vec<(String, Arg)>) -> Request {
    Request { inputs, ..Request::new(Program::Steps(Vec::new())) }
}

/// A tensor that has a dtype and a shape, and fails when its elements are asked for. An empty one has none to ask for.
pub(super) fn placeholder(dtype: DType, shape: &[usize], engine: &Engine) -> Result<Tensor> {
    let buffer = match byte_size(dtype, shape)? {
        0 => engine.0.memory.alloc(0)?.freeze(),
        len => Buffer::deferred(len, &engine.0.memory, |_| bail!(Internal, "a placeholder was read")),
    };
    Tensor::dense(dtype, shape, buffer)
}

impl Invocation {
    pub(super) fn new(program: Arc<Published>, chosen: Option<Vec<String>>) -> Self {
        Self { program, chosen, recorded: None, shown: Mutex::default() }
    }

    /// Runs the program's code with the inputs of the attempt's request.
    pub fn lower(
        &self,
        g: &mut Builder<'_>,
        attempt: Attempt<'_>,
        storage: &mut RequestStorage<'_>,
    ) -> Result<Outputs> {
        let Attempt { shared, request, memory, cancel, .. } = attempt;
        let Published { code, arrays, outputs, .. } = &*self.program;
        // A save that waits on the GPU is made safe by lowering the request's own program again, and there is none.
        storage.is_repeatable = false;
        let storage = &mut Confined { storage, names: arrays };
        let environment = Environment { storage, pool: &shared.pool, memory, cancel };
        let Outputs { values, stopped_at } = code.run(g, environment, &request.inputs, outputs.as_deref())?;
        if g.reads_data() && g.wanted_input() {
            bail!(InvalidArgument, "the program looks at its inputs");
        }
        let Some(chosen) = &self.chosen else { return Ok(Outputs { values, stopped_at }) };
        let find = |name: &String| {
            values.iter().find(|(known, _)| known == name).cloned().ok_or_else(|| {
                let hint = hint_or_choices(name, values.iter().map(|(known, _)| known.as_str()));
                error!(InvalidArgument, "unknown output {name:?}{hint}")
            })
        };
        let values = chosen.iter().map(find).collect::<Result<_>>().inspect_err(|error| self.show(error))?;
        Ok(Outputs { values, stopped_at })
    }

    /// Lets any caller see `error`.
    pub fn show(&self, error: &Error) {
        *self.shown.lock() = Some(error.clone());
    }

    /// `error` without what it tells about the program's text or its arrays. The log has all of it.
    pub fn conceal(&self, error: Error) -> Error {
        let Published { name, version, code, .. } = &*self.program;
        if self.shown.lock().as_ref() == Some(&error) {
            return error;
        }
        if let Some(words) = code.raised(&error) {
            return Error::new(error.code(), words);
        }
        tracing::info!(program = name, version, detail = error.message(), "a published program failed");
        let cause = match error.code() {
            Code::InvalidArgument | Code::UnsupportedDtype => "it cannot compute with these inputs",
            Code::OutOfBounds => "an index is out of bounds",
            Code::LinalgFailed => "a matrix is singular, or a factorisation failed",
            Code::Unauthenticated | Code::PermissionDenied => "it may not use one of its arrays",
            Code::NotFound => "an array that it needs is missing",
            Code::Conflict => "an array that it uses has another version",
            Code::TooLarge => "these inputs take it past a limit of the server",
            Code::UnsupportedOnDevice => "this device cannot run it",
            Code::Internal => "it ran into a bug in arrayd",
            Code::Unavailable => "the server is busy, or cannot reach its storage; try again",
            Code::DeadlineExceeded => "it ran out of time",
            Code::StorageFull => "there is no room for what it saves",
        };
        Error::new(
            error.code(),
            format!("version {version} of {name:?} failed: {cause} (the server's log has the details)"),
        )
    }
}

impl Engine {
    /// Calls `program`, with its publisher's rights to arrays whatever `terms` say about saving.
    pub async fn call(&self, program: Arc<Published>, arguments: Arguments, terms: Terms) -> Result<Reply> {
        let Arguments { inputs, device, timeout, outputs } = arguments;
        let mut names: Vec<_> = outputs.iter().flatten().collect();
        names.sort_unstable();
        if let Some([name, _]) = names.array_windows().find(|[a, b]| a == b) {
            bail!(InvalidArgument, "the output {name:?} is asked for twice");
        }
        let engine = self.as_publisher(&program)?;
        let inputs = self.bind(&program, inputs, &terms, timeout).await?;
        let request = Request { device, timeout, ..request(inputs) };
        let is_concealed = !terms.may_inspect || !program.is_open_to(self.1.scope());
        let mut call = Invocation::new(program, outputs);
        if terms.max_elements.is_none() {
            call.recorded = engine.find_or_record(&call, &request, terms.received).await;
        }
        let (call, terms) = (Arc::new(call), Terms { may_save: Ok(()), ..terms });
        match engine.run_or_call(request, terms, Some(call.clone())).await {
            Ok(mut reply) if is_concealed => {
                reply.saved.clear();
                reply.concealing = Some(call);
                Ok(reply)
            }
            Err(error) if is_concealed => Err(call.conceal(error)),
            outcome => outcome,
        }
    }

    /// The inputs of a call, converted and checked, with the defaults of those that are left out.
    async fn bind(
        &self,
        program: &Arc<Published>,
        given: Vec<(String, Arg)>,
        terms: &Terms,
        timeout: Option<Duration>,
    ) -> Result<Vec<(String, Arg)>> {
        let to_convert = |(name, value): &(String, Arg)| match value {
            Arg::Tensor(x) if x.size() > FEW_ELEMENTS / program.inputs.len().max(1) => {
                (program.inputs.iter())
                    .any(|input| input.name == *name && input.dtype.is_some_and(|dtype| dtype != x.dtype()))
            }
            _ => false,
        };
        if !given.iter().any(to_convert) {
            return DeclaredInput::bind(&program.inputs, given, self.memory());
        }
        let (program, memory) = (program.clone(), self.memory().clone());
        let converting = spawn_blocking(move || DeclaredInput::bind(&program.inputs, given, &memory));
        finish(converting, &self.deadline(terms.received, timeout)).await
    }
}
