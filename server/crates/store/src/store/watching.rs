//! Waits for an array to change.

use std::time::{Duration, Instant};

use arrayd_tensor::{Cancel, Code, Result};

use super::Store;
use crate::Metadata;

/// How often a mounted array is looked at, since others change those without a word.
const MOUNT_INTERVAL: Duration = Duration::from_secs(1);

/// The longest that one look may take.
const LOOK_TIME: Duration = Duration::from_secs(30);

impl Store {
    /// What the array is, as soon as it has another version than `after_version`, or else at the deadline of `cancel`.
    /// Version 0 stands for no array, as in `if_version`. This is not a use.
    pub async fn changed(&self, name: &str, after_version: u64, cancel: &Cancel) -> Result<Metadata> {
        self.caller.check_read(name)?;
        loop {
            // It is asked for before the look, so that no change falls between the two.
            let mut signal = self.table().watch(name);
            let found = self.describe(name, &Cancel::after(Instant::now(), LOOK_TIME)).await;
            let is_same = match &found {
                Ok(array) => array.version == after_version,
                Err(error) => error.code() == Code::NotFound && after_version == 0,
            };
            if !is_same || cancel.check().is_err() {
                return found;
            }
            let next_look = self.is_mounted(name).then(|| Instant::now() + MOUNT_INTERVAL);
            let wake = [cancel.deadline(), next_look].into_iter().flatten().min();
            let timer = async {
                match wake {
                    Some(wake) => tokio::time::sleep_until(wake.into()).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                _ = signal.changed() => {}
                () = cancel.stopped() => {}
                () = timer => {}
            }
        }
    }
}
