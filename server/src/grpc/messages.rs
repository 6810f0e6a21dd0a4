//! The messages that describe things: stored arrays, plans and ops.

use arrayd_engine::{Op, Param, Plan, PlannedOutput, PlannedSchedule, PlannedStage};
use arrayd_proto::{v1, write_shape};
use arrayd_store::{GroupDescription, Metadata, Unreadable};
use arrayd_tensor::{ByteCount, Result, bail};
use prost::Message;

/// The most that a field's tag and length add to it.
pub const FIELD_OVERHEAD: usize = 11;

/// The most that a stock client takes in one message.
pub const MAX_REPLY: usize = 4 << 20;

/// The most that a message holds of an array's attributes, and of its names for the axes.
const MAX_LABELS: usize = MAX_REPLY / 16;

/// A named array, without any attributes or names that are too long.
pub fn metadata(array: &Metadata) -> v1::Metadata {
    let details = array.details.as_deref();
    let is_short =
        |dims: &&[Option<String>]| dims.iter().flatten().map(String::len).sum::<usize>() <= MAX_LABELS;
    let dims = details.and_then(|details| details.dims.as_deref()).filter(is_short).unwrap_or_default();
    let attrs = details.map(|details| &details.attrs).filter(|attrs| attrs.len() <= MAX_LABELS);
    v1::Metadata {
        name: array.name.clone(),
        dtype: array.dtype.name().to_owned(),
        shape: write_shape(&array.shape),
        version: array.version,
        durable: array.durable,
        ttl: array.ttl.map(|ttl| ttl.as_secs_f64()),
        dims: dims.iter().map(|dim| dim.clone().unwrap_or_default()).collect(),
        chunks: details.and_then(|details| details.chunks.as_deref()).map(write_shape).unwrap_or_default(),
        attrs: attrs.cloned().unwrap_or_default(),
        coords: details.iter().flat_map(|details| details.coords.iter().cloned()).collect(),
    }
}

/// A group, unless one message cannot hold it.
pub fn group(group: GroupDescription<Metadata>) -> Result<v1::Group> {
    let dims = group.arrays.iter().flat_map(Metadata::dimensions);
    let message = v1::Group {
        name: group.name,
        dims: dims.map(|(dim, len)| (dim.to_owned(), len as i64)).collect(),
        attrs: group.attrs,
        coords: group.coords.into_iter().collect(),
        arrays: group.arrays.iter().map(metadata).collect(),
        groups: group.groups,
        unreadable: group.unreadable.into_iter().map(unreadable).collect(),
    };
    if message.encoded_len() > MAX_REPLY {
        bail!(
            TooLarge,
            "the group is past the limit of {} for a message; list it instead",
            ByteCount(MAX_REPLY)
        );
    }
    Ok(message)
}

/// Something that cannot be read.
pub fn unreadable(Unreadable { name, cause }: Unreadable) -> v1::Unreadable {
    v1::Unreadable { name, code: cause.code().name().into(), detail: cause.message().into() }
}

/// A plan, with as many of its stages as one message can hold.
pub fn plan(plan: Plan) -> Result<v1::PlanResponse> {
    let mut response = v1::PlanResponse {
        complete: plan.stopped_at.is_none(),
        step: plan.stopped_at,
        device: plan.device.name().to_owned(),
        outputs: plan.outputs.into_iter().map(planned_output).collect(),
        plan: Vec::new(),
        omitted_stages: plan.stages.len() as u64,
        schedule: Some(schedule(plan.schedule)),
    };
    let Some(room) = MAX_REPLY.checked_sub(response.encoded_len()) else {
        bail!(TooLarge, "the plan's outputs are past the limit of {} for a message", ByteCount(MAX_REPLY))
    };
    response.plan = fitting(plan.stages.into_iter().map(stage), room);
    response.omitted_stages -= response.plan.len() as u64;
    Ok(response)
}

/// The first of `items`, as many as a repeated field of `room` bytes can hold.
pub fn fitting<M: Message>(items: impl Iterator<Item = M>, room: usize) -> Vec<M> {
    let mut used = 0;
    let fits = |item: &M| {
        used += item.encoded_len() + FIELD_OVERHEAD;
        used <= room
    };
    items.take_while(fits).collect()
}

/// The steps take at most a quarter of a message, and leave the rest to the outputs and the stages.
fn schedule(
    PlannedSchedule { steps, peak_bytes, read_chunks, read_bytes, refusal }: PlannedSchedule,
) -> v1::Schedule {
    let [peak_bytes, read_chunks, read_bytes] =
        [peak_bytes, read_chunks, read_bytes].map(|count| Some(count? as u64));
    let count = steps.len();
    let steps = fitting(steps.into_iter(), MAX_REPLY / 4);
    v1::Schedule {
        omitted_steps: (count - steps.len()) as u64,
        steps,
        peak_bytes,
        read_chunks,
        read_bytes,
        refusal,
    }
}

fn planned_output(PlannedOutput { name, dtype, shape }: PlannedOutput) -> v1::PlannedOutput {
    let shape = shape.map(|shape| v1::Shape { lengths: write_shape(&shape) });
    v1::PlannedOutput { name, dtype: dtype.map(|dtype| dtype.name().to_owned()), shape }
}

fn stage(stage: PlannedStage) -> v1::Stage {
    v1::Stage {
        id: stage.id as u64,
        primitive: stage.primitive.to_owned(),
        detail: stage.detail,
        inputs: stage.inputs.into_iter().map(|id| id as u64).collect(),
        dtype: stage.dtype.name().to_owned(),
        shape: write_shape(&stage.shape),
    }
}

/// An entry of the catalogue.
pub fn op(op: &Op) -> v1::Op {
    v1::Op {
        name: op.name.to_owned(),
        aliases: op.aliases.iter().map(|&alias| alias.to_owned()).collect(),
        family: op.family.to_owned(),
        summary: op.summary.to_owned(),
        params: op.params.iter().map(param).collect(),
        example: op.example.to_owned(),
    }
}

fn param(param: &Param) -> v1::Param {
    v1::Param {
        name: param.name.to_owned(),
        aliases: param.aliases.iter().map(|&alias| alias.to_owned()).collect(),
        default: param.default.map(str::to_owned),
        keyword_only: param.keyword_only,
        variadic: param.variadic,
    }
}
