//! How an array in storage is cut into chunks.

use std::sync::Arc;

use arrayd_tensor::{DType, Shape};

/// An array that is cut into chunks of one shape, of which the last along an axis may stick out. Along one axis the
/// chunks may differ in length instead, as they do where files are joined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The type of the elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Shape,
    /// The length of the longest chunk along each axis: at least 1.
    pub chunk: Shape,
    /// The axis along which chunks differ in length, and where each starts, followed by the axis's length.
    uneven: Option<(usize, Arc<[usize]>)>,
}

impl Grid {
    /// Chunks of the shape `chunk`.
    pub fn regular(dtype: DType, shape: Shape, chunk: Shape) -> Self {
        Self { dtype, shape, chunk, uneven: None }
    }

    /// Chunks of at most `bytes`, and at least one element, each of which is contiguous in C order.
    pub fn runs(dtype: DType, shape: &[usize], bytes: usize) -> Self {
        let (mut chunk, mut left) = (Shape::from(shape), bytes / dtype.size());
        for len in chunk.iter_mut().rev() {
            let whole = (*len).max(1);
            *len = whole.div_ceil(whole.div_ceil(left.max(1)));
            left = if *len == whole { left / whole } else { 1 };
        }
        Self::regular(dtype, shape.into(), chunk)
    }

    /// The same grid with chunks between these `edges` along `axis`. They rise from 0 to that axis's new length.
    #[must_use]
    pub fn cut_at(mut self, axis: usize, edges: Vec<usize>) -> Self {
        let longest = edges.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(1);
        let (len, starts) = edges.split_last().map_or((0, &[][..]), |(&len, starts)| (len, starts));
        (self.shape[axis], self.chunk[axis]) = (len, longest);
        let is_even = starts.iter().enumerate().all(|(number, &start)| start == number * longest);
        self.uneven = (!is_even).then(|| (axis, edges.into()));
        self
    }

    /// Where the chunks start along `axis`, and its length, if they differ in length there.
    pub fn edges(&self, axis: usize) -> Option<&Arc<[usize]>> {
        self.uneven.as_ref().filter(|(uneven, _)| *uneven == axis).map(|(_, edges)| edges)
    }

    /// The number of the chunk that holds `position` along `axis`.
    pub fn chunk_at(&self, axis: usize, position: usize) -> usize {
        match self.edges(axis) {
            Some(edges) => edges.partition_point(|&edge| edge <= position) - 1,
            None => position / self.chunk[axis],
        }
    }

    /// Where the chunk with this `number` starts along `axis`. That of the one after the last may lie past the end.
    pub fn start(&self, axis: usize, number: usize) -> usize {
        self.edges(axis).map_or_else(|| number.saturating_mul(self.chunk[axis]), |edges| edges[number])
    }

    /// The number of chunks along `axis`.
    pub fn count(&self, axis: usize) -> usize {
        self.edges(axis).map_or_else(|| self.shape[axis].div_ceil(self.chunk[axis]), |edges| edges.len() - 1)
    }

    /// The bytes of the largest chunk.
    pub fn chunk_bytes(&self) -> usize {
        self.chunk.iter().fold(self.dtype.size(), |bytes, &len| bytes.saturating_mul(len))
    }

    /// The first element of the chunk at `index`.
    pub fn corner(&self, index: &[usize]) -> Shape {
        index.iter().enumerate().map(|(axis, &number)| self.start(axis, number)).collect()
    }

    /// The shape of the part of the chunk at `index` that lies inside the array.
    pub fn inside(&self, index: &[usize]) -> Shape {
        let len = |(axis, &at): (usize, &usize)| {
            self.start(axis, at + 1).min(self.shape[axis]) - self.start(axis, at)
        };
        index.iter().enumerate().map(len).collect()
    }
}
