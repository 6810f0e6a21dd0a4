//! Storing, fetching, listing and dropping arrays.

use std::time::Duration;

use arrayd_client::ndarray::{arr0, array};
use arrayd_client::{DType, ErrorCode, GetOptions, PutOptions, Request};

use crate::server::Server;

#[tokio::test]
async fn an_array_is_stored_fetched_and_dropped() {
    let (_server, client) = Server::start(&[]).await;
    let grid = array![[1u16, 2, 3], [4, 5, 6]];
    let stored = client.put("höhe/1 \"a\"", &grid).await.unwrap();
    assert_eq!((stored.dtype, &stored.shape[..], stored.ttl), (DType::UInt16, &[2, 3][..], None));
    assert_eq!(client.describe(&stored.name).await.unwrap(), stored);
    assert_eq!(client.get(&stored.name).await.unwrap().view::<u16>().unwrap(), grid.into_dyn());

    let part = client.get_with(&stored.name, GetOptions::default().slice("-1, ::2")).await.unwrap();
    assert_eq!(part.view::<u16>().unwrap(), array![4, 6].into_dyn());

    client.delete(&stored.name).await.unwrap();
    assert_eq!(client.get(&stored.name).await.unwrap_err().code(), ErrorCode::NotFound);
    assert_eq!(client.delete(&stored.name).await.unwrap_err().code(), ErrorCode::NotFound);
}

#[tokio::test]
async fn versions_guard_writes_and_reads() {
    let (_server, client) = Server::start(&[]).await;
    let put = async |version| client.put_with("a", arr0(1), PutOptions::default().if_version(version)).await;
    let first = put(0).await.unwrap().version;
    assert_eq!(put(0).await.unwrap_err().code(), ErrorCode::Conflict);
    let second = put(first).await.unwrap().version;

    let download = async |version| client.download("a", GetOptions::default().version(version)).await;
    assert_eq!(download(first).await.unwrap_err().code(), ErrorCode::Conflict);
    assert_eq!(download(second).await.unwrap().next_output().await.unwrap().unwrap().version, Some(second));
}

#[tokio::test]
async fn a_prefix_selects_arrays_across_pages() {
    let (_server, client) = Server::start(&[]).await;
    let names: Vec<_> = (0..1001).map(|n| format!("many/{n:04}")).collect();
    let saves: String = names.iter().map(|name| format!("save('{name}', 0)\n")).collect();
    client.run(Request::expr(saves)).await.unwrap();
    let hour = Duration::from_secs(3600);
    let brief = client.put_with("other", arr0(1), PutOptions::default().ttl(hour)).await.unwrap();
    assert_eq!(brief.ttl, Some(hour));

    assert!(client.list("many/").await.unwrap().iter().map(|array| &array.name).eq(&names));
    assert_eq!(client.renew("").await.unwrap(), 1);
    assert_eq!(client.delete_prefix("").await.unwrap_err().code(), ErrorCode::InvalidArgument);
    assert_eq!(client.delete_prefix("many/").await.unwrap(), 1001);
    assert_eq!(client.list("").await.unwrap(), [brief]);
}
