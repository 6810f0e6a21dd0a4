//! Arrays that are written in a stream or read in chunks: large durable ones, and mounted ones.

use std::fs;

use arrayd_source::{Grid, Source};
use arrayd_tensor::{Code, DType, Tensor};
use tempfile::{TempDir, tempdir};

use super::tests::{commit, files, list, names, wait, write};
use super::*;
use crate::{Access, Metadata, Mount, NewZarr};

const MIB: usize = 1 << 20;

fn open(root: &TempDir, memory: usize) -> Store {
    Store::open(root.path(), MIB, &Memory::new(memory), &Io::new(2)).unwrap()
}

fn mounted(store: Store, folder: &TempDir) -> Result<Store> {
    let mount = |name: &str, access| Mount {
        name: name.into(),
        location: folder.path().to_str().unwrap().into(),
        access,
    };
    store.with_mounts(Mounts::new(&[mount("ro", Access::Read), mount("rw", Access::Create)], false)?)
}

fn sample(dtype: DType, shape: &[usize]) -> Vec<u8> {
    let period: Vec<_> =
        (0..10_007u32).map(|i| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 24) as u8).collect();
    let period = if dtype == DType::Bool { period.iter().map(|byte| byte & 1).collect() } else { period };
    let len = dtype.size() * shape.iter().product::<usize>();
    period.repeat(len / period.len() + 1)[..len].to_vec()
}

fn whole(name: &str, dtype: DType, shape: &[usize]) -> Write {
    let buffer = Memory::unlimited().copy(&sample(dtype, shape)).unwrap().freeze();
    Write { content: Content::Whole(Tensor::dense(dtype, shape, buffer).unwrap()), ..write(name, 0) }
}

fn streamed(store: &Store, name: &str, dtype: DType, shape: &[usize]) -> Write {
    let cancel = Cancel::default();
    let mut draft = store.begin_file(name, dtype, shape, &cancel).unwrap();
    sample(dtype, shape)
        .chunks(100_003 * dtype.size())
        .for_each(|part| draft.push(part.to_vec().into(), &cancel).unwrap());
    Write { content: Content::Files(vec![draft]), ..write(name, 0) }
}

/// Commits the writes. Each one to a mount becomes two rows of `len` int32s, each row a chunk.
fn commit_with_zarr(store: &Store, writes: Vec<Write>, len: usize) -> Result<Vec<Metadata>> {
    let (cancel, memory) = (Cancel::default(), Memory::unlimited());
    let grid = Grid::runs(DType::Int32, &[2, len], 4 * len);
    let new = |write: &Write| NewZarr {
        name: write.name.clone(),
        grid: grid.clone(),
        dims: None,
        attrs: None,
        group_attrs: None,
        packed: None,
        mode: write.mode.clone(),
        if_version: None,
        may_grow: false,
    };
    let arrays: Vec<_> = writes.iter().filter(|write| store.is_mounted(&write.name)).map(new).collect();
    let batch = store.begin_zarr(&arrays, &memory, &cancel)?;
    for (row, bytes) in sample(DType::Int32, &[2, len]).chunks(4 * len).enumerate() {
        let chunk = Tensor::dense(DType::Int32, &[1, len], memory.copy(bytes).unwrap().freeze()).unwrap();
        (0..arrays.len()).try_for_each(|array| batch.write(array, &[row, 0], &chunk, &memory, &cancel))?;
    }
    wait(store.commit(writes, Some(batch), &cancel))
}

fn zarr(name: &str) -> Write {
    Write { content: Content::Zarr, ..write(name, 0) }
}

fn source(store: &Store, name: &str) -> Arc<dyn Source> {
    match store.load(name, &Default::default(), None, &store.memory, &Cancel::default()).unwrap().0 {
        Loaded::Chunked { source, .. } => source,
        Loaded::Whole(_) => panic!("{name} is whole"),
    }
}

/// The bytes of each chunk, in C order.
fn chunks(source: &dyn Source, worth_caching: bool, memory: &Memory) -> Vec<Result<Vec<u8>>> {
    let Grid { shape, chunk, .. } = source.grid();
    let indices = shape.iter().zip(chunk).fold(vec![vec![]], |starts, (len, &chunk)| {
        let longer = |start: Vec<usize>| (0..len.div_ceil(chunk)).map(move |at| [&start[..], &[at]].concat());
        starts.into_iter().flat_map(longer).collect()
    });
    let read = |index: Vec<usize>| {
        let chunk = source.chunk(&index, worth_caching, memory, &Cancel::default())?;
        Ok(chunk.dense_bytes().unwrap().to_vec())
    };
    indices.into_iter().map(read).collect()
}

fn joined(chunks: Vec<Result<Vec<u8>>>) -> Vec<u8> {
    chunks.into_iter().collect::<Result<Vec<_>>>().unwrap().concat()
}

fn only_file(root: &TempDir) -> std::path::PathBuf {
    root.path().join("arrays").read_dir().unwrap().next().unwrap().unwrap().path()
}

#[test]
fn a_streamed_file_equals_a_whole_one_and_reads_back_in_chunks() {
    let cases: [(_, &[usize]); 6] = [
        (DType::Complex64, &[600_001]),
        (DType::Int16, &[3, 1_300_001]),
        (DType::Float32, &[37, 301, 113]),
        (DType::UInt8, &[4 * MIB]),
        (DType::Bool, &[3, 3_000_001]),
        (DType::Bool, &[9_000_003]),
    ];
    for (dtype, shape) in cases {
        let (root, other) = (tempdir().unwrap(), tempdir().unwrap());
        let store = open(&root, 8 * MIB);
        commit(&store, vec![streamed(&store, "a", dtype, shape)]).unwrap();
        commit(&open(&other, 8 * MIB), vec![whole("a", dtype, shape)]).unwrap();
        assert!(fs::read(only_file(&root)).unwrap() == fs::read(only_file(&other)).unwrap());
        let read = joined(chunks(&*source(&store, "a"), true, &store.memory.for_request(0)));
        assert!(read == sample(dtype, shape), "{dtype} {shape:?}");
    }
}

#[test]
fn small_and_empty_streamed_arrays_load_whole() {
    let root = tempdir().unwrap();
    let store = open(&root, 8 * MIB);
    for dtype in [DType::Bool, DType::Float64] {
        for shape in [&[][..], &[0], &[3, 0], &[0, 3], &[5, 3], &[200_001]] {
            commit(&store, vec![streamed(&store, "a", dtype, shape)]).unwrap();
            let tensor = tests::get(&store, "a", None).unwrap();
            tensor.buffer().fetch().unwrap();
            assert!(tensor.shape() == shape && tensor.buffer()[..] == sample(dtype, shape));
        }
    }
}

#[test]
fn an_array_that_is_read_whole_in_parts_is_verified_to_its_last_part() {
    for dtype in [DType::Bool, DType::Int16] {
        let (root, shape) = (tempdir().unwrap(), [3, 11_500_003 / dtype.size()]);
        let store = open(&root, 256 * MIB);
        commit(&store, vec![streamed(&store, "a", dtype, &shape)]).unwrap();
        let request = store.memory.for_request(0);
        let tensor = tests::get(&store, "a", None).unwrap();
        tensor.buffer().fetch_for(&request).unwrap();
        assert!(tensor.buffer()[..] == sample(dtype, &shape));
        assert_eq!(request.held(), Memory::footprint(tensor.buffer().len()));
        drop((tensor, store));

        let mut bytes = fs::read(only_file(&root)).unwrap();
        let near_end = bytes.len() / 200 * 199;
        bytes[near_end] ^= 1;
        fs::write(only_file(&root), bytes).unwrap();
        let tensor = tests::get(&open(&root, 256 * MIB), "a", None).unwrap();
        assert!(tensor.buffer().fetch().unwrap_err().message().contains("do not match their checksums"));
    }
}

#[test]
fn a_read_takes_no_more_than_its_source_says() {
    let (root, folder) = (tempdir().unwrap(), tempdir().unwrap());
    let store = mounted(open(&root, 8 * MIB), &folder).unwrap();
    commit(&store, vec![streamed(&store, "a", DType::UInt8, &[5 * MIB])]).unwrap();
    commit_with_zarr(&store, vec![zarr("rw/x")], 100_000).unwrap();
    for name in ["a", "ro/x"] {
        let request = store.memory.for_request(0);
        let Loaded::Chunked { source, .. } =
            store.load(name, &Default::default(), None, &request, &Cancel::default()).unwrap().0
        else {
            panic!("{name} is whole")
        };
        let opened = request.held();
        let count = chunks(&*source, true, &request).into_iter().map(Result::unwrap).count();
        let chunk = Memory::footprint(source.grid().chunk_bytes());
        assert!(request.held() <= opened + source.retained_bytes(count));
        let most = opened + source.retained_bytes(count) + chunk + source.read_bytes();
        assert!((chunk..=most).contains(&request.peak()), "{name}");
    }
}

#[test]
fn a_corrupt_block_fails_only_the_chunks_that_touch_it() {
    let root = tempdir().unwrap();
    let store = open(&root, 8 * MIB);
    commit(&store, vec![streamed(&store, "a", DType::UInt8, &[8 * MIB])]).unwrap();
    let mut bytes = fs::read(only_file(&root)).unwrap();
    bytes[4 * MIB + MIB / 2] ^= 1;
    fs::write(only_file(&root), bytes).unwrap();
    let read = chunks(&*source(&store, "a"), true, &store.memory);
    assert_eq!(read.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, false, true]);
    let error = read[2].as_ref().unwrap_err();
    assert!(error.code() == Code::Unavailable && error.message().starts_with("array \"a\": its file"));
}

#[test]
fn a_source_outlives_its_name_and_keeps_only_what_is_worth_it() {
    let root = tempdir().unwrap();
    let store = open(&root, 12 * MIB);
    commit(&store, vec![streamed(&store, "a", DType::UInt8, &[4 * MIB])]).unwrap();
    let source = source(&store, "a");
    wait(store.delete("a", None, Cancel::default())).unwrap();
    for (worth_caching, read, reused) in [(false, 2, 0), (true, 4, 0), (false, 4, 2)] {
        assert!(joined(chunks(&*source, worth_caching, &store.memory)) == sample(DType::UInt8, &[4 * MIB]));
        assert_eq!(store.chunk_counts(), ChunkCounts { read, reused });
    }
    drop(source);
    store.maintain();
    assert_eq!(files(root.path()), 0);
}

#[test]
fn an_abandoned_unfinished_or_oversized_draft_leaves_no_file() {
    let (root, cancel) = (tempdir().unwrap(), Cancel::default());
    let store = open(&root, 8 * MIB);
    drop(streamed(&store, "a", DType::UInt8, &[10]));
    let begin = |len| store.begin_file("a", DType::UInt8, &[len], &cancel);
    assert_eq!(begin(1 << 60).unwrap_err().code(), Code::StorageFull);
    assert!(
        commit(&store, vec![Write { content: Content::Files(vec![begin(10).unwrap()]), ..write("a", 0) }])
            .is_err()
    );
    assert_eq!((files(root.path()), store.count()), (0, 0));
}

#[test]
fn a_tensor_saved_to_a_mount_is_read_through_the_cache_until_it_changes() {
    let (folder, shape) = (tempdir().unwrap(), [2, 600_000]);
    let store = mounted(Store::new(MIB, &Memory::new(64 * MIB), &Io::new(2)), &folder).unwrap();
    let saved = commit_with_zarr(&store, vec![write("a", 1), zarr("rw/x"), write("z", 1)], shape[1]).unwrap();
    assert_eq!(saved[1], wait(store.describe("rw/x", &Cancel::default())).unwrap());
    assert_eq!(saved[1].details.as_ref().unwrap().chunks.as_ref().unwrap()[..], [1, 600_000]);
    // A file's version token counts only once its clock has moved on.
    std::thread::sleep(Duration::from_millis(100));
    let read = || joined(chunks(&*source(&store, "ro/x"), true, &store.memory));
    let expected = sample(DType::Int32, &shape);
    assert!(read() == expected && read() == expected);
    assert_eq!(store.chunk_counts(), ChunkCounts { read: 2, reused: 2 });
    fs::copy(folder.path().join("x/c/0/0"), folder.path().join("x/c/1/0")).unwrap();
    assert!(read() == expected[..expected.len() / 2].repeat(2));
}

#[test]
fn saves_to_mounts_and_to_the_store_fail_together() {
    let (root, folder) = (tempdir().unwrap(), tempdir().unwrap());
    let store = mounted(open(&root, 8 * MIB), &folder).unwrap();
    commit_with_zarr(&store, vec![zarr("rw/taken")], 1).unwrap();
    for last in
        [zarr("rw/x"), zarr("rw/taken"), zarr("rw/x/inside"), Write { if_version: Some(5), ..write("b", 1) }]
    {
        let writes = vec![write("a", 1), zarr("rw/x"), last];
        assert_eq!(commit_with_zarr(&store, writes, 1).unwrap_err().code(), Code::Conflict);
        assert_eq!(names(&list(&store, "", "", 9)), ["ro/taken", "rw/taken"]);
    }
    assert_eq!((files(root.path()), folder.path().read_dir().unwrap().count()), (0, 1));
    assert_eq!(
        wait(store.delete("rw/taken", None, Cancel::default())).unwrap_err().code(),
        Code::PermissionDenied
    );
    assert_eq!(
        wait(store.delete_prefix("rw/", Cancel::default())).unwrap_err().code(),
        Code::PermissionDenied
    );
}

#[test]
fn pages_merge_stored_and_mounted_names() {
    let folder = tempdir().unwrap();
    let store = mounted(Store::new(MIB, &Memory::unlimited(), &Io::new(2)), &folder).unwrap();
    commit(&store, ["a", "b", "ro.x", "ro0", "z"].map(|name| write(name, 1)).into()).unwrap();
    commit_with_zarr(&store, ["rw/p", "rw/q"].map(zarr).into(), 1).unwrap();
    for size in [1, 2, 4, 9] {
        let first = Some(list(&store, "", "", size));
        let pages = std::iter::successors(first, |page| Some(list(&store, "", page.next.as_ref()?, size)));
        let found: Vec<_> = pages.flat_map(|page| page.arrays).map(|array| array.name).collect();
        assert_eq!(found, ["a", "b", "ro.x", "ro/p", "ro/q", "ro0", "rw/p", "rw/q", "z"]);
    }
}

#[test]
fn a_mount_may_not_hide_a_stored_array() {
    for name in ["ro", "rw/a"] {
        let store = Store::new(MIB, &Memory::unlimited(), &Io::new(2));
        commit(&store, vec![write(name, 1), write("rw.a", 1)]).unwrap();
        assert!(
            mounted(store, &tempdir().unwrap()).unwrap_err().message().contains(&format!("array {name:?}"))
        );
    }
}
