//! What the engine asks of a device beside the CPU.

use std::fmt::Display;
use std::time::Duration;

use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Result, Tensor};

use crate::{Node, Region};

/// Reads a region of an array in storage, densely.
pub type Reader = Box<dyn FnMut(&Node, &Region) -> Result<Tensor> + Send>;

/// A device with memory of its own, which all requests share. It prints as its name.
pub trait Accelerator: Display + Send + Sync {
    /// Refuses a node that it has no kernel for.
    fn check(&self, node: &Node) -> Result<()>;

    /// Whether it could be faster than the CPU at anything.
    fn competes(&self) -> bool;

    /// Whether it would compute the nodes sooner than this many threads, transfers included, or
    /// `None` if they are too little work to matter.
    fn is_faster(&self, nodes: &[&Node], threads: usize) -> Option<bool>;

    /// An evaluator that charges `memory` for what it brings to the host, and stops when `cancel` says so.
    fn evaluator(&self, memory: &Memory, cancel: &Cancel, reader: Reader) -> Result<Box<dyn Evaluator>>;

    /// Frees the pooled memory that has been unused for `idle`.
    fn trim(&self, idle: Duration);
}

/// Computes the values of one graph on an [`Accelerator`].
pub trait Evaluator: Send {
    /// Refuses a node of which some part could never fit, before any part is computed.
    fn check_room(&mut self, node: &Node) -> Result<()>;

    /// All of `node`, compact. Its buffer may be deferred, and its computation only begun.
    fn whole(&mut self, node: &Node) -> Result<Tensor>;

    /// A [run](Region::run) of `node`, compact and at hand.
    fn run(&mut self, node: &Node, run: &Region) -> Result<Tensor>;

    /// A region of `node` that fits the device, compact and at hand.
    fn region(&mut self, node: &Node, region: &Region) -> Result<Tensor>;

    /// Waits for all that has been begun.
    fn finish(&mut self) -> Result<()>;

    /// The memory that the device has for values.
    fn room(&self) -> usize;

    /// The [step](Node::step) that was being computed last.
    fn step(&self) -> usize;
}
