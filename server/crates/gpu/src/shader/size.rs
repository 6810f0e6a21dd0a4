//! How long a shader is to its compiler, which inlines every call.

use std::collections::HashMap;

use super::library::identifiers;

/// The length that the `linked` shader's entry point would have with each call replaced by the function's text.
pub(crate) fn inlined_len(linked: &str) -> usize {
    let bodies = linked.split("fn ").skip(1).filter_map(|function| function.split_once('('));
    length("main", &mut bodies.collect(), &mut HashMap::new())
}

/// The inlined length of the function `name`, or 0 if there is none. Each moves from `unread` to `known` once.
fn length<'t>(
    name: &'t str,
    unread: &mut HashMap<&'t str, &'t str>,
    known: &mut HashMap<&'t str, usize>,
) -> usize {
    let Some(body) = unread.remove(name) else { return known.get(name).copied().unwrap_or(0) };
    let total =
        identifiers(body).map(|word| length(word, unread, known)).fold(body.len(), usize::saturating_add);
    known.insert(name, total);
    total
}
