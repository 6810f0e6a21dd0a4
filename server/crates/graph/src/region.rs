//! Evenly spaced boxes of a value's elements: the unit in which work is asked for.

use std::fmt;
use std::ops::Range;

use arrayd_source::Grid;
use arrayd_tensor::{Layout, Shape};
use smallvec::SmallVec;

/// Evenly spaced, ascending positions along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    /// The first position.
    pub start: usize,
    /// The distance between positions: at least 1, and exactly 1 if there is only one.
    pub step: usize,
    /// The number of positions.
    pub len: usize,
}

impl Span {
    /// From `first` to `last`, both included. A `step` of 0 suits a single position.
    pub fn between(first: usize, last: usize, step: usize) -> Self {
        let step = if first == last { 1 } else { step };
        Self { start: first, step, len: (last - first) / step + 1 }
    }

    /// The position at `index`.
    pub fn at(self, index: usize) -> usize {
        self.start + index * self.step
    }

    /// The greatest position.
    pub fn last(self) -> usize {
        self.at(self.len - 1)
    }

    /// The same extent without its gaps.
    #[must_use]
    pub fn filled(self) -> Self {
        Self::between(self.start, self.last(), 1)
    }

    /// The positions at a non-empty range of indices.
    #[must_use]
    pub fn part(self, indices: Range<usize>) -> Self {
        Self::between(self.at(indices.start), self.at(indices.end - 1), self.step)
    }

    /// How many positions lie below `position`.
    pub fn count_below(self, position: usize) -> usize {
        position.saturating_sub(self.start).div_ceil(self.step).min(self.len)
    }

    /// The step, where a single position fits any.
    fn spacing(self) -> usize {
        if self.len == 1 { 0 } else { self.step }
    }

    fn hull(self, other: Self) -> Self {
        let step = gcd(gcd(self.spacing(), other.spacing()), self.start.abs_diff(other.start));
        Self::between(self.start.min(other.start), self.last().max(other.last()), step)
    }

    /// The positions that lie in both, if there are any. Those of `1:20:3` and `0:20:2` are `4:20:6`.
    fn intersection(self, other: Self) -> Option<Self> {
        let lowest = self.start.max(other.start) as i128;
        let highest = self.last().min(other.last()) as i128;
        // Solves `start + i * step = other.start (mod other.step)` for `i`.
        let divisor = gcd(self.step, other.step);
        let distance = other.start as i128 - self.start as i128;
        if distance % divisor as i128 != 0 {
            return None;
        }
        let modulus = (other.step / divisor) as i128;
        let inverse = modular_inverse((self.step / divisor) as i128, modulus);
        let index = (distance / divisor as i128).rem_euclid(modulus) * inverse % modulus;
        let step = self.step as i128 * modulus;
        let first = lowest + (self.start as i128 + index * self.step as i128 - lowest).rem_euclid(step);
        let last = first + (highest - first).max(0) / step * step;
        (first <= highest).then(|| Self::between(first as usize, last as usize, step as usize))
    }
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, step: 1, len: range.len() }
    }
}

pub(crate) fn gcd(mut a: usize, mut b: usize) -> usize {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// The `x` in `0..modulus` for which `x * value` is 1 modulo `modulus`, by Euclid's algorithm. The two are coprime.
fn modular_inverse(value: i128, modulus: i128) -> i128 {
    let (mut remainders, mut factors) = ((value, modulus), (1, 0));
    while remainders.1 != 0 {
        let quotient = remainders.0 / remainders.1;
        remainders = (remainders.1, remainders.0 - quotient * remainders.1);
        factors = (factors.1, factors.0 - quotient * factors.1);
    }
    i128::rem_euclid(factors.0, modulus)
}

/// One [`Span`] for each axis of a value. Computed, it is a dense tensor in C order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Region(pub SmallVec<[Span; 4]>);

impl Region {
    /// Every element of a value of this shape.
    pub fn whole(shape: &[usize]) -> Self {
        Self(shape.iter().map(|&len| (0..len).into()).collect())
    }

    /// The longest region of at most `limit` elements that continues a value of this shape, in
    /// C order, from the element at `position`.
    pub fn run(shape: &[usize], mut position: usize, mut limit: usize) -> Self {
        let mut region = Self::whole(shape);
        for (span, &len) in region.0.iter_mut().zip(shape).rev() {
            let start = position % len;
            let count = limit.clamp(1, len - start);
            *span = (start..start + count).into();
            position /= len;
            // An outer axis can take several rows only if they are whole.
            limit = if count == len { limit / len } else { 0 };
        }
        region
    }

    /// The number of positions along each axis.
    pub fn shape(&self) -> Shape {
        self.0.iter().map(|span| span.len).collect()
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.0.iter().map(|span| span.len).product()
    }

    /// The outermost axis with more than one position. Cutting there gives parts that are each
    /// contiguous in the computed region.
    pub fn outer_axis(&self) -> Option<usize> {
        self.0.iter().position(|span| span.len > 1)
    }

    /// The part at a non-empty range of indices along `axis`.
    #[must_use]
    pub fn part(&self, axis: usize, indices: Range<usize>) -> Self {
        self.with(axis, self.0[axis].part(indices))
    }

    /// The same region with `span` along `axis`.
    #[must_use]
    pub fn with(&self, axis: usize, span: Span) -> Self {
        let mut region = self.clone();
        region.0[axis] = span;
        region
    }

    /// The number of boxes of this `shape` that cover it. Those at its far edges are cut short.
    pub fn box_count(&self, shape: &[usize]) -> usize {
        self.0.iter().zip(shape).map(|(span, &side)| span.len.div_ceil(side)).product()
    }

    /// The one of those boxes that has this `number` in C order.
    #[must_use]
    pub fn nth_box(&self, shape: &[usize], mut number: usize) -> Self {
        let mut part = self.clone();
        for (span, &side) in part.0.iter_mut().zip(shape).rev() {
            let count = span.len.div_ceil(side);
            let start = number % count * side;
            *span = span.part(start..span.len.min(start + side));
            number /= count;
        }
        part
    }

    /// The index of each chunk of `grid` that it touches, in C order, with its indices there along each axis.
    pub fn by_chunks(&self, grid: &Grid) -> impl Iterator<Item = (Shape, Region)> + use<> {
        let (region, grid) = (self.clone(), grid.clone());
        let mut next = Some(Shape::from_elem(0, grid.shape.len()));
        std::iter::from_fn(move || {
            let mut from = next.take()?;
            let (mut index, mut part) = (Shape::new(), SmallVec::<[Span; 4]>::new());
            for (axis, (span, &from)) in region.0.iter().zip(&from).enumerate() {
                let at = grid.chunk_at(axis, span.at(from));
                index.push(at);
                part.push((from..span.count_below(grid.start(axis, at + 1))).into());
            }
            if let Some(axis) =
                (0..from.len()).rfind(|&axis| from[axis] + part[axis].len < region.0[axis].len)
            {
                from[axis] += part[axis].len;
                from[axis + 1..].fill(0);
                next = Some(from);
            }
            Some((index, Region(part)))
        })
    }

    /// Where its elements lie in a tensor of this `layout`.
    pub fn over(&self, layout: &Layout) -> Layout {
        let first: isize =
            self.0.iter().zip(&layout.strides).map(|(span, stride)| span.start as isize * stride).sum();
        let stride =
            |(span, stride): (&Span, &isize)| if span.len == 1 { 0 } else { span.step as isize * stride };
        Layout {
            shape: self.shape(),
            strides: self.0.iter().zip(&layout.strides).map(stride).collect(),
            offset: layout.offset.wrapping_add_signed(first),
        }
    }

    /// The least region that holds both.
    #[must_use]
    pub fn hull(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a.hull(*b)).collect())
    }

    /// The elements that lie in both, if there are any.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        self.0.iter().zip(&other.0).map(|(a, b)| a.intersection(*b)).collect::<Option<_>>().map(Self)
    }

    /// The indices that its elements have in a computed region that [covers](Self::covers) it.
    #[must_use]
    pub fn indices_in(&self, outer: &Self) -> Self {
        let indices = self.0.iter().zip(&outer.0).map(|(span, outer)| {
            let index = |position: usize| (position - outer.start) / outer.step;
            Span::between(index(span.start), index(span.last()), span.step / outer.step)
        });
        Self(indices.collect())
    }

    /// Whether every element of `other` is in this region.
    pub fn covers(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a.hull(*b) == *a)
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spans = self.0.iter().map(|span| match span.step {
            1 => format!("{}:{}", span.start, span.last() + 1),
            step => format!("{}:{}:{step}", span.start, span.last() + 1),
        });
        write!(f, "[{}]", spans.collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_follow_one_another_in_c_order() {
        let shape = [3, 1, 4, 5];
        for (mut position, limit) in (0..60).flat_map(|start| [1, 3, 5, 12, 41, 99].map(|n| (start, n))) {
            while position < 60 {
                let run = Region::run(&shape, position, limit);
                let layout = run.over(&Layout::dense(&shape));
                assert!(layout.is_dense() && layout.offset == position && run.size() <= limit);
                position += run.size();
            }
            assert_eq!(position, 60);
        }
    }

    #[test]
    fn an_intersection_holds_the_positions_of_both() {
        let spans = || {
            let forms =
                (0..5).flat_map(|start| (1..7).flat_map(move |step| [1, 2, 7].map(|len| (start, step, len))));
            forms.map(|(start, step, len)| Span::between(start, start + step * (len - 1), step))
        };
        let positions = |span: Span| (0..span.len).map(|index| span.at(index)).collect::<Vec<_>>();
        for (a, b) in spans().flat_map(|a| spans().map(move |b| (a, b))) {
            let expected: Vec<_> = positions(a).into_iter().filter(|at| positions(b).contains(at)).collect();
            assert_eq!(a.intersection(b).map(positions).unwrap_or_default(), expected);
        }
    }

    #[test]
    fn a_hull_keeps_the_common_spacing() {
        let (a, b) = (Span::between(2, 14, 6), Span::between(5, 5, 0));
        assert_eq!(a.hull(b), Span { start: 2, step: 3, len: 5 });
    }
}
