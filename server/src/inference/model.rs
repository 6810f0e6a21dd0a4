//! A published program as a model: finding it, describing it and calling it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_engine::{Arguments, Engine, Output, Published, Reply, Terms};
use arrayd_tensor::{DType, Result, bail};
use serde::Serialize;

use super::datatypes::{INVALID, datatype};
use super::request::Request;
use crate::access::Right;

/// The length that stands for any length.
const ANY: i64 = -1;

/// The program `name` at `version`, or its newest if that is empty.
pub fn find(engine: &Engine, name: &str, version: &str) -> Result<Arc<Published>> {
    let version = match version.parse() {
        Ok(version) => Some(version),
        Err(_) if version.is_empty() => None,
        Err(_) => bail!(InvalidArgument, "a model's version is a number from 1, not {version:?}"),
    };
    engine.program(name, version)
}

/// The name and the version of each model that the caller may call.
pub fn index(engine: &Engine) -> Vec<(String, String)> {
    let versions = |program: &Arc<Published>| {
        let name = program.name.clone();
        versions(engine, program).into_iter().map(move |version| (name.clone(), version))
    };
    engine.programs("").iter().flat_map(versions).collect()
}

/// Every version of the model, from the oldest.
pub fn versions(engine: &Engine, program: &Published) -> Vec<String> {
    engine.program_versions(&program.name).iter().map(u64::to_string).collect()
}

/// An input or an output, as the protocol describes it.
#[derive(Serialize)]
pub struct Declared {
    /// Its name.
    pub name: String,
    /// The protocol's name for its dtype.
    pub datatype: &'static str,
    /// Its lengths. The protocol cannot say that the rank is unknown, so that is one axis of any length.
    pub shape: Vec<i64>,
    /// Whether it is an input with a default.
    #[serde(skip)]
    pub is_optional: bool,
}

impl Declared {
    fn new(name: &str, dtype: Option<DType>, shape: Option<&[Option<usize>]>, is_optional: bool) -> Self {
        let lengths = shape.unwrap_or(&[None]).iter().map(|len| len.map_or(ANY, |len| len as i64));
        let datatype = dtype.and_then(datatype).unwrap_or(INVALID);
        Self { name: name.to_owned(), datatype, shape: lengths.collect(), is_optional }
    }

    /// The datatype as a model's configuration writes it.
    pub fn data_type(&self) -> String {
        format!("TYPE_{}", self.datatype)
    }
}

/// The inputs of `program`.
pub fn inputs(program: &Published) -> Vec<Declared> {
    (program.inputs.iter())
        .map(|input| Declared::new(&input.name, input.dtype, input.shape.as_deref(), input.default.is_some()))
        .collect()
}

/// The outputs of `program`, as far as they are known before a call.
pub async fn outputs(engine: &Engine, program: &Arc<Published>) -> Vec<Declared> {
    (engine.describe_outputs(program).await.iter())
        .map(|output| Declared::new(&output.name, output.dtype, output.shape.as_deref(), false))
        .collect()
}

/// Who makes a request, and when.
pub struct Call {
    /// The engine, which acts for the caller and has this request's account.
    pub engine: Engine,
    /// What the caller may do.
    pub right: Right,
    /// When the request began to arrive.
    pub received: Instant,
    /// The transport's deadline.
    pub timeout: Option<Duration>,
}

/// Calls `program`, within both the request's own timeout and the transport's.
///
/// `accept` may refuse the outputs before anything is computed or saved, and gives the memory that sending them takes.
pub async fn infer(
    call: &Call,
    program: Arc<Published>,
    request: Request,
    accept: impl Fn(&[Output]) -> Result<usize> + Send + Sync + 'static,
) -> Result<Reply> {
    let Request { inputs, outputs, parameters, .. } = request;
    // Ignoring it would compute with the input's default, which is not what the client meant.
    if let Some(input) = program.inputs.iter().find(|input| parameters.others.contains(&input.name)) {
        bail!(
            InvalidArgument,
            "{:?} is an input of the model, so send it as one and not as a parameter",
            input.name
        );
    }
    let arguments = Arguments {
        inputs: inputs.finish(),
        timeout: parameters.timeout.into_iter().chain(call.timeout).min(),
        outputs: (!outputs.is_empty()).then(|| outputs.into_iter().map(|(name, _)| name).collect()),
        ..Arguments::default()
    };
    let accept = move |outputs: &[Output]| {
        if let Some(Output { name, dtype, .. }) =
            outputs.iter().find(|output| datatype(output.dtype).is_none())
        {
            bail!(
                UnsupportedDtype,
                "the output {name:?} is {dtype}, for which the inference protocol has no datatype; \
                 call /v1/programs, or have the program return real numbers"
            );
        }
        accept(outputs)
    };
    let terms = Terms {
        received: call.received,
        may_save: Ok(()),
        may_inspect: call.right >= Right::Read,
        accept: Some(Arc::new(accept)),
        max_elements: None,
    };
    call.engine.call(program, arguments, terms).await
}

/// The number of elements in `output`.
pub fn element_count(output: &Output) -> usize {
    output.shape.iter().product()
}

/// The bytes of the elements of `output`.
pub fn byte_len(output: &Output) -> usize {
    element_count(output).saturating_mul(output.dtype.size())
}

/// The protocol's name for the dtype of an output that [`infer`] has accepted.
pub fn datatype_of(output: &Output) -> &'static str {
    datatype(output.dtype).unwrap_or(INVALID)
}
