//! Packs a long JSON list of numbers as it is read.

use arrayd_formats::json::{Reader, Token};
use arrayd_tensor::{Allocator, ByteCount, MAX_RANK, Result, Scalar, Shape, bail};

use crate::{LONG_LIST, NumberList, Survey};

/// Reads nested lists if they are regular and hold more than [`LONG_LIST`] numbers and nothing else.
/// Otherwise `reader` stays where it is. `text_len` is the length of all the JSON, which is in memory too.
pub(crate) fn read(reader: &mut Reader, text_len: usize, memory: &Allocator) -> Result<Option<NumberList>> {
    let mut outline = Outline::default();
    if outline.visit(&mut reader.clone(), 0).is_err() {
        return Ok(None);
    }
    let count = outline.shape.iter().product::<usize>();
    if count <= LONG_LIST {
        return Ok(None);
    }
    // Charged one after the other, the two would look like a passing shortage.
    let bytes = count * outline.survey.width();
    if text_len + bytes > memory.limit() {
        let (text, bytes, limit) = (ByteCount(text_len), ByteCount(bytes), ByteCount(memory.limit()));
        bail!(
            TooLarge,
            "{text} of JSON and its list of {bytes} are past the memory limit of {limit} (--memory)"
        );
    }
    let mut packer = outline.survey.packer(count, memory)?;
    each_number(reader, &mut |number| packer.push(number))?;
    packer.finish(&outline.shape).map(Some)
}

/// What the first pass finds.
#[derive(Default)]
struct Outline {
    /// The length of the lists at each depth, or 0 until the first of them has ended.
    shape: Shape,
    has_numbers: bool,
    survey: Survey,
}

impl Outline {
    /// Fails at the first thing that cannot be packed. The ordinary reader then has its say.
    fn visit(&mut self, reader: &mut Reader, depth: usize) -> Result<()> {
        if reader.peek()? != Token::List {
            self.has_numbers = true;
            return require(depth == self.shape.len() && self.survey.add(number(reader)?));
        }
        if depth == self.shape.len() {
            require(!self.has_numbers && depth < MAX_RANK)?;
            self.shape.push(0);
        }
        let mut len = 0;
        reader.list(|reader| {
            len += 1;
            self.visit(reader, depth + 1)
        })?;
        let earlier = std::mem::replace(&mut self.shape[depth], len);
        require(len > 0 && (earlier == 0 || earlier == len))
    }
}

fn each_number(reader: &mut Reader, take: &mut impl FnMut(Scalar) -> Result<()>) -> Result<()> {
    match reader.peek()? {
        Token::List => reader.list(|reader| each_number(reader, take)),
        _ => take(number(reader)?),
    }
}

/// Reads an argument that is a plain number, and fails for any other.
fn number(reader: &mut Reader) -> Result<Scalar> {
    let token = reader.peek()?;
    if token != Token::Object {
        return require(matches!(token, Token::Number | Token::Bool)).and_then(|()| reader.scalar());
    }
    let (mut found, mut keys) = (Scalar::Int(0), 0);
    reader.object(|reader, key| {
        require(matches!(key, "float" | "complex"))?;
        found = if key == "float" { Scalar::Float(reader.float()?) } else { reader.complex()? };
        keys += 1;
        Ok(())
    })?;
    require(keys == 1).map(|()| found)
}

fn require(condition: bool) -> Result<()> {
    if !condition {
        bail!(InvalidArgument, "not a regular list of numbers");
    }
    Ok(())
}
