//! Finds the step at which each of a program's names is used for the last time.

use arrayd_request::{Arg, MAX_ARG_DEPTH, Step};
use foldhash::HashSet;

/// The names whose objects are not read after a step, each with that step's index, last step first. Dropping them
/// tells the scheduler which values the rest of the program can still use.
pub(crate) fn last_uses<'p>(steps: &'p [Step], outputs: &'p [String]) -> Vec<(usize, &'p str)> {
    let mut live: HashSet<&str> = outputs.iter().flat_map(|output| names_in(output)).collect();
    let mut dead = Vec::new();
    for (index, step) in steps.iter().enumerate().rev() {
        // A step's own name counts as dead when the next step begins. Before the step, it named something else.
        if !live.remove(step.id.as_str()) {
            dead.push((index, step.id.as_str()));
        }
        let mut pending: Vec<&Arg> = step.args.iter().chain(step.kwargs.iter().map(|(_, arg)| arg)).collect();
        while let Some(arg) = pending.pop() {
            match arg {
                Arg::Ref(path) => {
                    let last = names_in(path).filter(|name| live.insert(name) && *name != step.id);
                    dead.extend(last.map(|name| (index, name)));
                }
                Arg::List(items) => pending.extend(items.iter()),
                Arg::Slice(parts) => pending.extend(parts.iter()),
                Arg::None
                | Arg::Number(_)
                | Arg::Str(_)
                | Arg::Numbers(_)
                | Arg::Tensor(_)
                | Arg::Ellipsis => {}
            }
        }
    }
    dead
}

/// The names that a reference may mean: `a.0.1` is itself, or an item of `a.0` or of `a`.
fn names_in(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |name| Some(name.rsplit_once('.')?.0)).take(MAX_ARG_DEPTH + 1)
}
