//! Reads Python's string literals.

use arrayd_tensor::{Position, Result};

use super::cursor::Cursor;
use super::token::{Piece, Token};

/// Reads a string from its opening quote on. A `raw` string keeps its backslashes.
pub fn read<'a>(cursor: &mut Cursor<'a>, raw: bool, has_fields: bool) -> Result<Token<'a>> {
    let start = cursor.position();
    let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| cursor.eat(quote)).unwrap_or_default();
    let (mut pieces, mut text) = (Vec::new(), String::new());
    while !cursor.eat(quote) {
        let position = cursor.position();
        match cursor.bump().filter(|&next| next != '\n' || quote.len() == 3) {
            None => return Err(invalid!(start, "the string has no closing {quote}")),
            Some('\\') if raw => text.extend(['\\'].into_iter().chain(cursor.bump())),
            Some('\\') => text.extend(escape(cursor, position)?),
            Some('{') if has_fields && !cursor.eat("{") => {
                pieces.extend([Piece::Text(std::mem::take(&mut text)), field(cursor, position)?]);
            }
            Some('}') if has_fields && !cursor.eat("}") => {
                return Err(invalid!(position, "a single `}}` in an f-string must be doubled"));
            }
            Some(next) => text.push(next),
        }
    }
    if !has_fields {
        return Ok(Token::Str(text));
    }
    pieces.push(Piece::Text(text));
    Ok(Token::Format(pieces))
}

/// Reads the field of an f-string that was `opened` by the brace just before the cursor.
fn field<'a>(cursor: &mut Cursor<'a>, opened: Position) -> Result<Piece<'a>> {
    let (start, position) = (cursor.rest(), cursor.position());
    let mut depth = 0usize;
    loop {
        match cursor.peek() {
            None => return Err(invalid!(opened, "`{{` is never closed")),
            Some(':' | '}') if depth == 0 => break,
            Some('"' | '\'') => {
                read(cursor, true, false)?;
                continue;
            }
            Some('(' | '[' | '{') => depth += 1,
            Some(')' | ']' | '}') => depth = depth.saturating_sub(1),
            Some(_) => {}
        }
        cursor.bump();
    }
    let expression = cursor.since(start);
    let format = if cursor.eat(":") { cursor.take_while(|next| !matches!(next, '{' | '}')) } else { "" };
    if !cursor.eat("}") {
        return Err(invalid!(cursor.position(), "expected `}}`; a format cannot have fields of its own"));
    }
    Ok(Piece::Field { expression, format, position })
}

/// The character that the escape after a backslash stands for, if any.
fn escape(cursor: &mut Cursor, position: Position) -> Result<Option<char>> {
    let meaning = match cursor.peek() {
        Some('\n') => None,
        Some(same @ ('\\' | '\'' | '"')) => Some(same),
        Some('a') => Some('\x07'),
        Some('b') => Some('\x08'),
        Some('f') => Some('\x0c'),
        Some('n') => Some('\n'),
        Some('r') => Some('\r'),
        Some('t') => Some('\t'),
        Some('v') => Some('\x0b'),
        Some('0'..='7') => return Ok(char::from_u32(code(cursor, 8, 3).0)),
        Some('x') => return hexadecimal(cursor, 2, position).map(Some),
        Some('u') => return hexadecimal(cursor, 4, position).map(Some),
        Some('U') => return hexadecimal(cursor, 8, position).map(Some),
        Some('N') => {
            return Err(invalid!(position, "\\N{{name}} is not supported; write the character itself"));
        }
        // Python keeps the backslash of an escape that it does not know.
        _ => return Ok(Some('\\')),
    };
    cursor.bump();
    Ok(meaning)
}

fn hexadecimal(cursor: &mut Cursor, len: usize, position: Position) -> Result<char> {
    cursor.bump();
    let (code, found) = code(cursor, 16, len);
    if found < len {
        return Err(invalid!(position, "this escape needs {len} hexadecimal digits"));
    }
    char::from_u32(code).ok_or_else(|| invalid!(position, "U+{code:X} is not a Unicode character"))
}

/// The value of up to `most` digits, and how many there were.
fn code(cursor: &mut Cursor, radix: u32, most: usize) -> (u32, usize) {
    let (mut code, mut found) = (0, 0);
    while found < most
        && let Some(digit) = cursor.peek().and_then(|next| next.to_digit(radix))
    {
        cursor.bump();
        (code, found) = (code * radix + digit, found + 1);
    }
    (code, found)
}
