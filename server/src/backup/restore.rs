//! Stores the arrays and publishes the programs of a backup, as it arrives.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_engine::Engine;
use arrayd_formats::{Decoder, NpyHeader};
use arrayd_store::{Labels, Snapshot};
use arrayd_tensor::{Cancel, DType, Result, bail, byte_size};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use serde::Serialize;
use utoipa::ToSchema;

use super::compare::has_elements;
use super::manifest::{self, ArrayEntry, LabelsFile, MANIFEST, Manifest, ProgramEntry, npy_dtype};
use super::reader::{FileReader, TarReader, damaged};
use crate::arrays::Destination;
use crate::tasks::bulk;
use crate::upload::Storing;

/// The most names that an [`Outcome`] lists.
const MOST_NAMES: usize = 1000;

/// The most names that a conflict's message lists.
const NAMES_IN_MESSAGE: usize = 10;

/// What to do where the server has something else under a name of the backup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    /// Keep it, restore the rest, and end with a conflict.
    Refuse,
    /// Keep it.
    Keep,
    /// Replace it.
    Replace,
}

/// What to restore, and how.
pub struct Options {
    /// Only names that start with this.
    pub prefix: String,
    /// What to do where a name is taken.
    pub existing: Existing,
    /// Whether to verify and compare, but change nothing.
    pub dry_run: bool,
}

/// What a restore did, or in a dry run would do. The counts are of arrays and versions of programs together.
#[derive(Default, Serialize, ToSchema)]
#[schema(as = Restored)]
pub struct Outcome {
    /// Those that the server did not have.
    pub created: u64,
    /// Those that replaced the server's.
    pub replaced: u64,
    /// Those that the server had already, exactly as in the backup.
    pub unchanged: u64,
    /// Those where the server has something else, which it kept.
    pub kept: u64,
    /// The names of the first 1,000 that were kept.
    pub kept_names: Vec<String>,
}

impl Outcome {
    fn count_written(&mut self, is_taken: bool) {
        *(if is_taken { &mut self.replaced } else { &mut self.created }) += 1;
    }

    fn count_compared(&mut self, is_same: bool, name: String) {
        *(if is_same { &mut self.unchanged } else { &mut self.kept }) += 1;
        if !is_same && self.kept_names.len() < MOST_NAMES {
            self.kept_names.push(name);
        }
    }
}

/// Restores the backup that `pieces` bring. Each array and each program takes effect by itself, and only once its
/// checksum has been verified.
pub async fn restore(
    engine: &Engine,
    pieces: BoxStream<'_, Result<Bytes>>,
    options: Options,
) -> Result<Outcome> {
    let mut tar = TarReader::new(pieces, engine.timeout());
    let (text, _charge) = tar.json(MANIFEST, engine.memory()).await?;
    let (manifest, mut restore) = bulk(usize::MAX, move || {
        let manifest = Manifest::parse(&text)?;
        Restore::begin(engine, &manifest, options).map(|restore| (manifest, restore))
    })?;
    for entry in &manifest.arrays {
        let restored = restore.array(&mut tar, entry).await;
        restored.map_err(|error| error.about(format_args!("restoring {:?}", entry.name)))?;
    }
    for entry in &manifest.programs {
        let restored = restore.program(&mut tar, entry).await;
        restored.map_err(|error| error.about(format_args!("restoring the program {:?}", entry.name)))?;
    }
    tar.finish().await?;
    if !restore.options.dry_run {
        let dropped = manifest.last_dropped.into_iter();
        engine
            .retire_versions(dropped.filter(|(name, _)| name.starts_with(&restore.options.prefix)).collect())
            .await?;
    }
    restore.finish()
}

struct Restore<'a> {
    engine: &'a Engine,
    options: Options,
    /// The server's arrays that have names of the backup. Those that are to be replaced are not held, so that
    /// their room comes free.
    arrays: HashMap<String, Option<Snapshot>>,
    programs: HashMap<(String, u64), Arc<str>>,
    outcome: Outcome,
}

impl<'a> Restore<'a> {
    /// Refuses, before anything has changed, a backup with a name that cannot be written.
    fn begin(engine: &'a Engine, manifest: &Manifest, options: Options) -> Result<Self> {
        let (store, prefix) = (engine.store(), &options.prefix);
        let mut names = HashSet::new();
        for ArrayEntry { name, .. } in manifest.arrays.iter().filter(|array| array.name.starts_with(prefix)) {
            engine.caller().check_write(name)?;
            if store.is_mounted(name) {
                bail!(Conflict, "the backup has the stored array {name:?}, but that name is in a mount");
            } else if !names.insert(name) {
                return Err(damaged(format_args!("it lists {name:?} twice")));
            }
        }
        let programs =
            manifest.programs.iter().map(|program| &program.name).chain(manifest.last_dropped.keys());
        programs.filter(|name| name.starts_with(prefix)).try_for_each(|name| engine.check_change(name))?;
        let arrays = (store.snapshot(prefix).into_iter())
            .filter(|array| names.contains(&array.metadata.name))
            .map(|array| {
                (array.metadata.name.clone(), (options.existing != Existing::Replace).then_some(array))
            });
        let programs = engine.export_programs(prefix).into_iter();
        Ok(Self {
            engine,
            arrays: arrays.collect(),
            programs: programs.map(|(name, version, text)| ((name, version), text)).collect(),
            options,
            outcome: Outcome::default(),
        })
    }

    async fn array(&mut self, tar: &mut TarReader<'_>, entry: &ArrayEntry) -> Result<()> {
        // Each array has an account of its own, as if it had come in its own request.
        let engine = self.engine.for_caller(self.engine.caller().clone());
        let (labels, _charge) = match &entry.labels {
            Some(path) => {
                let (text, charge) = tar.json(path, engine.memory()).await?;
                (Labels::from(manifest::parse::<LabelsFile>(path, &text)?), Some(charge))
            }
            None => (Labels::default(), None),
        };
        let mut file = tar.open(&entry.file).await?;
        if !entry.name.starts_with(&self.options.prefix) {
            return file.verify().await;
        }
        let (dtype, ttl) = (entry.dtype()?, entry.ttl()?);
        skip_npy_header(&mut file, entry, dtype).await?;

        let taken = self.arrays.remove(&entry.name);
        if let Some(Some(array)) = &taken {
            // The manifest gives a ttl in decimal seconds, whose last digits need not survive.
            let seconds = |ttl: Option<Duration>| ttl.map(|ttl| ttl.as_secs_f32());
            let is_same = (array.metadata.dtype, &array.metadata.shape[..]) == (dtype, &entry.shape[..])
                && seconds(array.metadata.ttl) == seconds(ttl)
                && *array.labels.as_deref().unwrap_or(&Labels::default()) == labels
                && has_elements(&mut file, array, engine.memory()).await?;
            file.verify().await?;
            self.outcome.count_compared(is_same, entry.name.clone());
            return Ok(());
        }
        if self.options.dry_run {
            file.verify().await?;
        } else {
            let if_version = (self.options.existing != Existing::Replace).then_some(0);
            let Labels { dims, attrs, group_attrs } = labels;
            let name = entry.name.clone();
            let destination =
                Destination { name, ttl, if_version, dims, attrs, group_attrs, ..Destination::default() };
            let decoder = Decoder::raw(dtype, &entry.shape, engine.memory())?;
            let mut storing = Storing::begin(&engine, destination, decoder, Cancel::default())?;
            while let Some(bytes) = file.next(usize::MAX).await? {
                storing.push(&bytes).await?;
            }
            file.verify().await?;
            storing.finish().await?.put(if_version, Instant::now(), None).await?;
        }
        self.outcome.count_written(taken.is_some());
        Ok(())
    }

    async fn program(&mut self, tar: &mut TarReader<'_>, entry: &ProgramEntry) -> Result<()> {
        let ProgramEntry { name, version, file } = entry;
        let (text, _charge) = tar.json(file, self.engine.memory()).await?;
        if !name.starts_with(&self.options.prefix) {
            return Ok(());
        }
        let text = str::from_utf8(&text).map_err(|_| damaged(format_args!("{file:?} is not UTF-8")))?;
        let replace = self.options.existing == Existing::Replace;
        match self.programs.remove(&(name.clone(), *version)) {
            Some(found) if !replace => {
                let is_same = *found == *text || *found == self.engine.imported_document(text)?;
                self.outcome.count_compared(is_same, format!("{name} (program, version {version})"));
            }
            taken => {
                if !self.options.dry_run {
                    self.engine.import_program(name.clone(), *version, text, replace).await?;
                }
                self.outcome.count_written(taken.is_some());
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Outcome> {
        let Outcome { kept, kept_names, .. } = &self.outcome;
        if *kept > 0 && self.options.existing == Existing::Refuse {
            let rest = if self.options.dry_run { "nothing was changed" } else { "the rest was restored" };
            let names = &kept_names[..kept_names.len().min(NAMES_IN_MESSAGE)];
            bail!(
                Conflict,
                "the server has something else under {kept} of the backup's names, and {rest}; \
                 ask to replace or to keep these: {names:?}{}",
                if kept_names.len() > names.len() { " and more" } else { "" }
            );
        }
        Ok(self.outcome)
    }
}

/// Reads up to the elements of an npy file, and refuses one that is not what the manifest says.
async fn skip_npy_header(file: &mut FileReader<'_, '_>, entry: &ArrayEntry, dtype: DType) -> Result<()> {
    let mut head = file.exactly(NpyHeader::LEAD).await?;
    let text = NpyHeader::locate(&head).map_err(damaged)?;
    head.extend(file.exactly(text.end.saturating_sub(head.len())).await?);
    let header = NpyHeader::parse(&head[text]).map_err(damaged)?;
    let is_as_listed = (header.dtype, &header.shape[..]) == (npy_dtype(dtype), &entry.shape[..])
        && !(header.big_endian || header.fortran_order)
        && file.remaining() == byte_size(dtype, &entry.shape)? as u64;
    if is_as_listed {
        Ok(())
    } else {
        Err(damaged(format_args!("{:?} is not as the manifest says", entry.file)))
    }
}
