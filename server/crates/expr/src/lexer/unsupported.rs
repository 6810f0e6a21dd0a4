//! What to tell someone who wrote Python beyond the subset, or pasted a stray character.

/// The refusal of `word`, if it is a keyword of Python.
pub fn keyword(word: &str) -> Option<String> {
    let hint = match word {
        "import" | "from" | "as" => "NumPy's functions need no import, with or without `np.`",
        "for" | "while" | "break" | "continue" => {
            "there are no loops or comprehensions, so work on whole arrays, as in x[x > 0] * 2"
        }
        "def" | "class" | "lambda" => "there are no definitions, so write the expression where it is used",
        "return" | "yield" => "the value of the last statement is the result",
        "if" | "elif" | "else" => "choose with where(condition, a, b)",
        "and" => "use (a) & (b), or logical_and(a, b)",
        "or" => "use (a) | (b), or logical_or(a, b)",
        "not" => "use ~(a), or logical_not(a)",
        "is" => "compare with == or !=",
        "in" => "use any(x == value)",
        "del" => "delete(x, obj, axis) gives x without some of its entries",
        "assert" | "async" | "await" | "except" | "finally" | "global" | "nonlocal" | "pass" | "raise"
        | "try" | "with" => "a program has only assignments and expressions",
        _ => return None,
    };
    Some(format!("`{word}` is not supported; {hint}"))
}

/// The refusal of a string that follows `prefix` at once, if Python knows that prefix.
pub fn string_prefix(prefix: &str) -> Option<&'static str> {
    match prefix.to_ascii_lowercase().as_str() {
        "f" | "fr" | "rf" | "t" | "tr" | "rt" => {
            Some("f-strings are not supported; build the text first, and bind it as an input")
        }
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
        '{' | '}' => "; dicts and sets are not supported",
        '!' => "; negate with ~(a), or compare with !=",
        '\\' => "; a backslash joins lines only as the last character of a line",
        _ if character.is_whitespace() => "; use a plain space",
        _ => "",
    };
    format!("unexpected character {character:?} (U+{:04X}){hint}", u32::from(character))
}
