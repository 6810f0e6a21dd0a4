//! Hands over a streamed result, a batch or a box at a time.

use std::ops::Range;

use arrayd_graph::{Region, Value};
use arrayd_schedule::{Buffers, Delivery, Limits, Slab, next_run};
use arrayd_source::Grid;
use arrayd_tensor::{Buffer, Result, Shape, Tensor, bail};
use bytes::Bytes;

use crate::runner::{Runner, contents};

/// A result that is being sent in C order.
pub(crate) struct Runs {
    /// The bytes that are computed and have yet to be sent.
    ready: Option<(Buffer, Range<usize>)>,
    /// The slabs that have yet to be computed.
    rest: Option<Rest>,
    batch: usize,
    copies: bool,
}

struct Rest {
    node: Value,
    position: usize,
    elements: usize,
    limits: Limits,
}

impl Runs {
    pub fn new(delivery: &Delivery, buffers: &Buffers<'_>) -> Result<Self> {
        match *delivery {
            Delivery::Bytes { ref place, ref bytes, batch, copies } => Ok(Self {
                ready: Some((contents(place, buffers)?, bytes.clone())),
                rest: None,
                batch,
                copies,
            }),
            Delivery::Slabs { ref node, slab: Slab::Runs { first, elements, batch, copies }, limits } => {
                let rest = Rest { node: node.clone(), position: first, elements, limits };
                Ok(Self { ready: None, rest: Some(rest), batch, copies })
            }
            Delivery::Whole { .. } | Delivery::Slabs { slab: Slab::Boxes(_), .. } => {
                bail!(Internal, "a result was asked for in runs, and scheduled otherwise")
            }
        }
    }

    pub fn is_done(&self) -> bool {
        self.ready.is_none() && self.rest.is_none()
    }

    /// The next batch.
    pub fn next(&mut self, runner: Runner<'_>, buffers: &Buffers<'_>) -> Result<Bytes> {
        if let (None, Some(Rest { node, position, elements, limits })) = (&self.ready, &mut self.rest) {
            let slab = runner.part(node, &next_run(node, *position, *elements), *limits, buffers)?;
            *position += slab.size();
            self.ready = Some((slab.buffer().clone(), 0..slab.buffer().len()));
        }
        self.rest.take_if(|rest| rest.position == rest.node.size());
        let Some((buffer, bytes)) = self.ready.take() else {
            bail!(Internal, "a result was read past its end")
        };
        // A batch holds whole elements of any dtype.
        let sent = bytes.start..bytes.end.min(bytes.start + self.batch / 16 * 16);
        self.ready = (sent.end < bytes.end).then(|| (buffer.clone(), sent.end..bytes.end));
        let memory = &runner.env.memory;
        if let Some(gpu) = runner.gpu.filter(|_| buffer.resident().is_none()) {
            let mut batch = memory.alloc(sent.len())?;
            return gpu.read(&buffer, sent.start, &mut batch).map(|()| batch.freeze().into_bytes());
        }
        buffer.fetch_for(memory)?;
        Ok(if self.copies {
            memory.copy(&buffer[sent])?.freeze().into_bytes()
        } else {
            buffer.into_bytes().slice(sent)
        })
    }
}

/// Computes each box of a result in turn, and hands `each` its region and its elements.
pub(crate) fn for_each_box(
    runner: Runner<'_>,
    (node, shape, limits): (&Value, &Shape, Limits),
    buffers: &Buffers<'_>,
    mut each: impl FnMut(&Region, &Tensor) -> Result<()>,
) -> Result<()> {
    let boxes = Grid::regular(node.dtype(), node.shape().into(), shape.clone());
    Region::whole(node.shape()).by_chunks(&boxes).try_for_each(|(_, region)| {
        let elements = runner.part(node, &region, limits, buffers)?;
        elements.buffer().fetch_for(&runner.env.memory).and_then(|()| each(&region, &elements))
    })
}
