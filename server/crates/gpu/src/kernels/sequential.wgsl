// A sequential reduction or scan: each thread walks down one block of one line, four loads at a time.
// Adjacent threads take adjacent lines, so their loads coalesce.

fn run(group: u32, thread: u32) {
    let block = group * THREADS + thread;
    if block >= p.blocks {
        return;
    }
    let first = block / p.inner % p.per_line * p.block;
    let start = (block / p.inner / p.per_line * p.len + first) * p.inner + block % p.inner;
    let end = min(min(p.block, p.len - first), p.done + p.steps);
    // A block continues from its own total in the previous dispatch, or else from the total of the block
    // before it.
    var begun = p.done > 0u || (p.chained != 0u && first > 0u);
    var total = decode(carried(select(block - p.inner, block, p.done > 0u)));
    for (var row = p.done; row < end; row += 4u) {
        let q = source(start + row * p.inner, p.inner);
        for (var lane = 0u; lane < 4u; lane++) {
            if row + lane < end {
                total = select(decode(q[lane]), combine(total, decode(q[lane])), begun);
                begun = true;
                put_running(start + (row + lane) * p.inner, encode(total));
            }
        }
    }
    put_total(block, encode(total));
}
