//! One request's way into the pool: computes regions of its values, and remembers what is dear.

use arrayd_graph::{Computed, Goal, Needs, Node, Plan, Region, Slabs, shared_goals, slab_of_chunks};
use arrayd_memory::Memory;
use arrayd_tensor::{Cancel, Code, Result, Shape, Tensor, bail};

use crate::Pool;
use crate::tiles::Job;

/// The most that is kept for later evaluations, beyond what the current one reads.
const CACHE_BYTES: usize = 256 << 20;

/// A value that reads chunks is computed this far ahead of its reader, if that is at most a 16th of the memory.
const SLAB_BYTES: usize = 32 << 20;
const SLABS_IN_BUDGET: usize = 16;
const LEAST_SLAB: usize = 1 << 20;

/// Computes the values of one graph.
pub struct Evaluator {
    job: Job,
    computed: Computed<'static>,
    /// The work that is left, if it is limited.
    allowance: Option<usize>,
    outgrown: bool,
    /// The bytes of the chunks that the request's results read, once they are known.
    chunk_bytes: usize,
    /// The part of a value that is being sent: its node, its first position, and its elements.
    slab: Option<(usize, usize, Tensor)>,
    /// A size above which slabs have proved too large.
    most_slab: usize,
}

impl Evaluator {
    /// An evaluator that charges `memory`, and stops when `cancel` says so.
    pub fn new(pool: &Pool, memory: &Memory, cancel: &Cancel) -> Self {
        let job = Job {
            pool: pool.clone(),
            memory: memory.clone(),
            cancel: cancel.clone(),
            chunks: Default::default(),
        };
        Self {
            job,
            computed: Computed::default(),
            allowance: None,
            outgrown: false,
            chunk_bytes: 0,
            slab: None,
            most_slab: usize::MAX,
        }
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
            && (self.allowance.is_none() || tensor.buffer().resident().is_some())
        {
            return tensor.buffer().fetch_for(&self.job.memory).map(|()| tensor.clone());
        }
        // Later plans look through a reshape, so it is what lies beneath that they must find computed.
        if let Some(beneath) = std::iter::successors(node.reshaped(), |x| x.reshaped()).last()
            && node.resident().is_none()
        {
            return Tensor::dense(node.dtype(), node.shape(), self.whole(beneath)?.buffer().clone());
        }
        let region = Region::whole(node.shape());
        let tensor = self.region(node, &region)?;
        self.computed.insert(node, region, tensor.clone());
        Ok(tensor)
    }

    /// Hears of all the values that will be asked for, and computes in one pass over their chunks those that
    /// are small, and what the parts of the others share.
    pub fn prepare(&mut self, nodes: &[&Node]) -> Result<()> {
        let readers = nodes.iter().filter(|node| node.reads_chunks());
        if readers.clone().next().is_none() {
            return Ok(());
        }
        self.must_block()?;
        let needs = readers.map(|node| Needs::for_region(node, &Region::whole(node.shape()), &self.computed));
        self.chunk_bytes = needs.collect::<Needs<'_>>().bytes();
        let goals = shared_goals(nodes, self.slabs(), self.job.memory.available() / 2, &self.computed);
        let tensors = self.job.sweep(goals.clone(), self.chunk_bytes, &mut self.computed)?;
        goals.into_iter().zip(tensors).for_each(|(goal, x)| self.computed.hold(goal.node, goal.region, x));
        Ok(())
    }

    /// Refuses a node whose [runs](Self::run) would fail partway, or read its chunks too often.
    pub fn check_runs(&self, node: &Node) -> Result<()> {
        if !node.reads_chunks() {
            return Ok(());
        }
        self.slabs().check(node, self.job.cached_bytes(), &self.computed)
    }

    /// At least one and at most `limit` elements of `node`, in C order from `position` on.
    pub fn run(&mut self, node: &Node, position: usize, limit: usize) -> Result<Tensor> {
        if !node.reads_chunks() {
            return self.region(node, &Region::run(node.shape(), position, limit));
        }
        let holds = |(id, first, slab): &(usize, usize, Tensor)| {
            *id == node.id() && (*first..first + slab.size()).contains(&position)
        };
        let (_, first, slab) = match self.slab.take().filter(holds) {
            Some(slab) => self.slab.insert(slab),
            None => {
                let slab = self.next_slab(node, position)?;
                self.slab.insert((node.id(), position, slab))
            }
        };
        // A copy, so that the slab can make way for the next one while this is being sent.
        let (start, width) = (position - *first, node.dtype().size());
        let len = limit.min(slab.size() - start);
        let part = self.job.memory.copy(&slab.buffer()[start * width..][..len * width])?;
        if start + len == slab.size() {
            self.slab = None;
        }
        Tensor::dense(node.dtype(), &[len], part.freeze())
    }

    /// A slab that leaves too little memory for its own work is tried smaller, as are all after it.
    fn next_slab(&mut self, node: &Node, position: usize) -> Result<Tensor> {
        loop {
            let run = self.slabs().run(node, position, &self.computed);
            let bytes = run.size() * node.dtype().size();
            match self.region(node, &run) {
                Err(error) if error.code() == Code::TooLarge && bytes > LEAST_SLAB => {
                    self.most_slab = bytes / 4
                }
                slab => return slab,
            }
        }
    }

    /// The shape of the regions in which to compute `node`, each of whole chunks of the shape `chunk`.
    pub fn slab_of_chunks(&self, node: &Node, chunk: &[usize]) -> Result<Shape> {
        slab_of_chunks(node, chunk, self.slabs(), self.job.cached_bytes(), &self.computed)
    }

    fn slabs(&self) -> Slabs {
        let memory = &self.job.memory;
        // Others may have the memory for now, and the request then waits for its share.
        let most = (memory.available() / 2).max(memory.limit() / 8).min(self.most_slab);
        Slabs { least: SLAB_BYTES.min(memory.limit() / SLABS_IN_BUDGET).min(most), most }
    }

    fn must_block(&mut self) -> Result<()> {
        self.outgrown = self.allowance.is_some();
        if self.outgrown {
            bail!(Unavailable, "chunks cannot be read on this thread");
        }
        Ok(())
    }

    /// A region of `node`, compact. Light work is done on this thread; otherwise it waits for the pool.
    pub fn region(&mut self, node: &Node, region: &Region) -> Result<Tensor> {
        let Self { job, computed, allowance, outgrown, .. } = self;
        let bytes = region.size().saturating_mul(node.dtype().size());
        if bytes == 0 {
            return Tensor::dense(node.dtype(), &region.shape(), job.memory.alloc(0)?.freeze());
        }
        computed.next_round();
        let plan = Plan::new(node, region, computed);
        if plan.reads().next().is_some() {
            let goal = Goal::of(plan.last());
            drop(plan);
            computed.shrink(CACHE_BYTES.min(job.memory.available().saturating_sub(bytes) / 4));
            self.must_block()?;
            let tensors = self.job.sweep(vec![goal], self.chunk_bytes, &mut self.computed)?;
            return Tensor::dense(node.dtype(), &region.shape(), tensors[0].buffer().clone());
        }
        if let Some(left) = allowance {
            *outgrown = plan.total_work() > *left || plan.buffers().any(|buffer| buffer.resident().is_none());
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
