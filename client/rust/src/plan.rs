//! What a program would give, and how it would run.

use arrayd_proto::v1;

use crate::download::lengths;
use crate::{Client, DType, Error, ErrorCode, Request, Result};

/// The inputs of a plan travel within one message, and the server takes none larger.
const MAX_INPUT: usize = 256 << 20;

/// The outputs that a program would give, and the passes that would compute them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// Where the program would run, such as `cpu`.
    pub device: String,
    /// The step whose shape depends on data, if planning stopped at one.
    pub stopped_at: Option<String>,
    /// The outputs.
    pub outputs: Vec<PlannedOutput>,
    /// The passes over memory that remain after folding and fusion.
    pub stages: Vec<Stage>,
    /// How many stages were left off the end of a very long plan.
    pub omitted_stages: u64,
    /// How the stages would be run.
    pub schedule: Schedule,
}

/// The schedule of a [`Plan`]. If planning stopped at a step, it covers only the values that are known.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Schedule {
    /// A line for each step. They are for people to read, and may change between releases.
    pub steps: Vec<String>,
    /// How many steps were left off the end of a very long schedule.
    pub omitted_steps: u64,
    /// The most memory that the request would hold on the server.
    pub peak_bytes: Option<u64>,
    /// About how many chunks it would read from storage.
    pub read_chunks: Option<u64>,
    /// Their size once they are decoded.
    pub read_bytes: Option<u64>,
    /// Why a run would be refused, in which case there are no figures.
    pub refusal: Option<String>,
}

/// An output of a [`Plan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedOutput {
    /// Its name.
    pub name: String,
    /// The type of its elements, unless planning stopped before it.
    pub dtype: Option<DType>,
    /// Its shape, unless planning stopped before it.
    pub shape: Option<Vec<usize>>,
}

/// One pass of a [`Plan`]. Stages are for people to read, and may change between releases.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stage {
    /// The number by which later stages refer to it.
    pub id: u64,
    /// The kind of work.
    pub primitive: String,
    /// Its parameters.
    pub detail: String,
    /// The stages that it reads.
    pub inputs: Vec<u64>,
    /// The type of its result's elements.
    pub dtype: DType,
    /// The shape of its result.
    pub shape: Vec<usize>,
}

impl Client {
    /// Plans a program without running it. Its inputs are sent whole in one message, so
    /// [`put`](Self::put) large ones first, and `load` them.
    pub async fn plan(&self, request: Request) -> Result<Plan> {
        if request.published.is_some() {
            let message = "a published program has no plan; `describe_program` gives its outputs";
            return Err(Error::new(ErrorCode::InvalidArgument, message));
        }
        let client = self.within(request.time_limit());
        let (mut message, uploads) = request.into_parts(client.transport.timeout)?;
        for (name, upload) in uploads {
            message.inputs.insert(name, upload.inline(MAX_INPUT).await?);
        }
        let plan = client.call(message, |message| async { client.compute().plan(message).await }).await?;
        let v1::Schedule { steps, omitted_steps, peak_bytes, read_chunks, read_bytes, refusal } =
            plan.schedule.unwrap_or_default();
        Ok(Plan {
            schedule: Schedule { steps, omitted_steps, peak_bytes, read_chunks, read_bytes, refusal },
            device: plan.device,
            stopped_at: plan.step,
            outputs: plan.outputs.into_iter().map(read_output).collect::<Result<_>>()?,
            stages: plan.plan.into_iter().map(read_stage).collect::<Result<_>>()?,
            omitted_stages: plan.omitted_stages,
        })
    }
}

fn read_output(v1::PlannedOutput { name, dtype, shape }: v1::PlannedOutput) -> Result<PlannedOutput> {
    let dtype = dtype.map(|dtype| dtype.parse()).transpose()?;
    Ok(PlannedOutput { name, dtype, shape: shape.map(|shape| lengths(&shape.lengths)).transpose()? })
}

fn read_stage(v1::Stage { id, primitive, detail, inputs, dtype, shape }: v1::Stage) -> Result<Stage> {
    Ok(Stage { id, primitive, detail, inputs, dtype: dtype.parse()?, shape: lengths(&shape)? })
}
