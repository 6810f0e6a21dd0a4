//! Writes or adds rows at listed indices. The result never depends on which thread comes first.

use arrayd_tensor::{DType, Result};

use super::Lines;
use crate::device::{Array, Batch, Strided};
use crate::shader::{Gather, Shader, THREADS, Term};
use crate::stages::Input;

/// The fan-in of the tree that adds the updates of one row.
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
        let (dtype, entries, size) = (x.dtype, indices.term.size, updates.term.size);
        let out = self.write(x)?.dense(dtype, &[x.size]);
        // Starts a shader with `row_of(entry)`: the row of `x`, counted through all its outer axes, that one
        // entry of the updates goes to.
        let rows = |size: usize| {
            let mut shader = Shader::default();
            shader.set(&[
                ("size", size),
                ("len", lines.len),
                ("inner", lines.inner),
                ("per_table", entries / lines.outer),
            ]);
            shader.singles("indices", &indices.term);
            shader.add(include_str!("scatter.wgsl"));
            shader
        };
        let mut shader = rows(size);
        if !add {
            // The last update of a row wins. One pass finds that entry for each row, and only that one
            // writes.
            let (mut finding_last, count) = (rows(entries), lines.outer * lines.len);
            let winners = self.write(&Term::filled(0, DType::UInt32, count))?.dense(DType::UInt32, &[count]);
            finding_last.updater("atomicMax", &winners);
            self.dispatch(
                finding_last,
                "fn each(entry: u32) { update(row_of(entry), entry); }",
                entries.div_ceil(THREADS),
            )?;
            shader.singles("winner", &winners.into());
            shader.writer("out", &out);
            shader.add("fn apply(entry: u32, row: u32, place: u32, i: u32) { if winner(row) == entry { put_out(place, source(i)); } }");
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
                "fn apply(entry: u32, row: u32, place: u32, i: u32) {{ let a = source(i); {add} }}"
            ));
        } else {
            let (mut listing, list) =
                (rows(entries), self.alloc(4 * entries)?.dense(DType::UInt32, &[entries]));
            listing.writer("out", &list);
            self.dispatch(
                listing,
                "fn each(entry: u32) { put_out(entry, row_of(entry)); }",
                entries.div_ceil(THREADS),
            )?;
            let updates = self.write(&updates.term)?.dense(dtype, &[entries, lines.inner]);
            self.add_sorted(&out, list, updates)?;
            return Ok(out.array);
        }
        shader.singles("source", &updates.term);
        let body = "fn each(i: u32) { let entry = i / p.inner; let row = row_of(entry); \
                    apply(entry, row, row * p.inner + i % p.inner, i); }";
        self.dispatch(shader, body, size.div_ceil(THREADS))?;
        Ok(out.array)
    }

    /// Adds without atomics: a stable sort brings the updates of each row together, in their order.
    fn add_sorted(&mut self, out: &Strided, rows: Strided, updates: Strided) -> Result<()> {
        let (entries, inner, size) = (rows.layout.size(), updates.layout.shape[1], updates.layout.size());
        let order = self.sort(&rows.clone().into(), entries, true)?.dense(DType::Int64, &[entries]);
        let mut sorted = |table: Strided| -> Result<Strided> {
            let term = Term::from(Gather { table, axis: 0, indices: order.clone(), len: 0, first: 0 });
            Ok(self.write(&term)?.dense(term.dtype, &[term.size]))
        };
        let (rows, sums) = (Term::from(sorted(rows)?), sorted(updates)?);
        for apart in
            std::iter::successors(Some(1), |apart| Some(apart * FAN_IN).filter(|&next| next < entries))
        {
            let mut shader = Shader::default();
            let reach = (apart * FAN_IN).min(entries);
            shader.set(&[
                ("size", size),
                ("entries", entries),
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
