// Finds the pair of runs, each of up to `span` elements, that a tile of a pass's result is merged from.

struct Pair {
    // The place of the first run, and the lengths of the two.
    start: u32,
    left: u32,
    right: u32,
    // The elements of their merge that come before the tile.
    skip: u32,
}

fn pair_of(tile: u32) -> Pair {
    let column = tile % p.per_line * ITEMS * THREADS;
    let first = column / p.span / 2u * 2u * p.span;
    let left = min(p.span, p.len - first);
    return Pair(tile / p.per_line * p.len + first, left, min(p.span, p.len - first - left), column - first);
}
