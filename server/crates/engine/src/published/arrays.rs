//! Holds a published program to the arrays that were found in its text.

use std::collections::BTreeSet;

use arrayd_graph::{Builder, Value};
use arrayd_interpreter::ArrayNames;
use arrayd_ops::{Save, Storage};
use arrayd_source::{Loaded, Mode, Opening};
use arrayd_tensor::{DType, Result, Shape, bail};

/// The stored arrays that have these `names`, and no others.
pub(super) struct Confined<'a> {
    pub storage: &'a mut dyn Storage,
    pub names: &'a ArrayNames,
}

fn check(names: &BTreeSet<String>, name: &str) -> Result<()> {
    if !names.contains(name) {
        bail!(
            PermissionDenied,
            "a published program can use only the arrays whose names follow from its text, and {name:?} was not found \
             there; write the name in the call of load or save"
        );
    }
    Ok(())
}

impl Storage for Confined<'_> {
    fn load(&mut self, name: &str, opening: &Opening, version: Option<u64>) -> Result<Loaded> {
        check(&self.names.loads, name).and_then(|()| self.storage.load(name, opening, version))
    }

    fn save(&mut self, g: &mut Builder, save: Save) -> Result<()> {
        check(&self.names.saves, &save.name).and_then(|()| self.storage.save(g, save))
    }

    fn offer(&mut self, _: Save) -> Result<bool> {
        Ok(false)
    }

    fn target(&mut self, name: &str) -> Result<Option<(DType, Shape)>> {
        check(&self.names.saves, name).and_then(|()| self.storage.target(name))
    }

    fn saved(&self, name: &str) -> Vec<(Mode, Value)> {
        if self.names.loads.contains(name) { self.storage.saved(name) } else { Vec::new() }
    }
}
