//! Reductions and scans. Both cut lines into blocks. A block of adjacent elements is shared by a *team*,
//! which is some or all of a workgroup's threads. Any other block is walked sequentially by one thread.

use arrayd_graph::{Function, Reducer};
use arrayd_tensor::{DType, Kind, Result, Scalar};

use super::Lines;
use crate::device::{Array, Batch};
use crate::shader::{Shader, THREADS, Term, function_name};

/// The usual block that one thread takes.
const THREAD_BLOCK: usize = 128;

/// The usual block that a team shares.
const TEAM_BLOCK: usize = 16_384;

/// The most elements that a thread takes in one dispatch.
const MOST_STEPS: usize = 256;

/// A block of up to this many adjacent elements is reduced sequentially, as in NumPy.
const FEW: usize = 7;

/// This many workgroups fill a large card.
const MANY_GROUPS: usize = 1024;

/// The function by which a reducer combines two elements.
pub(crate) fn combiner(reducer: Reducer) -> Function {
    match reducer {
        Reducer::Sum => Function::Add,
        Reducer::Product => Function::Multiply,
        Reducer::Min => Function::Minimum,
        Reducer::Max => Function::Maximum,
    }
}

/// A product of floats must be sequential. In any other order, one part could overflow where another holds a
/// zero, and give NaN.
fn must_be_sequential(reducer: Reducer, dtype: DType) -> bool {
    reducer == Reducer::Product && dtype.kind() >= Kind::Float
}

/// A shader with `combine` and `neutral`, and the shape of the blocks.
fn blocks(reducer: Reducer, dtype: DType, lines: Lines, block: usize) -> Result<Shader> {
    let (least, greatest) = dtype.integer_range().unwrap_or((0, 1));
    let (exact, float) = match reducer {
        Reducer::Sum => (0, -0.0),
        Reducer::Product => (1, 1.0),
        Reducer::Min => (greatest, f64::INFINITY),
        Reducer::Max => (least, f64::NEG_INFINITY),
    };
    let mut bytes = [0; 16];
    match dtype.kind() {
        Kind::Complex => Scalar::Complex(float, float),
        Kind::Float => Scalar::Float(float),
        _ => Scalar::Int(exact),
    }
    .write(dtype, &mut bytes)?;

    let mut shader = Shader::default();
    shader.values(dtype);
    let (combine, neutral) =
        (function_name(combiner(reducer), dtype), shader.raw_param(&bytes[..dtype.size()]));
    shader.add(format_args!(
        "fn combine(a: Value, b: Value) -> Value {{ return {combine}(a, b); }}\n\
         fn neutral() -> Value {{ return decode({neutral}); }}"
    ));
    let (block, per_line) = (block.min(lines.len), lines.len.div_ceil(block));
    shader.set(&[
        ("len", lines.len),
        ("block", block),
        ("per_line", per_line),
        ("blocks", lines.count() * per_line),
    ]);
    Ok(shader)
}

/// Defines `carried(i)`, a total that a block starts from.
fn carry(shader: &mut Shader, totals: Option<&Array>, dtype: DType) {
    let count = totals.map_or(1, |totals| totals.len() / dtype.size());
    shader.singles(
        "carried",
        &totals.map_or(Term::filled(0, dtype, 1), |totals| totals.dense(dtype, &[count]).into()),
    );
}

impl Batch {
    /// The total of each `block` of each line.
    pub fn reduce(&mut self, reducer: Reducer, x: &Term, lines: Lines, block: usize) -> Result<Array> {
        if lines.inner > 1 || lines.len.min(block) <= FEW || must_be_sequential(reducer, x.dtype) {
            return self.sequentially(reducer, x, lines, block, None, None);
        }
        let count = lines.outer * lines.len.div_ceil(block);
        let (mut shader, out) =
            (blocks(reducer, x.dtype, lines, block)?, self.alloc(count * x.dtype.size())?);
        let team = block.min(lines.len).div_ceil(16).next_power_of_two().min(THREADS);
        shader.set(&[("team", team)]);
        shader.quads("source", x, lines.outer == 1 || lines.len.is_multiple_of(4));
        shader.writer("out", &out.dense(x.dtype, &[count]));
        self.dispatch(shader, include_str!("reduce.wgsl"), (count * team).div_ceil(THREADS))?;
        Ok(out)
    }

    /// The sum of each whole line.
    pub(super) fn sum(&mut self, x: &Term, lines: Lines) -> Result<Array> {
        let block = if lines.inner == 1 { TEAM_BLOCK } else { THREAD_BLOCK };
        let (sums, len) = (self.reduce(Reducer::Sum, x, lines, block)?, lines.len.div_ceil(block));
        if len == 1 {
            return Ok(sums);
        }
        self.sum(&sums.dense(x.dtype, &[lines.count() * len]).into(), Lines { len, ..lines })
    }

    /// The running totals of each line. A line of several blocks is reduced first, and the scan of
    /// those totals gives each block its start.
    pub fn scan(&mut self, reducer: Reducer, x: &Term, lines: Lines) -> Result<Array> {
        let (dtype, sequentially) = (x.dtype, must_be_sequential(reducer, x.dtype));
        let by_teams = lines.inner == 1 && lines.len > THREAD_BLOCK && !sequentially;
        let block = match (by_teams, lines.count()) {
            _ if sequentially => lines.len,
            (true, MANY_GROUPS..) => 4 * TEAM_BLOCK,
            (true, _) => TEAM_BLOCK / 4,
            (false, count) if count >= MANY_GROUPS * THREADS => MOST_STEPS,
            (false, _) => THREAD_BLOCK,
        };
        let len = lines.len.div_ceil(block);
        let carries = if len > 1 {
            let totals = self.reduce(reducer, x, lines, block)?.dense(dtype, &[lines.count() * len]);
            Some(self.scan(reducer, &totals.into(), Lines { len, ..lines })?)
        } else {
            None
        };
        let out = self.alloc(x.size * dtype.size())?;
        if !by_teams {
            self.sequentially(reducer, x, lines, block, carries, Some(&out))?;
            return Ok(out);
        }
        let mut shader = blocks(reducer, dtype, lines, block)?;
        let team = lines.len.div_ceil(8).next_power_of_two().min(THREADS);
        let (aligned, target) =
            (lines.outer == 1 || lines.len.is_multiple_of(4), out.dense(dtype, &[x.size]));
        shader.set(&[("team", team)]);
        shader.quads("source", x, aligned);
        carry(&mut shader, carries.as_ref(), dtype);
        let put = if aligned {
            shader.quad_writer(&target);
            "put_quad(i, q);"
        } else {
            shader.writer("out", &target);
            "for (var l = 0u; l < 4u; l++) { if l < count { put_out(i + l, q[l]); } }"
        };
        shader.add(format_args!("fn put_some(i: u32, q: Quad, count: u32) {{ {put} }}"));
        let body = concat!(include_str!("team.wgsl"), include_str!("scan.wgsl"));
        self.dispatch(shader, body, (lines.outer * len * team).div_ceil(THREADS))?;
        Ok(out)
    }

    /// Reduces each block sequentially on one thread, and returns the blocks' totals. With `carries`, a block
    /// starts from the total of those before it. With `running`, it also writes its running totals there.
    fn sequentially(
        &mut self,
        reducer: Reducer,
        x: &Term,
        lines: Lines,
        block: usize,
        mut carries: Option<Array>,
        running: Option<&Array>,
    ) -> Result<Array> {
        let (dtype, count) = (x.dtype, lines.count() * lines.len.div_ceil(block));
        for done in (0..block.min(lines.len)).step_by(MOST_STEPS) {
            let (mut shader, totals) =
                (blocks(reducer, dtype, lines, block)?, self.alloc(count * dtype.size())?);
            let chained = usize::from(carries.is_some());
            shader.set(&[
                ("inner", lines.inner),
                ("done", done),
                ("steps", MOST_STEPS),
                ("chained", chained),
            ]);
            shader.quads("source", x, false);
            carry(&mut shader, carries.as_ref(), dtype);
            shader.writer("total", &totals.dense(dtype, &[count]));
            match running {
                Some(out) => shader.writer("running", &out.dense(dtype, &[x.size])),
                None => shader.add("fn put_running(place: u32, element: Raw) {}"),
            }
            self.dispatch(shader, include_str!("sequential.wgsl"), count.div_ceil(THREADS))?;
            carries = Some(totals);
        }
        Ok(carries.expect("a line is not empty"))
    }
}
