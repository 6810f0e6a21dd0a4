//! Turns bytes that are cut anywhere into lines of text.

use arrayd_tensor::{Allocator, Result, bail};
use encoding_rs::{Decoder, Encoding, UTF_8, WINDOWS_1252};

use crate::collect::Collector;

/// What DOS put at the end of a file.
pub const DOS_END: char = '\x1a';

pub struct Lines {
    has_begun: bool,
    /// Converts the input to UTF-8, if it opened with the byte order mark of UTF-16.
    utf16: Option<Decoder>,
    /// The start of a line whose end has not come.
    partial: Collector,
    /// Whether the last byte was a carriage return, to which a line feed would belong.
    is_after_return: bool,
    memory: Allocator,
}

impl Lines {
    pub fn new(memory: &Allocator) -> Result<Self> {
        let partial = Collector::with_capacity(0, memory)?;
        Ok(Self { has_begun: false, utf16: None, partial, is_after_return: false, memory: memory.clone() })
    }

    /// Gives `take` each line that `bytes` complete. The first piece must hold all of a byte order mark.
    pub fn push(&mut self, mut bytes: &[u8], take: &mut impl FnMut(&str) -> Result<()>) -> Result<()> {
        if !std::mem::replace(&mut self.has_begun, true)
            && let Some((encoding, mark)) = Encoding::for_bom(bytes)
        {
            self.utf16 = (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling());
            bytes = &bytes[mark..];
        }
        while let Some(utf16) = self.utf16.as_mut().filter(|_| !bytes.is_empty()) {
            let mut utf8 = [0; 4096];
            let (_, read, written, _) = utf16.decode_to_utf8(bytes, &mut utf8, false);
            bytes = &bytes[read..];
            self.split(&utf8[..written], take)?;
        }
        self.split(bytes, take)
    }

    /// Gives `take` the last line, if nothing ended it.
    pub fn finish(mut self, take: &mut impl FnMut(&str) -> Result<()>) -> Result<()> {
        if self.utf16.as_mut().is_some_and(|utf16| utf16.decode_to_utf8(&[], &mut [0; 16], true).3) {
            bail!(InvalidArgument, "the CSV is cut short inside a character of UTF-16");
        }
        self.emit(self.partial.strip_suffix(&[DOS_END as u8]).unwrap_or(&self.partial), take)
    }

    fn split(&mut self, bytes: &[u8], take: &mut impl FnMut(&str) -> Result<()>) -> Result<()> {
        if bytes.contains(&0) {
            bail!(
                InvalidArgument,
                "the CSV holds a zero byte, so it is not text, or is UTF-16 without a byte order mark"
            );
        }
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let was_after_return = std::mem::replace(&mut self.is_after_return, piece.ends_with(b"\r"));
            match piece {
                b"\n" if was_after_return => {}
                [line @ .., b'\n' | b'\r'] if self.partial.is_empty() => self.emit(line, take)?,
                [end @ .., b'\n' | b'\r'] => {
                    self.partial.extend(end)?;
                    self.emit(&self.partial, take)?;
                    self.partial.resize(0)?;
                }
                start => self.partial.extend(start)?,
            }
        }
        Ok(())
    }

    fn emit(&self, line: &[u8], take: &mut impl FnMut(&str) -> Result<()>) -> Result<()> {
        if let Ok(text) = str::from_utf8(line) {
            return take(text);
        }
        let _charge = self.memory.charge(4 * line.len())?;
        take(&WINDOWS_1252.decode_without_bom_handling(line).0)
    }
}
