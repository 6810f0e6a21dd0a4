// A workgroup reads a square down its columns, and writes it along its rows.

// The odd width avoids bank conflicts when a column is read from workgroup memory.
var<workgroup> square: array<array<Raw, SQUARE + 1u>, SQUARE>;

fn run(group: u32, thread: u32) {
    let across = (p.columns + SQUARE - 1u) / SQUARE;
    let down = (p.rows + SQUARE - 1u) / SQUARE;
    let left = group % across * SQUARE;
    let top = group / across % down * SQUARE;
    let corner = corners(group / across / down);
    let near = thread % SQUARE;
    for (var turn = 0u; turn < SQUARE; turn += THREADS / SQUARE) {
        let far = turn + thread / SQUARE;
        square[far][near] = source(corner.x + (top + near) * p.row_stride + (left + far) * p.column_stride);
    }
    workgroupBarrier();
    for (var turn = 0u; turn < SQUARE; turn += THREADS / SQUARE) {
        let far = turn + thread / SQUARE;
        if top + far < p.rows && left + near < p.columns {
            put_out(corner.y + (top + far) * p.out_stride + left + near, square[near][far]);
        }
    }
}
