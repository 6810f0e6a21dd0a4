//! Walks over text and keeps count of lines and columns.

use arrayd_tensor::Position;

/// The text that is still to be read, and where it starts.
pub struct Cursor<'a> {
    rest: &'a str,
    position: Position,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, position: Position) -> Self {
        Self { rest: text, position }
    }

    pub fn rest(&self) -> &'a str {
        self.rest
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// The next character. As in Python, `\r\n` and `\r` both read as `\n`.
    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next().map(|next| if next == '\r' { '\n' } else { next })
    }

    /// Moves past the character that [`peek`](Self::peek) gives.
    pub fn bump(&mut self) -> Option<char> {
        let next = self.peek()?;
        self.rest = self.rest.strip_prefix("\r\n").unwrap_or(&self.rest[next.len_utf8()..]);
        let Position { line, column } = self.position;
        self.position = match next {
            '\n' => Position { line: line + 1, column: 1 },
            _ => Position { line, column: column + 1 },
        };
        Some(next)
    }

    /// Moves past the next character if it is one of `choices`.
    pub fn eat_any(&mut self, choices: &[char]) -> bool {
        self.peek().is_some_and(|next| choices.contains(&next)) && self.bump().is_some()
    }

    /// Moves past `word`, which is ASCII without line breaks, if it comes next.
    pub fn eat(&mut self, word: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(word) else { return false };
        self.rest = rest;
        self.position.column += word.len() as u32;
        true
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let start = self.rest;
        while self.peek().is_some_and(&wanted) {
            self.bump();
        }
        self.since(start)
    }

    /// What has been read since [`rest`](Self::rest) gave `start`.
    pub fn since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.rest.len()]
    }
}
