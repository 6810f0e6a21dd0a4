//! For each primitive: which parts of its inputs one region of it needs, and the kernel to run.

use arrayd_graph::{
    Axis, BLOCK_WORDS, Grouping, Node, Primitive, Ranks, Region, Span, Value, View, nth_set_bit,
};
use arrayd_tensor::Layout;
use smallvec::{SmallVec, smallvec};

use crate::buffers::Buffers;
use crate::cost::MOST_SORTED;
use crate::plan::{Bits, Instruction, Kernel, Operand, Slot};

pub(super) type Reads<'g> = SmallVec<[(&'g Value, View); 2]>;

/// What a primitive's kernel cannot leave out of the region that it writes.
enum Granularity {
    /// It can write any region.
    Any,
    /// It cannot skip positions along this axis.
    Gapless(usize),
    /// It starts at position 0 of this axis, and skips none.
    Prefix(usize),
    /// It writes all of this axis.
    Line(usize),
    /// It writes all of this axis and of those after it.
    WholeFrom(usize),
    /// It cannot skip groups along this axis, and writes all the words of each.
    Groups(usize),
}

fn granularity(node: &Node, buffers: &Buffers<'_>) -> Granularity {
    match *node.primitive() {
        Primitive::Omit { .. } => Granularity::WholeFrom(0),
        Primitive::Routine { batch, .. } => Granularity::WholeFrom(batch),
        Primitive::Scatter { axis, .. } => Granularity::Line(axis),
        Primitive::Scan { axis, .. } if buffers.sequential(node).is_some() => Granularity::Gapless(axis),
        Primitive::Scan { axis, .. } => Granularity::Prefix(axis),
        Primitive::Merge { axis, .. } | Primitive::Reduce { axis, .. } | Primitive::Compress { axis, .. } => {
            Granularity::Gapless(axis)
        }
        Primitive::Group(Grouping { axis, .. }) => Granularity::Groups(axis),
        Primitive::Moving(moving) => Granularity::Gapless(moving.axis),
        Primitive::Pack | Primitive::Nonzero { .. } => Granularity::Gapless(0),
        Primitive::Source(_)
        | Primitive::Read { .. }
        | Primitive::Variable
        | Primitive::Iota { .. }
        | Primitive::Window(_)
        | Primitive::View(_)
        | Primitive::Map(_)
        | Primitive::Concat { .. }
        | Primitive::Update(_)
        | Primitive::Band { .. }
        | Primitive::Gather { .. }
        | Primitive::Search { .. }
        | Primitive::MatMul => Granularity::Any,
    }
}

/// The least region around `region` that the node's kernel can write.
pub(super) fn widen(node: &Node, region: Region, buffers: &Buffers<'_>) -> Region {
    match granularity(node, buffers) {
        Granularity::Any => region,
        Granularity::Gapless(axis) => region.with(axis, region.0[axis].filled()),
        Granularity::Prefix(axis) => region.with(axis, (0..region.0[axis].last() + 1).into()),
        Granularity::Line(axis) => region.with(axis, (0..node.shape()[axis]).into()),
        Granularity::WholeFrom(axis) => whole_after(&region, axis, node),
        Granularity::Groups(axis) => {
            whole_after(&region.with(axis, region.0[axis].filled()), node.rank() - 1, node)
        }
    }
}

/// `region` along the first `batch` axes, and all of `node` along its others.
fn whole_after(region: &Region, batch: usize, node: &Node) -> Region {
    Region(
        region.0[..batch]
            .iter()
            .copied()
            .chain(node.shape()[batch..].iter().map(|&len| (0..len).into()))
            .collect(),
    )
}

/// The axis, if any, along which the node's kernel can start anywhere but cannot skip positions.
fn gapless_axis(node: &Node, buffers: &Buffers<'_>) -> Option<usize> {
    if let Granularity::Gapless(axis) | Granularity::Groups(axis) = granularity(node, buffers) {
        Some(axis)
    } else {
        None
    }
}

/// The kernel that writes a [`widen`]ed `region` of `node`, and the views that it reads.
pub(super) fn push_down<'g>(node: &'g Value, region: &Region, buffers: &Buffers<'_>) -> (Kernel, Reads<'g>) {
    let read = |input: usize, region: &Region| (&node.inputs()[input], View::of(region));
    let line = |span: Span| Region(smallvec![span]);
    match node.primitive() {
        Primitive::Source(_) | Primitive::Variable => unreachable!("sources are read, not computed"),
        Primitive::Read { .. } => (Kernel::Read, smallvec![]),
        Primitive::View(view) => rows(&node.inputs()[0], View::of(region).through(view), buffers),
        &Primitive::Iota { start, step } => (Kernel::Iota { start, step }, smallvec![]),
        &Primitive::Window(window) => (Kernel::Window(window), smallvec![]),
        &Primitive::Merge { axis, count } => merge(&node.inputs()[0], region, axis, count),
        &Primitive::Map(function) => {
            let arity = node.inputs().len();
            let args = (0..arity).map(Slot::Operand).collect();
            let instruction = Instruction { function, dtype: node.inputs()[arity - 1].dtype(), args };
            (Kernel::Fused(vec![instruction]), (0..arity).map(|input| read(input, region)).collect())
        }
        &Primitive::Reduce { reducer, axis, block, order } => {
            let blocks = region.with(axis, blocks(region.0[axis], block, node.inputs()[0].shape()[axis]));
            (Kernel::Reduce { reducer, axis, block, order }, smallvec![read(0, &blocks)])
        }
        Primitive::Concat { axis, ends } => concat(node, region, *axis, ends),
        Primitive::Update(written) => update(node, region, written),
        &Primitive::Band { lower, upper } => (Kernel::Band { lower, upper }, smallvec![read(0, region)]),
        &Primitive::Gather { axis } if buffers.sequential(node).is_some() => {
            (Kernel::WindowedGather { axis }, smallvec![read(1, &line(region.0[axis]))])
        }
        &Primitive::Gather { axis } => {
            let len = node.inputs()[0].shape()[axis];
            let reads =
                smallvec![read(0, &region.with(axis, (0..len).into())), read(1, &line(region.0[axis]))];
            (Kernel::Gather { axis, len, first: 0 }, reads)
        }
        &Primitive::Scatter { axis, add } => {
            let updates = region.with(axis, (0..node.inputs()[2].shape()[axis]).into());
            let indices = whole_after(region, axis, &node.inputs()[1]);
            (Kernel::Scatter { axis, add }, smallvec![read(0, region), read(1, &indices), read(2, &updates)])
        }
        &Primitive::Scan { axis, .. } if buffers.sequential(node).is_some() => {
            (Kernel::CarriedScan { axis }, smallvec![read(0, region)])
        }
        &Primitive::Scan { reducer, axis } => (Kernel::Scan { reducer, axis }, smallvec![read(0, region)]),
        Primitive::Group(grouping) => group(node, region, grouping),
        &Primitive::Moving(moving) => {
            let ends = region.0[moving.axis];
            let rows = (ends.start + 1).saturating_sub(moving.window)..ends.last() + 1;
            (Kernel::Moving(moving), smallvec![read(0, &region.with(moving.axis, rows.into()))])
        }
        &Primitive::Search { right } => (
            Kernel::Search { right },
            smallvec![read(0, &Region::whole(node.inputs()[0].shape())), read(1, region)],
        ),
        Primitive::MatMul => {
            let last = node.rank() - 1;
            let inner = Span::from(0..node.inputs()[0].shape()[last]);
            (
                Kernel::MatMul,
                smallvec![read(0, &region.with(last, inner)), read(1, &region.with(last - 1, inner))],
            )
        }
        Primitive::Routine { routine, batch } => {
            let reads = (0..node.inputs().len())
                .map(|input| read(input, &whole_after(region, *batch, &node.inputs()[input])));
            (Kernel::Routine { routine: routine.clone(), batch: *batch }, reads.collect())
        }
        Primitive::Pack => {
            (Kernel::Pack, smallvec![read(0, &line(blocks(region.0[0], 64, node.inputs()[0].size())))])
        }
        &Primitive::Omit { len } => {
            (Kernel::Omit { len }, smallvec![read(0, &Region::whole(node.inputs()[0].shape()))])
        }
        Primitive::Compress { axis, ranks } => {
            let len = node.inputs()[0].shape()[*axis];
            let (bits, last) = locate(&node.inputs()[1], ranks, region.0[*axis], len, buffers);
            let data = region.with(*axis, Span::between(bits.first, last, 1));
            let words = line(Span::between(bits.first / 64, last / 64, 1));
            (Kernel::Compress { axis: *axis, bits }, smallvec![read(0, &data), read(1, &words)])
        }
        Primitive::Nonzero { shape, ranks } => {
            let (bits, last) = locate(&node.inputs()[0], ranks, region.0[0], shape.iter().product(), buffers);
            let words = line(Span::between(bits.first / 64, last / 64, 1));
            (Kernel::Nonzero { shape: shape.clone(), axes: region.0[1], bits }, smallvec![read(0, &words)])
        }
    }
}

/// The rows that hold the members of the groups in `region`, and their labels.
fn group<'g>(node: &'g Value, region: &Region, grouping: &Grouping) -> (Kernel, Reads<'g>) {
    let (x, axis) = (&node.inputs()[0], grouping.axis);
    let runs = grouping.runs(x, region.0[axis]);
    let cells = Region(region.0[..x.rank()].into());
    let mut reads: Reads<'g> =
        runs.iter().map(|run| (x, View::of(&cells.with(axis, run.clone().into())))).collect();
    if let Some((first, last)) = runs.first().zip(runs.last()) {
        reads.push((&node.inputs()[1], View::of(&Region(smallvec![(first.start..last.end).into()]))));
    }
    (Kernel::Group { axis, runs }, reads)
}

/// The positions, below `len`, that the blocks numbered by `span` hold.
fn blocks(span: Span, block: usize, len: usize) -> Span {
    (span.start * block..len.min((span.last() + 1) * block)).into()
}

/// The axis of `view` whose few rows, read one by one, are far less work than the region of `input` that holds them
/// all. `x.reshape(4, -1)[:, :10]` is an example: it needs 40 elements, which lie all over `x`.
fn scattered_rows(input: &Node, view: &View, buffers: &Buffers<'_>) -> Option<usize> {
    const FEW_ROWS: usize = 512;
    /// The elements that are as much work as planning one more row.
    const ROW_COST: usize = 2048;
    let moving = || view.axes.iter().enumerate().filter(|(_, axis)| axis.step != 0);
    let is_split = |source| moving().filter(|(_, axis)| axis.source == source).count() > 1;
    let candidates = moving()
        .filter(|(_, axis)| is_split(axis.source) || gapless_axis(input, buffers) == Some(axis.source));
    let (at, axis) = candidates.max_by_key(|(_, axis)| axis.step.unsigned_abs())?;
    let size = |view: &View| widen(input, view.footprint(), buffers).size();
    let mut row = view.clone();
    row.axes[at] = Axis::repeat(1);
    (axis.len <= FEW_ROWS && size(view) / 2 / axis.len > size(&row).saturating_add(ROW_COST)).then_some(at)
}

/// Whether `view` is worth a stage of its own, being a small part of what `input` must compute for it.
pub(super) fn is_sparse(input: &Node, view: &View, buffers: &Buffers<'_>) -> bool {
    let size: usize = view.axes.iter().filter(|axis| axis.step != 0).map(|axis| axis.len).product();
    let footprint = view.footprint();
    let widened = widen(input, footprint.clone(), buffers);
    let is_widened = gapless_axis(input, buffers).is_some() || widened != footprint;
    (is_widened && widened.size() / 16 > size.max(4096)) || scattered_rows(input, view, buffers).is_some()
}

/// Copies a view of `input`, by its [`scattered_rows`] if it has them.
fn rows<'g>(input: &'g Value, view: View, buffers: &Buffers<'_>) -> (Kernel, Reads<'g>) {
    let mut output = Layout::dense(&view.shape());
    let Some(at) = scattered_rows(input, &view, buffers) else {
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
fn merge<'g>(input: &'g Value, region: &Region, axis: usize, count: usize) -> (Kernel, Reads<'g>) {
    let (span, output) = (region.0[axis], Layout::dense(&region.shape()));
    let (mut targets, mut reads) = (Vec::new(), Reads::new());
    let mut done = 0;
    while done < span.len {
        let run = Region::run(&input.shape()[axis..axis + count], span.start + done, span.len - done);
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

fn concat<'g>(node: &'g Value, region: &Region, axis: usize, ends: &[usize]) -> (Kernel, Reads<'g>) {
    let (span, output) = (region.0[axis], Layout::dense(&region.shape()));
    let (mut targets, mut reads) = (Vec::new(), Reads::new());
    let mut done = 0;
    while done < span.len {
        let part = ends.partition_point(|&end| end <= span.at(done));
        let (input, upto) = (&node.inputs()[part], span.count_below(ends[part]));
        let mut piece = region.part(axis, done..upto);
        piece.0[axis].start -= ends[part] - input.shape()[axis];
        let offset = done * output.strides[axis] as usize;
        targets.push(Layout { shape: piece.shape(), strides: output.strides.clone(), offset });
        reads.push((input, View::of(&piece)));
        done = upto;
    }
    (Kernel::Assemble(targets), reads)
}

/// The old elements, and then the new ones over them. Where the new ones are most of the region, only the boxes
/// around them are read of the old.
fn update<'g>(node: &'g Value, region: &Region, written: &Region) -> (Kernel, Reads<'g>) {
    let (old, new) = (&node.inputs()[0], &node.inputs()[1]);
    let overlap = region.intersection(written);
    let is_most = |overlap: &&Region| {
        let has_no_gaps = overlap.0.iter().zip(&region.0).all(|(a, b)| a.len == 1 || a.step == b.step);
        has_no_gaps && overlap.size() > region.size() / 2
    };
    let kept =
        overlap.as_ref().filter(is_most).map_or_else(|| vec![region.clone()], |inner| around(inner, region));
    let kept = kept.iter().map(|part| (part, (old, View::of(part))));
    let replaced = overlap.iter().map(|part| (part, (new, View::of(&part.indices_in(written)))));
    let (targets, reads) =
        kept.chain(replaced).map(|(part, read)| (View::of(part).within(region), read)).unzip();
    (Kernel::Assemble(targets), reads)
}

/// The boxes that make up `outer` together with `inner`: at most one before it and one after it along each axis.
fn around(inner: &Region, outer: &Region) -> Vec<Region> {
    let (mut boxes, mut rest) = (Vec::new(), outer.clone());
    for (axis, indices) in inner.indices_in(outer).0.iter().enumerate() {
        let sides = [0..indices.start, indices.last() + 1..outer.0[axis].len];
        boxes.extend(sides.into_iter().filter(|side| !side.is_empty()).map(|side| rest.part(axis, side)));
        rest.0[axis] = inner.0[axis];
    }
    boxes
}

/// The positions that a gather's `indices` name along an axis of `len`, if those are in the host's memory and can be gone
/// through in a moment. One index that is repeated is given once.
pub(crate) fn positions<'a>(
    indices: &'a Operand,
    len: usize,
    buffers: &'a Buffers<'_>,
) -> Option<impl ExactSizeIterator<Item = usize> + Clone + 'a> {
    let (all, layout) =
        (bytemuck::cast_slice::<u8, i64>(indices.place.buffer(buffers)?.resident()?), &indices.layout);
    let count =
        Some(if layout.strides[0] == 0 { 1 } else { layout.size() }).filter(|&count| count <= MOST_SORTED)?;
    Some((0..count).map(move |at| {
        let index = all[layout.offset.wrapping_add_signed(at as isize * layout.strides[0])];
        (if index < 0 { index + len as i64 } else { index }).clamp(0, len as i64 - 1) as usize
    }))
}

/// The range of `positions` in a `table`, unless they spread over more than half of its `len`. Then the whole axis
/// is the better request, since the next tile will want it too. That does not hold for a table in storage.
pub(super) fn narrow_extent(
    positions: impl Iterator<Item = usize>,
    table: &Node,
    len: usize,
) -> Option<Span> {
    let (mut first, mut last) = (usize::MAX, 0);
    for position in positions {
        (first, last) = (first.min(position), last.max(position));
        if last - first > len / 2 && !table.reads_chunks() {
            return None;
        }
    }
    Some(Span::between(first, last, 1))
}

/// Finds the set bits numbered by `wanted` in a mask of `len` bits, and a position that none of them is after. The
/// answer is exact if the words are in the host's memory, and is rounded out to whole blocks otherwise.
fn locate(words: &Node, ranks: &Ranks, wanted: Span, len: usize, buffers: &Buffers<'_>) -> (Bits, usize) {
    const BLOCK: usize = 64 * BLOCK_WORDS;
    let (first_block, skip) = ranks.locate(wanted.start);
    let (last_block, before_last) = ranks.locate(wanted.last());
    let Some(words) = buffers.whole(words).and_then(|id| buffers.contents(id)?.resident()) else {
        return (Bits { first: first_block * BLOCK, skip }, len.min((last_block + 1) * BLOCK) - 1);
    };
    let words = bytemuck::cast_slice::<u8, u64>(words);
    let position = |block: usize, n| block * BLOCK + nth_set_bit(&words[block * BLOCK_WORDS..], n);
    let first = position(first_block, skip);
    let skip = (words[first / 64] & ((1 << (first % 64)) - 1)).count_ones() as usize;
    (Bits { first, skip }, position(last_block, before_last))
}
