//! What the targets for mounted files share: a folder to write them in, and a reader of their chunks.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use arrayd_memory::Memory;
use arrayd_mounts::{Access, Fetched, Mount, Mounted, Mounts};
use arrayd_tensor::{Cancel, Code, Result};

/// The folder of the mount `m`. Each process has its own.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    [env!("CARGO_MANIFEST_DIR"), "mounted", &std::process::id().to_string()].iter().collect()
});

static MOUNTS: LazyLock<Mounts> = LazyLock::new(|| {
    let mount = Mount { name: "m".into(), location: FOLDER.to_str().unwrap().into(), access: Access::Read };
    Mounts::new(&[mount], false).unwrap()
});

/// How many chunks are read along the diagonal of an array, from each end.
const CHUNKS: usize = 4;

pub fn write(key: &str, bytes: &[u8]) {
    let path = FOLDER.join(key);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    // A file system may flush a file that is truncated and written again.
    let _ = fs::remove_file(&path);
    fs::write(path, bytes).unwrap();
}

/// The names of the first few arrays that start with `prefix`.
#[allow(dead_code, reason = "not every target lists")]
pub fn list(prefix: &str) -> Vec<String> {
    let listed =
        checked(MOUNTS.list("m", prefix, "", 8, &Memory::new(4 << 20), &deadline())).unwrap_or_default();
    listed
        .into_iter()
        .filter_map(|array| checked(array.map_err(|unreadable| unreadable.cause)))
        .map(|array| array.name)
        .collect()
}

/// Links can give a small file very many groups.
fn deadline() -> Cancel {
    Cancel::after(std::time::Instant::now(), std::time::Duration::from_secs(2))
}

/// Reads some chunks of an array. That may fail, but not as an internal error, and it must leak no memory.
pub fn read(name: &str) {
    let (memory, cancel) = (Memory::new(4 << 20), Cancel::default());
    if let Some(array) = checked(MOUNTS.open(name, &Default::default(), None, &memory, &cancel)) {
        if !array.header().grid.shape.contains(&0) {
            (0..CHUNKS).for_each(|step| read_chunks(&array, step, &memory, &cancel));
        }
        checked(array.verify(&cancel));
    }
    assert_eq!(memory.used(), 0);
}

fn read_chunks(array: &Mounted, step: usize, memory: &Memory, cancel: &Cancel) {
    let grid = &array.header().grid;
    let counts = || (0..grid.shape.len()).map(|axis| grid.count(axis));
    let from_start: Vec<_> = counts().map(|count| step % count).collect();
    let from_end: Vec<_> = counts().map(|count| count - 1 - step % count).collect();
    for index in [from_start, from_end] {
        if let Some(Fetched::Fresh(chunk, _)) = checked(array.chunk(&index, None, memory, cancel)) {
            assert_eq!((chunk.dtype(), chunk.shape()), (grid.dtype, &grid.inside(&index)[..]));
        }
    }
}

fn checked<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_ne!(error.code(), Code::Internal, "{error}")).ok()
}
