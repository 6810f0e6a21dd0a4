//! Streams results, a batch at a time.
//!
//! One batch is computed while the one before it is sent. Between batches the work rests in the reply, so a slow reader
//! holds no thread. The memory for all batches was reserved before the first.

use std::collections::VecDeque;
use std::sync::Arc;

use arrayd_fair::spawn_blocking;
use arrayd_graph::Value;
use arrayd_memory::{Charge, Memory};
use arrayd_request::Device;
use arrayd_schedule::{Root, Sink};
use arrayd_store::Metadata;
use arrayd_tensor::{Cancel, DType, Result, Shape};
use bytes::Bytes;
use tokio::task::JoinHandle;

use crate::attempt::{Running, finish};
use crate::placement::Placement;
use crate::published::Invocation;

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

/// Computes the batches of a reply.
pub(crate) struct Producer {
    placement: Placement,
    /// The size of each output.
    lens: Vec<usize>,
    /// The outputs themselves, if the CPU may have to take over from the GPU. Otherwise only the steps that have yet to
    /// run hold on to them, and to the arrays that they read.
    values: Vec<Value>,
    /// The output that comes next, and how many of its bytes have come already.
    next: (usize, usize),
    batch_bytes: usize,
    _graph: Charge,
}

type Coming = JoinHandle<Result<(Producer, Batch)>>;

/// What the scheduler is asked for, to send `values` from the element `first` of the first one on.
pub(crate) fn roots(values: &[Value], mut first: usize, batch: usize) -> impl Iterator<Item = Root> {
    values
        .iter()
        .map(move |value| Root::whole(value, Sink::Runs { first: std::mem::take(&mut first), batch }))
}

impl Producer {
    /// The producer of `values`, which are the next results of the schedule that `placement` has started.
    pub fn new(placement: Placement, mut values: Vec<Value>, batch_bytes: usize, graph: Charge) -> Self {
        let lens = values.iter().map(|value| value.bytes()).collect();
        values.retain(|_| placement.device() == Device::Gpu);
        Self { placement, lens, values, next: (0, 0), batch_bytes, _graph: graph }
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    fn is_done(&self) -> bool {
        self.next.0 == self.lens.len()
    }

    /// Computes the next chunks, for as long as they fit in a batch.
    pub fn batch(&mut self) -> Result<Batch> {
        let (mut batch, mut total) = (Batch::new(), 0);
        while let Some(&len) = self.lens.get(self.next.0) {
            let (output, done) = self.next;
            if done == len {
                self.next = (output + 1, 0);
            } else if total > 0 && total + (len - done).min(self.batch_bytes) > self.batch_bytes {
                break;
            } else {
                let bytes = self.placement.executor.next_bytes()?;
                self.next.1 += bytes.len();
                total += bytes.len();
                batch.push_back(Chunk { output, bytes });
            }
        }
        Ok(batch)
    }

    /// Computes the next batch on a blocking thread. If the GPU fails, the CPU computes the rest of the reply.
    fn start(mut self) -> Coming {
        spawn_blocking(move || {
            let (output, done) = self.next;
            let batch = self.batch().or_else(|error| {
                self.placement.fall_back(error)?;
                let rest = &self.values[output..];
                let roots: Vec<_> = roots(rest, done / rest[0].dtype().size(), self.batch_bytes).collect();
                self.placement.executor.start(&roots)?;
                self.next = (output, done);
                self.batch()
            })?;
            Ok((self, batch))
        })
    }
}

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
    /// The version of the array that it loaded, if it loaded exactly one.
    pub loaded_version: Option<u64>,
    /// Whether it has stored anything. The caller of a published program may not be told what.
    pub has_saved: bool,
    /// The call that it answers, if that may not see why the program fails.
    pub(crate) concealing: Option<Arc<Invocation>>,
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
        Self {
            device,
            outputs,
            omitted,
            loaded_version: None,
            has_saved: !saved.is_empty(),
            concealing: None,
            saved,
            _saved_charge,
            ready: Batch::new(),
            coming: None,
            running,
        }
    }

    /// The next chunk, or `None` after the last. After an error, the reply must be dropped.
    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        if let Some(coming) = self.coming.as_mut().filter(|_| self.ready.is_empty()) {
            self.running.guard.0.check()?;
            let computed = finish(coming, &self.running.guard.0).await;
            self.coming = None;
            let (producer, batch) = computed.map_err(|error| match &self.concealing {
                Some(call) => call.conceal(error),
                None => error,
            })?;
            self.take(producer, batch);
        }
        Ok(self.ready.pop_front())
    }

    /// The account to which its encoder is charged, and which has reserved what [`Accept`](crate::Accept) asked for.
    pub fn memory(&self) -> &Memory {
        &self.running.memory
    }

    /// The request's token, with its deadline.
    pub fn cancel(&self) -> &Cancel {
        &self.running.guard.0
    }

    /// Takes a computed batch, and starts on the next.
    pub(crate) fn take(&mut self, producer: Producer, batch: Batch) {
        self.ready = batch;
        if !producer.is_done() {
            self.coming = Some(producer.start());
        }
    }
}
