// Merges two ordered runs of a tile in place. Each thread makes `ITEMS` of the result.

const TILE = ITEMS * THREADS;

var<workgroup> keys: array<Raw, TILE>;
var<workgroup> tags: array<u32, TILE>;

// Merges the runs `start..middle` and `middle..end`. This thread's part starts `skip` elements into the
// result.
fn merge(thread: u32, start: u32, middle: u32, end: u32, skip: u32) {
    var low = skip - min(skip, end - middle);
    var high = min(skip, middle - start);
    workgroupBarrier();
    while low < high {
        let taken = (low + high) / 2u;
        if before(keys[middle + skip - 1u - taken], keys[start + taken]) {
            high = taken;
        } else {
            low = taken + 1u;
        }
    }
    var left = start + low;
    var right = middle + skip - low;
    var left_key = keys[left];
    var right_key = keys[right];
    var own_keys: array<Raw, ITEMS>;
    var own_tags: array<u32, ITEMS>;
    for (var item = 0u; item < ITEMS; item++) {
        let is_right = (right < end) & ((left >= middle) | before(right_key, left_key));
        let slot = select(left, right, is_right);
        own_keys[item] = select(left_key, right_key, is_right);
        if TAGGED {
            own_tags[item] = tags[slot];
        }
        let next = keys[slot + 1u];
        left_key = select(next, left_key, is_right);
        right_key = select(right_key, next, is_right);
        left += u32(!is_right);
        right += u32(is_right);
    }
    workgroupBarrier();
    for (var item = 0u; item < ITEMS; item++) {
        keys[thread * ITEMS + item] = own_keys[item];
        if TAGGED {
            tags[thread * ITEMS + item] = own_tags[item];
        }
    }
}
