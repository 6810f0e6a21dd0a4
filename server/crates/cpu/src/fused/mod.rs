//! Runs a program of scalar functions block by block, so that its intermediate values stay in the L1 cache.
//!
//! A *block* is a few thousand bytes of consecutive elements, and a *register* is a buffer that holds one block of
//! one value. A program is compiled once into a [`Formula`], which says how each operand is read and which loops are
//! called for each block. A [`FusedReduction`] reduces those blocks as they are computed.

mod access;
mod blocks;
mod calls;
mod formula;
mod patterns;
mod prefetch;
mod reduction;

pub(crate) use formula::Formula;
pub(crate) use reduction::FusedReduction;

// All the threads of a pass run one compiled program.
const _: () = {
    const fn is_shareable<T: Send + Sync>() {}
    is_shareable::<Formula>();
    is_shareable::<FusedReduction>();
};
