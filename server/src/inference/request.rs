//! A request for inference, as either transport reads it, and what its parameters mean.

use std::time::Duration;

use arrayd_memory::Memory;
use arrayd_tensor::{ByteCount, Error, Result, Scalar, bail};

use crate::upload::Inputs;

/// The longest id, and the longest name of an output or a parameter.
const MAX_NAME: usize = 1 << 10;

/// The most inputs, outputs or parameters in a request.
const MAX_ITEMS: usize = 1024;

/// What a client asks of a model.
pub struct Request {
    /// What the response repeats. It may be empty.
    pub id: String,
    /// The tensors, by name.
    pub inputs: Inputs,
    /// The outputs that are wanted. If there are none, all are.
    pub outputs: Vec<(String, Parameters)>,
    /// The parameters of the request as a whole.
    pub parameters: Parameters,
}

impl Request {
    /// A request with nothing in it.
    pub fn new(memory: &Memory) -> Result<Self> {
        let inputs = Inputs::new(memory)?;
        Ok(Self { id: String::new(), inputs, outputs: Vec::new(), parameters: Parameters::default() })
    }

    /// Sets the id.
    pub fn identify(&mut self, id: &str) -> Result<()> {
        self.id = bounded(id, "the id")?;
        Ok(())
    }

    /// Asks for one more output.
    pub fn ask_for(&mut self, name: &str, parameters: Parameters) -> Result<()> {
        check_count(self.outputs.len(), "outputs")?;
        if self.outputs.iter().any(|(asked, _)| asked == name) {
            bail!(InvalidArgument, "the output {name:?} is asked for twice");
        }
        self.outputs
            .push((bounded(name, "an output's name")?, Parameters { others: Vec::new(), ..parameters }));
        Ok(())
    }
}

/// The parameters of a request, an input or an output.
#[derive(Default)]
pub struct Parameters {
    /// How many bytes an input has after the JSON.
    pub binary_size: Option<usize>,
    /// Whether outputs go after the JSON.
    pub is_binary: Option<bool>,
    /// How long the request may take.
    pub timeout: Option<Duration>,
    /// The keys that mean nothing here. Clients add their own freely, so those are no error.
    pub others: Vec<String>,
}

impl Parameters {
    /// Takes in a parameter, whose `value` is `None` unless it is a number or a boolean.
    pub fn set(&mut self, key: &str, value: Option<Scalar>) -> Result<()> {
        let count = || match value {
            Some(Scalar::Int(count @ 0..)) => Ok(u64::try_from(count).unwrap_or(u64::MAX)),
            _ => bail!(InvalidArgument, "the parameter {key:?} must be a whole number that is not negative"),
        };
        match (key, value) {
            ("binary_data_size", _) => self.binary_size = Some(count()?.try_into().unwrap_or(usize::MAX)),
            ("binary_data" | "binary_data_output", Some(Scalar::Bool(flag))) => self.is_binary = Some(flag),
            ("binary_data" | "binary_data_output", _) => {
                bail!(InvalidArgument, "the parameter {key:?} must be true or false")
            }
            ("timeout", _) => {
                self.timeout = Some(Duration::from_micros(count()?)).filter(|time| !time.is_zero())
            }
            ("classification" | "sequence_id", Some(Scalar::Int(0))) => {}
            ("classification", _) => {
                bail!(
                    InvalidArgument,
                    "classification is not supported; have the program return the top classes"
                )
            }
            ("sequence_id", _) => {
                bail!(InvalidArgument, "sequences are not supported: a program keeps no state between calls")
            }
            ("shared_memory_region", _) => {
                bail!(InvalidArgument, "shared memory is not supported; send tensors in the request")
            }
            _ => {
                check_count(self.others.len(), "parameters")?;
                self.others.push(bounded(key, "a parameter's name")?);
            }
        }
        Ok(())
    }
}

/// Refuses one more item where there are `count` already, if that is past the limit.
pub fn check_count(count: usize, items: &str) -> Result<()> {
    if count >= MAX_ITEMS {
        bail!(TooLarge, "the request is past the limit of {MAX_ITEMS} {items}");
    }
    Ok(())
}

/// A copy of `text`, unless it is too long for a name.
pub fn bounded(text: &str, what: &str) -> Result<String> {
    if text.len() > MAX_NAME {
        bail!(TooLarge, "{what} is past the limit of {}", ByteCount(MAX_NAME));
    }
    Ok(text.to_owned())
}

/// Names the input that an error is about.
pub fn about_input(name: &str) -> impl FnOnce(Error) -> Error {
    move |error| error.about(format_args!("input {name:?}"))
}
