//! The store's promises: atomic commits, versions, the size limit, ttls and paging.

use arrayd_tensor::{Code, Memory};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn write(name: &str, bytes: usize) -> Write {
    let buffer = Memory::unlimited().copy(&vec![7; bytes]).unwrap().freeze();
    let tensor = Tensor::dense(DType::UInt8, &[bytes], buffer).unwrap();
    Write { name: name.to_owned(), tensor, ttl: None, if_version: None }
}

fn names(page: &Page) -> Vec<&str> {
    page.arrays.iter().map(|array| array.name.as_str()).collect()
}

#[test]
fn a_commit_with_one_conflict_changes_nothing() {
    let store = Store::new(1 << 20);
    let old = store.commit(vec![write("a", 1)]).unwrap();
    let refused = store.commit(vec![write("b", 2), Write { if_version: Some(0), ..write("a", 2) }]);
    assert_eq!(refused.unwrap_err().code(), Code::Conflict);
    assert_eq!(store.list("", "", MAX_PAGE).arrays, old);
}

#[test]
fn a_deleted_name_does_not_get_its_version_back() {
    let store = Store::new(1 << 20);
    let old = store.commit(vec![write("a", 1)]).unwrap()[0].version;
    store.delete("a", Some(old)).unwrap();
    let new = store.commit(vec![Write { if_version: Some(0), ..write("a", 1) }]).unwrap()[0].version;
    assert!(old < new && new < 1 << 53);
    assert_eq!(store.get("a", Some(old)).unwrap_err().code(), Code::Conflict);
}

#[test]
fn a_replaced_value_makes_room_and_a_refused_one_leaves_the_old() {
    let store = Store::new(100_000);
    store.commit(vec![write("a", 60_000)]).unwrap();
    store.commit(vec![write("a", 80_000), write("a", 70_000)]).unwrap();
    assert_eq!(store.admit("b", 60_000, None).unwrap_err().code(), Code::StorageFull);
    assert_eq!(store.commit(vec![write("a", 100_001)]).unwrap_err().code(), Code::StorageFull);
    assert_eq!(store.describe("a").unwrap().shape[..], [70_000]);
    store.delete("a", None).unwrap();
    assert_eq!(store.table().stored, 0);
}

#[test]
fn empty_arrays_fill_the_store_too() {
    let store = Store::new(100_000);
    let stored = (0..1000).take_while(|i| store.commit(vec![write(&i.to_string(), 0)]).is_ok()).count();
    assert!((1..100).contains(&stored));
}

#[test]
fn use_and_renewal_put_off_expiry_but_describing_does_not() {
    let store = Store::new(1 << 20);
    let mortal = ["described", "read", "renewed"].map(|name| Write { ttl: Some(HOUR), ..write(name, 1) });
    store.commit(mortal.into_iter().chain([write("remains", 1)]).collect()).unwrap();
    let written = Instant::now();
    while Instant::now() == written {}
    store.describe("described").unwrap();
    store.get("read", None).unwrap();
    assert_eq!(store.renew("ren"), 1);
    store.table().expire(written + HOUR);
    assert_eq!(names(&store.list("", "", MAX_PAGE)), ["read", "remains", "renewed"]);
    store.table().expire(written + 2 * HOUR);
    assert_eq!(names(&store.list("", "", MAX_PAGE)), ["remains"]);
}

#[test]
fn pages_cover_a_prefix_once() {
    let store = Store::new(1 << 20);
    store.commit(["a", "b", "b/1", "b/2", "b/3", "c"].map(|name| write(name, 0)).into()).unwrap();
    let first = store.list("b", "", 2);
    assert_eq!(names(&first), ["b", "b/1"]);
    let second = store.list("b", &first.next.unwrap(), 2);
    assert_eq!((names(&second), &second.next), (vec!["b/2", "b/3"], &None));
    assert_eq!(store.delete_prefix("b/"), Ok(3));
}
