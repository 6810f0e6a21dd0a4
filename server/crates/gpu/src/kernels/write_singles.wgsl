// Each thread writes four elements, a workgroup's width apart, so that neighbours write together.

fn run(group: u32, thread: u32) {
    let first = group * THREADS * 4u + thread;
    let elements = source(first, THREADS);
    for (var lane = 0u; lane < 4u; lane++) {
        let i = first + lane * THREADS;
        if i < p.size {
            put_out(out_place(i), elements[lane]);
        }
    }
}
