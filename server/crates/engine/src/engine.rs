//! The engine's public handle, and the choice of the thread on which a request is prepared.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrayd_cpu::{Level, Pool};
use arrayd_executor::Usage;
use arrayd_fair::spawn_blocking;
use arrayd_memory::Memory;
use arrayd_request::{Arg, Device, Program, Request};
use arrayd_schedule::Accelerator;
use arrayd_source::Io;
use arrayd_store::{Caller, Mounts, Store};
use arrayd_tensor::{Cancel, Code, Result, error};

use crate::admission::{Admission, PATIENCE, Reservation};
use crate::attempt::{Allowance, Attempt, Running, StopOnDrop, finish};
use crate::config::Config;
use crate::shared::Shared;
use crate::write_behind::WriteBehind;

/// Pooled memory that has been idle this long goes back to the system.
const POOL_IDLE: Duration = Duration::from_secs(5);

/// A program of at most this many characters or arguments is first tried where it arrives.
const SHORT_PROGRAM: usize = 1024;

/// What a request reserves for its graph before it has a schedule.
const LOWERING_BYTES: usize = 256 << 10;

/// The worker pool, the memory budget and the store. Clones share them, and each acts for one caller.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>, pub(crate) Caller, Memory);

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
            usage: Arc::default(),
            programs: Default::default(),
            gpu,
            config,
        });
        crate::published::reopen(&shared);
        if shared.gpu.is_ok() {
            let shared = shared.clone();
            std::thread::spawn(move || shared.write_behind.run());
        }
        crate::compactor::start(Arc::downgrade(&shared))?;
        let memory = shared.memory.clone();
        Ok(Self(shared, Caller::default(), memory))
    }

    /// A handle for one request, which sees the temporary arrays of `caller` and has its own account in the budget.
    #[must_use]
    pub fn for_caller(&self, caller: Caller) -> Self {
        Self(self.0.clone(), caller, self.0.memory.for_request(0))
    }

    /// The same request, with the rights of `caller`.
    pub(crate) fn acting_as(&self, caller: Caller) -> Self {
        Self(self.0.clone(), caller, self.2.clone())
    }

    /// Whom this handle acts for.
    pub fn caller(&self) -> &Caller {
        &self.1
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
        self.0.store.for_caller(self.1.clone())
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

    /// What the programs that have ended have cost.
    pub fn usage(&self) -> &Usage {
        &self.0.usage
    }

    /// Waits for room for an upload of `bytes`, or refuses it as `unavailable`.
    pub async fn admit(&self, bytes: usize, cancel: &Cancel) -> Result<Reservation> {
        self.0
            .admission
            .reserve(self.memory(), self.memory().held() + bytes, Instant::now() + PATIENCE, cancel)
            .await
    }

    /// Drops expired arrays, unused files and idle pooled memory. Call it about once a second.
    pub fn maintain(&self) {
        self.store().maintain();
        self.0.programs.recordings.maintain(&self.0);
        self.memory().trim(POOL_IDLE);
        self.0.gpu.iter().for_each(|gpu| gpu.trim(POOL_IDLE));
    }

    /// Runs `prepare`, which takes a request as far as its first result bytes.
    ///
    /// A hop to another thread costs more than a small request's work, so that is first tried inline. Any other runs on
    /// a blocking thread, and reserves the peak of its schedule once it has one. If other requests hold that memory, it
    /// lets go of all that it has, waits for the reservation, and starts again. So nobody waits while holding memory.
    pub(crate) async fn prepare<T: Send + 'static>(
        &self,
        request: Request,
        received: Instant,
        prepare: impl Fn(Attempt<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<(T, Running)> {
        let (shared, guard) = (self.0.clone(), StopOnDrop(self.deadline(received, request.timeout)));
        let bytes = |(_, input): &(_, Arg)| {
            if let Arg::Tensor(x) = input { x.buffer().resident().map_or(0, <[u8]>::len) } else { 0 }
        };
        let memory = self.memory().for_request(request.inputs.iter().map(bytes).sum());
        let (cancel, compiled) = (guard.0.clone(), OnceLock::new());
        if is_short(&request) {
            let allowance = Arc::new(Allowance::inline());
            match prepare(Attempt {
                shared: &shared,
                request: &request,
                memory: &memory,
                cancel: &cancel,
                allowance: &allowance,
                compiled: &compiled,
                published: None,
            }) {
                Ok(prepared) => return Ok((prepared, Running { guard, memory, _allowance: allowance })),
                Err(error) if error.code() != Code::Unavailable => return Err(error),
                Err(_) => _ = memory.take_shortfall(),
            }
        }

        let (charge, account) = (memory.charge(request.footprint())?, memory.clone());
        let work = Arc::new(move |allowance: &Arc<Allowance>| {
            let _covered = &charge;
            prepare(Attempt {
                shared: &shared,
                request: &request,
                memory: &account,
                cancel: &cancel,
                allowance,
                compiled: &compiled,
                published: None,
            })
        });
        let (mut bytes, mut patience, mut has_waited) = (memory.held() + LOWERING_BYTES, PATIENCE, false);
        loop {
            let asked = Instant::now();
            let reservation = self.0.admission.reserve(&memory, bytes, asked + patience, &guard.0).await?;
            patience = patience.saturating_sub(asked.elapsed());
            // The reservation goes with the work, which may outlive this future.
            let (work, allowance) = (work.clone(), Arc::new(Allowance::reserved(reservation)));
            let (prepared, allowance) =
                finish(spawn_blocking(move || Ok((work(&allowance), allowance))), &guard.0).await?;
            let shortfall = memory.take_shortfall();
            match (prepared, allowance.wanted().or(shortfall)) {
                (Ok(prepared), _) => return Ok((prepared, Running { guard, memory, _allowance: allowance })),
                // A program whose shapes depend on data may need more at each look, so later waits ask for ample.
                (Err(error), Some(wanted))
                    if error.code() == Code::Unavailable && bytes < memory.capacity() =>
                {
                    let is_exact = allowance.wanted().is_some() && !has_waited;
                    bytes = if is_exact { wanted } else { wanted.max(bytes).saturating_mul(2) }
                        .min(memory.capacity());
                    has_waited = true;
                }
                (Err(error), _) => return Err(error),
            }
        }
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
