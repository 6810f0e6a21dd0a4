//! Sorts and searches. Both compare elements by their bits, so they serve every dtype on any adapter.
//!
//! The sort is a stable merge sort: each workgroup orders a tile, and passes then merge pairs of
//! runs, cut along their merge path into tiles again.

use arrayd_tensor::{DType, Kind, Result};

use crate::device::{Array, Batch, Strided};
use crate::shader::{Shader, THREADS, Term, raw};

/// A shader with `Raw`, `before(a, b)` in NumPy's order, and `greatest()`.
fn ordering(dtype: DType) -> Shader {
    let (mut shader, part) = (Shader::default(), dtype.real());
    let sign = 1u32 << (8 * part.size().min(4) - 1);
    let infinity: u32 = match part {
        DType::Float16 => 0x7c00,
        DType::BFloat16 => 0x7f80,
        DType::Float32 => 0x7f80_0000,
        _ => 0x7ff0_0000,
    };
    let rank = match dtype.kind() {
        Kind::Bool | Kind::Unsigned => "a".to_owned(),
        Kind::Signed | Kind::Timedelta | Kind::Datetime => format!("vec2(a.x, a.y ^ {sign}u)"),
        Kind::Float | Kind::Complex => format!("float_rank(a, {sign}u, {infinity}u)"),
    };
    let before = match (dtype.size(), part.size()) {
        (16, _) => "ranks_complex(ranked(a.xy), ranked(a.zw), ranked(b.xy), ranked(b.zw))",
        (8, 4) => "ranks_complex(ranked_word(a.x), ranked_word(a.y), ranked_word(b.x), ranked_word(b.y))",
        (8, _) => "ranks_below(ranked(a), ranked(b))",
        _ => "ranked_word(a).y < ranked_word(b).y",
    };
    // All ones are the greatest unsigned integer, and a NaN. Signed integers leave the sign clear.
    let top = if dtype.kind() == Kind::Signed { sign - 1 } else { sign | (sign - 1) };
    let greatest = ["0xffffffffu, "; 3][..dtype.size().div_ceil(4) - 1].concat();
    shader.add(format_args!(
        "alias Raw = {};\n{}\
         fn ranked(a: vec2<u32>) -> vec2<u32> {{ return {rank}; }}\n\
         fn before(a: Raw, b: Raw) -> bool {{ return {before}; }}\n\
         fn greatest() -> Raw {{ return Raw({greatest}{top}u); }}",
        raw(dtype.size()),
        include_str!("ranks.wgsl"),
    ));
    shader
}

/// The sorted runs after a pass. `keys` are the elements, widened to at least a word. `tags` are their
/// original indices, for an argsort.
struct Runs {
    keys: Strided,
    tags: Option<Strided>,
}

impl Batch {
    /// For each of `values`, how many of `sorted` come before it, or if `right` not after it.
    pub fn search(&mut self, sorted: &Term, values: &Term, right: bool) -> Result<Array> {
        let (mut shader, out) = (ordering(values.dtype), self.alloc(8 * values.size)?);
        shader.set(&[("size", values.size), ("len", sorted.size), ("right", right.into())]);
        shader.singles("sorted", sorted);
        shader.singles("source", values);
        shader.writer("out", &out.dense(DType::Int64, &[values.size]));
        self.dispatch(shader, include_str!("search.wgsl"), values.size.div_ceil(THREADS))?;
        Ok(out)
    }

    /// Sorts each line of `len` adjacent elements. With `indices`, gives the `int64` indices that sort it.
    pub fn sort(&mut self, x: &Term, len: usize, indices: bool) -> Result<Array> {
        // The elements for each thread. An odd number avoids bank conflicts in workgroup memory.
        let items = match x.dtype.size() {
            16 => 3,
            8 => 5,
            _ => 7,
        };
        let (tile, lines) = (items * THREADS, x.size / len);
        let span = (items * len.div_ceil(items).next_power_of_two()).min(tile);
        let (per_line, mut run) = (len.div_ceil(span), span);
        let common = |run: usize| {
            let mut shader = ordering(x.dtype);
            shader.set(&[("len", len), ("lines", lines), ("per_line", per_line), ("span", run)]);
            shader.add(format_args!("const ITEMS = {items}u;\nconst TAGGED = {indices};"));
            shader
        };

        let mut shader = common(run);
        shader.singles("source", x);
        let mut runs = self.emit(&mut shader, x, indices, run >= len)?;
        let body = concat!(include_str!("merge.wgsl"), include_str!("sort_tiles.wgsl"));
        self.dispatch(shader, body, (lines * per_line).div_ceil(tile / span))?;
        while run < len {
            let (tiles, keys) = (lines * per_line, Term::from(runs.keys));
            let (mut shader, splits) = (common(run), self.alloc(4 * tiles)?.dense(DType::UInt32, &[tiles]));
            shader.singles("source", &keys);
            shader.writer("split", &splits);
            let body = concat!(include_str!("pairs.wgsl"), include_str!("sort_splits.wgsl"));
            self.dispatch(shader, body, tiles.div_ceil(THREADS))?;

            let mut shader = common(run);
            shader.singles("source", &keys);
            shader.singles("source_tag", &runs.tags.map_or(Term::filled(0, DType::UInt32, 1), Term::from));
            shader.singles("split", &splits.into());
            run *= 2;
            runs = self.emit(&mut shader, x, indices, run >= len)?;
            let body = concat!(
                include_str!("merge.wgsl"),
                include_str!("pairs.wgsl"),
                include_str!("sort_pass.wgsl")
            );
            self.dispatch(shader, body, tiles)?;
            if x.size >= 1 << 22 {
                self.submit()?;
            }
        }
        Ok(runs.keys.array)
    }

    /// Defines `emit(place, key, tag)` for a pass. The `last` one writes the result, as the keys.
    fn emit(&mut self, shader: &mut Shader, x: &Term, indices: bool, last: bool) -> Result<Runs> {
        let mut array =
            |dtype: DType| self.alloc(x.size * dtype.size()).map(|array| array.dense(dtype, &[x.size]));
        let (keys, key) = match (last, indices) {
            (true, true) => (array(DType::Int64)?, "vec2(tag, 0u)"),
            (false, _) if x.dtype.size() < 4 => (array(DType::UInt32)?, "key"),
            _ => (array(x.dtype)?, "key"),
        };
        let tags = (indices && !last).then(|| array(DType::UInt32)).transpose()?;
        shader.writer("key", &keys);
        let put_tag = tags.as_ref().map_or("", |tags| {
            shader.writer("tag", tags);
            "put_tag(place, tag);"
        });
        shader.add(format_args!(
            "fn emit(place: u32, key: Raw, tag: u32) {{ put_key(place, {key}); {put_tag} }}"
        ));
        Ok(Runs { keys, tags })
    }
}
