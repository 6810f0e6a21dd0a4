//! What to tell someone who wrote Python beyond the subset, or pasted a stray character.

/// The refusal of `word`, if it is a keyword of Python that programs lack.
pub fn keyword(word: &str) -> Option<String> {
    let hint = match word {
        "class" => "keep values in a dict or a tuple, and pass that to functions",
        "yield" => "append to a list, and return that",
        "try" | "except" | "finally" => "any error ends the program",
        "async" | "await" => "a program runs from its first line to its last",
        _ => return None,
    };
    Some(format!("`{word}` is not supported; {hint}"))
}

/// The refusal of a string that follows `prefix` at once, if Python knows that prefix.
pub fn string_prefix(prefix: &str) -> Option<&'static str> {
    match prefix.to_ascii_lowercase().as_str() {
        "t" | "tr" | "rt" => Some("template strings are not supported"),
        "b" | "br" | "rb" => Some("bytes literals are not supported; bind the data as an input"),
        _ => None,
    }
}

/// The refusal of a character that starts no token.
pub fn character(character: char) -> String {
    let hint = match character {
        '“' | '”' | '„' | '‘' | '’' | '`' => "; write strings in straight quotes, \" or '",
        '−' | '–' | '—' => "; write a minus sign as -",
        '×' | '·' => "; multiply with *",
        '…' => "; write three full stops",
        '!' => "; negate with `not` or `~`, or compare with !=",
        '\\' => "; a backslash joins lines only as the last character of a line",
        _ if character.is_whitespace() => "; use a plain space",
        _ => "",
    };
    format!("unexpected character {character:?} (U+{:04X}){hint}", u32::from(character))
}
