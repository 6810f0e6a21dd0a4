// Calls `each` for every position, and finds the row that a turn of a scatter goes to.

fn run(group: u32, thread: u32) {
    if group * THREADS + thread < p.size {
        each(group * THREADS + thread);
    }
}

fn row_of(turn: u32) -> u32 {
    let index = indices(turn);
    return turn / p.per_table * p.len + index.x + select(0u, p.len, i32(index.y) < 0);
}
