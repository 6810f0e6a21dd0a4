// Each thread clears the bit at one index. The first also clears those past the mask's end.

fn run(group: u32, thread: u32) {
    let i = group * THREADS + thread;
    if i < p.size {
        let index = indices(i);
        let position = index.x + select(0u, p.len, i32(index.y) < 0);
        update(position / 32u, ~(1u << (position % 32u)));
    }
    if i == 0u && p.len % 64u != 0u {
        update(p.len / 32u, (1u << (p.len % 32u)) - 1u);
        if p.len % 64u < 32u {
            update(p.len / 32u + 1u, 0u);
        }
    }
}
