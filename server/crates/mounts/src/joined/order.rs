//! Puts the names of files in order, with the numbers in them by value.

use std::cmp::Ordering;

/// A piece of a name: one byte, or a number.
#[derive(Clone, Copy)]
enum Piece<'a> {
    Byte(u8),
    Number { is_negative: bool, whole: &'a [u8], fraction: &'a [u8] },
}

/// How the digits after a point are compared.
#[derive(Clone, Copy)]
pub enum Fraction {
    /// As in `0.25` and `0.5`.
    Decimals,
    /// As the months in `2001.9` and `2001.10`.
    Integer,
}

/// Compares names so that `frame_9` comes before `frame_10`, and `tilt_-10` before `tilt_-5`.
pub fn by_value(a: &str, b: &str, reading: Fraction) -> Ordering {
    let (mut ours, mut theirs) = (pieces(a.as_bytes()), pieces(b.as_bytes()));
    loop {
        let order = match (ours.next(), theirs.next()) {
            (Some(ours), Some(theirs)) => compare(ours, theirs, reading),
            (ours, theirs) => return ours.is_some().cmp(&theirs.is_some()).then_with(|| a.cmp(b)),
        };
        if order.is_ne() {
            return order;
        }
    }
}

/// A hyphen is a minus sign unless it follows a letter, a digit or another hyphen.
fn pieces(name: &[u8]) -> impl Iterator<Item = Piece<'_>> {
    let digits = |from: usize| {
        let rest = name.get(from..).unwrap_or_default();
        &rest[..rest.iter().take_while(|byte| byte.is_ascii_digit()).count()]
    };
    let mut at = 0;
    std::iter::from_fn(move || {
        let byte = *name.get(at)?;
        let is_negative = byte == b'-' && name[..at].last().is_none_or(|before| b"_ =/(".contains(before));
        let whole = digits(at + usize::from(is_negative));
        if whole.is_empty() {
            at += 1;
            return Some(Piece::Byte(byte));
        }
        at += usize::from(is_negative) + whole.len();
        let fraction = if name.get(at) == Some(&b'.') { digits(at + 1) } else { &[] };
        at += fraction.len() + usize::from(!fraction.is_empty());
        Some(Piece::Number { is_negative, whole, fraction })
    })
}

fn compare(a: Piece, b: Piece, reading: Fraction) -> Ordering {
    fn integer(digits: &[u8]) -> (usize, &[u8]) {
        let digits = &digits[digits.iter().take_while(|&&digit| digit == b'0').count()..];
        (digits.len(), digits)
    }
    let byte = |piece| if let Piece::Byte(byte) = piece { byte } else { b'0' };
    let (
        Piece::Number { is_negative, whole, fraction },
        Piece::Number { is_negative: other_sign, whole: other, fraction: rest },
    ) = (a, b)
    else {
        return byte(a).cmp(&byte(b));
    };
    let size = integer(whole).cmp(&integer(other)).then_with(|| match reading {
        Fraction::Integer if !is_negative => integer(fraction).cmp(&integer(rest)),
        _ => fraction.cmp(rest),
    });
    other_sign.cmp(&is_negative).then(if is_negative { size.reverse() } else { size })
}
