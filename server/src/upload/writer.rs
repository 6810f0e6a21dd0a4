//! Writes the runs of a large upload on a blocking thread, each while the next one arrives.

use std::sync::Arc;
use std::time::Instant;

use arrayd_engine::{Engine, Reservation, Terms};
use arrayd_fair::spawn_blocking;
use arrayd_formats::Run;
use arrayd_request::{Arg, Device, Request};
use arrayd_store::{Content, Labels, Metadata, Write};
use arrayd_tensor::{Cancel, DType, Layout, Result, Shape, Tensor, error};
use bytes::Bytes;
use tokio::task::JoinHandle;

use super::segments::Segments;
use super::zarr::ZarrUpload;
use crate::arrays::{Destination, single_step};

/// The runs that are held at once: one is written, one waits, one arrives, and a cast or an encoder takes another.
const RUNS_HELD: usize = 4;

/// A large upload that is being written.
pub struct RunWriter {
    engine: Engine,
    destination: Destination,
    cancel: Cancel,
    /// The dtype that is stored.
    dtype: DType,
    /// The draft, once its last write has ended.
    writing: Option<JoinHandle<Result<Draft>>>,
    /// For the runs and the draft's own buffers, so that no other request can make the upload fail halfway.
    reservation: Reservation,
    reserved: usize,
}

/// A large upload that needs only its commit.
pub struct Written {
    engine: Engine,
    destination: Destination,
    cancel: Cancel,
    draft: Draft,
}

enum Draft {
    Segments(Box<Segments>, Option<Arc<Labels>>),
    Zarr(Box<ZarrUpload>),
}

impl RunWriter {
    /// Prepares for the array of which `first` is the first run, or refuses it as `save` would.
    pub async fn begin(
        engine: &Engine,
        destination: &Destination,
        first: &Run,
        run_len: usize,
        cancel: &Cancel,
    ) -> Result<Self> {
        let target = destination.target(engine, cancel).await?;
        if target.is_some() {
            let request = destination.clone().request(stand_in(first, engine)?);
            engine.plan(request, Instant::now()).await?;
        }
        let dtype = target.map_or(first.dtype, |(dtype, _)| dtype);
        let begin = {
            let (engine, destination, cancel) = (engine.clone(), destination.clone(), cancel.clone());
            let (shape, may_grow) = (first.shape.clone(), first.may_grow);
            move || Draft::begin(&engine, destination, dtype, shape, may_grow, run_len, &cancel)
        };
        let draft = joined(spawn_blocking(begin)).await?;
        let reserved = RUNS_HELD * run_len + draft.workspace();
        let reservation = engine.admit(reserved, cancel).await?;
        let writing = Some(tokio::spawn(std::future::ready(Ok(draft))));
        let (engine, destination, cancel) = (engine.clone(), destination.clone(), cancel.clone());
        Ok(Self { engine, destination, cancel, dtype, writing, reservation, reserved })
    }

    /// Starts to write `run`, once the one before it has been written.
    pub async fn write(&mut self, Run { dtype, shape, elements, .. }: Run) -> Result<()> {
        if dtype == self.dtype || elements.is_empty() {
            return self.start(shape, elements.into_bytes()).await;
        }
        let x = Tensor::dense(dtype, &[elements.len() / dtype.size()], elements)?;
        let cast = single_step("astype", vec![Arg::from(x), Arg::Str(self.dtype.name().into())], Vec::new());
        let terms = Terms {
            received: Instant::now(),
            may_save: Ok(()),
            may_inspect: true,
            accept: None,
            max_elements: None,
        };
        let mut reply = self.engine.run(Request { device: Device::Cpu, ..cast }, terms).await?;
        while let Some(chunk) = reply.next().await? {
            self.start(shape.clone(), chunk.bytes).await?;
        }
        Ok(())
    }

    /// Writes the `last` run.
    pub async fn finish(mut self, last: Run) -> Result<Written> {
        self.write(last).await?;
        let (mut draft, cancel) = (self.draft().await?, self.cancel.clone());
        let draft = joined(spawn_blocking(move || draft.finish(&cancel).map(|()| draft))).await?;
        Ok(Written { engine: self.engine, destination: self.destination, cancel: self.cancel, draft })
    }

    async fn start(&mut self, shape: Shape, elements: Bytes) -> Result<()> {
        let (mut draft, cancel) = (self.draft().await?, self.cancel.clone());
        // The first run may be far longer than the others.
        let needed = self.engine.memory().held() + self.reserved;
        self.reservation.try_resize(needed.min(self.reservation.bytes()));
        self.writing = Some(spawn_blocking(move || draft.write(&shape, elements, &cancel).map(|()| draft)));
        Ok(())
    }

    async fn draft(&mut self) -> Result<Draft> {
        joined(self.writing.take().ok_or_else(|| error!(Internal, "an upload went on after it had failed"))?)
            .await
    }
}

impl Written {
    /// Makes it the array, or a part of it, if that has `if_version`.
    pub async fn commit(self, if_version: Option<u64>) -> Result<Metadata> {
        let (content, labels, batch) = match self.draft {
            Draft::Segments(segments, labels) => (Content::Files(segments.into_files()), labels, None),
            Draft::Zarr(zarr) => (Content::Zarr, None, zarr.into_batch()),
        };
        let mode = self.destination.change.mode().ok_or_else(|| error!(Internal, "a region came in runs"))?;
        let write = Write { name: self.destination.name, content, mode, labels, ttl: None, if_version };
        let mut saved = self.engine.store().commit(vec![write], batch, &self.cancel).await?;
        saved.pop().ok_or_else(|| error!(Internal, "an upload was not saved"))
    }
}

impl Draft {
    fn begin(
        engine: &Engine,
        destination: Destination,
        dtype: DType,
        shape: Shape,
        may_grow: bool,
        run_len: usize,
        cancel: &Cancel,
    ) -> Result<Self> {
        if engine.store().is_mounted(&destination.name) {
            let zarr = ZarrUpload::begin(engine, destination, dtype, shape, may_grow, run_len, cancel)?;
            return Ok(Self::Zarr(Box::new(zarr)));
        }
        let Destination { name, dims, attrs, group_attrs, .. } = destination.clone();
        let labels = Labels { dims, attrs, group_attrs }.checked(&shape);
        let labels = labels.map_err(|error| error.about(format_args!("saving {name:?}")))?;
        Ok(Self::Segments(Box::new(Segments::begin(engine, destination, dtype, &shape, cancel)?), labels))
    }

    /// The most memory that it takes beside the runs.
    fn workspace(&self) -> usize {
        match self {
            Self::Segments(..) => 0,
            Self::Zarr(zarr) => zarr.workspace(),
        }
    }

    fn write(&mut self, shape: &[usize], elements: Bytes, cancel: &Cancel) -> Result<()> {
        match self {
            Self::Segments(segments, _) => segments.write(shape, elements, cancel),
            Self::Zarr(zarr) => zarr.write(shape[0], &elements, cancel),
        }
    }

    fn finish(&mut self, cancel: &Cancel) -> Result<()> {
        match self {
            Self::Segments(..) => Ok(()),
            Self::Zarr(zarr) => zarr.finish(cancel),
        }
    }
}

/// A tensor with the dtype and the shape of the upload, which takes one element of memory.
fn stand_in(Run { dtype, shape, .. }: &Run, engine: &Engine) -> Result<Tensor> {
    let mut layout = Layout::dense(shape);
    layout.strides.fill(0);
    Tensor::strided(*dtype, layout, engine.memory().copy(&[0; 16][..dtype.size()])?.freeze())
}

async fn joined(task: JoinHandle<Result<Draft>>) -> Result<Draft> {
    // The panic hook has logged why.
    task.await.map_err(|_| error!(Internal, "writing an upload failed unexpectedly"))?
}
