//! What all requests share, and the choice of the thread on which one is prepared.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_cpu::{Level, Pool};
use arrayd_graph::Accelerator;
use arrayd_memory::Memory;
use arrayd_request::{Arg, Device, Program, Request};
use arrayd_source::Io;
use arrayd_store::{Caller, Mount, Mounts, Store};
use arrayd_tensor::{Cancel, Code, Result, error};
use tokio::task::{JoinError, spawn_blocking};

use crate::admission::{Admission, PATIENCE, Reservation};
use crate::reply::batch_bytes;
use crate::write_behind::WriteBehind;

/// Pooled memory that has been idle this long goes back to the system.
const POOL_IDLE: Duration = Duration::from_secs(5);

/// A program of at most this many characters or arguments is first tried where it arrives.
const SHORT_PROGRAM: usize = 1024;

/// The most times that a request starts again for want of memory.
const MOST_ATTEMPTS: u32 = 8;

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
    /// The folders and buckets whose arrays have names too.
    pub mounts: Vec<Mount>,
    /// Whether keys for S3 may be asked of the machine or the container.
    pub s3_instance_credentials: bool,
    /// The longest that a request may run.
    pub timeout: Duration,
    /// The longest that a transfer may go without moving a byte.
    pub stall: Duration,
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

/// The worker pool, the memory budget and the store. Clones share them, and each acts for one caller.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>, pub(crate) Caller, Memory);

pub(crate) struct Shared {
    pub config: Config,
    pub pool: Pool,
    pub memory: Memory,
    pub store: Store,
    pub gpu: Result<Arc<dyn Accelerator>>,
    pub write_behind: WriteBehind,
    pub admission: Admission,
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

/// One try at preparing a request. A try that fails has changed nothing.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub shared: &'a Arc<Shared>,
    pub request: &'a Request,
    /// The request's own handle on the budget.
    pub memory: &'a Memory,
    pub cancel: &'a Cancel,
    pub thread: Thread,
}

/// A request that has been let in.
pub(crate) struct Running {
    pub shared: Arc<Shared>,
    pub memory: Memory,
    pub guard: StopOnDrop,
    /// A request that is small enough for an async thread needs none.
    pub ticket: Option<Reservation>,
}

impl Engine {
    /// Starts the workers.
    pub fn new(config: Config) -> Result<Self> {
        let gpu = match config.device {
            Device::Cpu => Err(error!(UnsupportedOnDevice, "the server was started with --device cpu")),
            Device::Auto => open_gpu(&config),
            Device::Gpu => Ok(open_gpu(&config).map_err(|error| error.about("--device gpu needs a GPU"))?),
        };
        let memory = Memory::with_heap(config.memory, config.release_heap);
        let mounts = Mounts::new(&config.mounts, config.s3_instance_credentials)?;
        let io = Io::new(config.threads);
        let store = match &config.data_dir {
            Some(path) => Store::open(path, config.max_stored, &memory, &io)
                .map_err(|error| error.about(format_args!("--data-dir {path:?}")))?,
            None => Store::new(config.max_stored, &memory, &io),
        };
        let shared = Arc::new(Shared {
            pool: Pool::new(config.threads, Level::best())?,
            memory,
            store: store.with_mounts(mounts)?,
            write_behind: WriteBehind::default(),
            admission: Admission::default(),
            gpu,
            config,
        });
        if shared.gpu.is_ok() {
            let shared = shared.clone();
            std::thread::spawn(move || shared.write_behind.run());
        }
        let memory = shared.memory.clone();
        Ok(Self(shared, Caller::default(), memory))
    }

    /// A handle for one request, which sees the temporary arrays of `caller` and has its own account in the budget.
    #[must_use]
    pub fn for_caller(&self, caller: Caller) -> Self {
        Self(self.0.clone(), caller, self.0.memory.for_request(0))
    }

    /// The GPU, or why there is none.
    pub fn gpu(&self) -> Result<String> {
        self.0.gpu.clone().map(|gpu| gpu.to_string())
    }

    /// The account that the request's body and reply are charged to, or the server's own outside any request.
    pub fn memory(&self) -> &Memory {
        &self.2
    }

    /// The stored arrays, as this handle's caller sees them.
    pub fn store(&self) -> Store {
        self.0.store.for_caller(self.1)
    }

    /// The longest that a request may run.
    pub fn timeout(&self) -> Duration {
        self.0.config.timeout
    }

    /// A token that expires `timeout` after `received`, or at the server's timeout if that is sooner.
    pub fn deadline(&self, received: Instant, timeout: Option<Duration>) -> Cancel {
        Cancel::after(received, timeout.map_or(self.timeout(), |timeout| timeout.min(self.timeout())))
    }

    /// The longest that a transfer may go without moving a byte.
    pub fn stall(&self) -> Duration {
        self.0.config.stall
    }

    /// The number of requests that are waiting for memory.
    pub fn queued(&self) -> usize {
        self.0.admission.queued()
    }

    /// Waits for room for an upload of `bytes`, or refuses it as `unavailable`.
    pub async fn admit(&self, bytes: usize, cancel: &Cancel) -> Result<Reservation> {
        self.0
            .admission
            .reserve(self.memory(), self.memory().held() + bytes, Instant::now() + PATIENCE, cancel)
            .await
    }

    /// Drops expired arrays, unused files and idle pooled memory. Call it about once a second.
    pub fn sweep(&self) {
        self.store().maintain();
        self.memory().trim(POOL_IDLE);
        self.0.gpu.iter().for_each(|gpu| gpu.trim(POOL_IDLE));
    }

    /// Runs `prepare`, which returns `None` only on [`Thread::Async`], for work that is too large.
    ///
    /// A hop to another thread costs more than a small request's work, so that is tried here first.
    /// Any other waits to be admitted, and again for more memory each time that it runs short.
    pub(crate) async fn prepare<T: Send + 'static>(
        &self,
        request: Request,
        received: Instant,
        prepare: impl Fn(Attempt<'_>) -> Result<Option<T>> + Send + Sync + 'static,
    ) -> Result<(T, Running)> {
        let (shared, guard) = (self.0.clone(), StopOnDrop(self.deadline(received, request.timeout)));
        let bytes = |(_, input): &(_, Arg)| if let Arg::Tensor(x) = input { x.buffer().len() } else { 0 };
        let memory = self.memory().for_request(request.inputs.iter().map(bytes).sum());
        let cancel = guard.0.clone();
        if is_short(&request) {
            let attempt = Attempt {
                shared: &shared,
                request: &request,
                memory: &memory,
                cancel: &cancel,
                thread: Thread::Async,
            };
            match prepare(attempt) {
                Ok(Some(prepared)) => return Ok((prepared, Running { shared, memory, guard, ticket: None })),
                Err(error) if memory.take_shortfall().is_none() => return Err(error),
                _ => {}
            }
        }
        let (charge, handle) = (memory.charge(request.footprint())?, memory.clone());
        let work = Arc::new(move || {
            let _covered = &charge;
            prepare(Attempt {
                shared: &shared,
                request: &request,
                memory: &handle,
                cancel: &cancel,
                thread: Thread::Blocking,
            })
        });
        // Room for a stream: a batch that is sent, one that is computed, and its scratch.
        let (mut bytes, mut patience) = (memory.held() + 3 * batch_bytes(memory.limit()), PATIENCE);
        loop {
            let asked = Instant::now();
            let ticket = self.0.admission.reserve(&memory, bytes, asked + patience, &guard.0).await?;
            patience = patience.saturating_sub(asked.elapsed().max(PATIENCE / MOST_ATTEMPTS));
            // The ticket goes with the work, which may outlive this future.
            let work = work.clone();
            let (prepared, ticket) = finish(spawn_blocking(move || Ok((work(), ticket))), &guard.0).await?;
            match (prepared, memory.take_shortfall()) {
                (Err(error), Some(wanted)) if error.code() == Code::Unavailable && !patience.is_zero() => {
                    if ticket.is_alone() && wanted <= bytes {
                        return Err(error);
                    }
                    // It got no further than that, and may need more.
                    bytes = wanted.max(bytes).saturating_add(wanted / 2).min(memory.limit());
                }
                (prepared, _) => {
                    let prepared =
                        prepared?.ok_or_else(|| error!(Internal, "a blocking thread gave a request up"))?;
                    ticket.try_resize(bytes.min(3 * batch_bytes(memory.limit())));
                    return Ok((
                        prepared,
                        Running { shared: self.0.clone(), memory, guard, ticket: Some(ticket) },
                    ));
                }
            }
        }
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
