//! What happens between two calls of one request, which no client of a server can time.

use std::fs;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use arrayd_memory::Memory;
use arrayd_mounts::{Access, Batch, Description, Fetched, Mount, Mounts, NewArray, Writer};
use arrayd_source::{Grid, Io, Mode};
use arrayd_tensor::{Cancel, Code, DType, Tensor};
use tempfile::TempDir;

fn mount() -> (TempDir, Arc<Mounts>) {
    let folder = TempDir::new().unwrap();
    let mount =
        Mount { name: "m".into(), location: folder.path().to_str().unwrap().into(), access: Access::Create };
    (folder, Mounts::new(&[mount], false).unwrap().into())
}

/// Two chunks, of which only the first is written.
fn draft(mounts: &Arc<Mounts>, name: &str) -> Batch {
    let (memory, cancel) = (Memory::unlimited(), Cancel::default());
    let grid = Grid::runs(DType::Int8, &[4], 2);
    let array = NewArray {
        name: name.into(),
        grid,
        dims: None,
        attrs: None,
        group_attrs: None,
        packed: None,
        mode: Mode::Replace,
        if_version: None,
        may_grow: false,
    };
    let draft =
        Batch::begin(&Writer::start(mounts, None).unwrap(), &[array], &Io::new(1), &memory, &cancel).unwrap();
    let chunk = Tensor::dense(DType::Int8, &[2], memory.copy(&[1, 2]).unwrap().freeze()).unwrap();
    draft.write(0, &[0], &chunk, &memory, &cancel).unwrap();
    draft
}

#[test]
fn a_published_draft_that_is_not_kept_leaves_nothing() {
    let (folder, mounts) = mount();
    let mut draft = draft(&mounts, "m/d.zarr/run/t");
    draft.publish::<Description>(&Cancel::default()).unwrap();
    assert!(folder.path().join("d.zarr/run/t/zarr.json").exists());
    drop(draft);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn the_second_of_two_drafts_is_a_conflict_and_spares_the_first() {
    let (folder, mounts) = mount();
    let [mut first, mut second] = [(); 2].map(|()| draft(&mounts, "m/d.zarr/t"));
    first.publish::<Description>(&Cancel::default()).unwrap();
    first.commit(&Cancel::default()).unwrap();
    first.finish();
    assert_eq!(second.publish::<Description>(&Cancel::default()).unwrap_err().code(), Code::Conflict);
    drop(second);
    assert!(["d.zarr/zarr.json", "d.zarr/t/c/0"].iter().all(|file| folder.path().join(file).exists()));
}

#[test]
fn a_chunk_removed_after_opening_is_not_taken_for_a_missing_one() {
    let ((folder, mounts), memory, cancel) = (mount(), Memory::unlimited(), Cancel::default());
    let mut draft = draft(&mounts, "m/a.zarr");
    draft.publish::<Description>(&cancel).unwrap();
    draft.commit(&cancel).unwrap();
    draft.finish();
    let array = mounts.open("m/a.zarr", &Default::default(), None, &memory, &cancel).unwrap();
    assert!(matches!(array.chunk(&[1], None, &memory, &cancel), Ok(Fetched::Fresh(_, None))));

    // The clock of files moves in steps.
    sleep(Duration::from_millis(25));
    fs::remove_file(folder.path().join("a.zarr/c/0")).unwrap();
    assert_eq!(array.chunk(&[0], None, &memory, &cancel).unwrap_err().code(), Code::Unavailable);
    assert_eq!(array.verify(&cancel).unwrap_err().code(), Code::Unavailable);
}
