// One level of a tree that sums each run of updates to the same row. The first of every `reach` entries of a
// run adds up the partial sums among them, which lie `apart` entries from each other.

fn run(group: u32, thread: u32) {
    let i = group * THREADS + thread;
    if i >= p.size {
        return;
    }
    let entry = i / p.inner;
    let row = row_of(entry);
    let first = start_of_run(entry, row);
    if (entry - first) % p.reach != 0u {
        return;
    }
    let place = row * p.inner + i % p.inner;
    var total = decode(get_sum(i));
    if p.apart == 1u && entry == first {
        total = combine(decode(get_out(place)), total);
    }
    for (var on = p.apart; on < min(p.reach, p.entries - entry) && row_of(entry + on) == row; on += p.apart) {
        total = combine(total, decode(get_sum(i + on * p.inner)));
    }
    put_sum(i, encode(total));
    if p.reach == p.entries {
        put_out(place, encode(total));
    }
}

fn start_of_run(entry: u32, row: u32) -> u32 {
    var low = select(0u, entry, entry == 0u || row_of(entry - 1u) != row);
    var high = entry;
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
