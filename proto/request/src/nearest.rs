//! Finds the valid name that a mistyped one was meant to be.

/// `; did you mean "take"?`, to end a message with. It is empty if none of `names` is near `typed`.
pub fn did_you_mean<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    // Comparing costs the product of the lengths, and both may be a client's text.
    let start = |name: &str| name.chars().take(32).collect::<String>().to_lowercase();
    let typed = start(typed);
    (names.into_iter().filter_map(|name| Some((distance(&typed, &start(name))?, name))))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, name)| format!("; did you mean {name:?}?"))
}

/// As [`did_you_mean`] for a short, fixed list of `names`, which are all given if none is near.
pub fn hint_or_choices<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    let hint = did_you_mean(typed, names.iter().copied());
    if !hint.is_empty() || names.is_empty() {
        return hint;
    }
    let quoted: Vec<_> = names.iter().map(|name| format!("{name:?}")).collect();
    format!("; expected one of {}", quoted.join(", "))
}

/// How unlike `typed` is to `name`, if it is near. It is near with at most one slip in every three
/// characters, as the start of the name (`hann`), or as the name without its module (`rfft`).
fn distance(typed: &str, name: &str) -> Option<f64> {
    if name.rsplit_once('.').is_some_and(|(_, bare)| bare == typed) {
        return Some(0.5);
    }
    // A shared module or folder, such as `linalg.` or `/v1/`, does not make two names alike.
    let shared = (typed.bytes().zip(name.bytes()).take_while(|(ours, theirs)| ours == theirs).enumerate())
        .filter(|(_, (byte, _))| matches!(byte, b'.' | b'/'))
        .last()
        .map_or(0, |(at, _)| at + 1);
    let (typed, name) = (&typed[shared..], &name[shared..]);
    let slips = strsim::osa_distance(typed, name);
    let shorter = typed.chars().count().min(name.chars().count());
    let is_slip = slips < shorter && slips <= (shorter / 3).max(1);
    let is_start = shorter >= 3 && name.starts_with(typed);
    (is_slip || is_start).then(|| slips as f64 + 4.0 * (1.0 - strsim::jaro_winkler(typed, name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 8] = ["tril", "take", "hamming", "hanning", "split", "e", "pi", "fft.rfft"];

    #[test]
    fn the_nearest_name_is_offered() {
        for (typed, meant) in [("tkae", "take"), ("hann", "hanning"), ("rfft", "fft.rfft"), ("E", "e")] {
            assert_eq!(did_you_mean(typed, NAMES), format!("; did you mean {meant:?}?"));
        }
    }

    #[test]
    fn a_far_name_is_not_offered() {
        for typed in ["x", "", "scipy", "polyfit", "fft.idft"] {
            assert_eq!(did_you_mean(typed, NAMES), "", "{typed}");
        }
        assert_eq!(hint_or_choices("cuda", ["cpu", "gpu"]), "; expected one of \"cpu\", \"gpu\"");
    }
}
