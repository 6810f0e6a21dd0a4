//! Arranges elements in nested brackets, and wraps long rows.

use super::edges::{Axis, EDGE};

const LINE_WIDTH: usize = 75;

/// The text of `words`, which lie in C order over `axes`, within `depth` open brackets.
pub fn nested(axes: &[Axis], words: &[String], depth: usize) -> String {
    let (axis, inner) = (axes[0], &axes[1..]);
    let mut entries = match inner {
        [] => words.to_vec(),
        _ => words.chunks(words.len() / axis.shown()).map(|entry| nested(inner, entry, depth + 1)).collect(),
    };
    if axis.abridged {
        entries.insert(EDGE, "...".to_owned());
    }
    let indent = " ".repeat(depth + 1);
    match inner {
        [] => format!("[{}]", wrapped(&entries, &indent)),
        _ => format!("[{}]", entries.join(&("\n".repeat(inner.len()) + &indent))),
    }
}

/// A row that starts at column `indent`, with room left for as many closing brackets.
fn wrapped(words: &[String], indent: &str) -> String {
    let room = LINE_WIDTH.saturating_sub(2 * indent.len());
    let mut lines = Vec::new();
    let mut line = String::new();
    for word in words {
        if !line.is_empty() {
            if line.len() + 1 + word.len() > room {
                lines.push(line.trim_end().to_owned());
                line.clear();
            } else {
                line.push(' ');
            }
        }
        line.push_str(word);
    }
    lines.push(line);
    lines.join(&format!("\n{indent}"))
}
