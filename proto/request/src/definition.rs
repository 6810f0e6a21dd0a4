//! A program to publish: its text, and the inputs that it declares.

use arrayd_formats::json::{Reader, Token};
use arrayd_tensor::{Allocator, ByteCount, DType, Error, MAX_RANK, Result, TimeUnit, bail, error};

use crate::json::unknown_field;
use crate::{Arg, DeclaredInput};

/// The most bytes of a definition as JSON, so that its description fits one gRPC message.
pub const MAX_DEFINITION: usize = 2 << 20;

/// The most inputs, and the most outputs, that a program may declare.
const MAX_DECLARED: usize = 256;

/// The most bytes of the name of an input or an output, of a summary, and of the elements of all defaults together.
const MAX_NAME: usize = 128;
const MAX_SUMMARY: usize = 4 << 10;
const MAX_DEFAULTS: usize = 256 << 10;

const KEYS: [&str; 4] = ["expr", "inputs", "outputs", "summary"];
const INPUT_KEYS: [&str; 3] = ["dtype", "shape", "default"];

/// What is published under a name.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    /// The program's text.
    pub expr: String,
    /// What a caller gives it, in order.
    pub inputs: Vec<DeclaredInput>,
    /// The names to return. `None` means the last statement, as `result`.
    pub outputs: Option<Vec<String>>,
    /// What it does, for its callers.
    pub summary: String,
}

impl Definition {
    /// Reads a definition. Its defaults are charged to `memory`.
    pub fn from_json(text: &[u8], memory: &Allocator) -> Result<Self> {
        check_len(text.len())?;
        Reader::parse(text, |reader| Self::read(reader, memory, |_, _| Ok(false)))
    }

    /// Reads a definition from an object. `other` may read the value of any other key, and says whether it has.
    pub fn read(
        reader: &mut Reader,
        memory: &Allocator,
        mut other: impl FnMut(&mut Reader, &str) -> Result<bool>,
    ) -> Result<Self> {
        let (mut definition, mut expr) = (Self::default(), None);
        reader.object(|reader, key| {
            let about = |error: Error| error.about(key);
            match key {
                _ if !KEYS.contains(&key) => {
                    other(reader, key)?.then_some(()).ok_or_else(|| unknown_field(key, KEYS))?
                }
                _ if reader.null()? => {}
                "expr" => expr = Some(reader.string().map_err(about)?.to_owned()),
                "summary" => definition.summary = reader.string().map_err(about)?.to_owned(),
                "outputs" => {
                    let names = definition.outputs.insert(Vec::new());
                    let read = |reader: &mut Reader| {
                        names.push(reader.string()?.to_owned());
                        check_count(names.len(), "outputs")
                    };
                    reader.list(read).map_err(about)?;
                }
                _ if reader.peek()? != Token::Object => {
                    bail!(
                        InvalidArgument,
                        "inputs: expected an object of inputs by name, found {}",
                        reader.peek()?.name()
                    )
                }
                _ => reader.object(|reader, name| {
                    let input = read_input(reader, name, memory);
                    definition
                        .inputs
                        .push(input.map_err(|error| error.about(format_args!("input {name:?}")))?);
                    check_count(definition.inputs.len(), "inputs")
                })?,
            }
            Ok(())
        })?;
        Ok(Self {
            expr: expr.ok_or_else(|| error!(InvalidArgument, "a program needs the field \"expr\""))?,
            ..definition
        })
    }

    /// It with each default converted to its input's dtype, unless it is invalid or past a limit. Its text is not looked at.
    pub fn checked(mut self, memory: &Allocator) -> Result<Self> {
        let outputs = self.outputs.as_deref().unwrap_or_default();
        check_count(self.inputs.len(), "inputs").and(check_count(outputs.len(), "outputs"))?;
        check_names("input", self.inputs.iter().map(|input| input.name.as_str()).collect())?;
        check_names("output", outputs.iter().map(String::as_str).collect())?;
        if self.summary.len() > MAX_SUMMARY {
            bail!(TooLarge, "the summary is past the limit of {}", ByteCount(MAX_SUMMARY));
        }
        let mut left = MAX_DEFAULTS;
        for input in &mut self.inputs {
            check_input(input, &mut left, memory)
                .map_err(|error| error.about(format_args!("input {:?}", input.name)))?;
        }
        Ok(self)
    }

    /// It as JSON, which [`from_json`](Self::from_json) reads back. It must have been [`checked`](Self::checked).
    pub fn to_json(&self) -> Result<String> {
        let (expr, summary) = (serde_json::json!(self.expr), serde_json::json!(self.summary));
        let (inputs, outputs) = (DeclaredInput::all_to_json(&self.inputs)?, serde_json::json!(self.outputs));
        let text = format!(r#"{{"expr":{expr},"inputs":{inputs},"outputs":{outputs},"summary":{summary}}}"#);
        check_len(text.len()).map(|()| text)
    }
}

fn check_len(len: usize) -> Result<()> {
    if len > MAX_DEFINITION {
        bail!(
            TooLarge,
            "the program is past the limit of {} as JSON; store large constants as arrays",
            ByteCount(MAX_DEFINITION)
        );
    }
    Ok(())
}

fn check_count(count: usize, what: &str) -> Result<()> {
    if count > MAX_DECLARED {
        bail!(TooLarge, "the program is past the limit of {MAX_DECLARED} {what}");
    }
    Ok(())
}

fn check_names(what: &str, mut names: Vec<&str>) -> Result<()> {
    if names.iter().any(|name| name.len() > MAX_NAME) {
        bail!(TooLarge, "the name of an {what} is past the limit of {MAX_NAME} bytes");
    }
    names.sort_unstable();
    match names.array_windows().find(|[a, b]| a == b) {
        Some([name, _]) => bail!(InvalidArgument, "the {what} {name:?} is declared twice"),
        None => Ok(()),
    }
}

/// Converts the default of `input`, whose bytes are taken from those that are `left` for defaults.
fn check_input(input: &mut DeclaredInput, left: &mut usize, memory: &Allocator) -> Result<()> {
    let is_letter = |character: char| character.is_alphanumeric() || character == '_';
    if !input.name.chars().all(is_letter) || input.name.chars().next().is_none_or(char::is_numeric) {
        bail!(InvalidArgument, "it cannot be the name of a variable");
    }
    if input.shape.as_ref().is_some_and(|shape| shape.len() > MAX_RANK) {
        bail!(InvalidArgument, "a shape can have at most {MAX_RANK} axes");
    }
    if input.shape.iter().flatten().flatten().any(|&len| i64::try_from(len).is_err()) {
        bail!(InvalidArgument, "a length in a shape must fit in int64");
    }
    if input.dtype.and_then(DType::unit) == Some(TimeUnit::Generic) {
        bail!(InvalidArgument, "a date or a duration needs a unit, as in datetime64[s]");
    }
    let Some(default) = input.default.take() else { return Ok(()) };
    let bytes = match &default {
        Arg::Tensor(x) => x.size().saturating_mul(input.dtype.unwrap_or(x.dtype()).size()),
        other => other.footprint(),
    };
    *left = left.checked_sub(bytes).ok_or_else(|| {
        error!(
            TooLarge,
            "the defaults are past the limit of {}; store large constants as arrays",
            ByteCount(MAX_DEFAULTS)
        )
    })?;
    input.default = Some(input.accept(default, memory).map_err(|error| error.about("default"))?);
    Ok(())
}

fn read_input(reader: &mut Reader, name: &str, memory: &Allocator) -> Result<DeclaredInput> {
    let mut input = DeclaredInput { name: name.to_owned(), ..DeclaredInput::default() };
    let mut default = None;
    reader.object(|reader, key| {
        let about = |error: Error| error.about(key);
        match key {
            _ if !INPUT_KEYS.contains(&key) => return Err(unknown_field(key, INPUT_KEYS)),
            _ if reader.null()? => {}
            "dtype" => input.dtype = Some(reader.string().map_err(about)?.parse()?),
            "shape" => input.shape = Some(read_shape(reader).map_err(about)?),
            // It is read once the dtype is known.
            _ => default = Some(reader.clone()).zip(Some(reader.skip()?)).map(|(start, ())| start),
        }
        Ok(())
    })?;
    input.default = default
        .map(|mut reader| input.read(&mut reader, memory))
        .transpose()
        .map_err(|error| error.about("default"))?;
    Ok(input)
}

fn read_shape(reader: &mut Reader) -> Result<Vec<Option<usize>>> {
    let mut shape = Vec::new();
    reader.list(|reader| {
        let text = reader.raw()?;
        let length = (text != "null").then(|| text.parse()).transpose();
        shape.push(
            length
                .map_err(|_| error!(InvalidArgument, "expected a length, or null for any, found {text}"))?,
        );
        if shape.len() > MAX_RANK {
            bail!(InvalidArgument, "a shape can have at most {MAX_RANK} axes");
        }
        Ok(())
    })?;
    Ok(shape)
}
