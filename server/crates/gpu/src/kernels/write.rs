//! Writes a term to memory, which is all there is to an element-wise stage.

use arrayd_tensor::Result;

use crate::device::{Array, Batch, Strided};
use crate::shader::{SMALL, Shader, THREADS, Term, TermKind, is_aligned, raw};

/// The side of the squares in which a transpose goes.
const SQUARE: usize = 32;

impl Batch {
    /// The term's elements, in a new array.
    pub fn write(&mut self, x: &Term) -> Result<Array> {
        let array = self.alloc(x.size * x.dtype.size())?;
        if let TermKind::Read(source) = &x.kind
            && let Some(axis) = crossing_axis(source)
        {
            self.transpose(source, axis, &array)?;
        } else {
            // The last quad may run into the array's spare room.
            self.write_quads(x, &array.dense(x.dtype, &[x.size]))?;
        }
        Ok(array)
    }

    /// Writes the term's elements to `target`, and leaves the rest of its array alone.
    pub fn write_into(&mut self, x: &Term, target: &Strided) -> Result<()> {
        if x.size >= SMALL && x.size.is_multiple_of(4) && is_aligned(&target.layout) {
            return self.write_quads(x, target);
        }
        let mut shader = Shader::default();
        shader.quads("source", x, false);
        shader.writer("out", target);
        self.place(shader, x, target, include_str!("write_singles.wgsl"))
    }

    fn write_quads(&mut self, x: &Term, target: &Strided) -> Result<()> {
        let mut shader = Shader::default();
        shader.quads("source", x, true);
        shader.quad_writer(target);
        self.place(shader, x, target, include_str!("write_quads.wgsl"))
    }

    fn place(&mut self, mut shader: Shader, x: &Term, target: &Strided, body: &str) -> Result<()> {
        let place = shader.places(&target.local_layout());
        shader.add(format_args!("fn out_place(i: u32) -> u32 {{ return {place}(i); }}"));
        shader.set(&[("size", x.size)]);
        self.dispatch(shader, body, x.size.div_ceil(4 * THREADS))
    }

    /// Copies `x` to C order. Its elements are contiguous along `axis` of its coalesced layout.
    fn transpose(&mut self, x: &Strided, axis: usize, array: &Array) -> Result<()> {
        let mut shader = Shader::default();
        let mut from = x.local_layout().coalesced();
        let (out, last) = (array.dense(x.dtype, &from.shape), from.shape.len() - 1);
        let (rows, columns, mut to) = (from.shape[axis], from.shape[last], out.layout.clone());
        shader.set(&[
            ("rows", rows),
            ("columns", columns),
            ("row_stride", from.strides[axis] as usize),
            ("column_stride", from.strides[last] as usize),
            ("out_stride", to.strides[axis] as usize),
        ]);
        (from.shape[axis], from.shape[last]) = (1, 1);
        to.shape = from.shape.clone();
        let (read, source, target) = (shader.reader(x), shader.places(&from), shader.places(&to));
        shader.writer("out", &out);
        shader.add(format_args!(
            "alias Raw = {};\nconst SQUARE = {SQUARE}u;\n\
             fn source(place: u32) -> Raw {{ return {read}(place); }}\n\
             fn corners(matrix: u32) -> vec2<u32> {{ return vec2({source}(matrix), {target}(matrix)); }}",
            raw(x.dtype.size())
        ));
        self.dispatch(
            shader,
            include_str!("transpose.wgsl"),
            from.size() * rows.div_ceil(SQUARE) * columns.div_ceil(SQUARE),
        )
    }
}

/// The axis of the coalesced layout along which `x` is contiguous, if reading `x` in C order would use only a
/// small part of each cache line.
fn crossing_axis(x: &Strided) -> Option<usize> {
    let layout = x.layout.coalesced();
    let (len, stride) = layout.axes().next_back()?;
    let crosses = x.layout.size() >= SMALL
        && x.dtype.size() >= 4
        && len >= SQUARE / 2
        && stride.unsigned_abs() >= SQUARE / 2;
    layout.axes().position(|(len, stride)| crosses && len >= SQUARE / 2 && stride.abs() == 1)
}
