//! Sorts, searches, transforms, factorisations and products keep to their workspaces, and stop when told to.

use arrayd_graph::{Factor, Fourier, Sort};
use arrayd_kernels::{Level, Stores};
use arrayd_memory::Memory;
use arrayd_routines::fourier::Transform;
use arrayd_tensor::{BufferMut, Cancel, Code, DType, Layout, Result};
use bytemuck::{cast_slice, cast_slice_mut};

use crate::fourier::fourier_workspace;
use crate::linalg::{factor_workspace, matmul_workspace};
use crate::order::{search_workspace, sort_workspace};
use crate::pool::Pool;
use crate::scratch::Scratch;
use crate::worker::{Input, Worker};

const LIMIT: usize = 1 << 32;

struct Array {
    bytes: BufferMut,
    dtype: DType,
    layout: Layout,
}

impl Array {
    /// Scrambled bits, which as floats are finite.
    fn new(dtype: DType, shape: &[usize]) -> Self {
        let layout = Layout::dense(shape);
        let mut bytes = buffer((layout.size() * dtype.size()).next_multiple_of(8));
        let mut random = fastrand::Rng::with_seed(0);
        cast_slice_mut::<u8, u64>(&mut bytes)
            .fill_with(|| random.u64(..) & 0x01ff_ffff_01ff_ffff | 0x3e00_0000_3e00_0000);
        Self { bytes, dtype, layout }
    }

    /// The same shape, with the last axis backwards, so that no kernel can read it in place.
    fn reversed(mut self) -> Self {
        let last = self.layout.shape.len() - 1;
        self.layout.offset = self.layout.shape[last] - 1;
        self.layout.strides[last] = -1;
        self
    }

    fn both_layouts(dtype: DType, shape: &[usize]) -> [Self; 2] {
        [Self::new(dtype, shape), Self::new(dtype, shape).reversed()]
    }

    fn input(&self) -> Input<'_> {
        Input { bytes: &self.bytes, dtype: self.dtype, width: self.dtype.size(), layout: &self.layout }
    }
}

fn buffer(len: usize) -> BufferMut {
    Memory::new(LIMIT).alloc(len).unwrap()
}

/// Runs `kernel` on a pool of `threads`, and returns its outcome and the most memory that it held.
fn run(threads: usize, kernel: impl FnOnce(Worker<'_>) -> Result<()>) -> (Result<()>, usize) {
    let memory = Memory::new(LIMIT).for_request(0);
    let cancel = Cancel::default();
    let pool = Pool::new(threads, Level::best()).unwrap();
    let outcome = pool.install(&cancel, || {
        kernel(Worker {
            level: pool.level(),
            cancel: &cancel,
            scratch: &Scratch::new(&memory),
            buffers: &Default::default(),
            stores: Stores::CACHED,
            parallel: threads > 1,
        })
    });
    assert_eq!(memory.held(), 0);
    (outcome, memory.peak())
}

#[track_caller]
fn assert_fits(estimate: usize, threads: usize, kernel: impl FnOnce(Worker<'_>) -> Result<()>) {
    let (outcome, peak) = run(threads, kernel);
    outcome.unwrap();
    assert!(
        peak <= estimate && estimate <= 2 * peak + (256 << 10),
        "held {peak}, with an estimate of {estimate}"
    );
}

/// The request is cancelled once the kernel has its slot, so only the kernel's own checkpoints can notice.
#[track_caller]
fn assert_stops(kernel: impl Fn(Worker<'_>) -> Result<()>) {
    for threads in [1, 2] {
        let (outcome, _) = run(threads, |worker| {
            worker.cancel.stop();
            kernel(worker)
        });
        assert_eq!(outcome.unwrap_err().code(), Code::Unavailable);
    }
}

#[test]
fn sorts_and_searches_keep_to_their_workspaces() {
    for dtype in [DType::Int8, DType::Float64, DType::Complex64] {
        for x in
            [[3, 100], [3000, 100], [2, 140_000]].iter().flat_map(|shape| Array::both_layouts(dtype, shape))
        {
            let mut out = buffer(x.layout.size() * 8);
            for (indices, threads) in [(false, 1), (true, 1), (false, 3)] {
                let sort = Sort { indices, kth: None };
                let out = &mut out[..x.layout.size() * if indices { 8 } else { dtype.size() }];
                let estimate = sort_workspace(&sort, dtype, &x.layout, threads);
                assert_fits(estimate, threads, |worker| worker.sort(&sort, x.input(), out));
            }
            let table = Array::new(dtype, &[1]);
            let estimate = search_workspace(dtype, &x.layout);
            assert_fits(estimate, 1, |worker| worker.search(table.input(), x.input(), false, &mut out));
        }
    }
}

#[test]
fn a_line_that_misleads_the_sample_is_sorted_within_the_workspace() {
    const LEN: usize = 1 << 19;
    const STRETCH: usize = LEN / 512;
    let mut x = Array::new(DType::Int64, &[LEN]);
    let values = cast_slice_mut::<u8, i64>(&mut x.bytes);
    // A third are equal, and the sampled ones are the least, so that nearly all fall into the last bucket.
    values.iter_mut().step_by(3).for_each(|value| *value = 1 << 62);
    for index in 0..512 {
        let scrambled = ((index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        values[index * STRETCH + scrambled % STRETCH] = index as i64;
    }
    let mut expected = values.to_vec();
    expected.sort_unstable();
    let mut out = buffer(LEN * 8);
    for (kth, threads) in [(None, 1), (None, 3), (Some([LEN / 2, LEN - 1].into()), 3)] {
        let sort = Sort { indices: false, kth };
        let estimate = sort_workspace(&sort, DType::Int64, &x.layout, threads);
        assert_fits(estimate, threads, |worker| worker.sort(&sort, x.input(), &mut out));
        let sorted = cast_slice_mut::<u8, i64>(&mut out);
        if sort.kth.is_some() {
            sorted[..LEN / 2].sort_unstable();
            sorted[LEN / 2 + 1..LEN - 1].sort_unstable();
        }
        assert!(*sorted == expected);
    }
}

#[test]
fn transforms_keep_to_their_workspaces() {
    let kinds = [
        (Fourier::Forward, DType::Complex128),
        (Fourier::RealForward, DType::Float32),
        (Fourier::RealInverse, DType::Complex64),
    ];
    for ((kind, dtype), [lines, len]) in
        kinds.iter().flat_map(|&kind| [[1, 1], [3, 97], [700, 512]].map(|x| (kind, x)))
    {
        let (from, to, out_width) = match kind {
            Fourier::RealForward => (len, len / 2 + 1, 8),
            Fourier::RealInverse => (len / 2 + 1, len, 4),
            _ => (len, len, 16),
        };
        for x in Array::both_layouts(dtype, &[lines, from]) {
            let mut cached = buffer(lines * to * out_width);
            let mut streamed = buffer(cached.len());
            let estimate = |streams| fourier_workspace(kind, dtype, &x.layout, to, streams);
            assert_fits(estimate(false), 1, |worker| worker.fourier(kind, x.input(), to, &mut cached));
            assert_fits(estimate(true), 1, |worker| {
                Stores::streaming(worker.level, |stores| {
                    Worker { stores, ..worker }.fourier(kind, x.input(), to, &mut streamed)
                })
            });
            assert!(cached[..] == streamed[..]);
        }
    }
}

#[test]
fn no_plan_needs_more_scratch_than_its_bound() {
    let large = [10_007, 2 * 10_007, 13 * 4096, 101 * 103, 65_537, 12_289, 49_153, 59_049, 7 * 11 * 1009];
    for len in (1..1200).chain(large) {
        for (real, inverse, double) in
            [(false, false, false), (false, true, true), (true, false, true), (true, true, false)]
        {
            let transform = Transform { len, inverse, real, double };
            assert!(transform.plan().scratch_bytes() <= transform.most_scratch_bytes(), "{transform:?}");
        }
    }
}

#[test]
fn products_and_factorisations_keep_to_their_workspaces() {
    for x in [[1, 400, 400], [3000, 8, 8]].iter().flat_map(|shape| Array::both_layouts(DType::Float64, shape))
    {
        let mut out = buffer(x.layout.size() * 8);
        let mut transposed = Layout::dense(&x.layout.shape);
        transposed.strides.swap(1, 2);
        for a in [x.input(), Input { layout: &transposed, ..x.input() }] {
            let estimate = matmul_workspace(x.dtype, a.layout, &x.layout, LIMIT);
            assert_fits(estimate, 2, |worker| worker.matmul(a, x.input(), &mut out));
        }
        let estimate = factor_workspace(Factor::Solve, x.dtype, &x.layout, out.len());
        assert_fits(estimate, 1, |worker| worker.factor(Factor::Solve, &[x.input(); 2], 1, &mut out));
    }
}

#[test]
fn an_integer_product_with_a_long_inner_dimension_adds_up_its_blocks() {
    for columns in [1, 9] {
        let depth = (5 << 20) / columns;
        let a = Array::new(DType::UInt8, &[2, depth]);
        let b = Array::new(DType::UInt8, &[depth, columns]);
        let mut out = buffer(2 * columns);
        run(2, |worker| worker.matmul(a.input(), b.input(), &mut out)).0.unwrap();
        let (a, b): (&[u8], &[u8]) = (cast_slice(&a.bytes), cast_slice(&b.bytes));
        let sum = |at: usize| {
            let terms =
                (0..depth).map(|k| a[at / columns * depth + k].wrapping_mul(b[k * columns + at % columns]));
            terms.fold(0, u8::wrapping_add)
        };
        assert_eq!(out[..], (0..2 * columns).map(sum).collect::<Vec<_>>());
    }
}

#[test]
fn one_long_line_and_many_short_ones_both_reach_a_checkpoint() {
    for shape in [[1, 1 << 19], [1 << 17, 4]] {
        for (dtype, indices) in [(DType::Float64, false), (DType::Float64, true), (DType::Complex64, false)] {
            let x = Array::new(dtype, &shape);
            assert_stops(|worker| worker.sort(&Sort { indices, kth: None }, x.input(), &mut buffer(8 << 19)));
        }
        let x = Array::new(DType::Float64, &shape);
        let table = Array::new(DType::Float64, &[1]);
        assert_stops(|worker| worker.search(table.input(), x.input(), false, &mut buffer(8 << 19)));
    }
}

#[test]
fn products_of_every_shape_reach_a_checkpoint() {
    let shapes = [[1 << 17, 4, 4, 4], [1, 1, 5 << 20, 1], [1, 200, 200, 200], [1, 6000, 1, 6000]];
    for (dtype, [batch, m, k, n]) in
        [DType::Int8, DType::Float32].iter().flat_map(|&x| shapes.map(|s| (x, s)))
    {
        // These are over in milliseconds.
        if dtype == DType::Float32 && batch == 1 && k > 1 {
            continue;
        }
        let a = Array::new(dtype, &[batch, m, k]);
        let b = Array::new(dtype, &[batch, k, n]);
        assert_stops(|worker| worker.matmul(a.input(), b.input(), &mut buffer(batch * m * n * dtype.size())));
    }
}
