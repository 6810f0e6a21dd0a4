//! Sorts a few vectors of keys in registers, with Batcher's bitonic network.
//!
//! Key `i` is held in lane `i / R` of register `i % R`. Most steps compare keys that are close, and
//! so compare whole registers, without a shuffle.

use std::ops::Range;

use fearless_simd::{Simd, dispatch, prelude::*, u8x32};

use super::Key;
use crate::Level;

/// The registers of the largest network.
pub(super) const REGISTERS: usize = 16;

/// Sorts `part` of `keys`, which fills at most [`REGISTERS`] vectors. Nothing before it is greater
/// and nothing after it is less, so its neighbours can fill up the network, and stay on their side.
pub(super) fn sort<K: Key>(level: Level, keys: &mut [K], part: Range<usize>) {
    if part.len() <= 5 {
        let keys = &mut keys[part];
        for end in 1..keys.len() {
            for at in (0..end).rev() {
                (keys[at], keys[at + 1]) = (keys[at].min(keys[at + 1]), keys[at].max(keys[at + 1]));
            }
        }
        return;
    }
    let size = part.len().next_power_of_two().max(2 * K::LANES);
    if let Some(last) = keys.len().checked_sub(size) {
        return sort_vectors(level, &mut keys[part.start.min(last)..][..size]);
    }
    let mut padded = [K::max_value(); 8 * REGISTERS];
    padded[..part.len()].copy_from_slice(&keys[part.clone()]);
    sort_vectors(level, &mut padded[..size]);
    keys[part.clone()].copy_from_slice(&padded[..part.len()]);
}

fn sort_vectors<K: Key>(level: Level, keys: &mut [K]) {
    match keys.len() / K::LANES {
        2 => dispatch!(level.0, simd => network::<_, K, 2>(simd, keys)),
        4 => dispatch!(level.0, simd => network::<_, K, 4>(simd, keys)),
        8 => dispatch!(level.0, simd => network::<_, K, 8>(simd, keys)),
        _ => dispatch!(level.0, simd => network::<_, K, REGISTERS>(simd, keys)),
    }
}

#[inline(always)]
fn network<S: Simd, K: Key, const R: usize>(simd: S, keys: &mut [K]) {
    let keys = &mut keys[..R * K::LANES];
    let mut registers = [K::Vector::<S>::splat(simd, K::zero()); R];
    for (index, register) in registers.iter_mut().enumerate() {
        *register = K::Vector::<S>::from_slice(simd, &keys[index * K::LANES..][..K::LANES]);
    }
    // Each row merges sorted runs in pairs: one run against its mirror image, then ever closer keys.
    macro_rules! merges {
        ($($mirror:literal $($distance:literal)*;)+) => {$(
            if const { $mirror < R * K::LANES } {
                exchange::<S, K, R, $mirror>(simd, &mut registers);
                $(exchange::<S, K, R, $distance>(simd, &mut registers);)*
            }
        )+};
    }
    merges! {
        1;
        3 1;
        7 2 1;
        15 4 2 1;
        31 8 4 2 1;
        63 16 8 4 2 1;
        127 32 16 8 4 2 1;
    }
    // Each perfect shuffle moves one bit of the register's number into the lane's.
    for _ in 0..R.ilog2() {
        let before = registers;
        for index in 0..R / 2 {
            (registers[2 * index], registers[2 * index + 1]) =
                before[index].interleave(before[index + R / 2]);
        }
    }
    for (index, register) in registers.iter().enumerate() {
        register.store_slice(&mut keys[index * K::LANES..][..K::LANES]);
    }
}

/// Orders every key `i` with key `i ^ PARTNER`.
#[inline(always)]
fn exchange<S: Simd, K: Key, const R: usize, const PARTNER: usize>(
    simd: S,
    registers: &mut [K::Vector<S>; R],
) {
    let shuffle = u8x32::from_slice(simd, &const { xor_shuffle(PARTNER / R * size_of::<K>()) });
    let later = u8x32::from_slice(simd, &const { later_bytes(PARTNER / R * size_of::<K>()) });
    let later = K::Vector::<S>::from_bytes(later).simd_lt(K::Vector::<S>::splat(simd, K::zero()));
    // The compiler leaves a loop of this size rolled up, which would keep the registers in memory.
    macro_rules! unrolled {
        ($($index:literal)+) => {$(
            if let Some((index, other)) = const { register_pair($index, PARTNER, R) } {
                let (a, b) = (registers[index], registers[other]);
                if const { PARTNER < R } {
                    (registers[index], registers[other]) = (a.min(b), a.max(b));
                } else {
                    let b = b.swizzle_dyn(shuffle);
                    let (low, high) = (a.min(b), a.max(b));
                    registers[other] = later.select(low, high).swizzle_dyn(shuffle);
                    registers[index] = later.select(high, low);
                }
            }
        )+};
    }
    unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
}

/// Register `index` and the one with its keys' partners, if it is in use and the first of the two.
const fn register_pair(index: usize, partner: usize, registers: usize) -> Option<(usize, usize)> {
    let other = index ^ (partner % registers);
    if index < registers && index <= other { Some((index, other)) } else { None }
}

/// The shuffle that takes byte `i` from byte `i ^ partner`.
const fn xor_shuffle(partner: usize) -> [u8; 32] {
    let (mut bytes, mut at) = ([0; 32], 0);
    while at < 32 {
        bytes[at] = (at ^ partner) as u8;
        at += 1;
    }
    bytes
}

/// All ones in each byte `i` that comes after byte `i ^ partner`.
const fn later_bytes(partner: usize) -> [u8; 32] {
    let (mut bytes, mut at) = ([0; 32], 0);
    while at < 32 {
        bytes[at] = if at > at ^ partner { u8::MAX } else { 0 };
        at += 1;
    }
    bytes
}
