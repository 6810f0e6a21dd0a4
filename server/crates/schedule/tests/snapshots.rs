//! The schedules of small programs, held against `snapshots.txt`.
//!
//! Each entry there is a line `# what it shows`, a line `> memory in MiB, threads: program`, and the schedule. After a
//! change to the scheduler, `UPDATE_SNAPSHOTS=1` rewrites the schedules, and the diff shows what the change does.

use std::sync::Arc;

use arrayd_cpu::{Cpu, Level, Pool};
use arrayd_graph::{Builder, Handles, Host, Node, Options, Value};
use arrayd_interpreter::{Environment, Program};
use arrayd_memory::Memory;
use arrayd_ops::{Save, Storage};
use arrayd_schedule::{Buffers, Context, Limits, Root, Schedule, Sink};
use arrayd_source::{Grid, Io, IoThreads, Loaded, Source};
use arrayd_tensor::{Cancel, DType, Result, Tensor};

const BATCH: usize = 4 << 20;

/// Lowers without data, as a plan does.
struct NoData(usize);

impl Host for NoData {
    fn evaluate(&mut self, _: &Value, _: &mut Handles) -> Result<Tensor> {
        unreachable!("no shape in these programs depends on data")
    }

    fn evaluate_on_cpu(&mut self, _: &Value) -> Result<Tensor> {
        unreachable!("these programs compute no plain floats")
    }

    fn forget(&mut self, _: &Value) {}

    fn begin_loop(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn holds(&self, _: &Value) -> bool {
        false
    }

    fn admit(&mut self, _: &Node) -> Result<()> {
        Ok(())
    }

    fn room(&self) -> usize {
        self.0
    }

    fn grow(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn by_products(&mut self, _: &[Value], _: &[Value]) -> Result<Vec<bool>> {
        unreachable!("these programs keep nothing")
    }
}

/// 4 GiB of `float32` in chunks of 1 MiB, which are never read.
#[derive(Debug)]
struct Archive(Grid, Io);

impl Source for Archive {
    fn grid(&self) -> &Grid {
        &self.0
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn threads(&self) -> Result<&IoThreads> {
        self.1.threads(false)
    }

    fn read_bytes(&self) -> usize {
        self.0.chunk_bytes()
    }

    fn retained_bytes(&self, _: usize) -> usize {
        0
    }

    fn expect(&self, _: usize, _: &Cancel) -> Result<()> {
        unreachable!("scheduling reads nothing")
    }

    fn chunk(&self, _: &[usize], _: bool, _: &Memory, _: &Cancel) -> Result<Tensor> {
        unreachable!("scheduling reads nothing")
    }

    fn verify(&self, _: &Cancel) -> Result<()> {
        unreachable!("scheduling reads nothing")
    }
}

/// `load("archive")` is in storage, and any other name is 2000 × 1000 `float64` in memory.
struct Arrays(Memory, Vec<Value>);

impl Storage for Arrays {
    fn load(&mut self, name: &str, _: &arrayd_source::Opening, _: Option<u64>) -> Result<Loaded> {
        if name != "archive" {
            return Tensor::dense(DType::Float64, &[2000, 1000], self.0.alloc(16_000_000)?.freeze())
                .map(Loaded::Whole);
        }
        let grid = Grid::regular(DType::Float32, [1024; 3][..].into(), [4, 256, 256][..].into());
        Ok(Loaded::Chunked { source: Arc::new(Archive(grid, Io::new(2))), packing: None })
    }

    fn save(&mut self, _: &mut Builder, save: Save) -> Result<()> {
        self.1.push(save.value);
        Ok(())
    }

    fn offer(&mut self, _: Save) -> Result<bool> {
        Ok(false)
    }

    fn target(&mut self, _: &str) -> Result<Option<(DType, arrayd_tensor::Shape)>> {
        Ok(None)
    }

    fn saved(&self, _: &str) -> Vec<(arrayd_source::Mode, Value)> {
        Vec::new()
    }
}

fn schedule(program: &str, limits: Limits) -> Result<Schedule> {
    let (memory, cancel) = (Memory::unlimited(), Cancel::default());
    let (mut host, mut arrays) = (NoData(limits.memory), Arrays(memory.clone(), Vec::new()));
    let options = Options { reads_data: false, most_chunk_row_bytes: limits.memory / 8 };
    let g = &mut Builder::new(&mut host, &memory, &cancel, options)?;
    let pool = Pool::new(1, Level::best())?;
    let environment = Environment { storage: &mut arrays, pool: &pool, memory: &memory, cancel: &cancel };
    let outputs = Program::compile(program, &[], &[], &cancel)?.run(g, environment, &[], None)?.values;

    let mut roots: Vec<_> = arrays.1.iter().map(|value| Root::whole(value, Sink::Whole)).collect();
    roots.extend(
        outputs
            .iter()
            .flat_map(|(_, value)| value)
            .map(|value| Root::whole(value, Sink::Runs { first: 0, batch: BATCH })),
    );
    let cpu = &Cpu { memory_limit: limits.memory };
    let context =
        Context { device: cpu, host: cpu, cancel: &cancel, most_work: usize::MAX, planned: &0.into() };
    Schedule::of_results(context, &Buffers::default(), limits, &roots)
}

#[test]
fn schedules_are_as_recorded() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots.txt");
    let recorded = std::fs::read_to_string(path).unwrap();
    let entry = |entry: &str| {
        let [title, request] = [0, 1].map(|line| entry.lines().nth(line).unwrap());
        let (sizes, program) = request.strip_prefix("> ").unwrap().split_once(": ").unwrap();
        let (mebibytes, threads) = sizes.split_once(", ").unwrap();
        let memory = mebibytes.parse::<usize>().unwrap() << 20;
        let limits = Limits { memory, threads: threads.parse().unwrap(), chunks_are_read: false, depth: 0 };
        let outcome =
            schedule(program, limits).map_or_else(|error| error.to_string(), |schedule| schedule.to_string());
        format!("{title}\n{request}\n{outcome}\n")
    };
    let actual = recorded.split("\n\n").map(entry).collect::<Vec<_>>().join("\n");
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(path, &actual).unwrap();
    }
    for (actual, recorded) in actual.split("\n\n").zip(recorded.split("\n\n")) {
        assert!(actual == recorded, "recorded:\n{recorded}\n\nnow:\n{actual}");
    }
}
