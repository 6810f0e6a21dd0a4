//! Waits for the changes of an array.

use std::fmt;
use std::time::{Duration, Instant};

use arrayd_proto::v1;
use tonic::Streaming;

use crate::{Client, Error, ErrorCode, Metadata, Result};

/// A stream that has lasted this long was sound, so its loss starts the count of retries afresh. A connection
/// that cannot be opened fails sooner.
const SOUND_AFTER: Duration = Duration::from_secs(15);

/// The changes of one array, from [`Client::watch`].
///
/// ```no_run
/// # use arrayd_client::GetOptions;
/// # async fn example(client: arrayd_client::Client) -> arrayd_client::Result<()> {
/// let mut watch = client.watch("camera/frames", 0);
/// loop {
///     let frames = watch.changed().await?;
///     let newest = client.get_with(&frames.name, GetOptions::default().slice("-1")).await?;
/// }
/// # }
/// ```
pub struct Watch {
    client: Client,
    /// The name, and the last version that was given out.
    request: v1::WatchRequest,
    messages: Option<Streaming<v1::Metadata>>,
}

impl Client {
    /// Follows an array from `after_version` on. With 0, the first change is the array as it is, or as soon as
    /// it is made.
    pub fn watch(&self, name: &str, after_version: u64) -> Watch {
        let request = v1::WatchRequest { name: name.to_owned(), after_version };
        Watch { client: self.clone(), request, messages: None }
    }
}

impl Watch {
    /// Waits until the array has another version than the last that was seen. Changes that come faster than they
    /// are read may be merged. An array that has been dropped is [`NotFound`](ErrorCode::NotFound).
    ///
    /// A broken connection is made again. Dropping the future loses no change.
    pub async fn changed(&mut self) -> Result<Metadata> {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let error = match self.receive().await {
                Ok(metadata) => return Ok(metadata),
                Err(error) => error,
            };
            self.messages = None;
            if began.elapsed() >= SOUND_AFTER {
                failures = 0;
            }
            let pause = self.client.retry.pause(failures).filter(|_| error.code() == ErrorCode::Unavailable);
            tokio::time::sleep(pause.ok_or(error)?).await;
            failures += 1;
        }
    }

    async fn receive(&mut self) -> Result<Metadata> {
        let messages = match &mut self.messages {
            Some(messages) => messages,
            None => {
                let reply = self.client.arrays().watch(self.request.clone()).await;
                self.messages.insert(reply.map_err(Error::refusal)?.into_inner())
            }
        };
        let message = messages.message().await.map_err(Error::status)?;
        let message =
            message.ok_or_else(|| Error::new(ErrorCode::Unavailable, "the server ended the watch"))?;
        self.request.after_version = message.version;
        Metadata::read(message)
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("name", &self.request.name).finish_non_exhaustive()
    }
}
