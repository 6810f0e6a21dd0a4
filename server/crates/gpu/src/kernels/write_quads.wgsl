// Each thread writes four neighbours at once.

fn run(group: u32, thread: u32) {
    let i = (group * THREADS + thread) * 4u;
    if i < p.size {
        put_quad(out_place(i), source(i, 1u));
    }
}
