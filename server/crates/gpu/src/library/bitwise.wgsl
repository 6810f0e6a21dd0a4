// Functions of an integer's bits, which serve `bool` too. Shifts past the width empty the value.

fn invert_boolean(a: boolean) -> boolean { return a ^ 1u; }

#for uint8 uint16 uint32

fn bitwise_count_$T(a: $T) -> $T { return countOneBits(a); }

#for boolean int8 int16 int32 int64 uint8 uint16 uint32 uint64

fn bitwise_and_$T(a: $T, b: $T) -> $T { return a & b; }

fn bitwise_or_$T(a: $T, b: $T) -> $T { return a | b; }

fn bitwise_xor_$T(a: $T, b: $T) -> $T { return a ^ b; }

#for int8 int16 int32 uint8 uint16 uint32

fn invert_$T(a: $T) -> $T { return wrap_$T(~a); }

fn left_shift_$T(a: $T, b: $T) -> $T { return select($T(0), wrap_$T(a << (u32(b) % $BITSu)), $U(b) < $BITS); }

#for uint8 uint16 uint32

fn right_shift_$T(a: $T, b: $T) -> $T { return select($T(0), a >> (u32(b) % $BITSu), b < $BITS); }

#for int8 int16 int32

fn right_shift_$T(a: $T, b: $T) -> $T { return a >> select($BITSu - 1u, u32(b), $U(b) < $BITS); }
