// Each thread finds the place of one value by bisection.

fn run(group: u32, thread: u32) {
    let i = group * THREADS + thread;
    if i >= p.size {
        return;
    }
    let value = source(i);
    var low = 0u;
    var high = p.len;
    while low < high {
        let middle = (low + high) / 2u;
        let element = sorted(middle);
        if select(before(element, value), !before(value, element), p.right != 0u) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    put_out(i, vec2(low, 0u));
}
