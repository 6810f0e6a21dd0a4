//! Decides which segments of an array are worth rewriting as fewer, and what its manifest is then.

use std::ops::Range;

use crate::block::reach;
use crate::manifest::Manifest;
use crate::segment::Segment;
use crate::segmented::CHUNK_BYTES;

/// Fewer small runs or patches than this cost a reader little.
const MANY: usize = 64;

/// A run is small below this size, or below one of `MOST_RUNS` parts of its array.
const SMALL_RUN: usize = 256 << 10;
const MOST_RUNS: usize = 16 << 10;

/// The most bytes in a new run, unless one row has more. Later patches then rewrite no more than that around them.
const LONGEST_RUN: usize = 64 << 20;

/// The bytes that a patch earns to have rewritten: for itself, for each chunk that it crosses, and for each of its own.
/// So rewriting costs a bounded multiple of the writes that called for it.
const PER_PATCH: usize = 256 << 10;
const PER_CHUNK: usize = 16 << 10;
const PER_BYTE: usize = 2;

/// Runs to be replaced by fewer, which have the patches applied.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Compaction {
    /// The bytes of the array that each new run is to have, in order.
    pub runs: Vec<Range<usize>>,
    /// The version of the newest patch that can go, with all before it, since they lie wholly over those.
    pub last_patch: Option<u64>,
}

impl Compaction {
    pub fn of(manifest: &Manifest) -> Option<Self> {
        Self::of_patches(manifest).or_else(|| Self::of_small_runs(manifest))
    }

    fn of_patches(manifest: &Manifest) -> Option<Self> {
        let width = manifest.dtype.size();
        let (mut below, mut earned, mut patched) = (Vec::new(), 0, 0);
        for patch in &manifest.patches {
            let elements = reach(&manifest.shape, &patch.spans);
            let runs = manifest.runs_in(elements.start * width..elements.end * width);
            below.push(manifest.runs[runs.start].start..manifest.runs[runs.end - 1].bytes().end);
            earned += PER_PATCH + elements.len() * width / CHUNK_BYTES * PER_CHUNK;
            patched += PER_BYTE * patch.segment.len();
        }
        below.sort_by_key(|bytes| bytes.start);
        below.dedup_by(|next, joined| {
            let touches = next.start <= joined.end;
            joined.end = if touches { joined.end.max(next.end) } else { joined.end };
            touches
        });
        let (patches, rewritten) = (manifest.patches.len(), below.iter().map(Range::len).sum::<usize>());
        let earned = patched + if patches >= MANY { earned } else { 0 };
        let is_worth_it = patches > 0 && earned >= rewritten.max(PER_PATCH);
        is_worth_it.then(|| Self {
            runs: below.into_iter().flat_map(|bytes| cut(manifest, bytes)).collect(),
            last_patch: manifest.patches.last().map(|patch| patch.version),
        })
    }

    /// The first long stretch of small runs, as far as one new run holds it.
    fn of_small_runs(manifest: &Manifest) -> Option<Self> {
        let small = SMALL_RUN.max(manifest.bytes() / MOST_RUNS).min(LONGEST_RUN / MANY);
        let (mut stretch, mut count) = (0..0, 0);
        for run in &manifest.runs {
            let is_small = run.segment.len() < small;
            if is_small && stretch.len() + run.segment.len() <= LONGEST_RUN {
                (stretch.end, count) = (run.bytes().end, count + 1);
            } else if count >= MANY {
                break;
            } else {
                (stretch, count) = (run.bytes().end..run.bytes().end, 0);
            }
        }
        (count >= MANY).then(|| Self { runs: vec![stretch], last_patch: None })
    }

    /// `current` with `segments` as the new runs. It must have the generation of the manifest that was compacted, and
    /// may have grown or folded patches since. Patches that stay may have been applied already, and do no harm by
    /// lying there again.
    pub fn apply(&self, current: &Manifest, segments: Vec<Segment>, new_generation: u64) -> Manifest {
        let mut compacted =
            current.emptied(if self.last_patch.is_some() { new_generation } else { current.generation });
        let mut new = self.runs.iter().zip(segments).peekable();
        let mut covered = 0;
        for run in &current.runs {
            while let Some((bytes, segment)) = new.next_if(|(bytes, _)| bytes.start < run.bytes().end) {
                compacted.push_run(segment);
                covered = bytes.end;
            }
            if run.start >= covered {
                compacted.push_run(run.segment.clone());
            }
        }
        let staying = current.patches.iter().filter(|patch| Some(patch.version) > self.last_patch);
        staying.for_each(|patch| compacted.push_patch(patch.clone()));
        compacted
    }
}

/// `bytes` as runs of whole rows.
fn cut(manifest: &Manifest, bytes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let longest = (LONGEST_RUN / manifest.row_bytes()).max(1) * manifest.row_bytes();
    bytes.clone().step_by(longest).map(move |start| start..bytes.end.min(start + longest))
}
