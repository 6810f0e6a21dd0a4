//! Python's own values and built-in functions.

mod attributes;
mod builtins;
mod containers;
mod formatting;
mod iteration;
mod json;
mod math;
mod operators;
mod text;

pub(crate) use self::iteration::Iter;
pub(crate) use self::text::{is_exception, raised};
use crate::namespaces::Native;

pub(crate) const NATIVES: &[&[Native]] =
    &[builtins::NATIVES, containers::NATIVES, iteration::NATIVES, math::NATIVES, text::NATIVES];
