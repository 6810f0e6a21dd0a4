// One level of a tree that sums each run of updates to one row. The first of every `reach` turns of a
// run adds up the sums that lie `apart` within them.

fn run(group: u32, thread: u32) {
    let i = group * THREADS + thread;
    if i >= p.size {
        return;
    }
    let turn = i / p.inner;
    let row = row_of(turn);
    let first = start_of_run(turn, row);
    if (turn - first) % p.reach != 0u {
        return;
    }
    let place = row * p.inner + i % p.inner;
    var total = decode(get_sum(i));
    if p.apart == 1u && turn == first {
        total = combine(decode(get_out(place)), total);
    }
    for (var on = p.apart; on < min(p.reach, p.turns - turn) && row_of(turn + on) == row; on += p.apart) {
        total = combine(total, decode(get_sum(i + on * p.inner)));
    }
    put_sum(i, encode(total));
    if p.reach == p.turns {
        put_out(place, encode(total));
    }
}

fn start_of_run(turn: u32, row: u32) -> u32 {
    var low = select(0u, turn, turn == 0u || row_of(turn - 1u) != row);
    var high = turn;
    while low < high {
        let middle = (low + high) / 2u;
        if row_of(middle) < row {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    return low;
}
