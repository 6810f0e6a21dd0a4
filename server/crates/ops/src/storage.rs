//! What the ops that load and save ask of whoever runs the program.

use std::sync::Arc;
use std::time::Duration;

use arrayd_graph::{Builder, Value};
use arrayd_source::{Loaded, Mode, Opening};
use arrayd_tensor::{DType, Result, Shape};

/// The stored arrays, as one request sees them.
pub trait Storage {
    /// The stored array of this name, at this version if one is given.
    fn load(&mut self, name: &str, opening: &Opening, version: Option<u64>) -> Result<Loaded>;

    /// Notes that a value is to be stored when the request succeeds.
    fn save(&mut self, g: &mut Builder, save: Save) -> Result<()>;

    /// As [`save`](Self::save), if the request may and there is plenty of room. Says whether it did.
    fn offer(&mut self, save: Save) -> Result<bool>;

    /// The dtype and the shape of the array that a save to `name` would change, after this request's earlier saves.
    fn target(&mut self, name: &str) -> Result<Option<(DType, Shape)>>;

    /// This request's saves to `name`, from the last that gives the whole array on.
    fn saved(&self, name: &str) -> Vec<(Mode, Value)>;
}

/// What a save says besides the elements. Only one to a mount may have `chunks` or `packed`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SaveOptions {
    /// The shape of a chunk.
    pub chunks: Option<Shape>,
    /// The names of the axes.
    pub dims: Option<Vec<String>>,
    /// The text of a JSON object.
    pub attrs: Option<Arc<str>>,
    /// The same for the group that it is in.
    pub group_attrs: Option<Arc<str>>,
    /// Whether the values are packed numbers, which readers are meant to scale, if that is known.
    pub packed: Option<bool>,
}

/// A value to store.
#[derive(Clone, Debug)]
pub struct Save {
    /// Its name in the store.
    pub name: String,
    /// The value. That of an append or a region has the array's dtype and rank.
    pub value: Value,
    /// What it does with the array that is there.
    pub mode: Mode,
    /// How long it may go unused.
    pub ttl: Option<Duration>,
    /// The version that it must replace; 0 if it must be new.
    pub if_version: Option<u64>,
    /// Its labels, and how it is to be written.
    pub options: SaveOptions,
}
