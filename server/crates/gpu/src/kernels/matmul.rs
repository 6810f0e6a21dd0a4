//! Matrix products: in tiles through a workgroup's memory, or as a plain sum where a side is short.

use arrayd_graph::Function;
use arrayd_schedule::{Instruction, Slot};
use arrayd_tensor::{Kind, Layout, Result};

use super::Lines;
use crate::device::{Array, Batch, Strided};
use crate::shader::{Shader, Term, TermKind};
use crate::stages::MOST_ELEMENTS;

/// A product with a side this short would leave most of each tile empty, so it is computed as a plain sum.
const THIN: usize = 8;

/// So is a result of this few elements, whose tiles would leave most of the device idle.
const FEW: usize = 4096;

/// The most terms of a sum that one dispatch takes.
const DEEPEST: usize = 16_384;

impl Batch {
    /// `a @ b`, which have the same leading axes.
    pub fn matmul(&mut self, a: &Strided, b: &Strided) -> Result<Array> {
        let batch = a.layout.shape.len() - 2;
        let (m, k, n) = (a.layout.shape[batch], a.layout.shape[batch + 1], b.layout.shape[batch + 1]);
        let size = a.layout.size() / k * n;
        if (m.min(n).min(k) <= THIN || size <= FEW) && size * k < MOST_ELEMENTS {
            return self.sum_products(a, b);
        }
        let (dtype, out) = (a.dtype, self.alloc(size * a.dtype.size())?);
        // Each thread holds a square of sums in its registers, with this many groups of four on each side.
        let quads = if dtype.size() <= 4 { 2 } else { 1 };
        let groups = size / (m * n) * m.div_ceil(64 * quads) * n.div_ceil(64 * quads);
        // Each dispatch is kept to a fraction of a second.
        let budget: usize = if self.device.limits.software { 1 << 30 } else { 1 << 37 };
        let depth = (budget / size).clamp(64, DEEPEST);
        for done in (0..k).step_by(depth) {
            let mut shader = Shader::default();
            shader.values(dtype);
            shader.set(&[("m", m), ("n", n), ("done", done), ("end", k.min(done + depth))]);
            for (name, x) in [("left", a), ("right", b)] {
                let layout = x.local_layout();
                let (read, corner) = (shader.reader(x), shader.places(&layout.select(0..batch)));
                let [down, across] =
                    [batch, batch + 1].map(|axis| shader.param(layout.strides[axis] as usize));
                shader.add(format_args!(
                    "fn {name}_corner(matrix: u32) -> u32 {{ return {corner}(matrix); }}\n\
                     fn {name}_at(corner: u32, row: u32, column: u32) -> Value {{ \
                     return decode({read}(corner + row * {down} + column * {across})); }}"
                ));
            }
            let multiply_add = match dtype.kind() {
                Kind::Complex => "c + vec2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x)".to_owned(),
                Kind::Float => "fma(a, b, c)".to_owned(),
                _ => format!("add_{dtype}(multiply_{dtype}(a, b), c)"),
            };
            let is_scalar = dtype.size() <= 4 || dtype.kind() == Kind::Float;
            let four = if is_scalar { "vec4<Value>" } else { "array<Value, 4>" };
            shader.add(format_args!(
                "alias Four = {four};\nconst QUADS = {quads}u;\nconst DEPTH = {}u;\n\
                 fn multiply_add(a: Value, b: Value, c: Value) -> Value {{ return {multiply_add}; }}\n\
                 fn combine(a: Value, b: Value) -> Value {{ return add_{dtype}(a, b); }}",
                if dtype.size() == 16 { 8 } else { 16 }
            ));
            shader.writer("out", &out.dense(dtype, &[size]));
            self.dispatch(shader, include_str!("matmul.wgsl"), groups)?;
            if depth < k {
                self.submit()?;
            }
        }
        Ok(out)
    }

    /// The product as a reduction of a term that has every `a[i, k] * b[k, j]`.
    fn sum_products(&mut self, a: &Strided, b: &Strided) -> Result<Array> {
        let batch = a.layout.shape.len() - 2;
        let shape = [&a.layout.shape[..], &b.layout.shape[batch + 1..]].concat();
        // Whichever of `k` and `j` comes last is read by neighbouring threads.
        let k_is_last = b.layout.strides[batch].abs() < b.layout.strides[batch + 1].abs();
        let spread = |x: &Strided, missing: usize| {
            let mut layout = Layout { shape: shape[..].into(), ..x.layout.clone() };
            layout.strides.insert(missing, 0);
            if k_is_last {
                layout.shape.swap(batch + 1, batch + 2);
                layout.strides.swap(batch + 1, batch + 2);
            }
            Strided { layout, ..x.clone() }
        };
        let (left, right) = (spread(a, batch + 2), spread(b, batch));
        let (dtype, size) = (a.dtype, left.layout.size());
        let lines = Lines::along(&left.layout.shape, batch + 1 + usize::from(k_is_last));
        let multiply =
            Instruction { function: Function::Multiply, dtype, args: (0..2).map(Slot::Operand).collect() };
        self.sum(
            &Term { dtype, size, kind: TermKind::Map(vec![multiply], vec![left.into(), right.into()]) },
            lines,
        )
    }
}
