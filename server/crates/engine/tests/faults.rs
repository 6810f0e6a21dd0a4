//! Fails the n-th charge or the n-th read of a request, for every n. The request must give the right elements or a
//! proper error, store nothing if it is refused, and give all of its memory back.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use arrayd_engine::{Config, Engine, Reply, Terms};
use arrayd_memory::{Fault, Faults};
use arrayd_request::{Device, Program, Request};
use arrayd_store::{Access, Mount};
use arrayd_tensor::{Cancel, Code, DType, Result};
use tempfile::TempDir;

/// A durable array of up to a quarter of this is read whole, and a larger one in chunks.
const MEMORY: usize = 16 << 20;

/// The length of most arrays here: enough for several tiles, and for the worker threads.
const N: i64 = 100_000;

/// The length of the durable array that is read in chunks.
const LARGE: i64 = 800_000;

/// Every program starts with this permutation of `0..N`, whose elements [`x`] gives.
const PRELUDE: &str = "x = arange(100000) * 7919 % 100000";

/// Stands in a program for a number that no earlier run has had, since nothing in a mount can be replaced.
const RUN: &str = "RUN";

/// Panics on any thread, including those that the engine turns into errors.
static PANICS: AtomicUsize = AtomicUsize::new(0);

fn x() -> impl DoubleEndedIterator<Item = i64> + Clone {
    (0..N).map(|i| i * 7919 % N)
}

struct Server {
    engine: Engine,
    runs: usize,
    /// The data directory and the mount.
    _folders: [TempDir; 2],
}

impl Server {
    /// An engine that has run `setup`.
    async fn start(setup: &str) -> Self {
        static COUNT_PANICS: Once = Once::new();
        COUNT_PANICS.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                PANICS.fetch_add(1, SeqCst);
                report(panic);
            }));
        });
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let location = folders[1].path().to_str().unwrap().to_owned();
        let config = Config {
            threads: 2,
            memory: MEMORY,
            max_stored: MEMORY / 2,
            data_dir: Some(folders[0].path().into()),
            mounts: vec![Mount { name: "lake".into(), location, access: Access::Create }],
            s3_instance_credentials: false,
            timeout: Duration::from_secs(600),
            stall: Duration::from_secs(600),
            max_result: usize::MAX,
            device: Device::Cpu,
            gpu_memory: None,
            gpu_simulate: String::new(),
            release_heap: || {},
        };
        let server = Self { engine: Engine::new(config).unwrap(), runs: 0, _folders: folders };
        outputs(server.run(setup).await.unwrap()).await.unwrap();
        server
    }

    async fn run(&self, program: &str) -> Result<Reply> {
        let terms = Terms {
            received: Instant::now(),
            may_save: Ok(()),
            may_inspect: true,
            accept: None,
            max_elements: None,
        };
        self.engine.run(Request::new(Program::Expr(format!("{PRELUDE}\n{program}"))), terms).await
    }

    /// The names of all arrays, mounted ones included.
    async fn names(&self) -> Vec<String> {
        let page = self.engine.store().list("", "", usize::MAX, &Cancel::default()).await.unwrap();
        assert!(page.next.is_none() && page.unavailable.is_empty());
        page.arrays.into_iter().map(|array| array.name).collect()
    }

    /// Waits until nothing but the stored arrays is charged or reserved. Work that was stopped ends by itself, a
    /// little after its request.
    async fn wait_until_idle(&self, used: usize, context: &str) {
        let memory = self.engine.memory();
        let state = || (memory.used(), memory.available());
        let given_up = Instant::now() + Duration::from_secs(60);
        while state() != (used, MEMORY - used) {
            assert!(
                Instant::now() < given_up,
                "{context}: {:?} are used and available, from {used} used",
                state()
            );
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Runs `program` with the first operation that `fault` counts failing, then the second, and so on until
    /// none is left. Returns how many runs had a failure, and how many of those were refused or cut short.
    async fn fail_each(&mut self, fault: fn(&Faults) -> &Fault, case: &Case) -> (usize, usize) {
        let Case { program, expected, saves, .. } = case;
        let memory = self.engine.memory().clone();
        let used = MEMORY - memory.capacity();
        let mut errors = 0;
        for n in 1.. {
            let context = format!("{program:?} with failure {n}");
            self.runs += 1;
            let numbered = |text: &str| text.replace(RUN, &self.runs.to_string());
            self.wait_until_idle(used, &context).await;
            // This empties the cache, so that every run reads from storage.
            drop(memory.charge(MEMORY - used).unwrap());
            let mut names = self.names().await;

            fault(memory.faults()).arm(n);
            let outcome = match self.run(&numbered(program)).await {
                Ok(reply) => {
                    names.extend(saves.iter().map(|name| numbered(name)));
                    outputs(reply).await
                }
                Err(error) => Err(error),
            };
            let has_struck = !fault(memory.faults()).disarm();

            match outcome {
                Ok(found) => assert!(found == *expected, "{context}: wrong elements"),
                Err(error) => {
                    assert!(has_struck && error.code() == Code::Unavailable, "{context}: {error:?}");
                    errors += 1;
                }
            }
            names.sort();
            assert_eq!(self.names().await, names, "{context}");
            for name in saves.iter().map(|name| numbered(name)).filter(|name| names.contains(name)) {
                let saved = outputs(self.run(&format!("load({name:?})")).await.unwrap()).await.unwrap();
                assert!(saved == [x().collect::<Vec<_>>()], "{context}: wrong elements in {name}");
            }
            self.engine.store().delete_prefix("saved/", Default::default()).await.unwrap();
            self.wait_until_idle(used, &context).await;
            assert_eq!(PANICS.load(SeqCst), 0, "{context}");
            if !has_struck {
                return (n - 1, errors);
            }
        }
        unreachable!("a request makes finitely many charges and reads")
    }
}

/// The elements of each output, all of which are int64.
async fn outputs(mut reply: Reply) -> Result<Vec<Vec<i64>>> {
    assert!(reply.outputs.iter().all(|output| output.dtype == DType::Int64));
    let mut outputs = vec![Vec::new(); reply.outputs.len()];
    while let Some(chunk) = reply.next().await? {
        outputs[chunk.output].extend(chunk.bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes));
    }
    Ok(outputs)
}

#[derive(Default)]
struct Case {
    /// Saves the arrays that the program reads, if it reads any.
    setup: Option<&'static str>,
    program: &'static str,
    expected: Vec<Vec<i64>>,
    /// The names under which the program saves `x`.
    saves: &'static [&'static str],
}

impl Case {
    fn new(program: &'static str, expected: impl IntoIterator<Item = i64>) -> Self {
        Self { program, expected: vec![expected.into_iter().collect()], ..Self::default() }
    }

    fn after(self, setup: &'static str) -> Self {
        Self { setup: Some(setup), ..self }
    }

    async fn check(self) {
        let mut server = Server::start(self.setup.unwrap_or("x[0]")).await;
        let (charges, _) = server.fail_each(|faults| &faults.charge, &self).await;
        assert!(charges > 0);
        let (reads, errors) = server.fail_each(|faults| &faults.read, &self).await;
        assert_eq!((reads > 0, errors > 0), (self.setup.is_some(), self.setup.is_some()));
    }
}

#[tokio::test]
async fn a_streamed_map() {
    Case::new("where(x % 3 == 0, x * 2, -x)", x().map(|x| if x % 3 == 0 { x * 2 } else { -x })).check().await;
}

#[tokio::test]
async fn reductions() {
    let column = |j| x().skip(j).step_by(100).max().unwrap() + x().sum::<i64>();
    Case::new("x.reshape(-1, 100).max(axis=0) + x.sum()", (0..100).map(column)).check().await;
}

#[tokio::test]
async fn a_gather() {
    Case::new("(x + 1)[x[::-1]]", x().rev().map(|i| i * 7919 % N + 1)).check().await;
}

#[tokio::test]
async fn a_mask() {
    Case::new("x[x % 7 < 3]", x().filter(|x| x % 7 < 3)).check().await;
}

#[tokio::test]
async fn writes() {
    let mut expected: Vec<_> = x().collect();
    expected[10..20].fill(-1);
    (expected[5], expected[70_000]) = (1, 2);
    expected.iter_mut().filter(|x| **x > 90_000).for_each(|x| *x = 0);
    Case::new("x[10:20] = -1; x[[5, 70000]] = [1, 2]; x[x > 90000] = 0; x", expected).check().await;
}

#[tokio::test]
async fn sorts() {
    Case::new("sort(x) + x[argsort(x)]", (0..N).map(|i| 2 * i)).check().await;
}

#[tokio::test]
async fn a_scan() {
    let totals = x().scan(0, |total, x| {
        *total += x;
        Some(*total)
    });
    Case::new("cumsum(x)", totals).check().await;
}

#[tokio::test]
async fn a_product() {
    let rows: Vec<_> = x().collect();
    let dot = |a: &[i64], b: &[i64]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    let expected = rows.chunks(2000).flat_map(|a| rows.chunks(2000).map(move |b| dot(a, b)));
    Case::new("a = x.reshape(50, 2000) * 1.0; (a @ a.T).astype(int64)", expected).check().await;
}

#[tokio::test]
async fn fourier_transforms() {
    Case::new("round(fft.irfft(fft.rfft(x.reshape(-1, 1000)))).astype(int64)", x()).check().await;
}

#[tokio::test]
async fn several_outputs() {
    let expected = vec![x().map(|x| x + 1).collect(), vec![N - 1], (0..N).collect(), x().rev().collect()];
    Case { program: "x + 1, x.max(), unique(x), x[::-1]", expected, ..Case::default() }.check().await;
}

#[tokio::test]
async fn saves_to_memory_the_disk_and_a_mount() {
    let program = "save('saved/memory', x, ttl=600); save('saved/disk', x); save('lake/RUN', x); x.max()";
    Case { saves: &["saved/memory", "saved/disk", "lake/RUN"], ..Case::new(program, [N - 1]) }.check().await;
}

#[tokio::test]
async fn a_durable_array_that_is_read_whole() {
    let program = "save('saved/copy', load('whole'), ttl=600); load('whole') * 2";
    let case = Case { saves: &["saved/copy"], ..Case::new(program, x().map(|x| x * 2)) };
    case.after("save('whole', x); x[0]").check().await;
}

#[tokio::test]
async fn a_durable_array_that_is_read_in_chunks() {
    let case =
        Case::new("a = load('large'); a[::1000] + a.max()", (0..LARGE).step_by(1000).map(|i| i + LARGE - 1));
    case.after("save('large', arange(800000)); x[0]").check().await;
}

#[tokio::test]
async fn a_zarr_array() {
    let program = "a = load('lake/grid'); save('saved/flat', a.ravel(), ttl=600); a.sum(axis=0)";
    let sums = (0..1000).map(|j| x().skip(j).step_by(1000).sum());
    let case = Case { saves: &["saved/flat"], ..Case::new(program, sums) };
    case.after("save('lake/grid', x.reshape(100, 1000), chunks=[40, 500]); x[0]").check().await;
}
