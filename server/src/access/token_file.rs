//! Parses the token file. Any word of a bad line may be a token, so no message quotes the file.

use std::collections::HashMap;

use arrayd_store::Scope;
use ring::digest::{Digest, SHA256, digest};

use super::right::Right;

const FORM: &str = "`TOKEN call|read|write [name=WORD] [prefix=P,...] [read=P,...] [quota=SIZE]`";

/// The most bytes in a token's name.
const MAX_NAME: usize = 64;

/// What a line says about its token.
#[derive(Clone, PartialEq, Eq)]
pub struct Grant {
    pub name: Option<String>,
    pub right: Right,
    pub scope: Scope,
}

/// The digest of each token in a file, with what it is granted.
pub fn parse(bytes: &[u8]) -> Result<Vec<(Digest, Grant)>, String> {
    let (mut tokens, mut positions) = (Vec::<(Digest, Grant)>::new(), HashMap::new());
    let text = decode(bytes);
    for (number, line) in (1..).zip(text.lines()) {
        // Files that were joined together have a byte order mark on later lines too.
        let words = line.trim_start_matches('\u{feff}').split_whitespace();
        let words: Vec<_> = words.take_while(|word| !word.starts_with('#')).collect();
        let Some((&token, rest)) = words.split_first() else { continue };
        let grant = grant(rest).map_err(|fault| format!("line {number} {fault}"))?;
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!("line {number} has a token that is not printable ASCII"));
        }
        match *positions.entry(token).or_insert(tokens.len()) {
            new if new == tokens.len() => tokens.push((digest(&SHA256, token.as_bytes()), grant)),
            earlier if tokens[earlier].1 == grant => {}
            _ => return Err(format!("line {number} repeats a token with another right or other options")),
        }
    }
    if tokens.is_empty() { Err("it holds no token".into()) } else { Ok(tokens) }
}

/// Parses the words after a token.
fn grant(words: &[&str]) -> Result<Grant, String> {
    let is_named = |right: &Right| words.first().is_some_and(|word| word.eq_ignore_ascii_case(right.name()));
    let right = [Right::Call, Right::Read, Right::Write].into_iter().find(is_named);
    let right = right.ok_or_else(|| format!("is not of the form {FORM}"))?;

    let mut options = ["name", "prefix", "read", "quota"].map(|key| (key, None));
    for (position, word) in (3..).zip(&words[1..]) {
        let known = word.split_once('=').and_then(|(key, value)| {
            Some((options.iter_mut().find(|(known, _)| key.eq_ignore_ascii_case(known))?, value))
        });
        let Some(((key, slot), value)) = known else {
            return Err(format!(
                "has no known option as word {position}; a line is {FORM}, with no space in an option"
            ));
        };
        if slot.replace(value).is_some() {
            return Err(format!("has `{key}` twice"));
        }
    }
    let [(_, name), prefix, read, (_, quota)] = options;
    let scope = Scope::new(prefixes(prefix)?, prefixes(read)?, quota.map(size).transpose()?);
    Ok(Grant { name: name.map(plain_name).transpose()?, right, scope })
}

/// A name goes into the log and into labels of metrics, so it has no character that either would have to escape.
fn plain_name(name: &str) -> Result<String, String> {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "-_.@:/+".contains(letter));
    if !is_plain || !(1..=MAX_NAME).contains(&name.len()) {
        return Err(format!(
            "has a `name` that is not 1 to {MAX_NAME} bytes of letters, digits and `-_.@:/+`"
        ));
    }
    Ok(name.to_owned())
}

fn prefixes((key, list): (&str, Option<&str>)) -> Result<Vec<String>, String> {
    let checked = |prefix: &str| {
        let fault = if prefix.is_empty() {
            "is empty"
        } else if prefix.contains('*') {
            "has a `*`; a prefix is the plain start of a name, such as `lab/`"
        } else if prefix.contains(char::REPLACEMENT_CHARACTER) {
            "is not UTF-8"
        } else if prefix.starts_with(['"', '\'']) {
            "is in quotes"
        } else if arrayd_store::check_name(&format!("{prefix}x")).is_err() {
            "no name can start with"
        } else {
            return Ok(prefix.to_owned());
        };
        Err(format!("has a prefix in `{key}` that {fault}"))
    };
    list.into_iter().flat_map(|list| list.split(',')).map(checked).collect()
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::parse_size(text).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or_else(|| "has a `quota` that is not a size like 256MiB or 2GB".to_owned())
}

/// Decodes the file, which is UTF-16 if Windows PowerShell wrote it, and otherwise UTF-8. Invalid bytes are replaced,
/// so that a comment may have them.
fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xFF, 0xFE, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}
