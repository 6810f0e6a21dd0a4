//! Streams results by asking the graph for one range of an output at a time.
//!
//! One batch is computed while the one before it is sent. Between batches the work rests in
//! the reply, so a slow reader holds no thread.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use arrayd_graph::Value;
use arrayd_memory::Charge;
use arrayd_request::Device;
use arrayd_store::Metadata;
use arrayd_tensor::{Cancel, Code, DType, Result, Shape};
use bytes::Bytes;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::engine::{Running, finish};
use crate::placement::Placement;

/// The bounds of a batch. Within them it is a small share of the budget, so that many streams fit.
const BATCH_BYTES: (usize, usize) = (256 << 10, 4 << 20);
const BATCHES_IN_BUDGET: usize = 256;

/// The longest that a reply waits for the memory of one batch.
const PATIENCE: Duration = Duration::from_secs(30);

/// The same with no other work about, when only its own earlier batches can still come free.
const PATIENCE_ALONE: Duration = Duration::from_secs(2);

pub(crate) fn batch_bytes(budget: usize) -> usize {
    (budget / BATCHES_IN_BUDGET).clamp(BATCH_BYTES.0, BATCH_BYTES.1)
}

/// A tensor that a request returns.
#[derive(Clone, Debug)]
pub struct Output {
    /// Its name in the reply.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
}

/// The next elements of an output in C order: at least one, and at most 4 MiB.
#[derive(Debug)]
pub struct Chunk {
    /// The index of the output. Outputs come in order, and an empty one has no chunk.
    pub output: usize,
    /// The elements.
    pub bytes: Bytes,
}

pub(crate) type Batch = VecDeque<Chunk>;

/// How far the outputs have been computed.
pub(crate) struct Cursor {
    /// Those that have been sent are dropped, with the arrays that only they read.
    values: Vec<Option<Value>>,
    /// How many those are.
    dropped: usize,
    output: usize,
    position: usize,
    batch_bytes: usize,
    _graph: Charge,
}

impl Cursor {
    pub fn new(values: Vec<Value>, budget: usize, graph: Charge) -> Self {
        Self {
            values: values.into_iter().map(Some).collect(),
            dropped: 0,
            output: 0,
            position: 0,
            batch_bytes: batch_bytes(budget),
            _graph: graph,
        }
    }

    /// Computes the next chunks, until they fill at least half a batch or the outputs end.
    pub fn batch(&mut self, placement: &mut Placement) -> Result<Batch> {
        let (mut batch, mut total) = (Batch::new(), 0);
        self.values[std::mem::replace(&mut self.dropped, self.output)..self.output].fill(None);
        while let Some(Some(value)) = self.values.get(self.output) {
            if self.position == value.size() {
                (self.output, self.position) = (self.output + 1, 0);
                continue;
            }
            // A large output makes way before the next one takes its memory.
            let follows_large = self.values[self.dropped..self.output]
                .last()
                .is_some_and(|last| last.iter().any(|x| x.bytes() > self.batch_bytes));
            if total >= self.batch_bytes / 2 || (total > 0 && follows_large) {
                break;
            }
            let width = value.dtype().size();
            let limit = (self.batch_bytes / width).min(value.size() - self.position);
            let bytes = match value.resident().and_then(|tensor| tensor.dense_bytes()) {
                Some(all) => all.slice(self.position * width..(self.position + limit) * width),
                None => placement.run(value, self.position, limit)?.buffer().clone().into_bytes(),
            };
            self.position += bytes.len() / width;
            total += bytes.len();
            batch.push_back(Chunk { output: self.output, bytes });
        }
        Ok(batch)
    }
}

/// All that it takes to compute the remaining batches.
pub(crate) struct Producer {
    placement: Placement,
    cursor: Cursor,
}

impl Producer {
    pub fn new(mut placement: Placement, cursor: Cursor) -> Self {
        placement.cpu.allow(None);
        Self { placement, cursor }
    }

    /// Computes the next batch on a blocking thread. After a failure, that can be tried again.
    fn start(mut self) -> Coming {
        spawn_blocking(move || {
            let Self { placement, cursor } = &mut self;
            let start = (cursor.output, cursor.position);
            let mut batch = |placement: &mut Placement| {
                cursor.batch(placement).inspect_err(|_| (cursor.output, cursor.position) = start)
            };
            let batch =
                batch(placement).or_else(|error| placement.fall_back(error).and_then(|()| batch(placement)));
            Ok((self, batch))
        })
    }
}

type Coming = JoinHandle<Result<(Producer, Result<Batch>)>>;

/// The answer to a request whose saves are committed. Dropping it stops the remaining work.
pub struct Reply {
    /// Where the request runs.
    pub device: Device,
    /// What it returns.
    pub outputs: Vec<Output>,
    /// What it leaves out for having too many elements.
    pub omitted: Vec<Output>,
    /// What it has stored.
    pub saved: Vec<Metadata>,
    /// For the attributes in `saved`, and the copies that encoding them takes.
    _saved_charge: Charge,
    ready: Batch,
    coming: Option<Coming>,
    running: Running,
}

impl Reply {
    pub(crate) fn new(
        device: Device,
        outputs: Vec<Output>,
        omitted: Vec<Output>,
        saved: Vec<Metadata>,
        _saved_charge: Charge,
        running: Running,
    ) -> Self {
        Self { device, outputs, omitted, saved, _saved_charge, ready: Batch::new(), coming: None, running }
    }

    /// The next chunk, or `None` after the last. After an error, the reply must be dropped.
    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        let mut short_since = None;
        while let (true, Some(coming)) = (self.ready.is_empty(), &mut self.coming) {
            let Running { shared, memory, guard, ticket } = &mut self.running;
            guard.0.check()?;
            let computed = finish(coming, &guard.0).await;
            self.coming = None;
            let (producer, batch) = computed?;
            match (batch, memory.take_shortfall()) {
                // It is too late to refuse, so the reply waits for memory, ahead of all new work.
                (Err(error), Some(wanted)) if error.code() == Code::Unavailable => {
                    let is_alone =
                        short_since.is_some() && ticket.as_ref().is_some_and(|ticket| ticket.is_alone());
                    let until = *short_since.get_or_insert_with(Instant::now)
                        + if is_alone { PATIENCE_ALONE } else { PATIENCE };
                    if Instant::now() >= until {
                        return Err(error);
                    }
                    *ticket = None;
                    *ticket = Some(shared.admission.reserve(memory, wanted, until, &guard.0).await?);
                    self.coming = Some(producer.start());
                }
                (batch, _) => self.take(producer, batch?),
            }
        }
        Ok(self.ready.pop_front())
    }

    /// The request's token, with its deadline.
    pub fn cancel(&self) -> &Cancel {
        &self.running.guard.0
    }

    /// Takes a computed batch, and starts on the next.
    pub(crate) fn take(&mut self, producer: Producer, batch: Batch) {
        self.ready = batch;
        if producer.cursor.output < producer.cursor.values.len() {
            self.coming = Some(producer.start());
        }
    }
}
