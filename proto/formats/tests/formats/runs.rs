//! A tensor that is handed on in runs is the one that would have been read whole, also from damaged input.

use arrayd_formats::{Decoded, Decoder, Run, Runs};
use arrayd_memory::Memory;
use arrayd_tensor::{Code, Result, byte_size};
use fastrand::Rng;

use crate::damage::mutate;
use crate::pieces::{Contents, contents, decode};
use crate::samples::{self, Sample};

const MUTANTS_PER_SAMPLE: usize = 200;

/// The tensor that the runs add up to, and whether there were any.
fn decode_in_runs(mut bytes: &[u8], memory: &Memory, rng: &mut Rng) -> Result<(Contents, bool)> {
    let mut decoder = Decoder::new(memory, None).in_runs(Some(Runs { above: 16, len: 16 * rng.usize(1..4) }));
    let mut elements = Vec::new();
    let mut add = |run: &Run| {
        elements.extend_from_slice(&run.elements);
        assert!(run.elements.len().is_multiple_of(run.dtype.size()));
        assert!(elements.len() <= byte_size(run.dtype, &run.shape).unwrap());
    };
    while let Some(mut piece) = bytes.split_off(..rng.usize(1..200).min(bytes.len()))
        && !piece.is_empty()
    {
        while let Some(run) = decoder.feed(&mut piece)? {
            add(&run);
        }
        assert!(piece.is_empty());
    }
    Ok(match decoder.end(None)? {
        Decoded::Whole(tensor) => (contents(&tensor), false),
        Decoded::LastRun(run) => {
            add(&run);
            ((run.dtype, run.shape.to_vec(), elements), true)
        }
    })
}

#[test]
fn runs_add_up_to_the_tensor() {
    let (memory, mut rng, mut streamed) = (Memory::new(4 << 20), Rng::with_seed(5), 0);
    for Sample { name, bytes, expected } in samples::all().into_iter().chain(samples::arrow_tables(50)) {
        let (found, has_runs) = decode_in_runs(&bytes, &memory, &mut rng).unwrap();
        assert_eq!(found, expected, "{name}");
        streamed += usize::from(has_runs);
    }
    assert!(streamed >= 20, "only {streamed} samples came in runs");
}

#[test]
fn a_mutant_has_the_same_outcome_in_runs() {
    let (memory, mut rng) = (Memory::new(4 << 20), Rng::with_seed(6));
    for Sample { name, bytes, .. } in samples::all() {
        for _ in 0..MUTANTS_PER_SAMPLE {
            let mut mutant = bytes.clone();
            (0..rng.u8(1..4)).for_each(|_| mutate(&mut mutant, &mut rng));
            let whole = decode(&mutant, &memory, || usize::MAX).map(|tensor| contents(&tensor));
            let in_runs = decode_in_runs(&mutant, &memory, &mut rng).map(|(found, _)| found);
            assert_eq!(whole.as_ref().ok(), in_runs.as_ref().ok(), "{name}: {mutant:?}");
            assert!(in_runs.err().is_none_or(|error| error.code() != Code::Internal), "{name}: {mutant:?}");
            assert_eq!(memory.used(), 0, "{name}: {mutant:?}");
        }
    }
}
