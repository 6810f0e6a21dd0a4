//! Rewrites fragmented arrays in the background. Their versions stay the same, since their elements do.

use std::ops::Range;

use arrayd_source::Grid;
use arrayd_tensor::{Cancel, Result};

use super::Store;
use super::group_commit::flush;
use crate::block::{Block, chunk_index};
use crate::compaction::Compaction;
use crate::disk::Transaction;
use crate::entry::Entry;
use crate::manifest::Manifest;
use crate::segment::Segment;
use crate::segmented::CHUNK_BYTES;

impl Store {
    /// Compacts those of the arrays that have changed since the last call for which that is worth it. It blocks, and
    /// only one thread may call it. The error is that of the last array that could not be compacted.
    pub fn compact(&self) -> Result<()> {
        let names = std::mem::take(&mut self.table().fragmented);
        let mut outcome = Ok(());
        for name in names {
            if let Err(error) = self.compact_array(&name) {
                outcome = Err(error.about(format_args!("array {name:?} cannot be compacted")));
            }
        }
        self.disk.iter().for_each(|disk| disk.remove_unused_files());
        outcome
    }

    fn compact_array(&self, name: &str) -> Result<()> {
        loop {
            let mut table = self.table();
            let generation = table.versions.next()?;
            if table.rearrange(name, |manifest, memory| manifest.fold(generation, memory)) != Some(true) {
                break;
            }
            parking_lot::MutexGuard::unlock_fair(table);
        }
        let Some(manifest) = self.table().entry(name).map(|entry| entry.manifest.clone()) else {
            return Ok(());
        };
        if !manifest.is_durable && !manifest.patches.is_empty() {
            // A reader was in the way, and may have gone by the next call.
            self.table().fragmented.insert(name.to_owned());
        }
        let Some(compaction) = Compaction::of(&manifest) else { return Ok(()) };
        let rewritten = compaction.runs.iter().map(|bytes| self.rewrite(name, &manifest, bytes.clone()));
        let segments = rewritten.collect::<Result<Vec<_>>>()?;

        let disk = self.disk.as_deref().filter(|_| manifest.is_durable);
        disk.map_or(Ok(()), |disk| disk.sync_files())?;
        let journal = disk.map(|disk| disk.journal.lock());
        let mut table = self.table();
        let generation = table.versions.next()?;
        let is_same = |entry: &&Entry| entry.manifest.generation == manifest.generation;
        let Some(entry) = table.entry(name).filter(is_same) else { return Ok(()) };
        let compacted = compaction.apply(&entry.manifest, segments, generation);
        let Some(mut journal) = journal else {
            table.rearrange(name, |manifest, _| *manifest = compacted);
            table.fragmented.insert(name.to_owned());
            return Ok(());
        };
        let entry = Entry { manifest: compacted, ..entry.clone() };
        table.stage(name.to_owned(), Some(entry));
        flush(table, |arrays| journal.commit(None, Transaction::of(arrays)))
    }

    /// One segment with these `bytes` of the array, which are whole rows.
    fn rewrite(&self, name: &str, manifest: &Manifest, bytes: Range<usize>) -> Result<Segment> {
        let (source, rows) = (self.source(name, manifest), manifest.rows(bytes));
        if !manifest.is_durable {
            return source.copy(&rows, &self.memory).map(Segment::Memory);
        }
        let (disk, cancel) = (self.disk()?, Cancel::default());
        disk.prepare()?;
        let mut draft = disk.begin(self.file_id()?, name, manifest.dtype, &rows.shape)?;
        let grid = Grid::runs(manifest.dtype, &rows.shape, CHUNK_BYTES);
        for index in (0..).map_while(|number| chunk_index(&grid, number)) {
            let mut block = Block::of(&grid, &index);
            block.corner[0] += rows.corner[0];
            draft.push(source.copy(&block, &self.memory)?.into_bytes(), &cancel)?;
        }
        draft.finish(&cancel).map(|file| Segment::File(file.into()))
    }
}
