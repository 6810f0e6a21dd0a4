//! One request's way into the pool: computes regions of its values, and remembers what is dear.

use arrayd_graph::{Computed, Node, Plan, Region};
use arrayd_tensor::{Cancel, Memory, Result, Tensor, bail};

use crate::Pool;
use crate::tiles::Job;

/// The most that is kept for later evaluations, beyond what the current one reads.
const CACHE_BYTES: usize = 256 << 20;

/// Computes the values of one graph.
pub struct Evaluator {
    job: Job,
    computed: Computed<'static>,
    /// The work that is left, if it is limited.
    allowance: Option<usize>,
    outgrown: bool,
}

impl Evaluator {
    /// An evaluator that charges `memory`, and stops when `cancel` says so.
    pub fn new(pool: &Pool, memory: &Memory, cancel: &Cancel) -> Self {
        let job = Job { pool: pool.clone(), memory: memory.clone(), cancel: cancel.clone() };
        Self { job, computed: Computed::default(), allowance: None, outgrown: false }
    }

    /// Limits the bytes that may still pass through kernels, for a caller that must not block.
    /// What would exceed the limit fails at once, and sets [`outgrown`](Self::outgrown).
    pub fn allow(&mut self, work: Option<usize>) {
        self.allowance = work;
    }

    /// Whether an evaluation was refused for want of allowance.
    pub fn outgrown(&self) -> bool {
        self.outgrown
    }

    /// All of `node`, compact and at hand. One that is so already is not copied.
    pub fn whole(&mut self, node: &Node) -> Result<Tensor> {
        if let Some(tensor) = node.resident().filter(|tensor| tensor.is_compact())
            && (self.allowance.is_none() || tensor.buffer().at_hand().is_some())
        {
            return tensor.buffer().fetch_for(&self.job.memory).map(|()| tensor.clone());
        }
        let region = Region::whole(node.shape());
        let tensor = self.region(node, &region)?;
        self.computed.insert(node, region, tensor.clone());
        Ok(tensor)
    }

    /// A region of `node`, compact. Light work is done on this thread; otherwise it waits for the pool.
    pub fn region(&mut self, node: &Node, region: &Region) -> Result<Tensor> {
        let Self { job, computed, allowance, outgrown } = self;
        let bytes = region.size().saturating_mul(node.dtype().size());
        if bytes == 0 {
            return Tensor::dense(node.dtype(), &region.shape(), job.memory.alloc(0)?.freeze());
        }
        computed.next_round();
        let plan = Plan::new(node, region, computed);
        if let Some(left) = allowance {
            *outgrown = plan.total_work() > *left || plan.buffers().any(|buffer| buffer.at_hand().is_none());
            if *outgrown {
                bail!(Unavailable, "too much work to do without the pool");
            }
            *left -= plan.total_work();
        }
        plan.buffers().try_for_each(|buffer| buffer.fetch_for(&job.memory))?;
        computed.shrink(CACHE_BYTES.min(job.memory.available().saturating_sub(bytes) / 4));
        let out = job.compute(plan, computed, region.size() < node.size())?;
        Tensor::dense(node.dtype(), &region.shape(), out.freeze())
    }
}
