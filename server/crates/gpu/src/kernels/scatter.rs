//! Writes or adds rows at listed indices. The result never depends on which thread comes first.

use arrayd_tensor::{DType, Result};

use super::Lines;
use crate::device::{Array, Batch, Strided};
use crate::shader::{Gather, Shader, THREADS, Term};
use crate::stages::Input;

/// The updates of one row are added this many at a time.
const FAN_IN: usize = 1024;

impl Batch {
    /// `x` with the rows of `updates` written, or else added, along its `lines` at the `indices`.
    pub fn scatter(
        &mut self,
        x: &Term,
        lines: Lines,
        indices: Input,
        updates: Input,
        add: bool,
    ) -> Result<Array> {
        let (dtype, turns, size) = (x.dtype, indices.term.size, updates.term.size);
        let out = self.write(x)?.dense(dtype, &[x.size]);
        // Defines `row_of(turn)`: the row of `x`, counted through all its tables, for a row of the updates.
        let rows = |size: usize| {
            let mut shader = Shader::default();
            shader.set(&[
                ("size", size),
                ("len", lines.len),
                ("inner", lines.inner),
                ("per_table", turns / lines.outer),
            ]);
            shader.singles("indices", &indices.term);
            shader.add(include_str!("scatter.wgsl"));
            shader
        };
        let mut shader = rows(size);
        if !add {
            // Each row learns its last turn, and only that one writes.
            let (mut bids, count) = (rows(turns), lines.outer * lines.len);
            let winners = self.write(&Term::filled(0, DType::UInt32, count))?.dense(DType::UInt32, &[count]);
            bids.updater("atomicMax", &winners);
            self.dispatch(
                bids,
                "fn each(turn: u32) { update(row_of(turn), turn); }",
                turns.div_ceil(THREADS),
            )?;
            shader.singles("winner", &winners.into());
            shader.writer("out", &out);
            shader.add("fn apply(turn: u32, row: u32, place: u32, i: u32) { if winner(row) == turn { put_out(place, source(i)); } }");
        } else if dtype.is_integer() && dtype.size() >= 4 {
            shader.updater("atomicAdd", &out);
            let add = match dtype.size() {
                4 => "update(place, a);",
                _ => {
                    "let old = update(2u * place, a.x); let high = a.y + u32(old + a.x < old); \
                      if high != 0u { update(2u * place + 1u, high); }"
                }
            };
            shader.add(format_args!(
                "fn apply(turn: u32, row: u32, place: u32, i: u32) {{ let a = source(i); {add} }}"
            ));
        } else {
            let (mut listing, list) = (rows(turns), self.alloc(4 * turns)?.dense(DType::UInt32, &[turns]));
            listing.writer("out", &list);
            self.dispatch(
                listing,
                "fn each(turn: u32) { put_out(turn, row_of(turn)); }",
                turns.div_ceil(THREADS),
            )?;
            let updates = self.write(&updates.term)?.dense(dtype, &[turns, lines.inner]);
            self.add_sorted(&out, list, updates)?;
            return Ok(out.array);
        }
        shader.singles("source", &updates.term);
        let body = "fn each(i: u32) { let turn = i / p.inner; let row = row_of(turn); \
                    apply(turn, row, row * p.inner + i % p.inner, i); }";
        self.dispatch(shader, body, size.div_ceil(THREADS))?;
        Ok(out.array)
    }

    /// Adds without atomics: a stable sort brings the updates of each row together, in their order.
    fn add_sorted(&mut self, out: &Strided, rows: Strided, updates: Strided) -> Result<()> {
        let (turns, inner, size) = (rows.layout.size(), updates.layout.shape[1], updates.layout.size());
        let order = self.sort(&rows.clone().into(), turns, true)?.dense(DType::Int64, &[turns]);
        let mut sorted = |table: Strided| -> Result<Strided> {
            let term = Term::from(Gather { table, axis: 0, indices: order.clone(), len: 0, first: 0 });
            Ok(self.write(&term)?.dense(term.dtype, &[term.size]))
        };
        let (rows, sums) = (Term::from(sorted(rows)?), sorted(updates)?);
        for apart in std::iter::successors(Some(1), |apart| Some(apart * FAN_IN).filter(|&next| next < turns))
        {
            let mut shader = Shader::default();
            let reach = (apart * FAN_IN).min(turns);
            shader.set(&[
                ("size", size),
                ("turns", turns),
                ("inner", inner),
                ("apart", apart),
                ("reach", reach),
            ]);
            shader.values(out.dtype);
            shader.add(format_args!(
                "fn combine(a: Value, b: Value) -> Value {{ return add_{}(a, b); }}",
                out.dtype
            ));
            shader.singles("row_of", &rows);
            shader.writer("sum", &sums);
            shader.writer("out", out);
            self.dispatch(shader, include_str!("segments.wgsl"), size.div_ceil(THREADS))?;
        }
        Ok(())
    }
}
