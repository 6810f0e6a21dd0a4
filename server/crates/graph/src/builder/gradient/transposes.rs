//! For each primitive: the cotangent of an operand, given that of the result.

use arrayd_tensor::{DType, Result, Scalar, Shape};

use super::derivatives::{self, no_rule};
use super::term::Algebra;
use crate::primitive::Primitive;
use crate::view::View;
use crate::{Builder, Factor, Fourier, Function, Mask, Reducer, Routine, Slice, Sort, Value};

impl Builder<'_> {
    /// The cotangent of `x`, which is operand `index` of `node`, or `None` if it is zero.
    pub(super) fn transpose(
        &mut self,
        node: &Value,
        index: usize,
        x: &Value,
        ct: &Value,
    ) -> Result<Option<Value>> {
        let inputs = &node.inputs;
        let share = match &node.primitive {
            &Primitive::Map(function) => return derivatives::transpose(self, function, node, index, ct),
            Primitive::Read { .. }
            | Primitive::Iota { .. }
            | Primitive::Window(_)
            | Primitive::Search { .. } => return Ok(None),
            Primitive::Pack | Primitive::Omit { .. } | Primitive::Nonzero { .. } => return Ok(None),
            Primitive::Source(_) | Primitive::Variable => Ok(ct.clone()),
            Primitive::View(view) => self.transpose_view(view, &x.shape, ct),
            Primitive::Merge { .. } => self.reshape(ct, &x.shape),
            &Primitive::Reduce { reducer, axis, .. } => self.transpose_reduce(reducer, axis, x, node, ct),
            Primitive::Concat { axis, ends } => {
                self.slice(ct, *axis, ends[index] - x.shape[*axis]..ends[index])
            }
            Primitive::Update(written) if index == 0 => {
                let zeros = self.full(Scalar::Int(0), ct.dtype, &inputs[1].shape)?;
                self.update_region(ct, written.clone(), &zeros)
            }
            Primitive::Update(written) => self.view(ct, View::of(written)),
            &Primitive::Band { lower, upper } => self.band(ct, lower, upper),
            &Primitive::Gather { axis } => self.spread(ct, &inputs[1], axis, x.shape[axis]),
            Primitive::Compress { axis, ranks } => {
                let mask = Mask { words: inputs[1].clone(), ranks: ranks.clone() };
                let rows = self.nonzero(&mask, &x.shape[*axis..=*axis])?;
                let positions = self.flatten(&rows)?;
                self.spread(ct, &positions, *axis, x.shape[*axis])
            }
            &Primitive::Scatter { add: true, .. } if index == 0 => Ok(ct.clone()),
            &Primitive::Scatter { add: true, axis } => self.gather_along(ct, &inputs[1], axis),
            &Primitive::Scatter { axis, .. } if index == 0 => {
                let zeros = self.full(Scalar::Int(0), ct.dtype, &inputs[2].shape)?;
                self.scatter(ct, &inputs[1], &zeros, axis)
            }
            &Primitive::Scatter { axis, .. } => self.transpose_writes(&inputs[1], axis, ct),
            &Primitive::Scan { reducer: Reducer::Sum, axis } => self.sums_from_end(ct, axis),
            &Primitive::Scan { reducer: Reducer::Product, axis } => {
                self.transpose_running_product(x, axis, ct)
            }
            Primitive::Scan { .. } => Err(no_rule("a running minimum or maximum")),
            Primitive::Group(_) => Err(no_rule("group_reduce")),
            Primitive::Moving(_) => Err(no_rule("a moving window")),
            Primitive::MatMul => {
                let other = self.transposed(&inputs[1 - index])?;
                if index == 0 { self.matmul(ct, &other) } else { self.matmul(&other, ct) }
            }
            Primitive::Routine { routine: Routine::Sort(sort), batch } => {
                self.transpose_sort(sort, *batch, x, node, ct)
            }
            &Primitive::Routine { routine: Routine::Fourier(kind), batch } => {
                self.transpose_fourier(kind, batch, x, ct)
            }
            &Primitive::Routine { routine: Routine::Factor(Factor::Solve), batch } => {
                let a = self.transposed(&inputs[0])?;
                let of_b = self.routine(
                    Routine::Factor(Factor::Solve),
                    &[&a, ct],
                    batch,
                    ct.dtype,
                    &ct.shape[batch..],
                )?;
                if index == 1 {
                    return Ok(Some(of_b));
                }
                let solution = self.transposed(node)?;
                let product = self.matmul(&of_b, &solution)?;
                self.map(Function::Negative, &[&product])
            }
            Primitive::Routine { routine, .. } => Err(no_rule(routine.name())),
        };
        share.map(Some)
    }

    fn transposed(&mut self, x: &Value) -> Result<Value> {
        let rows = x.rank() - 2;
        self.permute(x, &(0..rows).chain([rows + 1, rows]).collect::<Shape>())
    }

    /// The sums of `ct` at `indices` along an axis of `len`.
    fn spread(&mut self, ct: &Value, indices: &Value, axis: usize, len: usize) -> Result<Value> {
        let zeros = self.zeros_with_len(ct, axis, len)?;
        self.scatter_add(&zeros, indices, ct, axis)
    }

    fn zeros_with_len(&mut self, like: &Value, axis: usize, len: usize) -> Result<Value> {
        let mut shape = like.shape.clone();
        shape[axis] = len;
        self.full(Scalar::Int(0), like.dtype, &shape)
    }

    /// Sums what the view repeats, and puts the rest back where it came from, axis by axis.
    fn transpose_view(&mut self, view: &View, shape: &[usize], ct: &Value) -> Result<Value> {
        let repeats: Vec<bool> = view.axes.iter().map(|axis| axis.step == 0).collect();
        let summed = self.reduce(Reducer::Sum, ct, &repeats)?;
        let mut order: Shape = (0..view.axes.len()).collect();
        order.sort_by_key(|&at| (view.axes[at].source, std::cmp::Reverse(view.axes[at].step.unsigned_abs())));
        let along = |source| {
            order.iter().map(|&at| view.axes[at]).filter(move |axis| axis.step != 0 && axis.source == source)
        };
        let ordered = self.permute(&summed, &order)?;
        let counts: Shape =
            (0..shape.len()).map(|source| along(source).map(|axis| axis.len).product()).collect();
        let mut ct = self.reshape(&ordered, &counts)?;
        for (source, (&len, &start)) in shape.iter().zip(&view.start).enumerate() {
            let (count, mut run) = (counts[source], 1);
            let is_run = along(source).rev().all(|axis| {
                let follows = axis.step.unsigned_abs() == run && (axis.step > 0 || axis.len == count);
                run *= axis.len;
                follows
            });
            ct = if is_run {
                let forward = along(source).all(|axis| axis.step > 0);
                let (part, first) =
                    if forward { (ct, start) } else { (self.flip(&ct, source)?, start + 1 - count) };
                let before = self.zeros_with_len(&part, source, first)?;
                let after = self.zeros_with_len(&part, source, len - first - count)?;
                self.concat(&[before, part, after], source)?
            } else {
                let positions = self.iota(0, 1, len)?;
                let axes = along(source).map(|axis| crate::view::Axis { source: 0, ..axis }).collect();
                let positions = self.view(&positions, View { start: [start][..].into(), axes })?;
                let positions = self.flatten(&positions)?;
                self.spread(&ct, &positions, source, len)?
            };
        }
        Ok(ct)
    }

    fn transpose_reduce(
        &mut self,
        reducer: Reducer,
        axis: usize,
        x: &Value,
        y: &Value,
        ct: &Value,
    ) -> Result<Value> {
        let ct = self.broadcast(ct, &x.shape)?;
        match reducer {
            Reducer::Sum => Ok(ct),
            Reducer::Product => self.transpose_product(x, axis, &ct),
            Reducer::Min | Reducer::Max => {
                let (algebra, axes) =
                    (Algebra::new(self), (0..x.rank()).map(|at| at == axis).collect::<Vec<_>>());
                let spread = |g: &mut Builder, value: &Value| g.broadcast(value, &x.shape);
                // Nothing ties with a NaN, and zero over zero passes it on.
                let ties = algebra
                    .term(x)
                    .with(Function::Equal, algebra.term(y).then(spread))
                    .then(|g, ties| g.cast(ties, x.dtype));
                let count = ties.then(|g, ties| g.reduce(Reducer::Sum, ties, &axes));
                algebra.value(algebra.term(&ct) * ties / count.then(spread))
            }
        }
    }

    fn sums_from_end(&mut self, x: &Value, axis: usize) -> Result<Value> {
        let flipped = self.flip(x, axis)?;
        let sums = self.scan(Reducer::Sum, &flipped, axis)?;
        self.flip(&sums, axis)
    }

    /// Of the updates that are written to one place, only the last counts.
    fn transpose_writes(&mut self, indices: &Value, axis: usize, ct: &Value) -> Result<Value> {
        let turns = self.iota(0, 1, indices.shape[axis])?;
        let turns = self.broadcast(&turns, &indices.shape)?;
        let places = self.full(Scalar::Int(0), DType::Int64, &ct.shape[..=axis])?;
        let last_turns = self.scatter(&places, indices, &turns, axis)?;
        let last_turns = self.gather_along(&last_turns, indices, axis)?;
        let wins = self.map(Function::Equal, &[&turns, &last_turns])?;
        let wins = self.reshape(&wins, &[&indices.shape[..], &vec![1; ct.rank() - axis - 1]].concat())?;
        let shares = self.gather_along(ct, indices, axis)?;
        let (wins, zeros) =
            (self.broadcast(&wins, &shares.shape)?, self.full(Scalar::Int(0), ct.dtype, &shares.shape)?);
        self.map(Function::Select, &[&wins, &shares, &zeros])
    }

    /// A partition's order is its kernel's secret, but sorting both sides matches them up.
    fn transpose_sort(
        &mut self,
        sort: &Sort,
        axis: usize,
        x: &Value,
        y: &Value,
        ct: &Value,
    ) -> Result<Value> {
        let order = |g: &mut Self, x: &Value| {
            g.routine(
                Routine::Sort(Sort { indices: true, kth: None }),
                &[x],
                axis,
                DType::Int64,
                &x.shape[axis..],
            )
        };
        let sorted = match sort.kth {
            Some(_) => order(self, y).and_then(|order| self.gather_along(ct, &order, axis))?,
            None => ct.clone(),
        };
        let order = order(self, x)?;
        self.spread(&sorted, &order, axis, x.shape[axis])
    }

    /// The matrix of a Fourier transform is symmetric.
    fn transpose_fourier(&mut self, kind: Fourier, axis: usize, x: &Value, ct: &Value) -> Result<Value> {
        let (len, dtype) = (x.shape[axis], x.dtype.promote(DType::Complex64));
        let transform =
            |g: &mut Self, kind, ct: &Value| g.routine(Routine::Fourier(kind), &[ct], axis, dtype, &[len]);
        match kind {
            Fourier::Forward | Fourier::Inverse => transform(self, kind, ct),
            Fourier::RealForward => {
                let parts = [ct.clone(), self.zeros_with_len(ct, axis, len - ct.shape[axis])?];
                let padded = self.concat(&parts, axis)?;
                let spectrum = transform(self, Fourier::Forward, &padded)?;
                self.map(Function::Real, &[&spectrum])
            }
            // Every frequency but zero and the Nyquist one stands for its mirror image too.
            Fourier::RealInverse => {
                let spectrum = transform(self, Fourier::RealForward, ct)?;
                let once = self.map(Function::Conjugate, &[&spectrum])?;
                let (twice, mirrored) =
                    (self.map(Function::Add, &[&once, &once])?, ct.shape[axis].div_ceil(2));
                let runs: [(_, Slice); 3] =
                    [(&once, (0..1).into()), (&twice, (1..mirrored).into()), (&once, (mirrored..len).into())];
                let parts =
                    runs.into_iter().map(|(x, run)| self.slice(x, axis, run)).collect::<Result<Vec<_>>>()?;
                self.concat(&parts, axis)
            }
        }
    }
}
