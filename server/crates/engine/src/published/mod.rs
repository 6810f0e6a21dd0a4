//! Published programs: compiled once, kept under a name and a version, and called with their inputs alone.

mod arrays;
mod call;
mod document;
mod outputs;
mod publish;
mod recordings;
mod registry;
mod rights;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrayd_graph::{Builder, Options};
use arrayd_interpreter::{ArrayNames, Environment, Program};
use arrayd_memory::{Charge, Memory};
use arrayd_request::{Arg, DeclaredInput, Definition, Device, Request};
use arrayd_store::{Caller, Scope};
use arrayd_tensor::{Cancel, Result, Scalar};
use parking_lot::RwLock;

use self::arrays::Confined;
pub use self::call::Arguments;
pub(crate) use self::call::Invocation;
use self::document::Publisher;
pub use self::outputs::DeclaredOutput;
pub(crate) use self::publish::reopen;
pub(crate) use self::recordings::Recorded;
use self::recordings::Recordings;
use self::registry::Registry;
use self::rights::FindWriter;
use crate::attempt::{Allowance, Attempt};
use crate::placement::Placement;
use crate::program::PARSED_BYTES;
use crate::shared::Shared;
use crate::storage::{RequestStorage, Saving};

/// What a program holds for each byte of its text, as compiled code and as text, and what it holds besides.
const COMPILED_BYTES: usize = 48;
const PROGRAM_BYTES: usize = 2 << 10;

/// All that the server has of published programs.
#[derive(Default)]
pub(crate) struct Programs {
    registry: RwLock<Registry>,
    /// Held from the choice of a version's number until that version is durable and can be called.
    changing: Arc<tokio::sync::Mutex<()>>,
    pub recordings: Recordings,
    /// Unset on a server without tokens.
    find_writer: OnceLock<Box<FindWriter>>,
}

/// One version of a published program.
pub struct Published {
    /// Its name.
    pub name: String,
    /// Its number, from 1.
    pub version: u64,
    /// What it does.
    pub summary: String,
    /// What a caller gives it, in order.
    pub inputs: Vec<DeclaredInput>,
    /// The names that it returns. `None` means its last statement, as `result`.
    pub outputs: Option<Vec<String>>,
    expr: String,
    pub(crate) code: Program,
    arrays: ArrayNames,
    publisher: Publisher,
    /// It as it is stored.
    document: Arc<str>,
    /// Tells it from every other that this process has had.
    id: u64,
    charge: Charge,
}

impl Published {
    /// Checks and compiles a program, which has no version yet. It blocks, and charges its work to `memory`.
    fn compile(
        shared: &Arc<Shared>,
        name: String,
        definition: Definition,
        publisher: Publisher,
        (memory, cancel): (&Memory, &Cancel),
    ) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let definition = definition.checked(memory)?;
        let document: Arc<str> = document::write(&publisher, &definition)?.into();
        // What runs is what was stored, so that a restart changes nothing. The defaults then belong to no request.
        let Definition { expr, inputs, outputs, summary } = document::read(&document, &shared.memory)?.1;

        let _for_tree = memory.charge(expr.len() * PARSED_BYTES)?;
        let wanted = outputs.as_deref().unwrap_or_default();
        let stand_in = |input: &DeclaredInput| (input.name.clone(), Arg::Number(Scalar::Int(0)));
        let request = call::request(inputs.iter().map(stand_in).collect());
        let code = Program::compile(&expr, &request.inputs, wanted, cancel)?.with_scalar_inputs();
        let arrays = check_names(shared, &code, (&expr, wanted), &request, (memory, cancel))?;

        let names = arrays.loads.iter().chain(&arrays.saves).map(|name| name.len() + 2 * size_of::<String>());
        let bytes = PROGRAM_BYTES + 3 * name.len() + 2 * document.len() + expr.len() * COMPILED_BYTES;
        let charge = shared.memory.charge(bytes + names.sum::<usize>())?;
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Ok(Self {
            name,
            version: 0,
            summary,
            inputs,
            outputs,
            expr,
            code,
            arrays,
            publisher,
            document,
            id,
            charge,
        })
    }

    /// The first of its arrays that a token with `scope` could not load or save.
    fn array_outside(&self, scope: &Scope) -> Option<&str> {
        let ArrayNames { loads, saves } = &self.arrays;
        let unread = loads.iter().find(|name| !scope.reads(name));
        unread.or_else(|| saves.iter().find(|name| !scope.writes(name))).map(String::as_str)
    }

    /// Whether `scope` reaches all the arrays that it names.
    fn is_open_to(&self, scope: &Scope) -> bool {
        self.arrays.loads.iter().chain(&self.arrays.saves).all(|name| scope.reads(name))
    }
}

fn check_names(
    shared: &Arc<Shared>,
    code: &Program,
    (text, outputs): (&str, &[String]),
    request: &Request,
    (memory, cancel): (&Memory, &Cancel),
) -> Result<ArrayNames> {
    let (allowance, compiled) = (&Arc::new(Allowance::Unlimited), &OnceLock::new());
    let attempt = Attempt { shared, request, memory, cancel, allowance, compiled, published: None };
    let mut placement = Placement::new(attempt, Device::Cpu)?;
    let options = Options { reads_data: false, most_chunk_row_bytes: 0 };
    let mut g = Builder::new(&mut placement, memory, cancel, options)?;
    let mut storage = RequestStorage::new(attempt, &Caller::default(), Saving::Replayed);
    let storage = &mut Confined { storage: &mut storage, names: &ArrayNames::default() };
    let environment = Environment { storage, pool: &shared.pool, memory, cancel };
    code.check_names(&mut g, environment, text, &request.inputs, outputs)
}
