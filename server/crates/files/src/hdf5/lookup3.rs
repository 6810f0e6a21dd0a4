//! Bob Jenkins's lookup3 hash, with which HDF5 checks its metadata and orders names.

pub fn lookup3(bytes: &[u8]) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(bytes.len() as u32); 3];
    if bytes.is_empty() {
        return state[2];
    }
    // The last 1 to 12 bytes are padded with zeros, and mixed in another way.
    let (body, tail) = bytes.split_at((bytes.len() - 1) / 12 * 12);
    for block in body.as_chunks().0 {
        add(&mut state, block);
        for (step, turn) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
            let (a, b, c) = (step % 3, (step + 1) % 3, (step + 2) % 3);
            state[a] = state[a].wrapping_sub(state[c]) ^ state[c].rotate_left(turn);
            state[c] = state[c].wrapping_add(state[b]);
        }
    }
    let mut last = [0; 12];
    last[..tail.len()].copy_from_slice(tail);
    add(&mut state, &last);
    for (step, turn) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (b, c) = ((step + 1) % 3, (step + 2) % 3);
        state[c] = (state[c] ^ state[b]).wrapping_sub(state[b].rotate_left(turn));
    }
    state[2]
}

fn add(state: &mut [u32; 3], block: &[u8; 12]) {
    for (word, bytes) in state.iter_mut().zip(block.as_chunks().0) {
        *word = word.wrapping_add(u32::from_le_bytes(*bytes));
    }
}
