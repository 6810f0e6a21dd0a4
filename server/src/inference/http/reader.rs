//! Reads a request for inference: JSON, and after it the bytes of any binary tensors.

use arrayd_formats::json::{Data, Reader, Token};
use arrayd_formats::{Decoder, MAX_JSON};
use arrayd_memory::Memory;
use arrayd_request::Arg;
use arrayd_tensor::{ByteCount, DType, Result, Scalar, Shape, Tuple, bail, byte_size, error};
use hyper::HeaderMap;

use super::JSON_LENGTH;
use crate::incoming::Incoming;
use crate::inference::compression::{Coding, Inflated};
use crate::inference::datatypes;
use crate::inference::request::{Parameters, Request, about_input, bounded, check_count};
use crate::rest::header;
use crate::tasks::bulk;

/// An input whose elements come after the JSON.
struct Binary {
    name: String,
    dtype: DType,
    shape: Shape,
    len: usize,
}

/// The request in `body`. Binary tensors go from the socket into their buffers as they arrive.
pub async fn read(body: Incoming, headers: &HeaderMap, memory: &Memory) -> Result<Request> {
    let coding = header(headers, "Content-Encoding")?.map(Coding::named).transpose()?.flatten();
    let declared = header(headers, JSON_LENGTH)?.map(json_length).transpose()?;
    check_json_len(declared.or(body.length().filter(|_| coding.is_none())).unwrap_or(0))?;
    let mut body = Inflated::new(body, coding, memory)?;
    let text = body.collect(declared.unwrap_or(MAX_JSON + 1), memory).await?;
    check_json_len(text.len())?;
    if let Some(declared) = declared.filter(|&declared| declared != text.len()) {
        bail!(InvalidArgument, "{JSON_LENGTH} is {declared}, but the body has only {} bytes", text.len());
    }
    let (mut request, binaries) = bulk(text.len(), || Reader::parse(&text, |json| request(json, memory)))?;
    drop(text);

    for Binary { name, dtype, shape, len } in binaries {
        let tensor = async {
            if declared.is_none() && len > 0 {
                bail!(InvalidArgument, "it has a binary_data_size, so the header {JSON_LENGTH} is needed");
            }
            let (mut decoder, mut left) = (Decoder::raw(dtype, &shape, memory)?, len);
            while left > 0
                && let Some(piece) = body.next(left).await?
            {
                decoder.push(&piece)?;
                left -= piece.len();
            }
            decoder.finish()
        };
        let tensor = tensor.await.map_err(about_input(&name))?;
        request.inputs.add(name, Arg::from(tensor))?;
    }
    if body.next(1).await?.is_some() {
        bail!(InvalidArgument, "the body has more bytes than its JSON and its binary tensors account for");
    }
    Ok(request)
}

fn json_length(text: &str) -> Result<usize> {
    match text.trim().parse() {
        Ok(0) => bail!(InvalidArgument, "{JSON_LENGTH} is 0, but a request without JSON is not supported"),
        Ok(len) => Ok(len),
        Err(_) => bail!(InvalidArgument, "{JSON_LENGTH} must be a count of bytes, not {text:?}"),
    }
}

fn check_json_len(len: usize) -> Result<()> {
    if len > MAX_JSON {
        let limit = ByteCount(MAX_JSON);
        bail!(TooLarge, "the JSON is past the limit of {limit}; send tensors as binary data");
    }
    Ok(())
}

fn request(json: &mut Reader, memory: &Memory) -> Result<(Request, Vec<Binary>)> {
    let (mut request, mut binaries, mut count) = (Request::new(memory)?, Vec::new(), 0);
    json.object(|json, key| match key {
        "id" | "parameters" | "inputs" | "outputs" if json.null()? => Ok(()),
        "id" => request.identify(json.string().map_err(|error| error.about(key))?),
        "parameters" => parameters(json).map(|parameters| request.parameters = parameters),
        "inputs" => json.list(|json| {
            check_count(count, "inputs")?;
            count += 1;
            input(json, &mut request, &mut binaries, memory)
        }),
        "outputs" => json.list(|json| output(json, &mut request)),
        // KServe's client repeats what the path says.
        "model_name" | "model_version" => json.skip(),
        _ => Err(unknown_field(key, r#"a request has "inputs", "outputs", "parameters" and "id""#)),
    })?;
    Ok((request, binaries))
}

fn input(
    json: &mut Reader,
    request: &mut Request,
    binaries: &mut Vec<Binary>,
    memory: &Memory,
) -> Result<()> {
    let (mut name, mut dtype, mut shape, mut data, mut size) = (None, None, None, None, None);
    let fields = json.object(|json, key| {
        match key {
            "parameters" | "data" if json.null()? => {}
            "name" => name = Some(bounded(json.string()?, "an input's name")?),
            "datatype" => dtype = Some(datatypes::dtype(json.string()?)?),
            "shape" => shape = Some(json.shape().map_err(|error| error.about(key))?),
            "parameters" => size = parameters(json)?.binary_size,
            "data" => data = Some((json.clone(), Data::survey(json)?)),
            _ => return Err(unknown_field(key, r#"an input has "name", "datatype", "shape" and "data""#)),
        }
        Ok(())
    });
    let Some(name) = name else {
        return fields.and(Err(error!(InvalidArgument, "an input needs the field \"name\"")));
    };
    let finished = fields.and_then(|()| {
        let (Some(dtype), Some(shape)) = (dtype, shape) else {
            bail!(InvalidArgument, "it needs the fields \"datatype\" and \"shape\"")
        };
        match (data, size) {
            (Some((mut start, data)), None) => {
                if dtype.is_integer() {
                    refuse_fractions(&mut start, dtype)?;
                }
                let tensor = data.into_tensor(json, Some(dtype), Some(shape), memory)?;
                request.inputs.add(name.clone(), Arg::from(tensor))
            }
            (None, Some(len)) => {
                let needed = byte_size(dtype, &shape)?;
                if len != needed {
                    let shape = Tuple(&shape);
                    bail!(InvalidArgument, "{dtype} of shape {shape} takes {needed} bytes, not {len}");
                }
                binaries.push(Binary { name: name.clone(), dtype, shape, len });
                Ok(())
            }
            _ => bail!(InvalidArgument, "it needs either \"data\" or the parameter \"binary_data_size\""),
        }
    });
    finished.map_err(about_input(&name))
}

/// A datatype says what the numbers are, and is no cast that could cut 1.5 down to 1.
fn refuse_fractions(json: &mut Reader, dtype: DType) -> Result<()> {
    match json.peek()? {
        Token::List => json.list(|json| refuse_fractions(json, dtype)),
        Token::Number => match json.scalar()? {
            Scalar::Float(value) if value.fract() != 0.0 => {
                bail!(InvalidArgument, "{value} is not a whole number, as those of {dtype} are")
            }
            _ => Ok(()),
        },
        _ => json.skip(),
    }
}

fn output(json: &mut Reader, request: &mut Request) -> Result<()> {
    let (mut name, mut given) = (None, Parameters::default());
    json.object(|json, key| {
        match key {
            "parameters" if json.null()? => {}
            "name" => name = Some(bounded(json.string()?, "an output's name")?),
            "parameters" => given = parameters(json)?,
            _ => return Err(unknown_field(key, r#"an output has "name" and "parameters""#)),
        }
        Ok(())
    })?;
    let Some(name) = name else { bail!(InvalidArgument, "an output needs the field \"name\"") };
    request.ask_for(&name, given)
}

fn parameters(json: &mut Reader) -> Result<Parameters> {
    let mut parameters = Parameters::default();
    json.object(|json, key| {
        let value = match json.peek()? {
            Token::Bool | Token::Number => Some(json.scalar()?),
            _ => json.skip().map(|()| None)?,
        };
        parameters.set(key, value)
    })?;
    Ok(parameters)
}

fn unknown_field(key: &str, known: &str) -> arrayd_tensor::Error {
    error!(InvalidArgument, "unknown field {key:?}; {known}")
}
