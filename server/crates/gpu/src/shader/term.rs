//! Terms: elements that a kernel computes as it reads them, so that they never pass through memory.

use arrayd_graph::{Function, Span, Window};
use arrayd_schedule::Instruction;
use arrayd_tensor::{DType, Layout};

use super::LIBRARY;
use crate::device::array::Strided;

/// The least size that a function counts for in [`Term::code`]. An exact sum of floats is about twice this.
const LEAST_CODE: usize = 1000;

/// How to compute each of `size` elements from its position in C order.
#[derive(Clone)]
pub(crate) struct Term {
    pub dtype: DType,
    pub size: usize,
    pub kind: TermKind,
}

#[derive(Clone)]
pub(crate) enum TermKind {
    Read(Strided),
    /// One element, which comes first in the bytes.
    Constant([u8; 16]),
    Iota {
        start: i64,
        step: i64,
    },
    /// The positions `at` in a window of `len`.
    Window {
        window: Window,
        len: usize,
        at: Span,
    },
    /// A fused program, and its operands.
    Map(Vec<Instruction>, Vec<Term>),
    Band(Box<Band>),
    Gather(Box<Gather>),
}

/// `x` where an element's place in `diagonals` is at most `last`, and zero elsewhere.
#[derive(Clone)]
pub(crate) struct Band {
    pub x: Term,
    pub diagonals: Layout,
    pub last: usize,
}

/// `table` along `axis` at the 1-d `indices`, which are `int64` or `uint32`.
#[derive(Clone)]
pub(crate) struct Gather {
    pub table: Strided,
    pub axis: usize,
    pub indices: Strided,
    /// What is added to a negative index.
    pub len: usize,
    /// The index at which the table starts.
    pub first: usize,
}

impl From<Strided> for Term {
    fn from(x: Strided) -> Self {
        Self { dtype: x.dtype, size: x.layout.size(), kind: TermKind::Read(x) }
    }
}

impl From<Gather> for Term {
    fn from(gather: Gather) -> Self {
        let size = gather.table.layout.size() / gather.table.layout.shape[gather.axis]
            * gather.indices.layout.size();
        Self { dtype: gather.table.dtype, size, kind: TermKind::Gather(Box::new(gather)) }
    }
}

impl Term {
    /// Each element is `byte`, repeated.
    pub fn filled(byte: u8, dtype: DType, size: usize) -> Self {
        Self { dtype, size, kind: TermKind::Constant([byte; 16]) }
    }

    /// The most bindings that it takes.
    pub fn bindings(&self) -> usize {
        match &self.kind {
            TermKind::Constant(_) | TermKind::Iota { .. } | TermKind::Window { .. } => 0,
            TermKind::Read(x) => x.banks().len(),
            TermKind::Map(_, operands) => operands.iter().map(Self::bindings).sum(),
            TermKind::Band(band) => band.x.bindings(),
            TermKind::Gather(gather) => gather.table.banks().len() + gather.indices.banks().len(),
        }
    }

    /// Whether one element may take dozens of rounds of a loop.
    pub fn loops(&self) -> bool {
        let loops = |instruction: &Instruction| {
            matches!(instruction.function, Function::FloorDivide | Function::Remainder | Function::Power)
        };
        match &self.kind {
            TermKind::Map(program, operands) => program.iter().any(loops) || operands.iter().any(Self::loops),
            TermKind::Band(band) => band.x.loops(),
            _ => false,
        }
    }

    /// About how many words of code it comes to, which is what compiling it costs.
    pub fn code(&self) -> usize {
        let function = |instruction: &Instruction| {
            LIBRARY
                .reach(instruction.function, instruction.dtype)
                .map_or(0, |reach| reach.words)
                .max(LEAST_CODE)
        };
        match &self.kind {
            TermKind::Read(_) | TermKind::Constant(_) => 0,
            TermKind::Iota { .. } | TermKind::Gather(_) => LEAST_CODE,
            TermKind::Window { .. } => 10 * LEAST_CODE,
            TermKind::Map(program, operands) => {
                program.iter().map(function).chain(operands.iter().map(Self::code)).sum()
            }
            TermKind::Band(band) => LEAST_CODE + band.x.code(),
        }
    }
}
