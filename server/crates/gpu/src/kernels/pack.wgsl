// A workgroup reads its flags a quad to a thread, then each thread joins eight quads into a word.

// A gap after every eight entries avoids bank conflicts in workgroup memory.
var<workgroup> nibbles: array<u32, 9u * THREADS>;

fn run(group: u32, thread: u32) {
    for (var turn = 0u; turn < 8u; turn++) {
        let quad = turn * THREADS + thread;
        let i = (group * 8u * THREADS + quad) * 4u;
        let q = source(i, 1u);
        let real = min(p.size - min(i, p.size), 4u);
        nibbles[quad + quad / 8u] = (q[0] | (q[1] << 1u) | (q[2] << 2u) | (q[3] << 3u)) & ((1u << real) - 1u);
    }
    workgroupBarrier();
    var word = 0u;
    for (var turn = 0u; turn < 8u; turn++) {
        word |= nibbles[9u * thread + turn] << (4u * turn);
    }
    if group * THREADS + thread < p.words {
        put_out(group * THREADS + thread, word);
    }
}
