//! The `arrayd` server: REST, gRPC and Flight on one port, translated into requests to the engine.

mod access;
mod arrays;
mod backup;
mod config;
mod connections;
mod encoded;
mod flight;
mod gate;
mod grpc;
mod incoming;
mod inference;
mod listen;
mod log;
mod metadata;
mod metrics;
mod programs;
mod rest;
mod tasks;
mod upload;
mod usage;
mod waiters;

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use arrayd_engine::Engine;
use arrayd_store::Mount;
use arrayd_tensor::{ByteCount, poison};
use clap::Parser;

use crate::config::Flags;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    #[cfg(feature = "gpu")]
    if arrayd_gpu::answer_probe() {
        return ExitCode::SUCCESS;
    }
    // Huge pages would give the heap megabytes for each thread, outside the budget. mimalloc does without
    // them by forbidding them to the whole process, but tensors ask for them, and need them for speed.
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(false).unwrap_or_default();
    if let Some(status) = arrayd_cpu::serve_routines_if_asked() {
        return status;
    }
    let flags = Flags::parse();
    log::start(flags.log_format);
    let status = match serve(&flags) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    };
    log::flush();
    status
}

fn serve(flags: &Flags) -> Result<(), Box<dyn Error>> {
    let address = flags.address()?;
    let access = flags.access.load(address)?;
    let config = flags.engine()?;
    let (threads, memory, max_stored) = (config.threads, config.memory, config.max_stored);
    config::limit_purge_delay(memory);
    let mounts = config.mounts.clone();
    let engine = Engine::new(config)?;
    tracing::info!(
        "arrayd {}: {threads} threads, {} of memory, up to {} of it for stored arrays",
        env!("CARGO_PKG_VERSION"),
        ByteCount(memory),
        ByteCount(max_stored),
    );
    if poison::is_on() {
        tracing::info!("poison is on, for tests: new buffers hold {:#04x}", engine.memory().alloc(1)?[0]);
    }
    // The engine has refused any location with keys in it.
    for Mount { name, location, access } in mounts {
        tracing::info!("mount {name:?}: {location:?}, {access}");
    }
    match engine.gpu() {
        Ok(gpu) => tracing::info!("GPU: {gpu}"),
        Err(why) => tracing::info!("no GPU: {why}"),
    }

    // An idle thread keeps its heap, outside the budget.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .max_blocking_threads(4 * arrayd_fair::THREADS_PER_TENANT)
        .thread_keep_alive(Duration::from_secs(1))
        .enable_all()
        .build()?;
    if let Some(folder) = &flags.programs {
        runtime.block_on(programs::publish_folder(&engine, folder))?;
    }
    let store = engine.store();
    let served = runtime.block_on(listen::serve(address, access, engine));
    store.close();
    // Requests have had their time to finish; do not wait for those that have not.
    runtime.shutdown_background();
    served
}
