//! Backups, and a token's usage.

use std::io::Cursor;

use arrayd_client::ndarray::array;
use arrayd_client::{ErrorCode, Existing, RestoreOptions};

use crate::server::Server;

#[tokio::test]
async fn a_backup_is_restored_over_other_data_only_on_request() {
    let (_server, client) = Server::start(&[]).await;
    client.put("x", array![1, 2]).await.unwrap();
    let (mut backup, mut file) = (client.backup("").await.unwrap(), Vec::new());
    while let Some(bytes) = backup.next_chunk().await.unwrap() {
        file.extend_from_slice(&bytes);
    }
    assert_eq!((backup.contents().arrays, backup.contents().bytes), (1, file.len() as u64));

    client.put("x", array![3, 4]).await.unwrap();
    let restore = async |existing| {
        client.restore(Cursor::new(file.clone()), RestoreOptions::default().existing(existing)).await
    };
    assert_eq!(restore(Existing::Refuse).await.unwrap_err().code(), ErrorCode::Conflict);
    assert_eq!(restore(Existing::Keep).await.unwrap().kept_names, ["x"]);
    assert_eq!(restore(Existing::Replace).await.unwrap().replaced, 1);
    assert_eq!(client.get("x").await.unwrap().view::<i32>().unwrap(), array![1, 2].into_dyn());
}

#[tokio::test]
async fn usage_without_tokens_counts_every_array() {
    let (_server, client) = Server::start(&[]).await;
    client.put("x", array![1, 2]).await.unwrap();
    let [everyone] = &client.usage().await.unwrap()[..] else { panic!("there is one caller") };
    assert_eq!((&everyone.name, everyone.stored_arrays, everyone.quota_bytes), (&None, 1, None));
}
