//! Which elements of a tensor are shown: all of a short one, and the ends of each axis of a long one.

/// The most elements that are shown in full.
const THRESHOLD: usize = 1000;

/// How many entries are shown at each end of an abridged axis.
pub const EDGE: usize = 3;

/// What is shown of each axis.
pub struct Edges(Vec<Axis>);

/// One axis of a tensor that is printed.
#[derive(Clone, Copy)]
pub struct Axis {
    len: usize,
    /// Whether `...` stands for its middle.
    pub abridged: bool,
}

impl Axis {
    /// The number of entries that are shown.
    pub fn shown(self) -> usize {
        if self.abridged { 2 * EDGE } else { self.len }
    }

    /// The index of the `nth` entry that is shown.
    pub fn index(self, nth: usize) -> usize {
        if nth < EDGE { nth } else { nth + self.len - self.shown() }
    }
}

impl Edges {
    pub fn of(shape: &[usize]) -> Self {
        let is_long = shape.iter().product::<usize>() > THRESHOLD;
        Self(shape.iter().map(|&len| Axis { len, abridged: is_long && len > 2 * EDGE }).collect())
    }

    pub fn axes(&self) -> &[Axis] {
        &self.0
    }

    /// The place in C order of each element that is shown, ascending.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        (0..self.0.iter().map(|axis| axis.shown()).product()).map(|mut nth: usize| {
            let (mut position, mut stride) = (0, 1);
            for axis in self.0.iter().rev() {
                position += axis.index(nth % axis.shown()) * stride;
                (nth, stride) = (nth / axis.shown(), stride * axis.len);
            }
            position
        })
    }
}
