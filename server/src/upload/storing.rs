//! An upload that is to be stored. A small one is held and then saved. A large one for a data directory or a mount is
//! written as it arrives, where no reader sees it, and is committed at its end.

use std::time::{Duration, Instant};

use arrayd_engine::Engine;
use arrayd_formats::{Decoded, Decoder, Runs};
use arrayd_store::Metadata;
use arrayd_tensor::{Cancel, Result, Tensor, bail};

use super::Upload;
use super::writer::{RunWriter, Written};
use crate::arrays::{Change, Destination};

/// An upload is held whole if it takes at most one of this many parts of the memory. It can then stay in the cache.
const HELD_PARTS: usize = 8;

/// A run takes one of this many parts of the memory, within these bounds.
const RUN_PARTS: usize = 64;
const RUN_BYTES: (usize, usize) = (64 << 10, 32 << 20);

/// An array on its way in. Dropping it changes nothing.
pub struct Storing {
    upload: Upload,
    destination: Destination,
    engine: Engine,
    cancel: Cancel,
    run_len: usize,
    writer: Option<RunWriter>,
}

/// An upload that has ended cleanly, and has yet to be committed.
pub struct Arrived {
    destination: Destination,
    engine: Engine,
    /// The length of its first axis, if it has one.
    rows: Option<usize>,
    /// `None` once a commit has used it up.
    value: Option<Value>,
}

enum Value {
    Held(Tensor),
    Written(Box<Written>),
}

/// How a large upload to `destination` is cut up, unless it has to be held whatever its size.
pub fn runs_for(engine: &Engine, Destination { name, change, ttl, .. }: &Destination) -> Option<Runs> {
    let (store, limit) = (engine.store(), engine.memory().limit());
    let streams = store.goes_to_disk(name, *ttl, &change.mode()?) || store.is_mounted(name);
    let len = (limit / RUN_PARTS).clamp(RUN_BYTES.0, RUN_BYTES.1).next_multiple_of(RUN_BYTES.0);
    streams.then_some(Runs { above: limit / HELD_PARTS, len })
}

impl Storing {
    /// Begins an upload that `decoder` is to read, until `cancel` expires. What can be refused already is refused.
    pub fn begin(
        engine: &Engine,
        destination: Destination,
        decoder: Decoder,
        cancel: Cancel,
    ) -> Result<Self> {
        destination.admit(engine, 0)?;
        let runs = runs_for(engine, &destination);
        let upload = Upload::new(decoder.in_runs(runs)).reading_files(engine.memory(), cancel.clone());
        Ok(Self {
            upload,
            destination,
            engine: engine.clone(),
            cancel,
            run_len: runs.map_or(0, |runs| runs.len),
            writer: None,
        })
    }

    /// Takes the next bytes, cut anywhere. After an error it must be dropped.
    pub async fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        let Self { upload, destination, engine, cancel, run_len, writer } = self;
        while let Some(run) = upload.feed(&mut bytes)? {
            let writer = match writer {
                Some(writer) => writer,
                None => writer
                    .insert(Box::pin(RunWriter::begin(engine, destination, &run, *run_len, cancel)).await?),
            };
            Box::pin(writer.write(run)).await?;
        }
        Ok(())
    }

    /// Call this only once the upload has ended cleanly.
    pub async fn finish(self) -> Result<Arrived> {
        let Self { upload, destination, engine, cancel, writer, .. } = self;
        let is_append = matches!(destination.change, Change::Append);
        let target = if upload.is_text() { destination.target(&engine, &cancel).await? } else { None };
        let target = target.map(|(dtype, shape)| (dtype, is_append.then_some(shape.len())));
        let (rows, value) = match (upload.end(target)?, writer) {
            (Decoded::Whole(tensor), _) => (tensor.shape().first().copied(), Value::Held(tensor)),
            (Decoded::LastRun(run), Some(writer)) => {
                (run.shape.first().copied(), Value::Written(Box::new(Box::pin(writer.finish(run)).await?)))
            }
            (Decoded::LastRun(_), None) => bail!(Internal, "an upload ended with a run, and began with none"),
        };
        Ok(Arrived { destination, engine, rows, value: Some(value) })
    }
}

impl Arrived {
    /// The length of its first axis, if it has one.
    pub fn rows(&self) -> Option<usize> {
        self.rows
    }

    /// Whether [`put`](Self::put) may be tried again after a conflict.
    pub fn is_held(&self) -> bool {
        matches!(self.value, Some(Value::Held(_)))
    }

    /// Stores it if the array has `if_version`, within `timeout` of `received`.
    pub async fn put(
        &mut self,
        if_version: Option<u64>,
        received: Instant,
        timeout: Option<Duration>,
    ) -> Result<Metadata> {
        match self.value.take() {
            Some(Value::Held(tensor)) => {
                self.value = Some(Value::Held(tensor.clone()));
                let destination = Destination { if_version, ..self.destination.clone() };
                destination.put(&self.engine, tensor, received, timeout).await
            }
            Some(Value::Written(written)) => Box::pin(written.commit(if_version)).await,
            None => bail!(Internal, "an upload was committed twice"),
        }
    }
}
