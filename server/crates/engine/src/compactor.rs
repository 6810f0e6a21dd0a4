//! The thread that compacts stored arrays.

use std::sync::Weak;
use std::time::Duration;

use arrayd_tensor::{Result, error};

use crate::shared::Shared;

/// Changes gather for this long, so that one compaction serves many.
const INTERVAL: Duration = Duration::from_millis(250);

/// The pause after a failure, whose cause is mostly a lack of room that will last.
const PAUSE: Duration = Duration::from_secs(5);

/// Starts the thread, which ends with the engine.
pub(crate) fn start(shared: Weak<Shared>) -> Result<()> {
    let work = move || {
        while let Some(compacted) = shared.upgrade().map(|shared| shared.store.compact()) {
            let compacted = compacted.inspect_err(|error| tracing::warn!("{:?}", error.message()));
            std::thread::sleep(if compacted.is_ok() { INTERVAL } else { PAUSE });
        }
    };
    let started = std::thread::Builder::new().name("arrayd-compactor".into()).spawn(work);
    started.map(drop).map_err(|cause| error!(Internal, "cannot start the compactor's thread: {cause}"))
}
