//! Takes a snapshot of the store, and streams it as a backup.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use arrayd_engine::{Engine, Reservation};
use arrayd_formats::{Encoder, Format, Header};
use arrayd_memory::{Charge, Memory};
use arrayd_store::{Labels, Snapshot};
use arrayd_tensor::{Cancel, Result, bail, error};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc::{self, Sender};

use super::PROGRESS;
use super::compare::next_block;
use super::manifest::{self, ArrayEntry, LabelsFile, MANIFEST, Manifest, ProgramEntry, npy_dtype};
use super::writer::{TarWriter, archive_len};
use crate::connections::Cutoff;
use crate::tasks::{bulk, contain_panic};

/// Covers the pieces that wait to be sent, and the text of one array's labels.
const BUFFERS: usize = 4 * PROGRESS;

/// Is reserved for the blocks that are being read and sent, so that other requests cannot make a backup fail midway.
const BLOCKS: usize = 8 << 20;

/// What an array or a program takes in the snapshot and the manifest, besides three copies of its name.
const ENTRY_BYTES: usize = 1024;

/// How often a snapshot is taken again because a program was published or dropped meanwhile.
const MOST_TRIES: usize = 8;

/// A program's name, its version and its document.
pub type ProgramDocument = (String, u64, Arc<str>);

/// What a backup holds.
#[derive(Clone, Copy)]
pub struct Contents {
    /// The number of arrays.
    pub arrays: usize,
    /// The number of programs, counting each version.
    pub programs: usize,
    /// The length of the file.
    pub bytes: u64,
}

/// The arrays and programs of one instant, which later changes do not reach.
pub struct Backup {
    engine: Engine,
    taken: SystemTime,
    manifest: Manifest,
    manifest_text: Bytes,
    arrays: Vec<Snapshot>,
    programs: Vec<ProgramDocument>,
    contents: Contents,
    _charge: Charge,
    _reservation: Reservation,
}

impl Backup {
    /// Takes what starts with `prefix`, of all that the caller of `engine` may read.
    pub async fn take(engine: Engine, prefix: &str) -> Result<Self> {
        let reservation = engine.admit(BUFFERS + BLOCKS, &engine.deadline(Instant::now(), None)).await?;
        bulk(usize::MAX, || {
            let mut charge = engine.memory().charge(BUFFERS)?;
            let (taken, (mut arrays, programs)) = (SystemTime::now(), snapshot(&engine, prefix)?);
            let dropped = engine.last_dropped(prefix);
            let names =
                arrays.iter().map(|array| &array.metadata.name).chain(programs.iter().map(|(name, ..)| name));
            let names = names.chain(dropped.iter().map(|(name, _)| name));
            let texts = programs.iter().map(|(.., text)| text.len()).sum::<usize>();
            charge.resize(BUFFERS + texts + names.map(|name| ENTRY_BYTES + 3 * name.len()).sum::<usize>())?;
            // If the total cannot grow, blocks take what is free.
            reservation.try_resize(charge.bytes() + BLOCKS);
            // A group has the attributes of its newest member, so a restore must write arrays from old to new.
            arrays.sort_by_key(|array| array.metadata.version);

            let array_entries = (arrays.iter().enumerate())
                .map(|(index, array)| ArrayEntry::new(index, &array.metadata, array.labels.is_some()));
            let program_entries = (programs.iter().enumerate())
                .map(|(index, (name, version, _))| ProgramEntry::new(index, name, *version));
            let manifest = Manifest::new(
                taken,
                prefix,
                array_entries.collect(),
                program_entries.collect(),
                dropped.into_iter().collect(),
            );
            let manifest_text = Bytes::from(manifest::text(&manifest));

            let mut lens = vec![manifest_text.len() as u64];
            for array in &arrays {
                lens.extend(array.labels.as_deref().map(|labels| labels_text(labels).len() as u64));
                lens.push(npy_encoder(array, engine.memory())?.1);
            }
            lens.extend(programs.iter().map(|(.., text)| text.len() as u64));
            let contents = Contents {
                arrays: arrays.len(),
                programs: programs.len(),
                bytes: archive_len(lens.into_iter()),
            };
            Ok(Self {
                engine,
                taken,
                manifest,
                manifest_text,
                arrays,
                programs,
                contents,
                _charge: charge,
                _reservation: reservation,
            })
        })
    }

    /// What it holds.
    pub fn contents(&self) -> Contents {
        self.contents
    }

    /// The bytes of the tar file. The request is aborted if its reader takes longer than `--timeout` for a piece,
    /// so that no client can hold on to old versions without using them.
    pub fn into_stream(self) -> BoxStream<'static, Result<Bytes>> {
        let patience = self.engine.timeout();
        let cutoff = move || Cutoff::after(Instant::now().checked_add(patience));
        let (sender, mut receiver) = mpsc::channel(1);
        let pieces = stream::poll_fn(move |context| receiver.poll_recv(context));
        let failure =
            contain_panic(self.write(sender)).into_stream().filter_map(async |ended| ended.flatten().err());
        let pieces = stream::select(pieces.map(Ok), failure.map(Err));
        let renewing = move |running: &mut Cutoff, piece| {
            *running = cutoff();
            std::future::ready(Some(piece))
        };
        pieces.scan(cutoff(), renewing).boxed()
    }

    async fn write(self, out: Sender<Bytes>) -> Result<()> {
        let modified = self.taken.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let mut tar = TarWriter::new(out, modified);
        tar.file(MANIFEST, self.manifest_text).await?;
        // Each array is let go once it has been written, which frees a version that has since been replaced.
        for (entry, array) in self.manifest.arrays.iter().zip(self.arrays) {
            let written = write_array(&mut tar, entry, &array, self.engine.memory()).await;
            written.map_err(|error| error.about(format_args!("backing up {:?}", entry.name)))?;
        }
        for (entry, (.., text)) in self.manifest.programs.iter().zip(self.programs) {
            tar.file(&entry.file, Bytes::from_owner(Arc::<[u8]>::from(text))).await?;
        }
        tar.finish().await
    }
}

/// The arrays and the programs. They are kept apart, so the programs are read before and after the arrays.
fn snapshot(engine: &Engine, prefix: &str) -> Result<(Vec<Snapshot>, Vec<ProgramDocument>)> {
    for _ in 0..MOST_TRIES {
        let programs = engine.export_programs(prefix);
        let arrays = engine.store().snapshot(prefix);
        if programs == engine.export_programs(prefix) {
            return Ok((arrays, programs));
        }
    }
    bail!(Unavailable, "programs were published or dropped each time that the backup was about to begin")
}

async fn write_array(
    tar: &mut TarWriter,
    entry: &ArrayEntry,
    array: &Snapshot,
    memory: &Memory,
) -> Result<()> {
    if let Some((path, labels)) = entry.labels.as_deref().zip(array.labels.as_deref()) {
        tar.file(path, labels_text(labels).into()).await?;
    }
    let (mut encoder, len) = npy_encoder(array, memory)?;
    let (cancel, mut pieces) = (Cancel::default(), Vec::new());
    let (mut file, mut blocks) = (tar.begin(&entry.file, len), array.blocks(memory, &cancel));
    while let Some(block) = next_block(array, &mut blocks)? {
        encoder.push(block, &mut pieces)?;
        for piece in pieces.drain(..) {
            file.write(piece).await?;
        }
    }
    encoder.finish(&mut pieces)?;
    for piece in pieces {
        file.write(piece).await?;
    }
    file.finish()
}

fn labels_text(labels: &Labels) -> Vec<u8> {
    manifest::text(&LabelsFile::from(labels.clone()))
}

/// The encoder of an array's npy file, and the length of that file.
fn npy_encoder(array: &Snapshot, memory: &Memory) -> Result<(Encoder, u64)> {
    let (dtype, shape) = (npy_dtype(array.metadata.dtype), array.metadata.shape.clone());
    let encoder = Encoder::new(Format::Npy, &Header { name: String::new(), dtype, shape }, false, memory)?;
    let len = encoder.encoded_len().ok_or_else(|| error!(Internal, "an npy file has no length"))?;
    Ok((encoder, len))
}
