//! Writes text for people. Names and messages come from elsewhere, so everything passes through here,
//! and none of it can act on the terminal.

use std::io::{self, Write};

use anyhow::Result;
use arrayd_client::{Error, Position};
use tokio::io::AsyncWriteExt;
use unicode_width::UnicodeWidthStr;

/// How many characters of a program are quoted on each side of an error.
const CONTEXT: usize = 60;

/// Writes lines to standard output.
pub async fn print(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    // The write is async, since a blocking write to a full pipe would not notice a signal.
    let mut stdout = tokio::io::stdout();
    stdout.write_all(joined(lines).as_bytes()).await?;
    Ok(stdout.flush().await?)
}

/// Writes lines to standard error.
pub fn note(lines: impl IntoIterator<Item = impl AsRef<str>>) {
    // There is nowhere left to report a failure of this write.
    let _ = io::stderr().write_all(joined(lines).as_bytes());
}

/// The lines that explain `error`, with a mark under its place in `program`.
pub fn report(error: &anyhow::Error, program: Option<&str>) -> Vec<String> {
    let Some(refusal) = error.downcast_ref::<Error>() else { return vec![format!("arrayctl: {error:#}")] };
    let mut lines = vec![format!("arrayctl: {}: {refusal}", refusal.code())];
    lines.extend(
        program.zip(refusal.position()).and_then(|(program, at)| quote(program, at)).into_iter().flatten(),
    );
    lines
}

fn quote(program: &str, position: Position) -> Option<[String; 2]> {
    let program = program.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\t', " ");
    let line = program.split(['\n', '\r']).nth(position.line.checked_sub(1)?)?;
    let column = position.column.checked_sub(1)?;
    let start = column.saturating_sub(CONTEXT);
    let before: String = line.chars().take(column).skip(start).collect();
    let after: String = line.chars().skip(column).take(CONTEXT).collect();
    let before = format!("  {}{}", if start > 0 { "…" } else { "" }, harmless(&before));
    let more = if line.chars().skip(column).nth(CONTEXT).is_some() { "…" } else { "" };
    Some([format!("{before}{after}{more}"), format!("{}^", " ".repeat(before.width()))])
}

fn joined(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| harmless(line.as_ref()) + "\n").collect()
}

/// `text` with escapes for control characters, and for those that reorder or break a line.
pub fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
