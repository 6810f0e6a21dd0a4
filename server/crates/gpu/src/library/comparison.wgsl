// Comparisons and extremes. Complex values order by real part, then imaginary.

#for boolean int8 int16 int32 uint8 uint16 uint32

fn is_equal_$T(a: $T, b: $T) -> bool { return a == b; }

fn is_less_$T(a: $T, b: $T) -> bool { return a < b; }

#for boolean int8 int16 int32 int64 uint8 uint16 uint32 uint64

fn minimum_$T(a: $T, b: $T) -> $T { return select(b, a, is_less_$T(a, b)); }

fn maximum_$T(a: $T, b: $T) -> $T { return select(b, a, is_less_$T(b, a)); }

#for float32 float64

fn is_equal_$T(a: $T, b: $T) -> bool {
    let has_same_bits = (high_$T(a) == high_$T(b)) & (low_$T(a) == low_$T(b));
    return (has_same_bits & !is_nan_$T(a)) | ((size_$T(a) | size_$T(b)) == 0u);
}

// With the digits of negative values inverted, floats order as integers do, but for NaN and two zeros.
fn is_less_$T(a: $T, b: $T) -> bool {
    let flip = u32(i32(high_$T(a)) >> 31u);
    let x = i32(high_$T(a) ^ (flip & ~SIGN_BIT));
    let y = i32(high_$T(b) ^ (u32(i32(high_$T(b)) >> 31u) & ~SIGN_BIT));
    let is_lower = (x < y) | ((x == y) & ((low_$T(a) ^ flip) < (low_$T(b) ^ flip)));
    return is_lower & (max(size_$T(a), size_$T(b)) - 1u < INFINITE_$T);
}

// Like NumPy's, these keep the first NaN.
fn minimum_$T(a: $T, b: $T) -> $T { return select(b, a, is_less_$T(a, b) | is_nan_$T(a)); }

fn maximum_$T(a: $T, b: $T) -> $T { return select(b, a, is_less_$T(b, a) | is_nan_$T(a)); }

#for complex64 complex128

fn is_nan_$T(a: $T) -> bool { return is_nan_$R(a.x) | is_nan_$R(a.y); }

fn is_equal_$T(a: $T, b: $T) -> bool { return is_equal_$R(a.x, b.x) & is_equal_$R(a.y, b.y); }

fn is_less_$T(a: $T, b: $T) -> bool {
    let by_real = is_less_$R(a.x, b.x) & !is_nan_$R(a.y) & !is_nan_$R(b.y);
    return by_real | (is_equal_$R(a.x, b.x) & is_less_$R(a.y, b.y));
}

fn minimum_$T(a: $T, b: $T) -> $T {
    return select(b, a, is_nan_$T(a) | is_less_$T(a, b) | is_equal_$T(a, b));
}

fn maximum_$T(a: $T, b: $T) -> $T {
    return select(b, a, is_nan_$T(a) | is_less_$T(b, a) | is_equal_$T(a, b));
}

#for boolean int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128

fn equal_$T(a: $T, b: $T) -> boolean { return u32(is_equal_$T(a, b)); }

fn not_equal_$T(a: $T, b: $T) -> boolean { return u32(!is_equal_$T(a, b)); }

fn less_$T(a: $T, b: $T) -> boolean { return u32(is_less_$T(a, b)); }

fn less_equal_$T(a: $T, b: $T) -> boolean { return u32(is_less_$T(a, b) | is_equal_$T(a, b)); }
