// A workgroup of 16 by 16 threads makes a square tile of the product. It brings `DEPTH` columns of the
// left matrix and as many rows of the right into its memory at a time, and loads the next meanwhile.

// The quads along a tile's side.
const SIDE = 16u * QUADS;

var<workgroup> lefts: array<array<Four, SIDE + 1u>, DEPTH>;
var<workgroup> rights: array<array<Four, SIDE>, DEPTH>;

// Rows and columns past the matrices' edges only feed sums that are never written, so they need no guard.
// Terms past the end of the sum must be zero.
fn left_four(corner: u32, row: u32, k: u32) -> Four {
    if k >= p.end {
        return Four();
    }
    return Four(left_at(corner, row, k), left_at(corner, row + 1u, k), left_at(corner, row + 2u, k), left_at(corner, row + 3u, k));
}

fn right_four(corner: u32, k: u32, column: u32) -> Four {
    if k >= p.end {
        return Four();
    }
    return Four(
        right_at(corner, k, column),
        right_at(corner, k, column + 1u),
        right_at(corner, k, column + 2u),
        right_at(corner, k, column + 3u),
    );
}

fn add_products(a: Value, b: Four, sums: Four) -> Four {
    return Four(
        multiply_add(a, b[0], sums[0]),
        multiply_add(a, b[1], sums[1]),
        multiply_add(a, b[2], sums[2]),
        multiply_add(a, b[3], sums[3]),
    );
}

fn add_square(a: Four, b: Four, sums: array<Four, 4>) -> array<Four, 4> {
    return array<Four, 4>(
        add_products(a[0], b, sums[0]),
        add_products(a[1], b, sums[1]),
        add_products(a[2], b, sums[2]),
        add_products(a[3], b, sums[3]),
    );
}

fn put_square(matrix: u32, top: u32, left: u32, sums: array<Four, 4>) {
    for (var cell = 0u; cell < 16u; cell++) {
        let row = top + cell / 4u;
        let column = left + cell % 4u;
        if row < p.m && column < p.n {
            let place = (matrix * p.m + row) * p.n + column;
            var sum = sums[cell / 4u][cell % 4u];
            if p.done > 0u {
                sum = combine(decode(get_out(place)), sum);
            }
            put_out(place, encode(sum));
        }
    }
}

fn run(group: u32, thread: u32) {
    let across = (p.n + 4u * SIDE - 1u) / (4u * SIDE);
    let down = (p.m + 4u * SIDE - 1u) / (4u * SIDE);
    let left = group % across * 4u * SIDE;
    let top = group / across % down * 4u * SIDE;
    let matrix = group / across / down;
    let corners = vec2(left_corner(matrix), right_corner(matrix));
    let x = thread % 16u;
    let y = thread / 16u;

    var next_left: array<Four, QUADS>;
    var next_right: array<Four, QUADS>;
    var sums: array<array<Four, 4>, 4>;
    for (var k = p.done; k < p.end + DEPTH; k += DEPTH) {
        for (var quad = 0u; quad < QUADS; quad++) {
            next_left[quad] = left_four(corners.x, top + 4u * (y + 16u * quad), k + x % DEPTH);
            next_right[quad] = right_four(corners.y, k + y % DEPTH, left + 4u * (x + 16u * quad));
        }
        if k > p.done {
            for (var term = 0u; term < DEPTH; term++) {
                let a = lefts[term][y];
                let b = rights[term][x];
                sums[0] = add_square(a, b, sums[0]);
                if QUADS == 2u {
                    let lower = lefts[term][y + SIDE / 2u];
                    let further = rights[term][x + SIDE / 2u];
                    sums[1] = add_square(a, further, sums[1]);
                    sums[2] = add_square(lower, b, sums[2]);
                    sums[3] = add_square(lower, further, sums[3]);
                }
            }
        }
        workgroupBarrier();
        for (var quad = 0u; quad < QUADS; quad++) {
            if x < DEPTH {
                lefts[x][y + 16u * quad] = next_left[quad];
            }
            if y < DEPTH {
                rights[y][x + 16u * quad] = next_right[quad];
            }
        }
        workgroupBarrier();
    }
    put_square(matrix, top + 4u * y, left + 4u * x, sums[0]);
    if QUADS == 2u {
        put_square(matrix, top + 4u * y, left + 4u * x + 64u, sums[1]);
        put_square(matrix, top + 4u * y + 64u, left + 4u * x, sums[2]);
        put_square(matrix, top + 4u * y + 64u, left + 4u * x + 64u, sums[3]);
    }
}
