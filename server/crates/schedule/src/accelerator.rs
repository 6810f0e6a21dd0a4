//! What the engine asks of a device that has memory of its own.

use std::fmt::Display;
use std::time::Duration;

use arrayd_graph::Node;
use arrayd_memory::Memory;
use arrayd_tensor::{Buffer, Cancel, DType, Result};

use crate::buffers::Buffers;
use crate::device::{Code, Device};
use crate::plan::Plan;

/// A GPU, which all requests share. It prints as its name.
pub trait Accelerator: Display + Send + Sync {
    /// Refuses a node that it has no kernel for.
    fn check(&self, node: &Node) -> Result<()>;

    /// Whether it could be faster than the CPU at anything.
    fn competes(&self) -> bool;

    /// Whether it would run `plan` and bring `result_bytes` to the host sooner than this many threads would run it,
    /// or `None` if that is too little work to matter.
    fn is_faster(
        &self,
        plan: &Plan,
        buffers: &Buffers<'_>,
        result_bytes: usize,
        threads: usize,
    ) -> Option<bool>;

    /// A queue that charges `memory` for what it brings to the host, and stops when `cancel` says so.
    fn queue(&self, memory: &Memory, cancel: &Cancel) -> Result<Box<dyn Queue>>;

    /// Frees the pooled memory that has been unused for `idle`.
    fn trim(&self, idle: Duration);
}

/// One request's work on an [`Accelerator`]. Its results are deferred buffers, whose computation may only have begun.
pub trait Queue: Device + Send {
    /// Counts the request as computing until the result is dropped. Others then know that memory will come free.
    fn busy(&self) -> Code;

    /// Runs a plan.
    fn run(&self, plan: &Plan, buffers: &Buffers<'_>) -> Result<Buffer>;

    /// Memory for a result of `bytes` that is put together from parts.
    fn begin(&self, bytes: usize) -> Result<Code>;

    /// Copies the elements in `part` to such a result, from its element number `position` on.
    fn write(&self, result: &Code, position: usize, part: &Buffer, dtype: DType) -> Result<()>;

    /// The result, once all its parts are written.
    fn end(&self, result: Code) -> Result<Buffer>;

    /// Fills `out` with the bytes of `buffer` from `start`, wherever they are.
    fn read(&self, buffer: &Buffer, start: usize, out: &mut [u8]) -> Result<()>;

    /// Waits for all that has been begun.
    fn finish(&self) -> Result<()>;

    /// The [step](Node::step) that was being computed last.
    fn step(&self) -> usize;
}
