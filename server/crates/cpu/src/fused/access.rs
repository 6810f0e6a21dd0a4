//! How the blocks of an operand are read.

use arrayd_schedule::cost::LONG_ROW;
use arrayd_tensor::Layout;

/// The way in which a formula reads one operand.
pub(super) enum Access {
    /// No instruction reads it.
    Unused,
    /// It is dense, and is read in place.
    Dense,
    /// It has short rows or is transposed, so a dense copy of it is made first.
    Copied,
    /// It repeats one value, with which this register is filled once.
    Constant { register: usize },
    /// It repeats one value, which is read in place.
    Element,
    /// It has long rows. Contiguous ones are read in place, and others are copied to a register block by block. The
    /// layout is coalesced, and has the offset 0.
    Rows { layout: Layout, register: Option<usize> },
}

impl Access {
    /// Chooses how to read an operand. If that needs a register, it takes number `registers` and counts it there.
    pub fn choose(layout: &Layout, registers: &mut usize) -> Self {
        if layout.is_dense() {
            return Self::Dense;
        }
        let mut next_register = || std::mem::replace(registers, *registers + 1);
        let layout = Layout { offset: 0, ..layout.coalesced() };
        match (&layout.shape[..], &layout.strides[..]) {
            (_, [0]) => Self::Constant { register: next_register() },
            ([_], _) => Self::Rows { layout, register: Some(next_register()) },
            ([.., len], [.., outer, stride])
                if *len >= LONG_ROW && (*outer == 0 || outer.abs() >= stride.abs()) =>
            {
                let register = (*stride != 1).then(next_register);
                Self::Rows { layout, register }
            }
            _ => Self::Copied,
        }
    }

    /// Whether each row repeats one value.
    pub fn is_constant_along_rows(&self) -> bool {
        match self {
            Self::Constant { .. } | Self::Element => true,
            Self::Rows { layout, .. } => layout.strides.last() == Some(&0),
            Self::Unused | Self::Dense | Self::Copied => false,
        }
    }

    /// Gives up the register for such rows.
    pub fn read_constant_in_place(&mut self) {
        match self {
            Self::Constant { .. } => *self = Self::Element,
            Self::Rows { layout, register } if layout.strides.last() == Some(&0) => *register = None,
            _ => {}
        }
    }

    /// The register through which the operand is read, if there is one.
    pub fn register(&self) -> Option<usize> {
        match *self {
            Self::Unused | Self::Dense | Self::Copied | Self::Element => None,
            Self::Constant { register } => Some(register),
            Self::Rows { register, .. } => register,
        }
    }
}

/// The position of the next block in an operand that is read row by row. All fields count elements or rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    /// Where the block begins in the operand's buffer.
    pub place: usize,
    pub left_in_row: usize,
    /// The rows that follow this one along the second-to-last axis.
    rows_left: usize,
}

impl Cursor {
    /// Moves from the end of a row to the start of the next, which is element `position` of an operand that has this
    /// `layout` from `offset` on. That takes divisions only when the second-to-last axis starts over.
    #[inline(always)]
    pub fn next_row(&mut self, layout: &Layout, offset: usize, position: usize) {
        match (&layout.shape[..], &layout.strides[..]) {
            (&[.., _, len], &[.., outer, stride]) if self.rows_left > 0 => {
                let place = self.place.wrapping_add_signed(outer - len as isize * stride);
                *self = Self { place, left_in_row: len, rows_left: self.rows_left - 1 };
            }
            (shape, _) => {
                // With negative strides, a place that counts from offset 0 has wrapped around.
                let place = offset.wrapping_add(layout.place(position));
                let rows_left = shape.len().checked_sub(2).map_or(0, |axis| shape[axis] - 1);
                *self = Self { place, left_in_row: shape[shape.len() - 1], rows_left };
            }
        }
    }
}
