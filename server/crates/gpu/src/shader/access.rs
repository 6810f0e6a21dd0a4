//! Functions that read and write arrays, whatever their banks and however narrow their elements.
//!
//! A read out of range gives some value and does no harm, so kernels guard only their writes.

use std::ops::Range;

use arrayd_tensor::Layout;

use super::{Binding, Shader, raw};
use crate::device::array::Strided;

/// The banks of an array that hold some range of it, bound as arrays of one type.
struct Bound {
    /// The number of each one's binding.
    bindings: Vec<usize>,
    /// A bank holds two to this power of units.
    shift: u32,
}

impl Bound {
    /// A statement that does `action` to the unit at `index`, which counts from the first bank.
    fn at(&self, index: &str, action: impl Fn(&str) -> String) -> String {
        if let [only] = self.bindings[..] {
            return action(&format!("b{only}[{index}]"));
        }
        let mask = (1u32 << self.shift) - 1;
        let case = |(bank, binding): (usize, &usize)| {
            let label = if bank == 0 { "default".to_owned() } else { format!("case {bank}u") };
            format!("{label} {{ {} }} ", action(&format!("b{binding}[({index}) & {mask}u]")))
        };
        let cases: String = self.bindings.iter().enumerate().map(case).collect();
        format!("switch ({index}) >> {}u {{ {cases}}}", self.shift)
    }

    /// Statements that read the unit at `index` into a new variable.
    fn load(&self, variable: &str, unit: &str, index: &str) -> String {
        format!("var {variable}: {unit}; {} ", self.at(index, |cell| format!("{variable} = {cell};")))
    }
}

impl Strided {
    /// The banks that its elements lie in.
    pub fn banks(&self) -> Range<usize> {
        let (extent, per_bank) = (self.layout.extent(), self.array.bank() / self.dtype.size());
        extent.start / per_bank..extent.end.div_ceil(per_bank)
    }

    /// Its layout, counted from the first of those.
    pub fn local_layout(&self) -> Layout {
        let skipped = self.banks().start * (self.array.bank() / self.dtype.size());
        Layout { offset: self.layout.offset - skipped, ..self.layout.clone() }
    }
}

/// The index of the word that holds the narrow element at `place`, and its shift there.
fn within_word(width: usize) -> (String, String) {
    (format!("place / {}u", 4 / width), format!("(place % {}u * {}u)", 4 / width, 8 * width))
}

fn mask(width: usize) -> u32 {
    u32::MAX >> (32 - 8 * width)
}

impl Shader {
    fn bind(&mut self, x: &Strided, unit: &'static str, unit_bytes: usize, writable: bool) -> Bound {
        let bindings = x.banks().map(|bank| {
            let is_same = |known: &Binding| {
                known.array.buffers()[known.bank] == x.array.buffers()[bank] && known.unit == unit
            };
            self.bindings.iter().position(is_same).unwrap_or_else(|| {
                let (number, access) = (self.bindings.len(), if writable { "read_write" } else { "read" });
                self.add(format_args!(
                    "@group(0) @binding({number}) var<storage, {access}> b{number}: array<{unit}>;"
                ));
                self.bindings.push(Binding { array: x.array.clone(), bank, writable, unit });
                number
            })
        });
        Bound { bindings: bindings.collect(), shift: (x.array.bank() / unit_bytes).ilog2() }
    }

    /// A function from a place in the [`local_layout`](Strided::local_layout) to the element there.
    pub fn reader(&mut self, x: &Strided) -> String {
        let (width, raw) = (x.dtype.size(), raw(x.dtype.size()));
        let bound = self.bind(x, raw, width.max(4), false);
        let body = if width < 4 {
            let (index, shift) = within_word(width);
            format!("{}return (word >> {shift}) & {}u;", bound.load("word", raw, &index), mask(width))
        } else {
            format!("{}return element;", bound.load("element", raw, "place"))
        };
        self.function("place: u32", raw, body)
    }

    /// A function from a place that is a multiple of four to the four elements from there.
    pub(super) fn quad_reader(&mut self, x: &Strided) -> String {
        let (width, raw) = (x.dtype.size(), raw(x.dtype.size()));
        let (unit, units) = (self::raw(16.min(4 * width)), width.div_ceil(4));
        let bound = self.bind(x, unit, 16.min(4 * width), false);
        let load = |n: usize| bound.load(&format!("w{n}"), unit, &format!("place / {}u + {n}u", 4 / units));
        let elements = match width {
            1 => "w0 & 255u, (w0 >> 8u) & 255u, (w0 >> 16u) & 255u, w0 >> 24u",
            2 => "w0.x & 65535u, w0.x >> 16u, w0.y & 65535u, w0.y >> 16u",
            4 => "w0.x, w0.y, w0.z, w0.w",
            8 => "w0.xy, w0.zw, w1.xy, w1.zw",
            _ => "w0, w1, w2, w3",
        };
        let loads: String = (0..units).map(load).collect();
        self.function("place: u32", format!("array<{raw}, 4>"), format!("{loads}return array({elements});"))
    }

    /// Defines `put_{name}(place, element)` and `get_{name}(place)`. Threads may share a word.
    pub fn writer(&mut self, name: &str, x: &Strided) {
        let (width, raw) = (x.dtype.size(), raw(x.dtype.size()));
        let (put, get) = if width < 4 {
            let (bound, (index, shift), mask) =
                (self.bind(x, "atomic<u32>", 4, true), within_word(width), mask(width));
            let put = |word: &str| {
                format!("atomicAnd(&{word}, ~({mask}u << {shift})); atomicOr(&{word}, element << {shift});")
            };
            let get = |word: &str| format!("element = (atomicLoad(&{word}) >> {shift}) & {mask}u;");
            (bound.at(&index, put), format!("var element: u32; {}", bound.at(&index, get)))
        } else {
            let bound = self.bind(x, raw, width, true);
            (bound.at("place", |cell| format!("{cell} = element;")), bound.load("element", raw, "place"))
        };
        self.add(format_args!(
            "fn put_{name}(place: u32, element: {raw}) {{ {put} }}\n\
             fn get_{name}(place: u32) -> {raw} {{ {get} return element; }}"
        ));
    }

    /// Defines `put_quad(place, elements)`, for a place that is a multiple of four.
    pub fn quad_writer(&mut self, x: &Strided) {
        let width = x.dtype.size();
        let units: &[&str] = match width {
            1 => &["q[0] | (q[1] << 8u) | (q[2] << 16u) | (q[3] << 24u)"],
            2 => &["vec2(q[0] | (q[1] << 16u), q[2] | (q[3] << 16u))"],
            4 => &["vec4(q[0], q[1], q[2], q[3])"],
            8 => &["vec4(q[0], q[1])", "vec4(q[2], q[3])"],
            _ => &["q[0]", "q[1]", "q[2]", "q[3]"],
        };
        let bound = self.bind(x, raw(16.min(4 * width)), 16.min(4 * width), true);
        let store = |(n, unit): (usize, &&str)| {
            bound.at(&format!("place / {}u + {n}u", 4 / units.len()), |cell| format!("{cell} = {unit};"))
        };
        let stores: String = units.iter().enumerate().map(store).collect();
        self.add(format_args!("fn put_quad(place: u32, q: array<{}, 4>) {{ {stores} }}", raw(width)));
    }

    /// Defines `update(index, operand)`, which applies an atomic function to a word of `x`, and
    /// returns what the word was.
    pub fn updater(&mut self, atomic: &str, x: &Strided) {
        let bound = self.bind(x, "atomic<u32>", 4, true);
        let update = bound.at("index", |word| format!("old = {atomic}(&{word}, operand);"));
        self.add(format_args!(
            "fn update(index: u32, operand: u32) -> u32 {{ var old: u32; {update} return old; }}"
        ));
    }
}
