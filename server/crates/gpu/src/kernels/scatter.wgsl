// Calls `each` for every position. `row_of` gives the row that one entry of the updates goes to.

fn run(group: u32, thread: u32) {
    if group * THREADS + thread < p.size {
        each(group * THREADS + thread);
    }
}

fn row_of(entry: u32) -> u32 {
    let index = indices(entry);
    return entry / p.per_table * p.len + index.x + select(0u, p.len, i32(index.y) < 0);
}
