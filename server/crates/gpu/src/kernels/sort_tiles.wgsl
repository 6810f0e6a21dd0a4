// Orders each `span` of a line. A tile holds one span, or several whole lines. Slots past the end of a
// line hold the greatest key, which a stable sort leaves last.

// The line and the column that a slot stands for.
fn spot(group: u32, slot: u32) -> vec2<u32> {
    let span = group * (TILE / p.span) + slot / p.span;
    return vec2(span / p.per_line, span % p.per_line * p.span + slot % p.span);
}

fn run(group: u32, thread: u32) {
    for (var slot = thread; slot < TILE; slot += THREADS) {
        let at = spot(group, slot);
        keys[slot] = select(greatest(), source(at.x * p.len + at.y), at.y < p.len);
        if TAGGED {
            tags[slot] = at.y;
        }
    }
    workgroupBarrier();
    let own = thread * ITEMS;
    for (var item = 1u; item < ITEMS; item++) {
        let key = keys[own + item];
        let tag = select(0u, tags[own + item], TAGGED);
        var slot = own + item;
        for (; slot > own && before(key, keys[slot - 1u]); slot--) {
            keys[slot] = keys[slot - 1u];
            if TAGGED {
                tags[slot] = tags[slot - 1u];
            }
        }
        keys[slot] = key;
        if TAGGED {
            tags[slot] = tag;
        }
    }
    for (var team = 2u; team * ITEMS <= p.span; team *= 2u) {
        let start = (thread & ~(team - 1u)) * ITEMS;
        merge(thread, start, start + team / 2u * ITEMS, start + team * ITEMS, own - start);
    }
    workgroupBarrier();
    for (var slot = thread; slot < TILE; slot += THREADS) {
        let at = spot(group, slot);
        if at.x < p.lines && at.y < p.len {
            emit(at.x * p.len + at.y, keys[slot], tags[slot]);
        }
    }
}
