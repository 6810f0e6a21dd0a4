//! Appending, writing regions, and watching.

use arrayd_client::ndarray::{arr0, array};
use arrayd_client::{ErrorCode, PutOptions};

use crate::server::Server;

#[tokio::test]
async fn an_array_grows_and_keeps_its_dtype() {
    let (_server, client) = Server::start(&[]).await;
    let first = client.append("x", array![[1i32, 2]]).await.unwrap();
    let once = PutOptions::default().append(true).if_version(first.version);
    assert_eq!(client.put_with("x", array![[3i8, 4]], once.clone()).await.unwrap().shape, [2, 2]);
    assert_eq!(client.put_with("x", array![[3i8, 4]], once).await.unwrap_err().code(), ErrorCode::Conflict);
    assert_eq!(client.append("x", array![[0.5, 1.0]]).await.unwrap_err().code(), ErrorCode::UnsupportedDtype);

    client.write_region("x", ":, -1", arr0(9)).await.unwrap();
    assert_eq!(client.get("x").await.unwrap().view::<i32>().unwrap(), array![[1, 9], [3, 9]].into_dyn());
}

#[tokio::test]
async fn a_watch_gives_each_change_and_ends_with_the_array() {
    let (_server, client) = Server::start(&[]).await;
    let mut watch = client.watch("x", 0);
    for row in 0..3 {
        let (seen, written) = tokio::join!(watch.changed(), client.append("x", array![row]));
        assert_eq!(seen.unwrap(), written.unwrap());
    }
    client.delete("x").await.unwrap();
    assert_eq!(watch.changed().await.unwrap_err().code(), ErrorCode::NotFound);
}

#[tokio::test]
async fn a_watch_outlasts_a_restart_and_repeats_no_version() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--data-dir", folder.path().to_str().unwrap()];
    let (server, client) = Server::start(&flags).await;
    let mut watch = client.watch("x", 0);
    assert_eq!(client.append("x", array![1]).await.unwrap(), watch.changed().await.unwrap());

    let address = server.address.clone();
    drop(server);
    let _server = Server::listen(&address, &flags);
    let writer = arrayd_client::Client::connect(&address).await.unwrap();
    let (seen, written) = tokio::join!(watch.changed(), async {
        // This gives the watch time to reconnect to the array as it was.
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        writer.append("x", array![2]).await
    });
    assert_eq!(seen.unwrap(), written.unwrap());
}

#[tokio::test]
async fn a_watch_gives_up_on_a_server_that_stays_away() {
    let (server, client) = Server::start(&[]).await;
    drop(server);
    assert_eq!(client.watch("x", 0).changed().await.unwrap_err().code(), ErrorCode::Unavailable);
}
