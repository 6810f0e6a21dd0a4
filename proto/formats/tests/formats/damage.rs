//! Damaged and lying input is refused, or read as some tensor, and never panics or leaks memory.

use arrayd_formats::Decoder;
use arrayd_memory::Memory;
use arrayd_tensor::{Code, DType};
use fastrand::Rng;

use crate::pieces::{contents, decode, decode_whole};
use crate::samples::{self, Sample, list_stream, tensor_message};

const MUTANTS_PER_SAMPLE: usize = 1000;

pub fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let extremes = [0, 1, -1, -8, 1 << 20, 1 << 31, (1 << 31) - 1, 1 << 40, 1 << 62, i64::MAX, i64::MIN];
    let at = rng.usize(..bytes.len());
    match rng.u8(..8) {
        0 | 1 => bytes[at] ^= 1 << rng.u8(..8),
        2 => bytes[at] = rng.u8(..),
        3 => bytes[at] = rng.choice(*b"[]{}(),:\"'-.e0129 ").unwrap(),
        4 | 5 => {
            let width = rng.choice([4, 8]).unwrap();
            let word = rng.choice(extremes).unwrap().to_le_bytes();
            bytes
                .iter_mut()
                .skip(at / width * width)
                .zip(&word[..width])
                .for_each(|(byte, new)| *byte = *new);
        }
        6 => {
            drop(bytes.splice(at..at, bytes[at..].iter().copied().take(rng.usize(..24)).collect::<Vec<_>>()))
        }
        _ => drop(bytes.drain(at.max(1)..bytes.len().min(at + rng.usize(1..9)))),
    }
}

#[test]
fn a_mutant_has_one_outcome_wherever_it_is_cut() {
    let memory = Memory::new(4 << 20);
    let mut rng = Rng::with_seed(4);
    for Sample { name, bytes, .. } in samples::all() {
        for _ in 0..MUTANTS_PER_SAMPLE {
            let mut mutant = bytes.clone();
            (0..rng.u8(1..4)).for_each(|_| mutate(&mut mutant, &mut rng));
            let whole = decode(&mutant, &memory, || usize::MAX).map(|tensor| contents(&tensor));
            let cut = decode(&mutant, &memory, || rng.usize(0..200)).map(|tensor| contents(&tensor));
            assert_eq!(whole.as_ref().ok(), cut.as_ref().ok(), "{name}: {mutant:?}");
            match cut {
                Ok((dtype, _, bytes)) => assert!(dtype != DType::Bool || bytes.iter().all(|&byte| byte < 2)),
                Err(error) => assert_ne!(error.code(), Code::Internal, "{name}: {error}"),
            }
            assert_eq!(memory.used(), 0, "{name}: {mutant:?}");
        }
    }
}

#[test]
fn no_prefix_is_taken_for_the_whole() {
    for Sample { name, bytes, expected } in samples::all() {
        for len in 0..bytes.len() {
            match decode_whole(&bytes[..len]) {
                Err(error) => assert_eq!(error.code(), Code::InvalidArgument, "{name} at {len}: {error}"),
                // Arrow lets a stream end after any message, and only `arrayd:shape` says that more was due.
                Ok(_) if name.ends_with("stream") || name == "unrebased offsets" => assert_eq!(len % 8, 0),
                Ok(tensor) => assert_eq!((contents(&tensor), len + 8), (expected.clone(), bytes.len())),
            }
        }
    }
}

#[test]
fn bytes_after_the_end_are_refused() {
    for Sample { name, bytes, .. } in samples::all() {
        for extra in [&b"x"[..], &bytes] {
            let error = decode_whole(&[&bytes, extra].concat()).expect_err(&name);
            assert_eq!(error.code(), Code::InvalidArgument, "{name}: {error}");
        }
    }
}

#[test]
fn lying_offsets_and_strides_are_refused() {
    let values = [0; 4];
    for (bytes, code, words) in [
        (list_stream(&[0, 2, 4], &values, 8), Code::InvalidArgument, "overlaps"),
        (list_stream(&[0, 2, 4], &values, 16), Code::InvalidArgument, "outside the body"),
        (list_stream(&[0, 2, 4], &values, -8), Code::InvalidArgument, "offset is -8"),
        (list_stream(&[0, 3, 6], &values, 12), Code::InvalidArgument, "larger than values length"),
        (list_stream(&[4, 2, 0], &values, 12), Code::InvalidArgument, "smaller than last offset"),
        (list_stream(&[-2, 0, 2], &values, 12), Code::InvalidArgument, "offset[0] (-2)"),
        (list_stream(&[0, 3, 2, 4], &values, 16), Code::InvalidArgument, "non-monotonic"),
        (tensor_message(&[2, 3], &[8, 2]), Code::InvalidArgument, "reaches outside"),
        (tensor_message(&[2, 3], &[-6, 2]), Code::InvalidArgument, "reaches outside"),
        (tensor_message(&[2, 3], &[i64::MAX - 1, 2]), Code::InvalidArgument, "reaches outside"),
        (tensor_message(&[2, 3], &[3, 2]), Code::InvalidArgument, "whole elements"),
        (tensor_message(&[2, 3], &[6]), Code::InvalidArgument, "each axis"),
        (tensor_message(&[-2, -3], &[]), Code::InvalidArgument, "is -2"),
        (tensor_message(&[1; 33], &[]), Code::InvalidArgument, "32 axes"),
        (tensor_message(&[1 << 20, 1 << 20], &[0, 0]), Code::TooLarge, "--memory"),
        (tensor_message(&[1 << 40, 1 << 40, 0], &[]), Code::TooLarge, "2**63"),
    ] {
        let error = decode(&bytes, &Memory::new(1 << 20), || usize::MAX).unwrap_err();
        assert!(error.code() == code && error.message().contains(words), "{words}: {error}");
    }
}

#[test]
fn a_decoder_that_failed_stays_failed() {
    let mut decoder = Decoder::raw(DType::UInt8, &[2], &Memory::unlimited()).unwrap();
    let error = decoder.push(&[1, 2, 3]).unwrap_err();
    assert_eq!(decoder.push(&[1, 2]), Err(error.clone()));
    assert_eq!(decoder.finish().unwrap_err(), error);
}
