//! Bitmasks: making them, and compacting by them with a parallel scan of their counts.

use arrayd_graph::{Function, Reducer, Span};
use arrayd_schedule::{Bits, Instruction, Slot};
use arrayd_tensor::{DType, Layout, Result, bail};

use super::Lines;
use crate::device::{Array, Batch, Strided};
use crate::shader::{Shader, THREADS, Term, TermKind, raw};

/// The 32-bit words whose set bits one workgroup expands.
const GROUP_WORDS: usize = THREADS / 2;

impl Batch {
    /// The `bool` elements as bits, in whole 64-bit words.
    pub fn pack(&mut self, flags: &Term) -> Result<Array> {
        let words = 2 * flags.size.div_ceil(64);
        let (mut shader, out) = (Shader::default(), self.alloc(4 * words)?);
        shader.set(&[("size", flags.size), ("words", words)]);
        shader.quads("source", flags, true);
        shader.writer("out", &out.dense(DType::UInt32, &[words]));
        self.dispatch(shader, include_str!("pack.wgsl"), words.div_ceil(THREADS))?;
        Ok(out)
    }

    /// `len` bits, all set but those at the `indices`.
    pub fn omit(&mut self, indices: &Term, len: usize) -> Result<Array> {
        let words = len.div_ceil(64);
        let (mut shader, out) = (Shader::default(), self.write(&Term::filled(0xff, DType::UInt64, words))?);
        shader.set(&[("size", indices.size), ("len", len)]);
        shader.singles("indices", indices);
        shader.updater("atomicAnd", &out.dense(DType::UInt64, &[words]));
        self.dispatch(shader, include_str!("omit.wgsl"), indices.size.div_ceil(THREADS))?;
        Ok(out)
    }

    /// The elements of one line at `count` of the set bits.
    pub fn compress(&mut self, x: &Term, words: &Strided, bits: Bits, count: usize) -> Result<Array> {
        let (mut shader, out) = (Shader::default(), self.alloc(count * x.dtype.size())?);
        shader.singles("source", x);
        shader.writer("out", &out.dense(x.dtype, &[count]));
        let start = shader.param(bits.first % 64);
        shader.add(format_args!(
            "fn fetch(position: u32) -> {} {{ return source(position - {start}); }}",
            raw(x.dtype.size())
        ));
        self.expand(shader, words, bits, count).map(|()| out)
    }

    /// The positions of `count` of the set bits, from `bits.first`, as `uint32`.
    pub fn chosen(&mut self, words: &Strided, bits: Bits, count: usize) -> Result<Strided> {
        let (mut shader, out) = (Shader::default(), self.alloc(4 * count)?.dense(DType::UInt32, &[count]));
        shader.writer("out", &out);
        let start = shader.param(bits.first % 64);
        shader.add(format_args!("fn fetch(position: u32) -> u32 {{ return position - {start}; }}"));
        self.expand(shader, words, bits, count).map(|()| out)
    }

    /// For `count` of the set bits, their indices along `axes` in a tensor of `shape`.
    pub fn nonzero(
        &mut self,
        words: &Strided,
        bits: Bits,
        count: usize,
        shape: &[usize],
        axes: Span,
    ) -> Result<Array> {
        if shape[1..].iter().any(|&len| len >= 1 << 31) {
            bail!(
                UnsupportedOnDevice,
                "on the GPU, only a mask's first axis can have 2**31 elements or more"
            );
        }
        let (mut shader, out) = (Shader::default(), self.alloc(count * axes.len * 8)?);
        // A position counts from the start of the first word. It is added to that start's index axis by axis,
        // with a carry, which avoids 64-bit division.
        let (mut base, mut body) = (bits.first / 64 * 64, "var carry = position; ".to_owned());
        for (axis, &len) in shape.iter().enumerate().skip(1).rev() {
            let (start, n) = (shader.param(base % len), shader.param(len));
            body += &format!("carry += {start}; let i{axis} = vec2(carry % {n}, 0u); carry /= {n}; ");
            base /= len;
        }
        let (low, high) = (shader.param(base), shader.param(base >> 32));
        body += &format!("let i0 = vec2({low} + carry, {high} + u32({low} + carry < carry)); ");
        // Indices are written in pairs where they can be, which fills whole sectors of memory.
        let together = 2 - axes.len % 2;
        let (dtype, units) =
            (if together == 2 { DType::Complex128 } else { DType::Int64 }, axes.len / together);
        shader.writer("unit", &out.dense(dtype, &[count * units]));
        for unit in 0..units {
            let indices: String =
                (0..together).map(|n| format!("i{}, ", axes.at(unit * together + n))).collect();
            body += &format!("put_unit(row * {units}u + {unit}u, {}({indices})); ", raw(dtype.size()));
        }
        shader.add(format_args!(
            "fn fetch(position: u32) -> u32 {{ return position; }}\nfn put_out(row: u32, position: u32) {{ {body} }}"
        ));
        self.expand(shader, words, bits, count).map(|()| out)
    }

    /// Calls the shader's `put_out(n, fetch(position))` for each of `count` set bits.
    fn expand(&mut self, mut shader: Shader, words: &Strided, bits: Bits, count: usize) -> Result<()> {
        let (size, dtype) = (2 * words.layout.size(), DType::UInt32);
        let layout = Layout { offset: 2 * words.layout.offset, ..Layout::dense(&[size]) };
        let halves = Term::from(Strided { array: words.array.clone(), dtype, layout });
        let count_bits =
            Instruction { function: Function::CountBits, dtype, args: [Slot::Operand(0)][..].into() };
        let counts = Term { dtype, size, kind: TermKind::Map(vec![count_bits], vec![halves.clone()]) };
        let (groups, line) = (size.div_ceil(GROUP_WORDS), |len| Lines { outer: 1, len, inner: 1 });
        let counts = self.reduce(Reducer::Sum, &counts, line(size), GROUP_WORDS)?.dense(dtype, &[groups]);
        let ends = self.scan(Reducer::Sum, &counts.into(), line(groups))?.dense(dtype, &[groups]);

        shader.set(&[("words", size), ("skip", bits.skip), ("count", count)]);
        shader.singles("mask_word", &halves);
        shader.singles("group_end", &ends.into());
        self.dispatch(shader, concat!(include_str!("team.wgsl"), include_str!("expand.wgsl")), groups)
    }
}
