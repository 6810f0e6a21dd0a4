//! For each primitive: which parts of its inputs one region of it needs, and the kernel to run.

use arrayd_tensor::Layout;
use smallvec::{SmallVec, smallvec};

use super::{Bits, Instruction, Kernel, Operand, Place, Slot};
use crate::mask::{BLOCK_WORDS, Ranks, nth_set_bit};
use crate::primitive::Primitive;
use crate::view::{Axis, View};
use crate::{Node, Region, Span};

type Reads<'g> = SmallVec<[(&'g Node, View); 2]>;

/// The least region around `region` that the node's kernel can write.
pub(super) fn widen(node: &Node, region: Region) -> Region {
    match node.primitive {
        Primitive::Omit { .. } => Region::whole(&node.shape),
        Primitive::Scatter { axis, .. } => region.with(axis, (0..node.shape[axis]).into()),
        // Doubling lets the regions of a stream share their beginnings, in linear time overall.
        Primitive::Scan { axis, .. } => region
            .with(axis, (0..node.shape[axis].min((region.0[axis].last() + 1).next_power_of_two())).into()),
        Primitive::Routine { batch, .. } => whole_after(&region, batch, node),
        _ => match gapless_axis(node) {
            Some(axis) => region.with(axis, region.0[axis].filled()),
            None => region,
        },
    }
}

/// `region` along the first `batch` axes, and all of `node` along its others.
fn whole_after(region: &Region, batch: usize, node: &Node) -> Region {
    Region(
        region.0[..batch]
            .iter()
            .copied()
            .chain(node.shape[batch..].iter().map(|&len| (0..len).into()))
            .collect(),
    )
}

/// The axis, if any, along which the node's kernel cannot skip positions.
fn gapless_axis(node: &Node) -> Option<usize> {
    match node.primitive {
        Primitive::Merge { axis, .. } | Primitive::Reduce { axis, .. } | Primitive::Compress { axis, .. } => {
            Some(axis)
        }
        Primitive::Pack | Primitive::Nonzero { .. } => Some(0),
        _ => None,
    }
}

/// The kernel that writes a [`widen`]ed `region` of `node`, and the views that it reads.
pub(super) fn push_down<'g>(node: &'g Node, region: &Region) -> (Kernel, Reads<'g>) {
    let read = |input: usize, region: &Region| (&*node.inputs[input], View::of(region));
    let line = |span: Span| Region(smallvec![span]);
    match &node.primitive {
        Primitive::Source(_) | Primitive::Variable => unreachable!("sources are read, not computed"),
        Primitive::Read { .. } => (Kernel::Read, smallvec![]),
        Primitive::View(view) => rows(&node.inputs[0], View::of(region).through(view)),
        &Primitive::Iota { start, step } => {
            let span = region.0[0];
            let start = start.wrapping_add(step.wrapping_mul(span.start as i64));
            (Kernel::Iota { start, step: step.wrapping_mul(span.step as i64) }, smallvec![])
        }
        &Primitive::Window(window) => (Kernel::Window(window), smallvec![]),
        &Primitive::Merge { axis, count } => merge(&node.inputs[0], region, axis, count),
        &Primitive::Map(function) => {
            let arity = node.inputs.len();
            let args = (0..arity).map(Slot::Operand).collect();
            let instruction = Instruction { function, dtype: node.inputs[arity - 1].dtype, args };
            (Kernel::Fused(vec![instruction]), (0..arity).map(|input| read(input, region)).collect())
        }
        &Primitive::Reduce { reducer, axis, block, order } => {
            let blocks = region.with(axis, blocks(region.0[axis], block, node.inputs[0].shape[axis]));
            (Kernel::Reduce { reducer, axis, block, order }, smallvec![read(0, &blocks)])
        }
        Primitive::Concat { axis, ends } => concat(node, region, *axis, ends),
        &Primitive::Band { lower, upper } => {
            let (rows, columns) = (region.0[node.rank() - 2], region.0[node.rank() - 1]);
            (Kernel::Band { rows, columns, lower, upper }, smallvec![read(0, region)])
        }
        &Primitive::Gather { axis } => {
            let len = node.inputs[0].shape[axis];
            let reads =
                smallvec![read(0, &region.with(axis, (0..len).into())), read(1, &line(region.0[axis]))];
            (Kernel::Gather { axis, len, first: 0 }, reads)
        }
        &Primitive::Scatter { axis, add } => {
            let updates = region.with(axis, (0..node.inputs[2].shape[axis]).into());
            let indices = whole_after(region, axis, &node.inputs[1]);
            (Kernel::Scatter { axis, add }, smallvec![read(0, region), read(1, &indices), read(2, &updates)])
        }
        &Primitive::Scan { reducer, axis } => (Kernel::Scan { reducer, axis }, smallvec![read(0, region)]),
        &Primitive::Search { right } => (
            Kernel::Search { right },
            smallvec![read(0, &Region::whole(&node.inputs[0].shape)), read(1, region)],
        ),
        Primitive::MatMul => {
            let last = node.rank() - 1;
            let inner = Span::from(0..node.inputs[0].shape[last]);
            (
                Kernel::MatMul,
                smallvec![read(0, &region.with(last, inner)), read(1, &region.with(last - 1, inner))],
            )
        }
        Primitive::Routine { routine, batch } => {
            let reads = (0..node.inputs.len())
                .map(|input| read(input, &whole_after(region, *batch, &node.inputs[input])));
            (Kernel::Routine { routine: routine.clone(), batch: *batch }, reads.collect())
        }
        Primitive::Pack => {
            (Kernel::Pack, smallvec![read(0, &line(blocks(region.0[0], 64, node.inputs[0].size())))])
        }
        &Primitive::Omit { len } => {
            (Kernel::Omit { len }, smallvec![read(0, &Region::whole(&node.inputs[0].shape))])
        }
        Primitive::Compress { axis, ranks } => {
            let len = node.inputs[0].shape[*axis];
            let (bits, last) = locate(&node.inputs[1], ranks, region.0[*axis], len);
            let data = region.with(*axis, Span::between(bits.first, last, 1));
            let words = line(Span::between(bits.first / 64, last / 64, 1));
            (Kernel::Compress { axis: *axis, bits }, smallvec![read(0, &data), read(1, &words)])
        }
        Primitive::Nonzero { shape, ranks } => {
            let (bits, last) = locate(&node.inputs[0], ranks, region.0[0], shape.iter().product());
            let words = line(Span::between(bits.first / 64, last / 64, 1));
            (Kernel::Nonzero { shape: shape.clone(), axes: region.0[1], bits }, smallvec![read(0, &words)])
        }
    }
}

/// The positions, below `len`, that the blocks numbered by `span` hold.
fn blocks(span: Span, block: usize, len: usize) -> Span {
    (span.start * block..len.min((span.last() + 1) * block)).into()
}

/// The axis of `view` whose few rows, read one by one, are far less work than all that lies
/// between them in `input`. That happens where an axis was split, or cannot be stepped through.
fn scattered_rows(input: &Node, view: &View) -> Option<usize> {
    const FEW_ROWS: usize = 512;
    /// The elements that are as much work as planning one more row.
    const ROW_COST: usize = 2048;
    let moving = || view.axes.iter().enumerate().filter(|(_, axis)| axis.step != 0);
    let is_split = |source| moving().filter(|(_, axis)| axis.source == source).count() > 1;
    let candidates =
        moving().filter(|(_, axis)| is_split(axis.source) || gapless_axis(input) == Some(axis.source));
    let (at, axis) = candidates.max_by_key(|(_, axis)| axis.step.unsigned_abs())?;
    let size = |view: &View| widen(input, view.footprint()).size();
    let mut row = view.clone();
    row.axes[at] = Axis::repeat(1);
    (axis.len <= FEW_ROWS && size(view) / 2 / axis.len > size(&row).saturating_add(ROW_COST)).then_some(at)
}

/// Whether `view` is worth a stage of its own, being a small part of what `input` must compute for it.
pub(super) fn is_sparse(input: &Node, view: &View) -> bool {
    let size: usize = view.axes.iter().filter(|axis| axis.step != 0).map(|axis| axis.len).product();
    let footprint = view.footprint();
    let widened = widen(input, footprint.clone());
    let is_widened = gapless_axis(input).is_some() || widened != footprint;
    (is_widened && widened.size() / 16 > size.max(4096)) || scattered_rows(input, view).is_some()
}

/// Copies a view of `input`, by its [`scattered_rows`] if it has them.
fn rows(input: &Node, view: View) -> (Kernel, Reads<'_>) {
    let mut output = Layout::dense(&view.shape());
    let Some(at) = scattered_rows(input, &view) else {
        return (Kernel::Assemble(vec![output]), smallvec![(input, view)]);
    };
    let Axis { len, source, step } = view.axes[at];
    output.shape[at] = 1;
    let row = |index: usize| {
        let mut row = view.clone();
        row.start[source] = row.start[source].wrapping_add_signed(index as isize * step);
        row.axes[at] = Axis::repeat(1);
        (Layout { offset: index * output.strides[at] as usize, ..output.clone() }, (input, row))
    };
    let (targets, reads) = (0..len).map(row).unzip();
    (Kernel::Assemble(targets), reads)
}

/// A range of a merged axis is a few boxes of the axes beneath: partial rows around whole ones.
fn merge<'g>(input: &'g Node, region: &Region, axis: usize, count: usize) -> (Kernel, Reads<'g>) {
    let (span, output) = (region.0[axis], Layout::dense(&region.shape()));
    let (mut targets, mut reads) = (Vec::new(), Reads::new());
    let mut done = 0;
    while done < span.len {
        let run = Region::run(&input.shape[axis..axis + count], span.start + done, span.len - done);
        let mut piece = region.clone();
        piece.0.remove(axis);
        piece.0.insert_from_slice(axis, &run.0);
        let mut strides = output.strides.clone();
        let unit = strides.remove(axis);
        strides.insert_many(axis, Layout::dense(&run.shape()).strides.iter().map(|stride| stride * unit));
        targets.push(Layout { shape: piece.shape(), strides, offset: done * unit as usize });
        reads.push((input, View::of(&piece)));
        done += run.size();
    }
    (Kernel::Assemble(targets), reads)
}

fn concat<'g>(node: &'g Node, region: &Region, axis: usize, ends: &[usize]) -> (Kernel, Reads<'g>) {
    let (span, output) = (region.0[axis], Layout::dense(&region.shape()));
    let (mut targets, mut reads) = (Vec::new(), Reads::new());
    let mut done = 0;
    while done < span.len {
        let part = ends.partition_point(|&end| end <= span.at(done));
        let (input, upto) = (&*node.inputs[part], span.count_below(ends[part]));
        let mut piece = region.part(axis, done..upto);
        piece.0[axis].start -= ends[part] - input.shape[axis];
        let offset = done * output.strides[axis] as usize;
        targets.push(Layout { shape: piece.shape(), strides: output.strides.clone(), offset });
        reads.push((input, View::of(&piece)));
        done = upto;
    }
    (Kernel::Assemble(targets), reads)
}

/// The extent of indices that are in memory, unless they spread over much of the axis. Then the
/// whole axis is the better request, since the next region's indices will want it too. That does not
/// hold for a `table` in storage.
pub(super) fn narrow_extent(indices: &Operand<'_>, table: &Node, len: usize) -> Option<Span> {
    let Operand { place, layout, .. } = indices;
    let Place::Memory(buffer, _) = place else { return None };
    let indices = bytemuck::cast_slice::<u8, i64>(buffer.resident()?);
    let (mut first, mut last) = (usize::MAX, 0);
    for i in 0..layout.size() {
        let index = indices[layout.offset.wrapping_add_signed(i as isize * layout.strides[0])];
        let position = (if index < 0 { index + len as i64 } else { index }).clamp(0, len as i64 - 1) as usize;
        (first, last) = (first.min(position), last.max(position));
        if last - first > len / 2 && !table.reads_chunks() {
            return None;
        }
    }
    Some(Span::between(first, last, 1))
}

/// Finds the set bits numbered by `wanted` in a mask of `len` bits, and a position that none of
/// them is after. The answer is exact if the words are at hand, and whole blocks otherwise.
fn locate(words: &Node, ranks: &Ranks, wanted: Span, len: usize) -> (Bits, usize) {
    const BLOCK: usize = 64 * BLOCK_WORDS;
    let ((first_block, skip), (last_block, before_last)) =
        (ranks.locate(wanted.start), ranks.locate(wanted.last()));
    let Some(words) = words.resident().and_then(|words| words.buffer().resident()) else {
        return (Bits { first: first_block * BLOCK, skip }, len.min((last_block + 1) * BLOCK) - 1);
    };
    let words = bytemuck::cast_slice::<u8, u64>(words);
    let position = |block: usize, n| block * BLOCK + nth_set_bit(&words[block * BLOCK_WORDS..], n);
    let first = position(first_block, skip);
    let skip = (words[first / 64] & ((1 << (first % 64)) - 1)).count_ones() as usize;
    (Bits { first, skip }, position(last_block, before_last))
}
