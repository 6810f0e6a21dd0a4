//! Cuts text into tokens, by Python's rules for lines, brackets and indentation.

mod cursor;
mod number;
mod string;
mod token;
mod unsupported;

use arrayd_request::MAX_TEXT;
use arrayd_tensor::{ByteCount, Cancel, Position, Result, Scalar, error};
use unicode_ident::{is_xid_continue, is_xid_start};

use self::cursor::Cursor;
pub use self::token::{Piece, Token};

/// The deepest that brackets may nest, as in Python.
const MAX_NESTING: usize = 200;

const TOKENS_PER_CHECK: usize = 4096;

/// Python's symbols. Each comes before its own prefixes, so that the first match is the longest.
const SYMBOLS: &[&str] = &[
    ",", "(", ")", "[", "]", ";", "{", "}", "->", "~", "...", ".", ":=", ":", "==", "=", "!=", "+=", "+",
    "-=", "-", "**=", "**", "*=", "*", "//=", "//", "/=", "/", "%=", "%", "@=", "@", "&=", "&", "|=", "|",
    "^=", "^", "<<=", "<<", "<=", "<", ">>=", ">>", ">=", ">",
];

const KEYWORDS: &[&str] = &[
    "and", "as", "assert", "break", "continue", "def", "del", "elif", "else", "for", "from", "global", "if",
    "import", "in", "is", "lambda", "nonlocal", "not", "or", "pass", "raise", "return", "while", "with",
];

/// Yields the tokens of a text one at a time.
pub struct Lexer<'a> {
    cursor: Cursor<'a>,
    open_brackets: Vec<(&'static str, Position)>,
    /// The indentation of each open block, from the first statement's on.
    indentations: Vec<&'a str>,
    /// The number of blocks that have ended, and whose tokens have yet to be given.
    dedents: usize,
    at_line_start: bool,
    tokens: usize,
    cancel: Cancel,
}

impl<'a> Lexer<'a> {
    /// A lexer for `text`, which starts at `position`.
    pub fn new(text: &'a str, position: Position, cancel: &Cancel) -> Result<Self> {
        let cursor = Cursor::new(text.strip_prefix('\u{feff}').unwrap_or(text), position);
        if text.len() > MAX_TEXT {
            let (len, limit) = (text.len(), ByteCount(MAX_TEXT));
            let error =
                error!(TooLarge, "expr has {len} bytes, past the limit of {limit}; bind data as inputs");
            return Err(error.at(cursor.position()));
        }
        let (open_brackets, cancel) = (Vec::new(), cancel.clone());
        Ok(Self {
            cursor,
            open_brackets,
            indentations: Vec::new(),
            dedents: 0,
            at_line_start: true,
            tokens: 0,
            cancel,
        })
    }

    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    /// The next token, and where it starts.
    pub fn next(&mut self) -> Result<(Token<'a>, Position)> {
        if self.tokens.is_multiple_of(TOKENS_PER_CHECK) {
            self.cancel.check()?;
        }
        self.tokens += 1;
        if std::mem::take(&mut self.at_line_start) && self.skip_to_statement()? {
            return Ok((Token::Indent, self.cursor.position()));
        }
        if self.dedents > 0 {
            self.dedents -= 1;
            return Ok((Token::Dedent, self.cursor.position()));
        }
        self.skip_blanks();

        let position = self.cursor.position();
        let token = match self.cursor.peek() {
            None => match self.open_brackets.last() {
                Some(&(bracket, opened)) => return Err(invalid!(opened, "`{bracket}` is never closed")),
                None => Token::End,
            },
            Some('\n') => {
                self.cursor.bump();
                self.at_line_start = true;
                Token::Newline
            }
            Some('"' | '\'') => string::read(&mut self.cursor, false, false)?,
            Some(first) if first == '_' || is_xid_start(first) => self.word(position)?,
            Some(_) if number::starts(self.cursor.rest()) => number::read(&mut self.cursor)?,
            Some(first) => Token::Symbol(self.symbol(first, position)?),
        };
        Ok((token, position))
    }

    /// Skips the lines that hold no statement, and says whether the next opens a block. It may end some instead.
    fn skip_to_statement(&mut self) -> Result<bool> {
        let indentation = loop {
            let indentation = self.cursor.take_while(is_blank);
            self.skip_blanks();
            if !self.cursor.eat_any(&['\n']) {
                break indentation;
            }
        };
        if self.cursor.peek().is_none() {
            return Ok(false);
        }
        if let Some(level) = self.indentations.iter().position(|&open| open == indentation) {
            self.dedents = self.indentations.drain(level + 1..).len();
            return Ok(false);
        }
        if !self.indentations.last().is_none_or(|open| indentation.starts_with(open)) {
            return Err(invalid!(
                self.cursor.position(),
                "this line is not indented as any block before it is"
            ));
        }
        self.indentations.push(indentation);
        Ok(self.indentations.len() > 1)
    }

    /// Skips spaces, comments, and the line breaks that do not end a statement.
    fn skip_blanks(&mut self) {
        loop {
            self.cursor.take_while(is_blank);
            if self.cursor.eat("#") {
                self.cursor.take_while(|next| next != '\n');
            }
            let joined =
                self.cursor.rest().strip_prefix('\\').is_some_and(|rest| rest.starts_with(['\n', '\r']));
            if joined {
                self.cursor.bump();
            } else if self.open_brackets.is_empty() || self.cursor.peek() != Some('\n') {
                return;
            }
            self.cursor.bump();
        }
    }

    /// Reads a name, a keyword, or a string with a prefix.
    fn word(&mut self, position: Position) -> Result<Token<'a>> {
        let word = self.cursor.take_while(is_xid_continue);
        if matches!(self.cursor.peek(), Some('"' | '\'')) {
            if let prefix @ ("r" | "u" | "f" | "fr" | "rf") = &*word.to_ascii_lowercase() {
                return string::read(&mut self.cursor, prefix.contains('r'), prefix.contains('f'));
            }
            if let Some(refusal) = unsupported::string_prefix(word) {
                return Err(invalid!(position, "{refusal}"));
            }
        }
        match word {
            "None" => Ok(Token::None),
            "True" | "False" => Ok(Token::Number(Scalar::Bool(word == "True"))),
            _ if let Some(keyword) = KEYWORDS.iter().find(|keyword| **keyword == word) => {
                Ok(Token::Symbol(keyword))
            }
            _ => match unsupported::keyword(word) {
                Some(refusal) => Err(invalid!(position, "{refusal}")),
                None => Ok(Token::Name(word)),
            },
        }
    }

    fn symbol(&mut self, first: char, position: Position) -> Result<&'static str> {
        let Some(&symbol) = SYMBOLS.iter().find(|symbol| self.cursor.eat(symbol)) else {
            return Err(invalid!(position, "{}", unsupported::character(first)));
        };
        match symbol {
            "(" | "[" | "{" if self.open_brackets.len() == MAX_NESTING => {
                return Err(error!(TooLarge, "brackets nest past the limit of {MAX_NESTING}").at(position));
            }
            "(" | "[" | "{" => self.open_brackets.push((symbol, position)),
            ")" | "]" | "}" => match (self.open_brackets.pop(), symbol) {
                (Some(("(", _)), ")") | (Some(("[", _)), "]") | (Some(("{", _)), "}") => {}
                (Some((bracket, _)), _) => {
                    return Err(invalid!(position, "`{symbol}` does not match the open `{bracket}`"));
                }
                (None, _) => return Err(invalid!(position, "`{symbol}` has nothing to close")),
            },
            ":=" => return Err(invalid!(position, "`:=` is not supported; assign in a statement before")),
            _ => {}
        }
        Ok(symbol)
    }
}

fn is_blank(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\x0c')
}
