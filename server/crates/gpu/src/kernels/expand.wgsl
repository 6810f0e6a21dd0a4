// A workgroup lists the set bits of its words, sixteen bits to a thread. Then its threads share that
// list, so that neighbours write together however the bits are spread.

alias Value = u32;

fn combine(a: u32, b: u32) -> u32 { return a + b; }

var<workgroup> listed: array<u32, 16u * THREADS>;

fn run(group: u32, thread: u32) {
    let word = (group * THREADS + thread) / 2u;
    var bits = select(0u, (mask_word(word) >> (thread % 2u * 16u)) & 0xffffu, word < p.words);
    let end = group_end(group);
    scan_team(thread, THREADS, countOneBits(bits));
    for (var slot = running[thread] - countOneBits(bits); bits != 0u; slot++) {
        listed[slot] = (group * THREADS + thread) * 16u + firstTrailingBit(bits);
        bits &= bits - 1u;
    }
    workgroupBarrier();
    let total = running[THREADS - 1u];
    // The first `p.skip` set bits get indices that wrap around to beyond `p.count`, so they are not written.
    let first = end - total - p.skip;
    let last = total - 1u;
    for (var slot = thread; slot < total; slot += 4u * THREADS) {
        let items = array(
            fetch(listed[slot]),
            fetch(listed[min(slot + THREADS, last)]),
            fetch(listed[min(slot + 2u * THREADS, last)]),
            fetch(listed[min(slot + 3u * THREADS, last)]),
        );
        for (var lane = 0u; lane < 4u; lane++) {
            let n = slot + lane * THREADS;
            if n < total && first + n < p.count {
                put_out(first + n, items[lane]);
            }
        }
    }
}
