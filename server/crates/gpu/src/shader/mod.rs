//! Writes a kernel's WGSL, and gathers its parameters and bindings along the way.
//!
//! A kernel's body is fixed text. It calls functions by agreed names, which are generated here for the given
//! dtypes and layouts. Three words recur:
//!
//! - A *raw* element is its bits, as one, two or four `u32`. Moving one needs no dtype.
//! - A *position* is an element's index in C order, and a *place* is its index in memory.
//! - A *quad* is four elements that one thread handles together, so that its loads can be wide.

mod access;
mod library;
mod places;
mod size;
mod term;
mod terms;

use std::fmt::{Display, Write};

use arrayd_tensor::DType;
pub(crate) use library::{LIBRARY, function_name, type_name};
pub(crate) use places::is_aligned;
pub(crate) use size::inlined_len;
pub(crate) use term::{Band, Gather, Term, TermKind};

use crate::device::array::Array;

/// The threads of every workgroup.
pub(crate) const THREADS: usize = 256;

/// The most workgroups along one dimension of a grid.
const GRID: usize = 65_535;

/// Below this many elements, compiling costs more than running ever will. Kernels then take the
/// one form that suits every layout.
pub(crate) const SMALL: usize = 1 << 14;

/// One bank of an array, as a shader sees it.
pub(crate) struct Binding {
    pub array: Array,
    pub bank: usize,
    pub writable: bool,
    /// The WGSL type of its elements.
    unit: &'static str,
}

#[derive(Default)]
pub(crate) struct Shader {
    text: String,
    fields: String,
    params: Vec<u32>,
    bindings: Vec<Binding>,
    names: usize,
}

/// The WGSL type of an element of `width` bytes. A narrow one is extended with zeros.
pub(crate) fn raw(width: usize) -> &'static str {
    match width {
        16 => "vec4<u32>",
        8 => "vec2<u32>",
        _ => "u32",
    }
}

impl Shader {
    /// Adds a declaration.
    pub fn add(&mut self, text: impl Display) {
        writeln!(self.text, "{text}").expect("a string takes any text");
    }

    /// Sets parameters that the body reads as `p.name`. Each keeps its low 32 bits.
    pub fn set(&mut self, params: &[(&str, usize)]) {
        for &(name, value) in params {
            self.fields.extend([name, ": u32, "]);
            self.params.push(value as u32);
        }
    }

    /// Declares `Value`, `Raw`, `Quad`, `decode` and `encode` for a dtype.
    pub fn values(&mut self, dtype: DType) {
        let (name, raw) = (type_name(dtype), raw(dtype.size()));
        self.add(format_args!(
            "alias Value = {name};\nalias Raw = {raw};\nalias Quad = array<{raw}, 4>;\n\
             fn decode(a: Raw) -> Value {{ return decode_{name}(a); }}\n\
             fn encode(a: Value) -> Raw {{ return encode_{name}(a); }}"
        ));
    }

    /// Passes the low 32 bits of `value` as a parameter, and returns the expression that reads it. The
    /// shader's text does not depend on the value, so its pipeline can be reused.
    pub fn param(&mut self, value: usize) -> String {
        let name = format!("n{}", self.params.len());
        self.set(&[(&name, value)]);
        format!("p.{name}")
    }

    /// The same for a raw element.
    pub fn raw_param(&mut self, bytes: &[u8]) -> String {
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | usize::from(byte));
        let words: Vec<_> = bytes.chunks(4).map(|bytes| self.param(word(bytes))).collect();
        format!("{}({})", raw(bytes.len()), words.join(", "))
    }

    /// Defines a function under a new name, which it returns.
    fn function(&mut self, params: &str, result: impl Display, body: impl Display) -> String {
        self.names += 1;
        let name = format!("g{}", self.names);
        self.add(format_args!("fn {name}({params}) -> {result} {{ {body} }}"));
        name
    }

    /// The text, the parameters, the bindings and the grid for `groups` workgroups of `body`.
    pub fn finish(mut self, body: &str, groups: usize) -> (String, Vec<u8>, Vec<Binding>, [u32; 2]) {
        let rows = groups.div_ceil(GRID);
        let columns = groups.div_ceil(rows);
        self.set(&[("groups", groups), ("grid_columns", columns), ("zero", 0)]);
        let (fields, binding) = (std::mem::take(&mut self.fields), self.bindings.len());
        self.add(format_args!(
            "struct Params {{ {fields}}}\n\
             @group(0) @binding({binding}) var<uniform> p: Params;\n\
             const THREADS = {THREADS}u;\n{}\n{body}",
            include_str!("entry.wgsl")
        ));
        self.params.resize(self.params.len().next_multiple_of(4), 0);
        (self.text, bytemuck::cast_slice(&self.params).to_vec(), self.bindings, [columns as u32, rows as u32])
    }
}
