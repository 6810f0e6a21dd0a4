//! Finds the valid name that a mistyped one was meant to be.

/// `; did you mean "take"?`, to end a message with; empty if there are no `names`.
pub fn did_you_mean<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    // Comparing costs the product of the lengths, and both may be a client's text.
    let start = |name: &str| name.chars().take(32).collect::<String>().to_lowercase();
    let typed = start(typed);
    let distance = |name: &str| {
        let name = start(name);
        let unlike = 1.0 - strsim::jaro_winkler(&typed, &name);
        strsim::osa_distance(&typed, &name) as f64 + 4.0 * unlike
    };
    (names.into_iter().map(|name| (distance(name), name)))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, name)| format!("; did you mean {name:?}?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_name_is_offered() {
        let names = ["tril", "take", "hamming", "hanning"];
        assert_eq!(did_you_mean("tkae", names), "; did you mean \"take\"?");
        assert_eq!(did_you_mean("hann", names), "; did you mean \"hanning\"?");
        assert_eq!(did_you_mean("x", []), "");
    }
}
