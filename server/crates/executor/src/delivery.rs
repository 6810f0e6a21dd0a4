//! Hands over a result in C order, a batch at a time.

use std::ops::Range;

use arrayd_schedule::{Buffers, Delivery, Slab};
use arrayd_tensor::{Buffer, Result, bail};
use bytes::Bytes;

use crate::runner::{Runner, contents};
use crate::slabs::Slabs;

/// A result that is being sent in C order.
pub(crate) struct Runs {
    /// The bytes that are computed and have yet to be sent.
    ready: Option<(Buffer, Range<usize>)>,
    /// The slabs that have yet to be computed.
    rest: Option<Slabs>,
    batch: usize,
    copies: bool,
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
            Delivery::Slabs { ref node, slab: ref slab @ Slab::Runs { batch, copies, .. }, held, limits } => {
                let rest = Slabs::new(node, slab, held, limits);
                Ok(Self { ready: None, rest: Some(rest), batch, copies })
            }
            Delivery::Whole { .. } | Delivery::Slabs { slab: Slab::Boxes { .. }, .. } => {
                bail!(Internal, "a result was asked for in runs, and scheduled otherwise")
            }
        }
    }

    pub fn is_done(&self) -> bool {
        self.ready.is_none() && self.rest.is_none()
    }

    /// The next batch.
    pub fn next(&mut self, runner: Runner<'_>, buffers: &Buffers<'_>) -> Result<Bytes> {
        if let (None, Some(rest)) = (&self.ready, &mut self.rest)
            && let Some((_, slab)) = rest.next(runner, buffers)?
        {
            self.ready = Some((slab.buffer().clone(), 0..slab.buffer().len()));
        }
        self.rest.take_if(|rest| rest.is_done());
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
