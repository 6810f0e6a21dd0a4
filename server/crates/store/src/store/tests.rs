//! The store's promises: atomic commits, versions, the size limit, ttls and paging.

use arrayd_tensor::{Code, DType, Tensor};

use super::*;
use crate::Metadata;

const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn write(name: &str, bytes: usize) -> Write {
    let buffer = Memory::unlimited().copy(&vec![7; bytes]).unwrap().freeze();
    let tensor = Tensor::dense(DType::UInt8, &[bytes], buffer).unwrap();
    Write {
        name: name.to_owned(),
        content: Content::Whole(tensor),
        mode: Default::default(),
        labels: None,
        ttl: None,
        if_version: None,
    }
}

pub(super) fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

pub(super) fn commit(store: &Store, writes: Vec<Write>) -> Result<Vec<Metadata>> {
    wait(store.commit(writes, None, &Cancel::default()))
}

pub(super) fn get(store: &Store, name: &str, version: Option<u64>) -> Result<Tensor> {
    match store.load(name, &Default::default(), version, &store.memory, &Cancel::default())?.0 {
        Loaded::Whole(tensor) => Ok(tensor),
        Loaded::Chunked { .. } => panic!("{name} is chunked"),
    }
}

pub(super) fn list(store: &Store, prefix: &str, after: &str, size: usize) -> Page {
    wait(store.list(prefix, after, size, &Cancel::default())).unwrap()
}

pub(super) fn files(root: &Path) -> usize {
    root.join("arrays").read_dir().unwrap().count()
}

pub(super) fn names(page: &Page) -> Vec<&str> {
    page.arrays.iter().map(|array| array.name.as_str()).collect()
}

#[test]
fn a_commit_with_one_conflict_changes_nothing() {
    let store = Store::new(1 << 20, &Memory::unlimited(), &Io::new(2));
    let old = commit(&store, vec![write("a", 1)]).unwrap();
    let refused = commit(&store, vec![write("b", 2), Write { if_version: Some(0), ..write("a", 2) }]);
    assert_eq!(refused.unwrap_err().code(), Code::Conflict);
    assert_eq!(list(&store, "", "", MAX_PAGE).arrays, old);
}

#[test]
fn a_deleted_name_does_not_get_its_version_back() {
    let store = Store::new(1 << 20, &Memory::unlimited(), &Io::new(2));
    let old = commit(&store, vec![write("a", 1)]).unwrap()[0].version;
    wait(store.delete("a", Some(old), Cancel::default())).unwrap();
    let new = commit(&store, vec![Write { if_version: Some(0), ..write("a", 1) }]).unwrap()[0].version;
    assert!(old < new && new < 1 << 53);
    assert_eq!(get(&store, "a", Some(old)).unwrap_err().code(), Code::Conflict);
}

#[test]
fn a_replaced_value_makes_room_and_a_refused_one_leaves_the_old() {
    let store = Store::new(100_000, &Memory::unlimited(), &Io::new(2));
    commit(&store, vec![write("a", 60_000)]).unwrap();
    commit(&store, vec![write("a", 80_000), write("a", 70_000)]).unwrap();
    assert_eq!(
        store.admit("b", 60_000, None, None, &Default::default()).unwrap_err().code(),
        Code::StorageFull
    );
    assert_eq!(commit(&store, vec![write("a", 100_001)]).unwrap_err().code(), Code::StorageFull);
    assert_eq!(wait(store.describe("a", &Cancel::default())).unwrap().shape[..], [70_000]);
    wait(store.delete("a", None, Cancel::default())).unwrap();
    assert_eq!(store.table().taken, Usage::default());
}

#[test]
fn empty_arrays_fill_the_store_too() {
    let store = Store::new(100_000, &Memory::unlimited(), &Io::new(2));
    let stored = (0..1000).take_while(|i| commit(&store, vec![write(&i.to_string(), 0)]).is_ok()).count();
    assert!((1..100).contains(&stored));
}

#[test]
fn use_and_renewal_put_off_expiry_but_describing_does_not() {
    let store = Store::new(1 << 20, &Memory::unlimited(), &Io::new(2));
    let expiring = ["described", "read", "renewed"].map(|name| Write { ttl: Some(HOUR), ..write(name, 1) });
    commit(&store, expiring.into_iter().chain([write("remains", 1)]).collect()).unwrap();
    let written = Instant::now();
    while Instant::now() == written {}
    wait(store.describe("described", &Cancel::default())).unwrap();
    get(&store, "read", None).unwrap();
    assert_eq!(store.renew("ren"), Ok(1));
    store.table().expire(written + HOUR);
    assert_eq!(names(&list(&store, "", "", MAX_PAGE)), ["read", "remains", "renewed"]);
    store.table().expire(written + 2 * HOUR);
    assert_eq!(names(&list(&store, "", "", MAX_PAGE)), ["remains"]);
}

#[test]
fn pages_cover_a_prefix_once() {
    let store = Store::new(1 << 20, &Memory::unlimited(), &Io::new(2));
    commit(&store, ["a", "b", "b/1", "b/2", "b/3", "c"].map(|name| write(name, 0)).into()).unwrap();
    let first = list(&store, "b", "", 2);
    assert_eq!(names(&first), ["b", "b/1"]);
    let second = list(&store, "b", &first.next.unwrap(), 2);
    assert_eq!((names(&second), &second.next), (vec!["b/2", "b/3"], &None));
    assert_eq!(wait(store.delete_prefix("b/", Cancel::default())), Ok(3));
}

#[test]
fn a_reader_keeps_an_unread_array_that_is_replaced_or_deleted() {
    let root = tempfile::tempdir().unwrap();
    let open = || Store::open(root.path(), 0, &Memory::unlimited(), &Io::new(2)).unwrap();
    commit(&open(), vec![write("a", 3), write("b", 4)]).unwrap();
    let store = open();
    let [a, b] = ["a", "b"].map(|name| get(&store, name, None).unwrap().buffer().clone());
    commit(&store, vec![write("a", 1)]).unwrap();
    wait(store.delete("b", None, Cancel::default())).unwrap();
    store.maintain();
    assert_eq!((a.resident(), files(root.path())), (None, 3));
    a.fetch().unwrap();
    assert_eq!(a[..], [7; 3]);
    drop(b);
    store.maintain();
    assert_eq!(files(root.path()), 1);
}

#[test]
fn a_cancelled_or_refused_commit_leaves_no_file() {
    let root = tempfile::tempdir().unwrap();
    let store = Store::open(root.path(), 0, &Memory::unlimited(), &Io::new(2)).unwrap();
    let cancel = Cancel::default();
    cancel.stop();
    assert!(wait(store.commit(vec![write("a", 1)], None, &cancel)).is_err());
    let late = commit(&store, vec![write("a", 1), Write { if_version: Some(5), ..write("b", 1) }]);
    assert_eq!(late.unwrap_err().code(), Code::Conflict);
    assert_eq!((list(&store, "", "", MAX_PAGE).arrays, files(root.path())), (vec![], 0));
}

#[test]
fn a_staged_change_is_unseen_and_keeps_its_name_and_its_room() {
    let store = Store::new(10_000, &Memory::unlimited(), &Io::new(2));
    commit(&store, vec![write("a", 5000)]).unwrap();
    let entry = store.table().entry("a").cloned();
    wait(store.delete("a", None, Cancel::default())).unwrap();
    store.table().stage("a".into(), entry);
    assert!(get(&store, "a", None).is_err() && !store.table().is_free_to_change("a"));
    assert_eq!(commit(&store, vec![write("b", 5000)]).unwrap_err().code(), Code::StorageFull);
    store.table().abandon_staged();
    assert_eq!(store.table().taken, Usage::default());
}
