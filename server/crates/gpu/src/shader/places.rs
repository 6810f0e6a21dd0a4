//! Functions from an element's position in C order to its place in a strided array.
//!
//! The arithmetic wraps at 32 bits, which also serves negative strides.

use arrayd_tensor::Layout;

use super::{SMALL, Shader};

/// Small layouts are padded to this rank, so that they share their shaders.
const COMMON_RANK: usize = 4;

/// The stride between the elements of each quad, if no quad straddles two rows. A quad is the four
/// elements from a position that is a multiple of four.
pub(super) fn quad_stride(layout: &Layout) -> Option<isize> {
    let layout = layout.coalesced();
    let (len, stride) = layout.axes().next_back().unwrap_or((1, 0));
    (layout.shape.len() <= 1 || len.is_multiple_of(4)).then_some(stride)
}

/// Whether each quad lies in four neighbouring places, the first a multiple of four.
pub(crate) fn is_aligned(layout: &Layout) -> bool {
    quad_stride(layout) == Some(1)
        && layout.offset.is_multiple_of(4)
        && layout.coalesced().strides.iter().rev().skip(1).all(|stride| stride % 4 == 0)
}

impl Shader {
    /// A function from a position to its place.
    pub fn places(&mut self, layout: &Layout) -> String {
        let merged = layout.coalesced();
        let rank = merged.shape.len().max(if layout.size() < SMALL { COMMON_RANK } else { 1 });
        let mut body = format!("var place = {}; var rest = i; ", self.param(layout.offset));
        let axes = merged.axes().rev().chain(std::iter::repeat((1, 0))).take(rank);
        for (axis, (len, stride)) in (0..rank).rev().zip(axes) {
            let stride = self.param(stride as usize);
            body += &if axis == 0 {
                format!("return place + rest * {stride};")
            } else {
                let len = self.param(len);
                format!(
                    "{{ let rows = rest / {len}; place += (rest - rows * {len}) * {stride}; rest = rows; }} "
                )
            };
        }
        self.function("i: u32", "u32", body)
    }

    /// A function from the position of a quad to its four places.
    pub(super) fn quad_places(&mut self, layout: &Layout) -> String {
        let place = self.places(layout);
        let (len, stride) = layout.coalesced().axes().next_back().unwrap_or((1, 0));
        let mut body = format!("return {place}(i) + vec4(0u, 1u, 2u, 3u) * {};", self.param(stride as usize));
        if quad_stride(layout).is_none() {
            let (len, apart) =
                (self.param(len), format!("{place}(i), {place}(i + 1u), {place}(i + 2u), {place}(i + 3u)"));
            body = format!("if i % {len} + 4u > {len} {{ return vec4({apart}); }} {body}");
        }
        self.function("i: u32", "vec4<u32>", body)
    }
}
