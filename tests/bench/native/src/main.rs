//! The parts of the benchmark that Python is too slow to time. The first two print median milliseconds.
//!
//! - `arrayd-bench engine SECONDS FOLDER` times each JSON request on standard input, one to a line, from its
//!   decoded form to its last result byte. It leaves the bytes in `FOLDER/0`, `FOLDER/1` and so on.
//! - `arrayd-bench grpc SECONDS ADDRESS` times `tril` of 64 MiB, up and back through the Rust client.
//! - `arrayd-bench load SECONDS FOLDER ADDRESS…` sends `FOLDER/request` again and again over one connection to each
//!   address, and expects the body `FOLDER/reply`.

mod load;

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use arrayd_client::ndarray::Array2;
use arrayd_client::{Client, Tensor};
use arrayd_engine::{Config, Engine, Terms};
use arrayd_request::{Device, Request};
use arrayd_tensor::Allocator;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const WARM_UPS: usize = 3;
const LEAST_RUNS: usize = 5;

#[tokio::main]
async fn main() -> Result<()> {
    // As in the server: the allocator forbids huge pages to the whole process, but tensors ask for them.
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(false)?;
    let words: Vec<String> = std::env::args().skip(1).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["engine", seconds, folder] => engine(seconds.parse()?, Path::new(folder)).await,
        ["grpc", seconds, address] => grpc(seconds.parse()?, address).await,
        ["load", seconds, folder, ref addresses @ ..] if !addresses.is_empty() => {
            let read = |name| std::fs::read(Path::new(folder).join(name));
            let (seconds, request, reply) = (seconds.parse()?, read("request")?, read("reply")?);
            // It has a runtime of its own, whose one thread never waits for another.
            Ok(tokio::task::block_in_place(|| load::run(seconds, addresses, request, reply))
                .map_err(|cause| cause.to_string())?)
        }
        _ => Err(
            "usage: arrayd-bench engine SECONDS FOLDER | grpc SECONDS ADDRESS | load SECONDS FOLDER ADDRESS…"
                .into(),
        ),
    }
}

async fn engine(seconds: f64, folder: &Path) -> Result<()> {
    let engine = Engine::new(Config {
        threads: std::thread::available_parallelism()?.get(),
        memory: 4 << 30,
        max_stored: 0,
        data_dir: None,
        mounts: Vec::new(),
        s3_instance_credentials: false,
        timeout: Duration::from_secs(300),
        stall: Duration::from_secs(30),
        max_result: usize::MAX,
        device: Device::Cpu,
        gpu_memory: None,
        gpu_simulate: String::new(),
        release_heap: || {},
    })?;
    for (index, line) in std::io::stdin().lines().enumerate() {
        let request = Request::from_json(line?.as_bytes(), &Allocator::heap())?;
        let mut chunks = Vec::new();
        let ms = median_ms(seconds, async || {
            let request = request.clone();
            chunks.clear();
            let received = Instant::now();
            let terms =
                Terms { received, may_save: Ok(()), may_inspect: true, accept: None, max_elements: None };
            let mut reply = engine.run(request, terms).await?;
            while let Some(chunk) = reply.next().await? {
                chunks.push(chunk.bytes);
            }
            drop(reply);
            Ok(received.elapsed())
        });
        println!("{}", ms.await?);
        std::fs::write(folder.join(index.to_string()), chunks.concat())?;
    }
    Ok(())
}

async fn grpc(seconds: f64, address: &str) -> Result<()> {
    let client = Client::connect(address).await?;
    let m = Array2::from_shape_fn((4096, 4096), |(row, column)| (row * 4096 + column + 1) as f32);
    let (input, mut last) = (Tensor::from(&m), None);
    let ms = median_ms(seconds, async || {
        last = None;
        let start = Instant::now();
        last = Some(client.eval(arrayd_client::Request::expr("tril(x)").input("x", input.clone())).await?);
        Ok(start.elapsed())
    });
    let ms = ms.await?;
    let lower =
        Array2::from_shape_fn(m.dim(), |(row, column)| if column <= row { m[(row, column)] } else { 0.0 });
    if last.ok_or("no call was made")?.view::<f32>()? != lower.into_dyn() {
        return Err("the answer is not the lower triangle".into());
    }
    println!("{ms}");
    Ok(())
}

/// The median of the times that `work` reports in about `seconds`, as `timing.py` takes it.
async fn median_ms(seconds: f64, mut work: impl AsyncFnMut() -> Result<Duration>) -> Result<f64> {
    for _ in 0..WARM_UPS {
        work().await?;
    }
    let (end, mut times) = (Instant::now() + Duration::from_secs_f64(seconds), Vec::new());
    while times.len() < LEAST_RUNS || Instant::now() < end {
        times.push(work().await?);
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e3)
}
