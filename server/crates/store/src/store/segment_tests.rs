//! Appends and region writes, against a plain vector that is changed element by element.

use std::os::unix::fs::MetadataExt;

use arrayd_source::{Hyperslab, Mode, Span};
use tempfile::{TempDir, tempdir};

use super::tests::{commit, wait, write};
use super::*;
use crate::compaction::Compaction;

fn open(root: Option<&TempDir>) -> Store {
    let (memory, io) = (Memory::unlimited(), Io::new(2));
    root.map_or_else(
        || Store::new(1 << 30, &memory, &io),
        |root| Store::open(root.path(), 0, &memory, &io).unwrap(),
    )
}

fn change(mode: Mode, shape: &[usize], values: &[u8]) -> Write {
    let buffer = Memory::unlimited().copy(values).unwrap().freeze();
    Write {
        content: Content::Whole(Tensor::dense(DType::UInt8, shape, buffer).unwrap()),
        mode,
        ..write("a", 0)
    }
}

fn contents(snapshot: &Snapshot) -> Vec<u8> {
    snapshot.blocks(&Memory::unlimited(), &Cancel::default()).map(Result::unwrap).collect::<Vec<_>>().concat()
}

fn segments(store: &Store) -> usize {
    store.table().entry("a").unwrap().manifest.segment_count()
}

/// An array of three axes.
struct Model {
    shape: [usize; 3],
    values: Vec<u8>,
    random: fastrand::Rng,
}

impl Model {
    fn new([rows, columns]: [usize; 2], seed: u64) -> Self {
        Self { shape: [0, rows, columns], values: Vec::new(), random: fastrand::Rng::with_seed(seed) }
    }

    fn draw(&mut self, shape: [usize; 3]) -> Vec<u8> {
        let mut values = vec![0; shape.iter().product()];
        self.random.fill(&mut values);
        values
    }

    fn append(&mut self, rows: usize) -> Write {
        let shape = [rows, self.shape[1], self.shape[2]];
        let values = self.draw(shape);
        self.shape[0] += rows;
        self.values.extend(&values);
        change(Mode::Append, &shape, &values)
    }

    fn write(&mut self, longest: usize) -> Write {
        let spans = self.shape.map(|len| {
            let (start, step) = (self.random.usize(..len), self.random.usize(1..4));
            Span { start, step, len: self.random.usize(1..=(len - start).div_ceil(step).min(longest)) }
        });
        let values = self.draw(spans.map(|span| span.len));
        let along =
            |axis: usize| (0..spans[axis].len).map(move |at| spans[axis].start + at * spans[axis].step);
        let places = along(0).flat_map(|i| along(1).flat_map(move |j| along(2).map(move |k| [i, j, k])));
        for ([i, j, k], &value) in places.zip(&values) {
            self.values[(i * self.shape[1] + j) * self.shape[2] + k] = value;
        }
        let region = Hyperslab { array: self.shape[..].into(), spans: spans.into() };
        change(Mode::At(region), &spans.map(|span| span.len), &values)
    }
}

#[test]
fn every_version_keeps_its_elements_through_compactions_and_restarts() {
    for (seed, (row, steps)) in (0..).zip([([3, 5], 400), ([40, 700], 400), ([1100, 2100], 12)]) {
        for root in [None, Some(tempdir().unwrap())] {
            let (mut store, mut model) = (open(root.as_ref()), Model::new(row, seed));
            commit(&store, vec![model.append(2)]).unwrap();
            let mut held = Vec::new();
            for step in 0..steps {
                let next = |_| if model.random.bool() { model.write(300) } else { model.append(step % 3) };
                commit(&store, (0..1 + step % 2).map(next).collect()).unwrap();
                if step % 70 == 5 {
                    held.push((store.snapshot("").remove(0), model.values.clone()));
                } else if step % 50 == 9 {
                    store.compact().unwrap();
                    store.maintain();
                } else if step % 190 == 10 || step + 1 == steps {
                    assert!(held.drain(..).all(|(snapshot, values)| contents(&snapshot) == values));
                    if root.is_some() {
                        drop(store);
                        store = open(root.as_ref());
                    }
                    assert!(contents(&store.snapshot("")[0]) == model.values, "{row:?} at step {step}");
                }
            }
        }
    }
}

#[test]
fn compaction_leaves_few_segments_and_the_version_and_gives_back_the_room() {
    let root = tempdir().unwrap();
    let (store, mut model) = (open(Some(&root)), Model::new([10, 500], 1));
    let logged = || {
        let logs = root.path().join("logs").read_dir().unwrap();
        logs.map(|log| log.unwrap().metadata().unwrap().blocks() * 512).sum::<u64>()
    };
    for is_patched in [false, true] {
        let next =
            |_| commit(&store, vec![if is_patched { model.write(4) } else { model.append(1) }]).unwrap();
        let saved = (0..100).map(next).max_by_key(|saved| saved[0].version).unwrap();
        assert!(segments(&store) >= 100 && logged() >= 100 << 12);
        store.compact().unwrap();
        assert_eq!((segments(&store), logged() < 10 << 12), (1, true));
        assert_eq!(wait(store.describe("a", &Cancel::default())).unwrap(), saved[0]);
        assert!(contents(&store.snapshot("")[0]) == model.values);
    }
}

#[test]
fn a_region_of_an_array_in_memory_is_written_in_place_unless_it_has_a_reader() {
    let (store, mut model) = (open(None), Model::new([100, 100], 2));
    commit(&store, vec![model.append(100)]).unwrap();
    let bytes = store.bytes();
    commit(&store, vec![model.write(10)]).unwrap();
    assert_eq!((segments(&store), store.bytes()), (1, bytes));

    let (reader, before) = (store.snapshot("").remove(0), model.values.clone());
    commit(&store, vec![model.write(10)]).unwrap();
    store.compact().unwrap();
    assert!(segments(&store) == 2 && contents(&reader) == before);
    drop(reader);
    store.compact().unwrap();
    assert_eq!((segments(&store), store.bytes()), (1, bytes));
    assert!(contents(&store.snapshot("")[0]) == model.values);
}

#[test]
fn a_compaction_keeps_a_region_that_is_written_meanwhile() {
    const HALF: usize = 1 << 20;
    let store = open(None);
    let fill = |start, len, value| {
        let region = Hyperslab { array: [2 * HALF][..].into(), spans: vec![Span { start, step: 1, len }] };
        commit(&store, vec![change(Mode::At(region), &[len], &vec![value; len])]).unwrap();
    };
    commit(&store, vec![change(Mode::Replace, &[2 * HALF], &vec![0; 2 * HALF])]).unwrap();
    // One step copies all of this patch down, and the next, which the second write takes, drops it.
    fill(0, HALF, 1);
    let before = store.table().entry("a").unwrap().manifest.clone();
    let compaction = Compaction::of(&before).unwrap();
    let rewritten = Memory::unlimited().copy(&contents(&store.snapshot("")[0])).unwrap().freeze();
    fill(HALF, 1, 2);
    assert_eq!((before.segment_count(), segments(&store)), (2, 2));

    let apply = |manifest: &mut Manifest, _: &Memory| {
        *manifest = compaction.apply(manifest, vec![Segment::Memory(rewritten)], u64::MAX)
    };
    store.table().rearrange("a", apply).unwrap();
    assert_eq!(contents(&store.snapshot("")[0])[HALF - 1..HALF + 2], [1, 2, 0]);
}

#[test]
fn a_torn_last_record_is_dropped_and_damage_before_it_stops_the_start() {
    let root = tempdir().unwrap();
    let (store, mut model) = (open(Some(&root)), Model::new([1, 100], 3));
    (0..4).for_each(|_| drop(commit(&store, vec![model.append(1)]).unwrap()));
    drop(store);
    let log = root.path().join("logs").read_dir().unwrap().next().unwrap().unwrap().path();
    let flip = |offset: usize| {
        let mut bytes = std::fs::read(&log).unwrap();
        bytes[offset] ^= 1;
        std::fs::write(&log, bytes).unwrap();
    };
    flip(2 << 12);
    let refusal = Store::open(root.path(), 0, &Memory::unlimited(), &Io::new(2)).unwrap_err();
    assert!(refusal.message().contains("is damaged at byte 8192"));
    flip(2 << 12);
    flip((3 << 12) + 50);
    assert!(contents(&open(Some(&root)).snapshot("")[0]) == model.values[..300]);
}
