//! Messages to requests.

use std::collections::BTreeMap;
use std::time::Duration;

use arrayd_formats::{Decoder, Format, Text};
use arrayd_request::{Arg, Device, MAX_ARG_DEPTH, MAX_STEPS, Program, Request, Step};
use arrayd_tensor::{Allocator, DType, Result, Scalar, Shape, Tensor, Tuple, bail, error};

use crate::v1::argument::Kind;
use crate::{read_shape, v1};

/// Gives a tensor's whole data to its decoder, unless the server reads it some other way.
type Decode<'a> = &'a dyn Fn(Decoder, &[u8]) -> Result<Tensor>;

/// The request in `message`, with its tensors decoded into `memory` by `decode`.
pub fn read_request(message: v1::RunRequest, memory: &Allocator, decode: Decode) -> Result<Request> {
    let v1::RunRequest { expr, steps, inputs, outputs, no_outputs, device, timeout, .. } = message;
    if steps.len() > MAX_STEPS {
        bail!(TooLarge, "a program of {} steps is past the limit of {MAX_STEPS}", steps.len());
    }
    let program = match (expr.is_empty(), steps.is_empty()) {
        (false, true) => Program::Expr(expr),
        (true, false) => Program::Steps(
            steps.into_iter().map(|step| read_step(step, memory, decode)).collect::<Result<_>>()?,
        ),
        (true, true) => bail!(InvalidArgument, "a request needs either \"expr\" or \"steps\""),
        (false, false) => bail!(InvalidArgument, "a request cannot have both \"expr\" and \"steps\""),
    };
    if no_outputs && !outputs.is_empty() {
        bail!(InvalidArgument, "a request cannot have both \"outputs\" and \"no_outputs\"");
    }
    Ok(Request {
        program,
        inputs: read_named(inputs, "input", |input| read_input(input, memory, decode))?,
        outputs: (no_outputs || !outputs.is_empty()).then_some(outputs),
        device: if device.is_empty() { Device::Auto } else { device.parse()? },
        timeout: timeout.map(|seconds| read_seconds("timeout", seconds)).transpose()?,
    })
}

/// The positive span of time that the field `name` gives, cut to 136 years so that any clock holds it.
pub fn read_seconds(name: &str, seconds: f64) -> Result<Duration> {
    if !(seconds > 0.0 && seconds.is_finite()) {
        bail!(InvalidArgument, "{name} must be a positive number of seconds, not {seconds}");
    }
    Ok(Duration::from_secs_f64(seconds.min(u32::MAX.into())))
}

/// The format that an `encoding` field stands for.
pub fn read_encoding(encoding: i32) -> Result<Format> {
    match v1::Encoding::try_from(encoding) {
        Ok(v1::Encoding::Arrow) => Ok(Format::Arrow),
        Ok(v1::Encoding::Raw) => Ok(Format::Raw),
        Ok(v1::Encoding::Csv) => Ok(Format::Csv),
        Err(_) => bail!(InvalidArgument, "unknown encoding {encoding}; the encodings are ARROW, RAW and CSV"),
    }
}

/// A decoder for the bytes of a tensor that a message describes with these fields.
pub fn tensor_decoder(encoding: i32, dtype: &str, shape: &[i64], memory: &Allocator) -> Result<Decoder> {
    match read_encoding(encoding)? {
        Format::Raw if dtype.is_empty() => bail!(InvalidArgument, "a RAW tensor needs a dtype"),
        Format::Raw => Decoder::raw(dtype.parse()?, &read_shape(shape)?, memory),
        _ if !dtype.is_empty() || !shape.is_empty() => {
            bail!(InvalidArgument, "dtype and shape go only with the encoding RAW")
        }
        Format::Csv => Ok(Decoder::new(memory, None).expecting(Text::Csv { has_header: None })),
        _ => Ok(Decoder::new(memory, None)),
    }
}

fn read_step(
    v1::Step { id, op, args, kwargs }: v1::Step,
    memory: &Allocator,
    decode: Decode,
) -> Result<Step> {
    let read = |arg| read_arg(arg, 0, memory, decode);
    let args = args.into_iter().map(read).collect::<Result<_>>().map_err(|error| error.in_step(&id, &op))?;
    let kwargs = read_named(kwargs, "argument", read).map_err(|error| error.in_step(&id, &op))?;
    Ok(Step { id, op, args, kwargs })
}

fn read_named(
    named: BTreeMap<String, v1::Argument>,
    role: &str,
    read: impl Fn(v1::Argument) -> Result<Arg>,
) -> Result<Vec<(String, Arg)>> {
    let read_one = |(name, arg): (String, _)| {
        let arg = read(arg).map_err(|error| error.about(format_args!("{role} {name:?}")))?;
        Ok((name, arg))
    };
    named.into_iter().map(read_one).collect()
}

/// The input in `input`, of which a list is a tensor.
pub fn read_input(input: v1::Argument, memory: &Allocator, decode: Decode) -> Result<Arg> {
    match read_arg(input, 0, memory, decode)? {
        list @ Arg::List(_) => list_as_tensor(&list, memory).map(Arg::from),
        input @ (Arg::Tensor(_) | Arg::Number(_) | Arg::Str(_)) => Ok(input),
        _ => bail!(InvalidArgument, "an input must be a tensor, a list, a number, a boolean or a string"),
    }
}

fn read_arg(arg: v1::Argument, depth: usize, memory: &Allocator, decode: Decode) -> Result<Arg> {
    let nested = |arg| read_arg(arg, depth + 1, memory, decode);
    Ok(
        match arg
            .kind
            .ok_or_else(|| error!(InvalidArgument, "an argument has no value; for None, set \"none\""))?
        {
            Kind::None(true) => Arg::None,
            Kind::Ellipsis(true) => Arg::Ellipsis,
            Kind::None(false) | Kind::Ellipsis(false) => {
                bail!(InvalidArgument, "\"none\" and \"ellipsis\" can only be true")
            }
            Kind::Bool(value) => Arg::Number(Scalar::Bool(value)),
            Kind::Int(value) => Arg::Number(Scalar::Int(value.into())),
            Kind::Uint(value) => Arg::Number(Scalar::Int(value.into())),
            Kind::Float(value) => Arg::Number(Scalar::Float(value)),
            Kind::Complex(value) => Arg::Number(Scalar::Complex(value.real, value.imag)),
            Kind::String(text) => Arg::Str(text),
            Kind::Ref(name) => Arg::Ref(name),
            Kind::Tensor(tensor) => {
                let decoder = tensor_decoder(tensor.encoding, &tensor.dtype, &tensor.shape, memory)?;
                Arg::from(decode(decoder, &tensor.data)?)
            }
            Kind::List(_) | Kind::Slice(_) if depth == MAX_ARG_DEPTH => {
                bail!(TooLarge, "an argument is nested past the limit of {MAX_ARG_DEPTH} deep")
            }
            Kind::List(list) => Arg::List(list.items.into_iter().map(nested).collect::<Result<_>>()?),
            Kind::Slice(slice) => {
                let part = |part: Option<Box<_>>| part.map_or(Ok(Arg::None), |part| nested(*part));
                Arg::Slice(Box::new([part(slice.start)?, part(slice.stop)?, part(slice.step)?]))
            }
        },
    )
}

/// What `np.array(list)` gives.
fn list_as_tensor(list: &Arg, memory: &Allocator) -> Result<Tensor> {
    let (mut shape, mut first) = (Shape::new(), Some(list));
    while let Some(Arg::List(items)) = first {
        shape.push(items.len());
        first = items.first();
    }
    let mut numbers = Vec::new();
    if !gather(list, &shape, &mut numbers) {
        bail!(
            InvalidArgument,
            "a list must hold only numbers, in the shape {} that it starts with",
            Tuple(&shape)
        );
    }
    let dtype = numbers.iter().map(|number| number.dtype()).reduce(DType::promote);
    Tensor::from_scalars(dtype.unwrap_or(DType::Float64), &shape, &numbers, memory)
}

/// Appends the numbers in `arg`, and says whether it has `shape`.
fn gather(arg: &Arg, shape: &[usize], numbers: &mut Vec<Scalar>) -> bool {
    match (arg, shape) {
        (Arg::Number(number), []) => {
            numbers.push(*number);
            true
        }
        (Arg::List(items), [len, inner @ ..]) => {
            items.len() == *len && items.iter().all(|item| gather(item, inner, numbers))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::write_request;

    #[test]
    fn every_kind_of_argument_survives_the_wire_at_the_greatest_depth() {
        let memory = Allocator::heap();
        let numbers = [
            Scalar::Bool(true),
            Scalar::Int(i64::MIN.into()),
            Scalar::Int(u64::MAX.into()),
            Scalar::Float(2.0),
            Scalar::Complex(1.0, -1.0),
        ];
        let tensor = Tensor::from_scalars(DType::Complex64, &[5, 1], &numbers, &memory).unwrap();
        let mut leaves = numbers.map(Arg::Number).to_vec();
        leaves.extend([
            Arg::None,
            Arg::Ellipsis,
            Arg::Str("é".into()),
            Arg::Ref("y.0".into()),
            Arg::from(tensor),
        ]);
        let deep = (1..MAX_ARG_DEPTH).fold(Arg::List(leaves), |inner, _| Arg::List(vec![inner]));
        let slice = Arg::Slice(Box::new([Arg::None, Arg::Ref("n".into()), Arg::Number(Scalar::Int(-1))]));
        let kwargs = vec![("deep".into(), deep)];
        let step = Step { id: "y".into(), op: "op".into(), args: vec![slice], kwargs };
        let request = Request { outputs: Some(Vec::new()), ..Request::new(Program::Steps(vec![step])) };

        let sent =
            v1::ExchangeRequest { request: Some(write_request(&request).unwrap()), ..Default::default() };
        let received = v1::ExchangeRequest::decode(&sent.encode_to_vec()[..]).unwrap();
        let decode = |mut decoder: Decoder, data: &[u8]| decoder.push(data).and_then(|()| decoder.finish());
        let read = read_request(received.request.unwrap(), &memory, &decode).unwrap();
        assert_eq!(format!("{read:?}"), format!("{request:?}"));
    }
}
