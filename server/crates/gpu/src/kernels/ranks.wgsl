// Ranks: 64-bit integers, the low word first, that are in the order of the elements they stand for.
// An element of one word is ranked as the high word.

const NAN_RANK = 0xffffffffu;

// Both zeros have one rank, and so have all NaNs.
fn float_rank(a: vec2<u32>, sign_bit: u32, infinite: u32) -> vec2<u32> {
    let size = (a.y & (sign_bit - 1u)) | u32(a.x != 0u);
    let is_below_zero = (a.y & sign_bit) != 0u && size != 0u;
    let rank = select(vec2(a.x, a.y | sign_bit), vec2(~a.x, ~a.y & (sign_bit - 1u)), is_below_zero);
    return select(rank, vec2(NAN_RANK), size > infinite);
}

fn ranked_word(a: u32) -> vec2<u32> { return ranked(vec2(0u, a)); }

fn ranks_below(a: vec2<u32>, b: vec2<u32>) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }

// Values without a NaN come first, then those with one in the imaginary part alone, in the real, in both.
fn ranks_complex(a_re: vec2<u32>, a_im: vec2<u32>, b_re: vec2<u32>, b_im: vec2<u32>) -> bool {
    let a_nans = 2u * u32(a_re.y == NAN_RANK) + u32(a_im.y == NAN_RANK);
    let b_nans = 2u * u32(b_re.y == NAN_RANK) + u32(b_im.y == NAN_RANK);
    if a_nans != b_nans {
        return a_nans < b_nans;
    }
    return ranks_below(a_re, b_re) || (all(a_re == b_re) && ranks_below(a_im, b_im));
}
