//! `DoGet` and `DoExchange`: running programs.

use arrayd_engine::Terms;
use arrayd_formats::{Decoder, Format};
use arrayd_proto::flight::Ticket;
use arrayd_request::{Arg, Request};
use arrayd_tensor::{Result, bail};
use axum::response::Response;

use super::call::Call;
use super::descriptor::Subject;
use super::{data, response};
use crate::encoded::{Encoded, Style};
use crate::incoming::blame_absent_x;
use crate::upload::{Inputs, Upload};

const STYLE: Style = Style { format: Format::Arrow, flat: false };

/// `DoGet`
pub async fn get(mut call: Call) -> Result<Response> {
    let Ticket { ticket } = call.messages.only().await?;
    let request = call.request(&ticket).map_err(|error| error.about("ticket"))?;
    drop(ticket);
    run(call, request, Ok(())).await
}

/// `DoExchange`
pub async fn exchange(mut call: Call) -> Result<Response> {
    let mut request = match data::subject(&mut call.messages).await? {
        Subject::Command(json) => call.request(&json).map_err(|error| error.about("command"))?,
        Subject::Path(_) => bail!(InvalidArgument, "DoExchange takes a command, not a path"),
    };
    let memory = call.engine.memory();
    let waiting = memory.charge(request.footprint())?;
    let mut upload = Upload::new(Decoder::new(memory, None));
    let Some(declared) = data::receive(&mut call.messages, &mut upload, memory).await? else {
        drop(waiting);
        let answered = run(call, request, Ok(())).await;
        return answered.map_err(|error| blame_absent_x(error, "the exchange has no upload"));
    };
    let x = upload.finish()?;
    // A slice of a result keeps the shape that the whole declared. It can be computed on, but not stored.
    let may_save = declared.check_complete(x.shape().first().copied());
    let mut inputs = Inputs::new(memory)?;
    inputs.extend(request.inputs)?;
    inputs.add("x".into(), Arg::from(x))?;
    request.inputs = inputs.finish();
    drop(waiting);
    run(call, request, may_save).await
}

/// Refuses a request with any number of outputs but one, since a stream has one schema.
pub fn check_outputs(count: usize) -> Result<()> {
    if count != 1 {
        bail!(InvalidArgument, "a request over Flight needs exactly one output, and this has {count}");
    }
    Ok(())
}

/// Runs `request` and streams its output. Its saves are committed before the reply begins, so a later
/// error goes in the response's trailers, where clients do not retry it.
async fn run(
    Call { engine, received, right, .. }: Call,
    request: Request,
    may_save: Result<()>,
) -> Result<Response> {
    let terms = STYLE.terms(received, right, engine.memory(), |outputs| check_outputs(outputs.len()));
    let terms = Terms { may_save: terms.may_save.and(may_save), ..terms };
    let reply = engine.run(request, terms).await?;
    let (device, cancel) = (reply.device, reply.cancel().clone());
    let mut response = response::streamed(data::send(Encoded::new(reply, STYLE)), cancel);
    response.extensions_mut().insert(device);
    Ok(response)
}
