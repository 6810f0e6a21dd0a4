//! Reads requests and arguments from JSON.

use std::time::Duration;

use arrayd_formats::json::{Reader, TensorObject, Token};
use arrayd_tensor::{Allocator, Charge, Error, Result, Scalar, bail, error};

use crate::{
    ATTRIBUTE_KEYWORDS, Arg, Device, MAX_ARG_DEPTH, MAX_STEPS, MAX_VALUES, Program, Request, Step,
    hint_or_choices, long_list,
};

const REQUEST_KEYS: [&str; 6] = ["expr", "steps", "inputs", "outputs", "device", "timeout"];
const STEP_KEYS: [&str; 4] = ["id", "op", "args", "kwargs"];

/// The keys that stand alone in an object and say what kind of argument it is.
const TAGS: [&str; 5] = ["ref", "float", "complex", "slice", "ellipsis"];

impl Request {
    /// Reads a request. Its tensors are charged to `memory`.
    pub fn from_json(text: &[u8], memory: &Allocator) -> Result<Self> {
        Reader::parse(text, |reader| Builder::new(text, memory)?.request(reader))
    }
}

impl Arg {
    /// Reads one argument of a step.
    pub fn from_json(text: &[u8], memory: &Allocator) -> Result<Self> {
        Reader::parse(text, |reader| Builder::new(text, memory)?.arg(reader, 0))
    }

    /// Reads one input: a number, a boolean, a string or a tensor, which a list is too.
    pub fn input_from_json(text: &[u8], memory: &Allocator) -> Result<Self> {
        Reader::parse(text, |reader| Builder::new(text, memory)?.input(reader))
    }
}

/// Reads an object of arguments by name.
pub fn arguments_from_json(text: &[u8], memory: &Allocator) -> Result<Vec<(String, Arg)>> {
    Reader::parse(text, |reader| Builder::new(text, memory)?.arguments(reader))
}

/// Reads one input from within a larger text.
pub(crate) fn read_input(reader: &mut Reader, memory: &Allocator) -> Result<Arg> {
    Builder::new(&[], memory)?.input(reader)
}

/// Builds values from JSON, charging for them while it does, so that a request which memory
/// cannot hold is refused as it is read.
struct Builder<'m> {
    memory: &'m Allocator,
    text_len: usize,
    charge: Charge,
    /// The bytes that the values take. The charge follows in strides, which small requests never reach.
    bytes: usize,
    values: usize,
}

impl<'m> Builder<'m> {
    fn new(text: &[u8], memory: &'m Allocator) -> Result<Self> {
        Ok(Self { memory, text_len: text.len(), charge: memory.charge(0)?, bytes: 0, values: 0 })
    }

    fn account(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes - self.charge.bytes() > 64 << 10 {
            self.charge.resize(self.bytes)?;
        }
        Ok(())
    }

    fn count_value(&mut self) -> Result<()> {
        self.values += 1;
        if self.values > MAX_VALUES {
            bail!(TooLarge, "the request is past the limit of {MAX_VALUES} values outside tensors");
        }
        self.account(size_of::<(String, Arg)>())
    }

    fn owned(&mut self, text: &str) -> Result<String> {
        self.account(text.len())?;
        Ok(text.to_owned())
    }

    fn request(&mut self, reader: &mut Reader) -> Result<Request> {
        let (mut expr, mut steps, mut inputs, mut outputs, mut timeout) =
            (None, None, Vec::new(), None, None);
        let mut device = Device::Auto;
        reader.object(|reader, key| {
            let about = |error: Error| error.about(key);
            match key {
                _ if !REQUEST_KEYS.contains(&key) => return Err(unknown_field(key, REQUEST_KEYS)),
                _ if reader.null()? => {}
                "expr" => expr = Some(self.owned(reader.string().map_err(about)?)?),
                "steps" => steps = Some(self.steps(reader)?),
                "inputs" => {
                    inputs = self.named(reader, "input", |builder, _, reader| builder.input(reader))?
                }
                "outputs" => outputs = Some(self.names(reader).map_err(about)?),
                "device" => device = reader.string().map_err(about)?.parse()?,
                _ => timeout = Some(seconds(reader).map_err(about)?),
            }
            Ok(())
        })?;
        let program = match (expr, steps) {
            (Some(expr), None) => Program::Expr(expr),
            (None, Some(steps)) => Program::Steps(steps),
            (None, None) => bail!(InvalidArgument, "a request needs \"expr\" or \"steps\""),
            (Some(_), Some(_)) => bail!(InvalidArgument, "a request has \"expr\" or \"steps\", not both"),
        };
        Ok(Request { program, inputs, outputs, device, timeout })
    }

    fn names(&mut self, reader: &mut Reader) -> Result<Vec<String>> {
        let mut names = Vec::new();
        reader.list(|reader| {
            self.count_value()?;
            names.push(self.owned(reader.string()?)?);
            Ok(())
        })?;
        Ok(names)
    }

    fn steps(&mut self, reader: &mut Reader) -> Result<Vec<Step>> {
        if reader.peek()? != Token::List {
            bail!(InvalidArgument, "steps: expected a list, found {}", reader.peek()?.name());
        }
        let mut steps = Vec::new();
        reader.list(|reader| {
            if steps.len() == MAX_STEPS {
                bail!(TooLarge, "the program is past the limit of {MAX_STEPS} steps");
            }
            self.account(size_of::<Step>())?;
            let (id, op, args, kwargs) = Default::default();
            let mut step = Step { id, op, args, kwargs };
            match self.step(reader, &mut step) {
                Ok(()) => steps.push(step),
                Err(error) if step.id.is_empty() || step.op.is_empty() => {
                    return Err(error.about(format_args!("steps[{}]", steps.len())));
                }
                Err(error) => return Err(error.in_step(&step.id, &step.op)),
            }
            Ok(())
        })?;
        Ok(steps)
    }

    fn step(&mut self, reader: &mut Reader, step: &mut Step) -> Result<()> {
        reader.object(|reader, key| {
            let about = |error: Error| error.about(key);
            match key {
                _ if !STEP_KEYS.contains(&key) => return Err(unknown_field(key, STEP_KEYS)),
                _ if reader.null()? => {}
                "id" => step.id = self.owned(reader.string().map_err(about)?)?,
                "op" => step.op = self.owned(reader.string().map_err(about)?)?,
                "args" => step.args = self.list(reader, 0).map_err(about)?,
                _ => step.kwargs = self.arguments(reader)?,
            }
            Ok(())
        })?;
        match [("id", &step.id), ("op", &step.op)].into_iter().find(|(_, text)| text.is_empty()) {
            Some((key, _)) => bail!(InvalidArgument, "a step needs the field {key:?}"),
            None => Ok(()),
        }
    }

    fn arguments(&mut self, reader: &mut Reader) -> Result<Vec<(String, Arg)>> {
        self.named(reader, "argument", |builder, name, reader| {
            if ATTRIBUTE_KEYWORDS.contains(&name)
                && reader.peek()? == Token::Object
                && !is_reference(reader.clone())
            {
                builder.count_value()?;
                return builder.owned(reader.raw()?).map(Arg::Str);
            }
            builder.arg(reader, 0)
        })
    }

    /// Reads an object, each of whose values is a `what` that `read` reads.
    fn named(
        &mut self,
        reader: &mut Reader,
        what: &str,
        read: fn(&mut Self, &str, &mut Reader) -> Result<Arg>,
    ) -> Result<Vec<(String, Arg)>> {
        if reader.peek()? != Token::Object {
            bail!(InvalidArgument, "expected an object of {what}s by name, found {}", reader.peek()?.name());
        }
        let mut named = Vec::new();
        reader.object(|reader, name| {
            let value =
                read(self, name, reader).map_err(|error| error.about(format_args!("{what} {name:?}")))?;
            named.push((self.owned(name)?, value));
            Ok(())
        })?;
        named.shrink_to_fit();
        Ok(named)
    }

    fn input(&mut self, reader: &mut Reader) -> Result<Arg> {
        if reader.peek()? == Token::List {
            self.count_value()?;
            return reader.tensor(self.memory).map(Arg::from);
        }
        match self.arg(reader, 0)? {
            input @ (Arg::Number(_) | Arg::Str(_) | Arg::Tensor(_)) => Ok(input),
            _ => bail!(InvalidArgument, "an input is a tensor, a number, a boolean or a string"),
        }
    }

    /// Reads an argument that lies inside `depth` lists.
    fn arg(&mut self, reader: &mut Reader, depth: usize) -> Result<Arg> {
        self.count_value()?;
        Ok(match reader.peek()? {
            Token::Null => reader.skip().map(|()| Arg::None)?,
            Token::Bool | Token::Number => Arg::Number(reader.scalar()?),
            Token::String => Arg::Str(self.owned(reader.string()?)?),
            // An argument, or an item of one as in `concat`. Looking ahead at every depth would
            // read the same text up to forty times.
            Token::List
                if depth < 2
                    && let Some(list) = long_list::read(reader, self.text_len, self.memory)? =>
            {
                Arg::Numbers(list.into())
            }
            Token::List => Arg::List(self.list(reader, depth + 1)?),
            Token::Object => self.object(reader, depth)?,
        })
    }

    /// Reads a list whose items lie inside `depth` lists.
    fn list(&mut self, reader: &mut Reader, depth: usize) -> Result<Vec<Arg>> {
        if depth > MAX_ARG_DEPTH {
            bail!(TooLarge, "an argument is past the limit of {MAX_ARG_DEPTH} levels of nesting");
        }
        let mut items = Vec::new();
        reader.list(|reader| self.arg(reader, depth).map(|item| items.push(item)))?;
        items.shrink_to_fit();
        Ok(items)
    }

    fn object(&mut self, reader: &mut Reader, depth: usize) -> Result<Arg> {
        let (mut tagged, mut tensor, mut keys) = (None, TensorObject::default(), 0);
        reader.object(|reader, key| {
            keys += 1;
            if TensorObject::KEYS.contains(&key) {
                tensor.field(reader, key)?;
            } else {
                tagged = Some(self.tagged(reader, key, depth)?);
            }
            if keys > 1 && tagged.is_some() {
                bail!(InvalidArgument, "each of {TAGS:?} must be the only key of its object");
            }
            Ok(())
        })?;
        match tagged {
            Some(arg) => Ok(arg),
            None => tensor.finish(reader, self.memory).map(Arg::from),
        }
    }

    fn tagged(&mut self, reader: &mut Reader, tag: &str, depth: usize) -> Result<Arg> {
        let about = |error: Error| error.about(tag);
        Ok(match tag {
            "ref" => Arg::Ref(self.owned(reader.string().map_err(about)?)?),
            "float" => Arg::Number(Scalar::Float(reader.float().map_err(about)?)),
            "complex" => Arg::Number(reader.complex().map_err(about)?),
            "slice" => Arg::Slice(self.list(reader, depth + 1)?.try_into().map_err(|bounds: Vec<Arg>| {
                error!(InvalidArgument, "a slice is [start, stop, step], not a list of {}", bounds.len())
            })?),
            "ellipsis" if reader.scalar() == Ok(Scalar::Bool(true)) => Arg::Ellipsis,
            "ellipsis" => bail!(InvalidArgument, "an ellipsis is {{\"ellipsis\": true}}"),
            _ => return Err(unknown_field(tag, TAGS.into_iter().chain(TensorObject::KEYS))),
        })
    }
}

/// Whether the next value is `{"ref": "name"}`.
fn is_reference(mut reader: Reader) -> bool {
    let (mut keys, mut refers) = (0, false);
    let read = reader.object(|reader, key| {
        keys += 1;
        refers = key == "ref" && reader.peek()? == Token::String;
        reader.skip()
    });
    read.is_ok() && keys == 1 && refers
}

fn seconds(reader: &mut Reader) -> Result<Duration> {
    let found = reader.peek()?;
    if found != Token::Number {
        bail!(InvalidArgument, "expected a number of seconds, found {}", found.name());
    }
    match reader.float()? {
        // The server's own timeout caps any that is too long to represent.
        seconds if seconds > 0.0 => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        seconds => bail!(InvalidArgument, "expected a positive number of seconds, found {seconds}"),
    }
}

pub(crate) fn unknown_field(key: &str, known: impl IntoIterator<Item = &'static str>) -> Error {
    // Cut, so that a long key leaves room in the message for the hint.
    let shown = &key[..key.floor_char_boundary(64)];
    error!(InvalidArgument, "unknown field {shown:?}{}", hint_or_choices(key, known))
}
