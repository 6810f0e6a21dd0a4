//! Finds the dtypes and the shapes of a program's outputs, by lowering it for inputs of several lengths.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrayd_request::{Arg, DeclaredInput, Device, Request};
use arrayd_tensor::{DType, Result, Scalar, Shape, Tensor, byte_size};

use super::Published;
use super::call::{Invocation, placeholder, request};
use crate::attempt::Attempt;
use crate::engine::Engine;
use crate::placement::Placement;
use crate::program::lower;
use crate::storage::{RequestStorage, Saving};

/// The lengths that are tried for the free axes, each with what is added from one such axis to the next. A program may need
/// long inputs, multiples of some frame, or axes that agree.
const LENGTHS: [(usize, usize); 9] =
    [(1, 0), (2, 0), (3, 1), (60, 0), (512, 0), (4096, 512), (16_000, 0), (65_536, 0), (1_411_200, 0)];

/// What inputs are filled with, for a program that must look at its data. The others show what its branches change.
const FILL: i128 = 1;
const OTHER_FILLS: [i128; 2] = [0, -1];

/// The most bytes of an input that is filled.
const MOST_FILLED: usize = 1 << 20;

/// The time for all the tries together.
const MOST_TIME: Duration = Duration::from_secs(2);

/// What is known about an output before any call.
#[derive(Clone, Debug)]
pub struct DeclaredOutput {
    /// Its name in a reply.
    pub name: String,
    /// The type of its elements, if that is always the same.
    pub dtype: Option<DType>,
    /// The length of each axis, or `None` where that varies. There is no shape if the number of axes is not known.
    pub shape: Option<Vec<Option<usize>>>,
}

impl Published {
    /// Its outputs as it declares them, by their names alone.
    pub fn named_outputs(&self) -> Vec<DeclaredOutput> {
        let names = self.outputs.clone().unwrap_or_else(|| vec!["result".to_owned()]);
        names.into_iter().map(|name| DeclaredOutput { name, dtype: None, shape: None }).collect()
    }
}

/// The name, the dtype and the shape of each output of one try.
type Sample = Vec<(String, DType, Shape)>;

impl Engine {
    /// The outputs of `program`, with the arrays that are stored now. It saves nothing.
    pub async fn describe_outputs(&self, program: &Arc<Published>) -> Vec<DeclaredOutput> {
        let Ok(engine) = self.as_publisher(program) else { return program.named_outputs() };
        let is_free = |input: &DeclaredInput| input.shape.as_ref().is_none_or(|shape| shape.contains(&None));
        let (has_free_axes, started) = (program.inputs.iter().any(is_free), Instant::now());
        let tries = &LENGTHS[..if has_free_axes { LENGTHS.len() } else { 1 }];
        let knows_dtypes = program.inputs.iter().all(|input| input.dtype.is_some());
        let knows_ranks = program.inputs.iter().all(|input| input.shape.is_some());
        // Otherwise only the names can be told, and any one sample has those.
        let compares = knows_dtypes || knows_ranks;
        for reads_data in [false, true] {
            let (mut samples, mut working, fill) = (Vec::new(), None, reads_data.then_some(FILL));
            for &lengths in tries {
                let sample = engine.sample(program, lengths, fill, started).await.ok().flatten();
                working = working.or(sample.is_some().then_some(lengths));
                samples.extend(sample);
                if working.is_some() && !compares {
                    break;
                }
            }
            if let Some(lengths) = working.filter(|_| reads_data && compares) {
                for fill in OTHER_FILLS {
                    samples.extend(engine.sample(program, lengths, Some(fill), started).await.ok().flatten());
                }
            }
            let Some(first) = samples.first() else { continue };
            let knows_lengths = !reads_data && (samples.len() > 1 || !has_free_axes);
            let merged = |(name, dtype, shape): &(String, DType, Shape)| {
                let all: Vec<_> = samples.iter().flatten().filter(|(other, ..)| other == name).collect();
                let has_dtype = knows_dtypes && all.iter().all(|(_, other, _)| other == dtype);
                let has_rank = knows_ranks && all.iter().all(|(.., other)| other.len() == shape.len());
                let length = |axis: usize| {
                    Some(shape[axis])
                        .filter(|&len| knows_lengths && all.iter().all(|(.., other)| other[axis] == len))
                };
                let shape = has_rank.then(|| (0..shape.len()).map(length).collect());
                DeclaredOutput { name: name.clone(), dtype: has_dtype.then_some(*dtype), shape }
            };
            return first.iter().map(merged).collect();
        }
        program.named_outputs()
    }

    /// The outputs for inputs whose free axes have these lengths, and whose elements are `fill`. Without that, there are
    /// none if they depend on data.
    async fn sample(
        &self,
        program: &Arc<Published>,
        (mut length, step): (usize, usize),
        fill: Option<i128>,
        started: Instant,
    ) -> Result<Option<Sample>> {
        let (mut inputs, reads_data) = (Vec::new(), fill.is_some());
        for DeclaredInput { name, dtype, shape, default } in &program.inputs {
            let mut lengths = Shape::new();
            for len in shape.as_deref().unwrap_or(&[None]) {
                lengths.push(len.unwrap_or(length));
                length += if len.is_none() { step } else { 0 };
            }
            let own = dtype.unwrap_or(DType::Float64);
            let is_fixed = shape.as_ref().is_none_or(|shape| !shape.contains(&None));
            let input: Arg = match (default, fill) {
                (Some(default), _)
                    if dtype.is_none() || shape.is_none() || (fill == Some(FILL) && is_fixed) =>
                {
                    default.clone()
                }
                (_, None) => placeholder(own, &lengths, self)?.into(),
                _ if byte_size(own, &lengths)? > MOST_FILLED => return Ok(None),
                (_, Some(fill)) => {
                    let mut filled = self.memory().alloc(byte_size(own, &lengths)?)?;
                    filled
                        .chunks_exact_mut(own.size())
                        .try_for_each(|element| Scalar::Int(fill).write(own, element))?;
                    Tensor::dense(own, &lengths, filled.freeze())?.into()
                }
            };
            inputs.push((name.clone(), input));
        }
        let (call, caller) = (Invocation::new(program.clone(), None), self.1.clone());
        let prepare = move |attempt: Attempt<'_>| {
            let attempt = Attempt { published: Some(&call), ..attempt };
            attempt.cancel.check()?;
            let mut placement = Placement::new(attempt, Device::Cpu)?;
            let mut storage = RequestStorage::new(attempt, &caller, Saving::Replayed);
            let lowered = lower(attempt, &mut placement, &mut storage, reads_data)?;
            let described =
                lowered.outputs.into_iter().map(|(name, x)| x.map(|x| (name, x.dtype(), x.shape().into())));
            Ok(described.collect::<Option<Sample>>().filter(|_| lowered.stopped_at.is_none()))
        };
        let request = Request { timeout: Some(MOST_TIME), ..request(inputs) };
        Ok(self.prepare(request, started, prepare).await?.0)
    }
}
