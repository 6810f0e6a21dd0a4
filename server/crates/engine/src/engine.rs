//! What all requests share, and the choice of the thread on which one is prepared.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_cpu::{Level, Pool};
use arrayd_graph::Accelerator;
use arrayd_request::{Arg, Device, Program, Request};
use arrayd_store::Store;
use arrayd_tensor::{Cancel, Memory, Result, error};
use tokio::task::{JoinError, spawn_blocking};

use crate::write_behind::WriteBehind;

/// Pooled memory that has been idle this long goes back to the system.
const POOL_IDLE: Duration = Duration::from_secs(5);

/// A program of at most this many characters or arguments is first tried where it arrives.
const SHORT_PROGRAM: usize = 1024;

/// The engine's limits.
#[derive(Clone, Debug)]
pub struct Config {
    /// The number of worker threads.
    pub threads: usize,
    /// The memory budget in bytes.
    pub memory: usize,
    /// The part of it that arrays held only in memory may take.
    pub max_stored: usize,
    /// Where arrays without a ttl are kept, if not in memory.
    pub data_dir: Option<PathBuf>,
    /// The longest that a request may run.
    pub timeout: Duration,
    /// The most bytes that a request may return.
    pub max_result: usize,
    /// Where requests run unless they say otherwise.
    pub device: Device,
    /// The GPU's memory that may be used, if not its default share.
    pub gpu_memory: Option<usize>,
    /// For tests: how the adapter is to pretend to be another.
    pub gpu_simulate: String,
    /// Has the allocator return its free pages to the system.
    pub release_heap: fn(),
}

/// The worker pool, the memory budget and the store. Clones share them.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub config: Config,
    pub pool: Pool,
    pub memory: Memory,
    pub store: Store,
    pub gpu: Result<Arc<dyn Accelerator>>,
    pub write_behind: WriteBehind,
}

impl Shared {
    /// The device that a request asks for, or else the server's.
    pub fn device_of(&self, request: &Request) -> Device {
        if request.device == Device::Auto { self.config.device } else { request.device }
    }
}

/// Stops a request's work when whoever waits for it goes away.
pub(crate) struct StopOnDrop(pub Cancel);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Whether the thread that prepares a request may be kept busy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Thread {
    /// One of tokio's workers: the request is given up, without effect, once it proves large.
    Async,
    /// One that may wait for the pool.
    Blocking,
}

impl Engine {
    /// Starts the workers.
    pub fn new(config: Config) -> Result<Self> {
        let gpu = match config.device {
            Device::Cpu => Err(error!(UnsupportedOnDevice, "the server was started with --device cpu")),
            Device::Auto => open_gpu(&config),
            Device::Gpu => Ok(open_gpu(&config).map_err(|error| error.about("--device gpu"))?),
        };
        let memory = Memory::with_heap(config.memory, config.release_heap);
        let store = match &config.data_dir {
            Some(path) => Store::open(path, config.max_stored, &memory)
                .map_err(|error| error.about(format_args!("--data-dir {path:?}")))?,
            None => Store::new(config.max_stored),
        };
        let shared = Arc::new(Shared {
            pool: Pool::new(config.threads, Level::best())?,
            memory,
            store,
            write_behind: WriteBehind::default(),
            gpu,
            config,
        });
        if shared.gpu.is_ok() {
            let shared = shared.clone();
            std::thread::spawn(move || shared.write_behind.run());
        }
        Ok(Self(shared))
    }

    /// The GPU, or why there is none.
    pub fn gpu(&self) -> Result<String> {
        self.0.gpu.clone().map(|gpu| gpu.to_string())
    }

    /// The budget that request bodies are charged to as well.
    pub fn memory(&self) -> &Memory {
        &self.0.memory
    }

    /// The stored arrays.
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// The longest that a request may run.
    pub fn timeout(&self) -> Duration {
        self.0.config.timeout
    }

    /// Drops expired arrays, unused files and idle pooled memory. Call it about once a second.
    pub fn sweep(&self) {
        self.store().sweep();
        self.memory().trim(POOL_IDLE);
        self.0.gpu.iter().for_each(|gpu| gpu.trim(POOL_IDLE));
    }

    /// Runs `prepare`, which returns `None` only on [`Thread::Async`], for work that is too large.
    ///
    /// A hop to another thread costs more than a small request's work, so that is tried here first.
    pub(crate) async fn prepare<T: Send + 'static>(
        &self,
        request: Request,
        received: Instant,
        prepare: impl Fn(&Arc<Shared>, &Request, &Cancel, Thread) -> Result<Option<T>> + Send + 'static,
    ) -> Result<(T, StopOnDrop)> {
        let timeout = request.timeout.map_or(self.timeout(), |timeout| timeout.min(self.timeout()));
        let guard = StopOnDrop(Cancel::after(received, timeout));
        if is_short(&request)
            && let Some(prepared) = prepare(&self.0, &request, &guard.0, Thread::Async)?
        {
            return Ok((prepared, guard));
        }
        let (shared, cancel) = (self.0.clone(), guard.0.clone());
        let task = spawn_blocking(move || prepare(&shared, &request, &cancel, Thread::Blocking));
        let prepared = finish(task, &guard.0).await?;
        Ok((prepared.ok_or_else(|| error!(Internal, "a blocking thread gave a request up"))?, guard))
    }
}

/// The result of a task, unless the deadline comes first. Its work then ends by itself.
pub(crate) async fn finish<T>(
    task: impl Future<Output = Result<Result<T>, JoinError>>,
    cancel: &Cancel,
) -> Result<T> {
    let finished = match cancel.deadline() {
        Some(deadline) => tokio::time::timeout_at(deadline.into(), task).await.ok(),
        None => Some(task.await),
    };
    match finished {
        Some(Ok(result)) => result,
        // The panic hook has logged why.
        _ => cancel.check().and(Err(error!(Internal, "the request failed unexpectedly"))),
    }
}

#[cfg(feature = "gpu")]
fn open_gpu(config: &Config) -> Result<Arc<dyn Accelerator>> {
    Ok(Arc::new(arrayd_gpu::Gpu::open(config.gpu_memory, &config.gpu_simulate)?))
}

#[cfg(not(feature = "gpu"))]
fn open_gpu(_: &Config) -> Result<Arc<dyn Accelerator>> {
    Err(error!(UnsupportedOnDevice, "this arrayd was built without the feature `gpu`"))
}

fn is_short(request: &Request) -> bool {
    /// Takes one from `left` for each argument at any depth, and fails when none is left.
    fn count<'a>(mut args: impl Iterator<Item = &'a Arg>, left: usize) -> Option<usize> {
        args.try_fold(left, |left, arg| match arg {
            Arg::List(items) => count(items.iter(), left.checked_sub(1)?),
            _ => left.checked_sub(1),
        })
    }
    let left = count(request.inputs.iter().map(|(_, input)| input), SHORT_PROGRAM);
    left.and_then(|left| match &request.program {
        Program::Expr(text) => left.checked_sub(text.len()),
        Program::Steps(steps) => steps.iter().try_fold(left, |left, step| {
            count(step.args.iter().chain(step.kwargs.iter().map(|(_, arg)| arg)), left.checked_sub(1)?)
        }),
    })
    .is_some()
}
