// A team of threads scans each block of neighbours, eight elements to a thread at a time.

fn run(group: u32, thread: u32) {
    let lane = thread % p.team;
    let block = (group * THREADS + thread) / p.team;
    let first = block % p.per_line * p.block;
    let start = block / p.per_line * p.len + first;
    let count = select(0u, min(p.block, p.len - first), block < p.blocks);
    var before = select(neutral(), decode(carried(block - 1u)), first > 0u);
    for (var done = 0u; done < p.block; done += 8u * p.team) {
        // Elements past the block's end come last, so they affect no total that is written.
        let i = done + 8u * lane;
        let low = scan_quad(source(start + i, 1u));
        let high = scan_quad(source(start + i + 4u, 1u));
        scan_team(thread, p.team, combine(low[3], high[3]));
        let earlier = combine(before, select(neutral(), running[thread - 1u], lane > 0u));
        if i < count {
            put_some(start + i, after(earlier, low), count - i);
        }
        if i + 4u < count {
            put_some(start + i + 4u, after(combine(earlier, low[3]), high), count - i - 4u);
        }
        before = combine(before, running[thread - lane + p.team - 1u]);
    }
}

fn scan_quad(q: Quad) -> array<Value, 4> {
    let two = combine(decode(q[0]), decode(q[1]));
    let three = combine(two, decode(q[2]));
    return array<Value, 4>(decode(q[0]), two, three, combine(three, decode(q[3])));
}

fn after(a: Value, q: array<Value, 4>) -> Quad {
    return Quad(encode(combine(a, q[0])), encode(combine(a, q[1])), encode(combine(a, q[2])), encode(combine(a, q[3])));
}
