// A workgroup merges one tile of a pair of runs, from the parts of them that its splits mark.

fn run(group: u32, thread: u32) {
    let pair = pair_of(group);
    let rest = pair.left + pair.right - pair.skip;
    let count = min(rest, TILE);
    let taken = split(group);
    let middle = select(split(group + 1u), pair.left, rest <= TILE) - taken;
    for (var item = 0u; item < ITEMS; item++) {
        let slot = item * THREADS + thread;
        let place = pair.start + slot + select(taken, pair.left + pair.skip - taken - middle, slot >= middle);
        keys[slot] = source(place);
        if TAGGED {
            tags[slot] = source_tag(place);
        }
    }
    merge(thread, 0u, middle, count, min(thread * ITEMS, count));
    workgroupBarrier();
    for (var slot = thread; slot < count; slot += THREADS) {
        emit(pair.start + pair.skip + slot, keys[slot], tags[slot]);
    }
}
