// Each thread finds how many elements of the left run come before one tile of the merge.

fn run(group: u32, thread: u32) {
    let tile = group * THREADS + thread;
    if tile >= p.lines * p.per_line {
        return;
    }
    let pair = pair_of(tile);
    var low = pair.skip - min(pair.skip, pair.right);
    var high = min(pair.skip, pair.left);
    while low < high {
        let taken = (low + high) / 2u;
        if before(source(pair.start + pair.left + pair.skip - 1u - taken), source(pair.start + taken)) {
            high = taken;
        } else {
            low = taken + 1u;
        }
    }
    put_split(tile, low);
}
