//! Reads Python's number literals.

use arrayd_tensor::{Position, Result, Scalar};
use unicode_ident::is_xid_continue;

use super::cursor::Cursor;
use super::token::Token;
use crate::syntax::past_128_bits;

const RADIXES: [(&str, u32); 6] = [("0x", 16), ("0X", 16), ("0o", 8), ("0O", 8), ("0b", 2), ("0B", 2)];

/// Whether `text` starts with a number.
pub fn starts(text: &str) -> bool {
    text.strip_prefix('.').unwrap_or(text).starts_with(|next: char| next.is_ascii_digit())
}

/// Reads the number that [`starts`] found.
pub fn read(cursor: &mut Cursor) -> Result<Token<'static>> {
    let (start, position) = (cursor.rest(), cursor.position());
    let token = match RADIXES.iter().find(|(prefix, _)| cursor.eat(prefix)) {
        Some(&(_, radix)) => {
            let digits = digits(cursor, radix);
            (!digits.is_empty()).then(|| integer(&digits, radix, position))
        }
        None => decimal(cursor),
    };
    let tail = cursor.take_while(is_xid_continue);
    token
        .filter(|_| tail.is_empty())
        .unwrap_or_else(|| Err(invalid!(position, "{:?} is not a number", cursor.since(start))))
}

/// Gives `None` for what is not a number at all.
fn decimal(cursor: &mut Cursor) -> Option<Result<Token<'static>>> {
    let (start, position) = (cursor.rest(), cursor.position());
    let whole = plain_digits(cursor);
    let has_point = cursor.eat(".");
    if has_point {
        plain_digits(cursor);
    }
    let has_exponent = cursor.eat_any(&['e', 'E']);
    if has_exponent {
        cursor.eat_any(&['+', '-']);
        plain_digits(cursor);
    }
    let real = cursor.since(start).replace('_', "").parse().ok()?;
    Some(if cursor.eat_any(&['j', 'J']) {
        Ok(Token::Number(Scalar::Complex(0.0, real)))
    } else if has_point || has_exponent {
        Ok(Token::Number(Scalar::Float(real)))
    } else if whole.starts_with('0') && real != 0.0 {
        Err(invalid!(position, "an integer cannot have leading zeros; octal is written 0o17"))
    } else {
        integer(&whole, 10, position)
    })
}

fn integer(digits: &str, radix: u32, position: Position) -> Result<Token<'static>> {
    u128::from_str_radix(digits, radix).map(Token::Integer).map_err(|_| past_128_bits(position))
}

/// Decimal digits, which may not open with an underscore.
fn plain_digits(cursor: &mut Cursor) -> String {
    if cursor.peek() == Some('_') { String::new() } else { digits(cursor, 10) }
}

/// Digits, each of which may follow one underscore, without the underscores.
fn digits(cursor: &mut Cursor, radix: u32) -> String {
    let mut digits = String::new();
    loop {
        let rest = cursor.rest();
        if !rest.strip_prefix('_').unwrap_or(rest).starts_with(|next: char| next.is_digit(radix)) {
            return digits;
        }
        cursor.eat("_");
        digits.extend(cursor.bump());
    }
}
