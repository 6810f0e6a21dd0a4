//! Runs carried scans and windowed gathers, which go through their input a block at a time.

use arrayd_graph::{Primitive, Region, Span, Value};
use arrayd_kernels::{Stores, copy};
use arrayd_schedule::cost::TABLE_RATIO;
use arrayd_schedule::{Buffers, Limits, Output};
use arrayd_tensor::{Layout, Result, Tensor, bail};

use super::Runner;

impl Runner<'_> {
    /// Computes a region of a scan from the totals before it, and leaves its last totals for the next region.
    pub(super) fn carried_scan(
        self,
        Output { node, region, .. }: &Output,
        axis: usize,
        block: usize,
        limits: Limits,
        buffers: &Buffers<'_>,
        out: &mut [u8],
    ) -> Result<()> {
        let start = region.0[axis].start;
        let rows = (block / (out.len() / region.0[axis].len)).max(1);
        let carried = self.env.carries.lock().before(node, region, axis)?;
        let mut next = carried.as_ref().map_or(0, |(position, _)| position + 1);
        let mut totals = carried.map(|(_, totals)| totals);
        while next < start {
            let before = region.with(axis, (next..start.min(next + rows)).into());
            let limits = Limits { chunks_are_read: false, ..limits };
            totals = Some(self.scan_block(node, &before, totals, limits, buffers)?.1);
            next = before.0[axis].last() + 1;
        }
        let (scanned, _) = self.scan_block(node, region, totals, limits, buffers)?;
        self.copy(&scanned, out);
        Ok(())
    }

    /// The scan of `region`, given the `totals` just before it unless it is the first, and its own last totals.
    ///
    /// The totals are put before the input as one more row, so the additions are those of the whole scan.
    fn scan_block(
        self,
        node: &Value,
        region: &Region,
        totals: Option<Tensor>,
        limits: Limits,
        buffers: &Buffers<'_>,
    ) -> Result<(Tensor, Tensor)> {
        let &Primitive::Scan { reducer, axis } = node.primitive() else {
            bail!(Internal, "only a scan has totals")
        };
        let mut input = node.derive_source(self.fetched_part(&node.inputs()[0], region, limits, buffers)?);
        let (len, lead) = (region.0[axis].len, usize::from(totals.is_some()));
        let mut shape = region.shape();
        shape[axis] += lead;
        if let Some(totals) = totals {
            let joined = Primitive::Concat { axis, ends: vec![1, 1 + len] };
            input = node.derive(joined, &[&node.derive_source(totals), &input], shape.clone());
        }
        let scan = node.derive(Primitive::Scan { reducer, axis }, &[&input], shape);
        // The step has set memory aside for this block, which must not be cut again.
        let all = Region::whole(scan.shape());
        let scanned =
            self.on_host().part(&scan, &all, Limits { memory: usize::MAX / 4, ..limits }, buffers)?;
        let rows = |range| {
            Tensor::strided(
                node.dtype(),
                all.part(axis, range).over(scanned.layout()),
                scanned.buffer().clone(),
            )
        };

        let last = rows(lead + len - 1..lead + len)?;
        let bytes = last.size() * node.dtype().size();
        self.env.carries.lock().make_room(node, bytes, buffers.sequential(node).unwrap_or(0));
        let mut copied = self.env.memory.alloc(bytes)?;
        self.copy(&last, &mut copied);
        let last = Tensor::dense(node.dtype(), last.shape(), copied.freeze())?;
        self.env.carries.lock().insert(node, region.part(axis, len - 1..len), last.clone());
        Ok((rows(lead..lead + len)?, last))
    }

    fn copy(self, x: &Tensor, out: &mut [u8]) {
        let level = self.env.pool.level();
        copy::strided(
            level,
            Stores::CACHED,
            x.dtype().size(),
            x.buffer(),
            x.layout(),
            out,
            &Layout::dense(x.shape()),
        );
    }

    /// Computes a region of a gather by going through its table in order, at most `window` positions at a time, and
    /// copying each row to all the places that name it. Stretches that no index names are skipped.
    pub(super) fn windowed_gather(
        self,
        Output { node, region, .. }: &Output,
        axis: usize,
        window: usize,
        limits: Limits,
        buffers: &Buffers<'_>,
        out: &mut [u8],
    ) -> Result<()> {
        let (table, count) = (&node.inputs()[0], region.0[axis].len);
        let len = table.shape()[axis] as i64;
        // Each index's position in the table and its place in the output, in the table's order.
        let mut sorted = self.env.memory.alloc(count * size_of::<[usize; 2]>())?;
        let sorted = bytemuck::cast_slice_mut::<u8, [usize; 2]>(&mut sorted);
        let indices =
            self.fetched_part(&node.inputs()[1], &Region([region.0[axis]][..].into()), limits, buffers)?;
        for (place, &index) in bytemuck::cast_slice::<u8, i64>(indices.buffer()).iter().enumerate() {
            sorted[place] = [(if index < 0 { index + len } else { index }).clamp(0, len - 1) as usize, place];
        }
        drop(indices);
        sorted.sort_unstable_by_key(|&[position, _]| position);

        let tables: usize = region.0[..axis].iter().map(|span| span.len).product();
        let row_bytes = out.len() / tables / count;
        let longest_gap = TABLE_RATIO / (region.size() / count) + 1;
        let mut rest = &sorted[..];
        while let Some(&[first, _]) = rest.first() {
            // A window ends at a chunk boundary if it holds one, and no gap within a chunk is skipped.
            let boundaries = table.boundaries(axis);
            let boundary =
                boundaries.map(|known| known.start(first + window)).filter(|&boundary| boundary > first);
            let skips = |before: usize, after: usize| match boundaries {
                Some(known) => known.end(before) < known.start(after),
                None => !table.reads_chunks() && after - before > longest_gap,
            };
            let is_apart = |pair: &[[usize; 2]]| {
                pair[1][0] >= boundary.unwrap_or(first + window) || skips(pair[0][0], pair[1][0])
            };
            let (near, later) =
                rest.split_at(rest.windows(2).position(is_apart).map_or(rest.len(), |at| at + 1));
            let span = Span::between(first, near[near.len() - 1][0], 1);
            let part = self.fetched_part(table, &region.with(axis, span), limits, buffers)?;
            for (rows, out) in
                part.buffer().chunks_exact(span.len * row_bytes).zip(out.chunks_exact_mut(count * row_bytes))
            {
                for &[position, place] in near {
                    out[place * row_bytes..][..row_bytes]
                        .copy_from_slice(&rows[(position - first) * row_bytes..][..row_bytes]);
                }
            }
            rest = later;
        }
        Ok(())
    }
}
