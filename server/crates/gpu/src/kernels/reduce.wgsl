// A team, which is some or all of a workgroup's threads, reduces each block of adjacent elements. Each thread
// combines its share, and then the team combines those as a tree.

var<workgroup> partial: array<Value, THREADS>;

fn run(group: u32, thread: u32) {
    let lane = thread % p.team;
    let block = (group * THREADS + thread) / p.team;
    var total = neutral();
    if block < p.blocks {
        let first = block % p.per_line * p.block;
        let start = block / p.per_line * p.len + first;
        let count = min(p.block, p.len - first);
        for (var i = 4u * lane; i < count; i += 4u * p.team) {
            let q = source(start + i, 1u);
            let second = select(neutral(), decode(q[1]), i + 1u < count);
            let third = select(neutral(), decode(q[2]), i + 2u < count);
            let fourth = select(neutral(), decode(q[3]), i + 3u < count);
            total = combine(total, combine(combine(decode(q[0]), second), combine(third, fourth)));
        }
    }
    partial[thread] = total;
    for (var apart = p.team / 2u; apart > 0u; apart /= 2u) {
        workgroupBarrier();
        if lane < apart {
            total = combine(total, partial[thread + apart]);
            partial[thread] = total;
        }
    }
    if lane == 0u && block < p.blocks {
        put_out(block, encode(total));
    }
}
