//! The stored arrays that one request loads, and the saves that it asks for.

use std::collections::HashMap;

use arrayd_graph::{Builder, Primitive, Value};
use arrayd_ops::{Save, SaveOptions, Storage};
use arrayd_source::{Loaded, Mode, Opening};
use arrayd_store::{Caller, Store};
use arrayd_tensor::{Code, DType, Error, Result, Shape, bail};

use crate::attempt::Attempt;

/// The most saves of one request. All are held until it ends, since they are made together.
const MAX_SAVES: usize = 100_000;

/// The arrays that a request has loaded, with their versions. It sees one version of each throughout.
pub(crate) type Loads = HashMap<(String, Opening), (Loaded, u64)>;

/// What becomes of a request's saves.
#[derive(PartialEq, Eq)]
pub(crate) enum Saving {
    Refused(Error),
    /// Each is refused at once if the store would not take it.
    Admitted,
    /// The store has taken them already, and only their values are wanted again.
    Replayed,
}

pub(crate) struct RequestStorage<'a> {
    attempt: Attempt<'a>,
    /// The stored arrays, as the request's caller sees them.
    pub store: Store,
    saving: Saving,
    saved: HashMap<String, Saved>,
    saved_bytes: usize,
    /// Whether lowering the program again would load and save the same.
    pub is_repeatable: bool,
    pub loaded: Loads,
    pub saves: Vec<Save>,
}

/// What a request's saves so far make of one name.
struct Saved {
    /// Their places in `saves`, from the last that gives the whole array on.
    places: Vec<usize>,
    dtype: DType,
    shape: Shape,
    /// The bytes that they would hold in memory.
    held: usize,
}

impl<'a> RequestStorage<'a> {
    pub fn new(attempt: Attempt<'a>, caller: &Caller, saving: Saving) -> Self {
        let store = attempt.shared.store.for_caller(caller.clone());
        let (loaded, saved, saves) = Default::default();
        Self { attempt, store, saving, saved, saved_bytes: 0, is_repeatable: true, loaded, saves }
    }

    fn add(&mut self, save: Save) -> Result<()> {
        if let Saving::Refused(error) = &self.saving {
            return Err(error.clone());
        }
        if self.saves.len() == MAX_SAVES {
            bail!(TooLarge, "the request is past the limit of {MAX_SAVES} saves");
        }
        let SaveOptions { chunks, packed, attrs, .. } = &save.options;
        // With attributes, and for an append, `packed` may have been inferred.
        let may_be_inferred = attrs.is_some() || save.mode == Mode::Append;
        if (chunks.is_some() || (packed.is_some() && !may_be_inferred)) && !self.store.is_mounted(&save.name)
        {
            bail!(
                InvalidArgument,
                "chunks and packed are for names under a mount, and {:?} is not one",
                save.name
            );
        }
        let target = if save.mode.is_whole() { None } else { self.target(&save.name)? };
        let is_first = !self.saved.contains_key(&save.name);
        self.note(&save, target);
        // Other saves may replace arrays, so they count here only once they cannot fit in any case.
        let cannot_fit = self.saved_bytes > self.attempt.shared.config.max_stored;
        let bytes = if cannot_fit { self.saved_bytes } else { save.value.bytes() };
        if self.saving == Saving::Admitted {
            // A region of an array that this request makes is not one of the array that is stored now.
            let mode =
                if is_first || self.store.is_mounted(&save.name) { &save.mode } else { &Mode::Replace };
            self.store.admit(&save.name, bytes, save.ttl, save.if_version, mode)?;
        }
        self.saves.push(save);
        Ok(())
    }

    /// Notes what `save` makes of its array, which is `target` before it.
    fn note(&mut self, save: &Save, target: Option<(DType, Shape)>) {
        let Save { name, value, mode, ttl, .. } = save;
        let is_held = !self.store.is_durable(*ttl) && !self.store.is_mounted(name);
        let (mut places, mut held) =
            self.saved.remove(name).map_or_else(Default::default, |saved| (saved.places, saved.held));
        self.saved_bytes = self.saved_bytes.saturating_sub(held);
        if mode.is_whole() {
            (places, held) = Default::default();
        }
        let shape = match (mode, target) {
            (Mode::At(_), Some((_, shape))) => shape,
            (Mode::Append, Some((_, mut shape))) => {
                shape[0] = shape[0].saturating_add(value.shape()[0]);
                shape
            }
            _ => value.shape().into(),
        };
        places.push(self.saves.len());
        held = held.saturating_add(if is_held { value.bytes() } else { 0 });
        self.saved_bytes = self.saved_bytes.saturating_add(held);
        self.saved.insert(name.clone(), Saved { places, dtype: value.dtype(), shape, held });
    }
}

impl Storage for RequestStorage<'_> {
    fn load(&mut self, name: &str, opening: &Opening, version: Option<u64>) -> Result<Loaded> {
        // A stored array is never decoded, and must have one version however it is asked for.
        let decoding = if self.store.is_mounted(name) { opening.decoding } else { Default::default() };
        let key = (name.to_owned(), Opening { decoding, ..opening.clone() });
        if let Some((loaded, seen)) = self.loaded.get(&key)
            && version.is_none_or(|version| version == *seen)
        {
            return Ok(loaded.clone());
        }
        let Attempt { memory, cancel, allowance, .. } = self.attempt;
        allowance.block_if(self.store.is_mounted(name))?;
        let (loaded, version) = self.store.load(name, opening, version, memory, cancel)?;
        let is_chunked = matches!(loaded, Loaded::Chunked { .. });
        allowance.block_if(is_chunked)?;
        // Chunks may have changed by the time of a replay.
        self.is_repeatable &= !is_chunked;
        self.loaded.entry(key).or_insert((loaded.clone(), version));
        Ok(loaded)
    }

    fn save(&mut self, g: &mut Builder, save: Save) -> Result<()> {
        // An array in a mount changes once in a request, so later rows join the value of its first save.
        let joins = save.mode == Mode::Append && self.store.is_mounted(&save.name);
        let Some(Saved { places, shape, .. }) = self.saved.get_mut(&save.name).filter(|_| joins) else {
            return self.add(save);
        };
        let first = &mut self.saves[places[0]].value;
        if save.value.shape()[0] > 0 {
            let is_joined = matches!(first.primitive(), Primitive::Concat { axis: 0, .. });
            let earlier = if is_joined { first.inputs() } else { std::slice::from_ref(first) };
            shape[0] = shape[0].saturating_add(save.value.shape()[0]);
            *first = g.concat(&[earlier, &[save.value]].concat(), 0)?;
        }
        Ok(())
    }

    fn offer(&mut self, save: Save) -> Result<bool> {
        // There may be more room or less by the time of a replay.
        self.is_repeatable = false;
        let bytes = self.saved_bytes.saturating_add(save.value.bytes());
        if matches!(self.saving, Saving::Refused(_)) || bytes > self.attempt.memory.limit() / 4 {
            return Ok(false);
        }
        // As much again must stay free, for what users save on purpose.
        match self.store.admit(&save.name, 2 * bytes, save.ttl, None, &save.mode) {
            Err(error) if matches!(error.code(), Code::StorageFull | Code::TooLarge) => Ok(false),
            admitted => admitted.and_then(|()| self.add(save)).map(|()| true),
        }
    }

    fn target(&mut self, name: &str) -> Result<Option<(DType, Shape)>> {
        if let Saving::Refused(error) = &self.saving {
            return Err(error.clone());
        }
        // The array may be another by the time of a replay.
        self.is_repeatable = false;
        if let Some(Saved { dtype, shape, .. }) = self.saved.get(name) {
            return Ok(Some((*dtype, shape.clone())));
        }
        let Attempt { memory, cancel, allowance, .. } = self.attempt;
        allowance.block_if(self.store.is_mounted(name))?;
        let key = (name.to_owned(), Opening::default());
        match self.loaded.get(&key).filter(|_| !self.store.is_mounted(name)) {
            Some((Loaded::Whole(x), _)) => Ok(Some((x.dtype(), x.shape().into()))),
            Some((Loaded::Chunked { source, .. }, _)) => {
                Ok(Some((source.grid().dtype, source.grid().shape.clone())))
            }
            None => self.store.target(name, memory, cancel),
        }
    }

    fn saved(&self, name: &str) -> Vec<(Mode, Value)> {
        let places = self.saved.get(name).into_iter().flat_map(|saved| &saved.places);
        places.map(|&place| (self.saves[place].mode.clone(), self.saves[place].value.clone())).collect()
    }
}
