//! The commands `publish` and `call`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use arrayd_client::{Arg, Client, Definition, Device, Input, Request};
use arrayd_request::MAX_ARG_DEPTH;
use clap::Args;
use serde_json::value::RawValue;
use tokio::io::AsyncReadExt;

use crate::cli::{Destination, binding, device};
use crate::progress::Progress;
use crate::{input, listing};

/// The most that is read of a program's file. The server takes no longer message.
const MAX_FILE: u64 = 256 << 20;

#[derive(Args)]
pub struct Publish {
    /// The name to publish it under
    name: String,
    /// The program's text in a .py file, or else JSON with expr, inputs, outputs and summary; - is standard input
    file: PathBuf,
    /// Declare an input: x, x:float32, or with a shape x:float32:any,2
    #[arg(long = "input", value_name = "NAME[:DTYPE[:LENGTH,…]]", value_parser = declaration)]
    inputs: Vec<Input>,
    /// Return these names instead of the last statement
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    outputs: Option<Vec<String>>,
    /// What it does, for its callers
    #[arg(long, value_name = "TEXT")]
    summary: Option<String>,
}

#[derive(Args)]
pub struct Call {
    /// The program's name
    name: String,
    /// Tensors from npy, Arrow, Feather, JSON, CSV or TIFF files, or FILE.npz/MEMBER; the file - is standard input
    #[arg(value_name = "NAME=FILE", value_parser = binding)]
    inputs: Vec<(String, String)>,
    /// Bind a name to a number, a boolean, a date or a JSON list: gain=2.5
    #[arg(long = "value", value_name = "NAME=VALUE", value_parser = value)]
    values: Vec<(String, Arg)>,
    /// This version instead of the newest
    #[arg(long)]
    version: Option<u64>,
    /// Where to run
    #[arg(long, default_value = "auto", value_parser = device())]
    device: Device,
    #[command(flatten)]
    pub destination: Destination,
}

pub async fn publish(
    client: &Client,
    Publish { name, file, inputs, outputs, summary }: &Publish,
) -> Result<Vec<String>> {
    let (mut text, cannot_read) = (Vec::new(), || format!("cannot read {file:?}"));
    let reader = input::reader(file, &Progress::new("reading")).await?;
    reader.take(MAX_FILE + 1).read_to_end(&mut text).await.with_context(cannot_read)?;
    ensure!(text.len() as u64 <= MAX_FILE, "{file:?} is too long for a program");
    let definition = if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("py")) {
        Definition::new(String::from_utf8(text).with_context(cannot_read)?)
    } else {
        Definition::from_json(&text).map_err(|cause| anyhow!("{file:?} is not a program's JSON: {cause}"))?
    };
    let definition = inputs.iter().cloned().fold(definition, Definition::input);
    let definition = outputs.iter().fold(definition, Definition::outputs);
    let definition = summary.iter().fold(definition, Definition::summary);
    Ok(listing::programs(&[client.publish(name, definition).await?]))
}

impl Call {
    /// The request, with its files open.
    pub async fn request(&self, progress: &Progress) -> Result<Request> {
        let files = self.inputs.iter().map(|(name, _)| name);
        input::check_distinct(files.chain(self.values.iter().map(|(name, _)| name)))?;
        let request = Request::call(&self.name, self.version).device(self.device);
        let request =
            self.values.iter().fold(request, |request, (name, value)| request.value(name, value.clone()));
        input::bind(request, &self.inputs, progress).await
    }
}

/// Reads `NAME[:DTYPE[:LENGTH,…]]`, in which an empty dtype is any, and an empty shape is that of a scalar.
fn declaration(text: &str) -> Result<Input> {
    let mut parts = text.splitn(3, ':');
    let mut input = Input::new(parts.next().unwrap_or_default());
    if let Some(dtype) = parts.next().filter(|dtype| !dtype.is_empty()) {
        input = input.dtype(dtype.parse()?);
    }
    let Some(shape) = parts.next() else { return Ok(input) };
    let length = |len: &str| match len.trim() {
        "any" => Ok(None),
        len => len.parse().map(Some).with_context(|| format!("{len:?} is neither a length nor \"any\"")),
    };
    Ok(input.shape(shape.split_terminator(',').map(length).collect::<Result<Vec<_>>>()?))
}

fn value(text: &str) -> Result<(String, Arg)> {
    let (name, value) = binding(text).map_err(anyhow::Error::msg)?;
    Ok((name, argument(value.trim(), 0)?))
}

/// Reads a number, a boolean, a date or a JSON list of them. Numbers are parsed here, since serde_json may round them
/// to a neighbouring float.
fn argument(text: &str, depth: usize) -> Result<Arg> {
    if text.starts_with('[') {
        ensure!(depth < MAX_ARG_DEPTH, "a list is nested past the limit of {MAX_ARG_DEPTH} deep");
        let items: Vec<&RawValue> = serde_json::from_str(text)?;
        let items = items.iter().map(|item| argument(item.get(), depth + 1));
        return Ok(items.collect::<Result<Vec<_>>>()?.into());
    }
    let scalar = (text.to_ascii_lowercase().parse::<bool>().map(Arg::from).ok())
        .or_else(|| text.parse::<i64>().map(Arg::from).ok())
        .or_else(|| text.parse::<u64>().map(Arg::from).ok())
        .or_else(|| text.parse::<f64>().map(Arg::from).ok());
    Ok(scalar.unwrap_or_else(|| text.trim_matches('"').into()))
}
