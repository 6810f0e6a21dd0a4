//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use arrayd_client::{DType, Device};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;

use crate::backup::{Backup, Restore};
use crate::programs::{Call, Publish};

/// Runs NumPy programs on an arrayd server, and moves arrays to and from it.
#[derive(Parser)]
#[command(name = "arrayctl", version)]
pub struct Cli {
    /// The server's address
    #[arg(
        long,
        global = true,
        env = "ARRAYD_URL",
        value_name = "URL",
        default_value = "http://127.0.0.1:7117"
    )]
    pub server: String,
    /// The token to send; unlike the variable, this flag is visible to other users of the machine
    #[arg(long, global = true, env = "ARRAYD_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    pub token: Option<String>,
    /// For https, trust the certificates in this PEM file instead of the system's
    #[arg(long, global = true, env = "ARRAYD_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Give up on a call to the server after this long
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    #[command(subcommand)]
    pub command: Action,
}

#[derive(Subcommand)]
pub enum Action {
    #[command(flatten)]
    Ask(Box<Command>),
    /// Prints a script that has a shell complete arrayctl's commands and flags
    Completions {
        /// The shell
        shell: Shell,
    },
}

#[derive(Subcommand)]
pub enum Command {
    /// Runs a program, and prints its result or writes it to a file
    Eval {
        #[command(flatten)]
        program: Program,
        #[command(flatten)]
        destination: Destination,
    },
    /// Stores a file as a named array, appends it to one, or writes it to a region of one
    Put(Put),
    /// Prints a stored array, or writes it to a file
    Get {
        /// The array's name
        name: String,
        /// Only this part, written as between Python's brackets: '0:10, ::2'
        #[arg(long, value_name = "KEYS", allow_hyphen_values = true)]
        slice: Option<String>,
        #[command(flatten)]
        destination: Destination,
    },
    /// Lists stored arrays
    Ls {
        /// Only those whose names start with this
        prefix: Option<String>,
    },
    /// Shows the dimensions, coordinates and attributes of an array, or of a file or a group with its arrays
    Info(Info),
    /// Drops stored arrays
    Rm {
        /// The arrays' names
        #[arg(value_name = "NAME", required_unless_present = "prefix", conflicts_with = "prefix")]
        names: Vec<String>,
        /// Drop every array whose name starts with this
        #[arg(long)]
        prefix: Option<String>,
    },
    /// Prints a line whenever an array changes
    Watch {
        /// The array's name
        name: String,
        /// Wait for another version than this one; with 0, start with the array as it is
        #[arg(long, value_name = "VERSION", default_value_t = 0)]
        after_version: u64,
        /// Stop after this many lines
        #[arg(long)]
        count: Option<u64>,
    },
    /// Publishes a program as the next version of a name
    Publish(Publish),
    /// Calls a published program, and prints its result or writes it to a file
    Call(Call),
    /// Lists published programs
    Programs {
        /// Only those whose names start with this
        prefix: Option<String>,
    },
    /// Shows the inputs, outputs and text of a published program
    Program {
        /// The program's name
        name: String,
        /// This version instead of the newest
        #[arg(long)]
        version: Option<u64>,
    },
    /// Drops a published program
    Unpublish {
        /// The program's name
        name: String,
        /// Only this version instead of all
        #[arg(long)]
        version: Option<u64>,
    },
    /// Writes the stored arrays and the published programs, as they are at one instant, to a tar file
    Backup(Backup),
    /// Stores the arrays and publishes the programs of a backup
    Restore(Restore),
    /// Shows what the token has stored and asked for; a write token without prefixes sees every token
    Usage,
    /// Lists the ops that programs can call, or explains one
    Ops {
        /// The op to explain
        op: Option<String>,
    },
    /// Shows what a program would give and how, without running it
    Plan(Program),
    /// Shows the versions of arrayctl and of the server
    Version,
}

impl Action {
    /// The text that the positions in errors refer to.
    pub fn program(&self) -> Option<&str> {
        let Self::Ask(command) = self else { return None };
        match &**command {
            Command::Eval { program, .. } | Command::Plan(program) => Some(&program.expr),
            Command::Get { slice, .. } => slice.as_deref(),
            Command::Put(put) => put.slice.as_deref(),
            _ => None,
        }
    }
}

#[derive(Args)]
pub struct Program {
    /// The program, in a subset of Python: 'flatnonzero(diff(x) > 0.3)'
    #[arg(allow_hyphen_values = true)]
    pub expr: String,
    /// Tensors from npy, Arrow, Feather, JSON, CSV or TIFF files, or FILE.npz/MEMBER; the file - is standard input
    #[arg(value_name = "NAME=FILE", value_parser = binding)]
    pub inputs: Vec<(String, String)>,
    /// Bind a name to a string, which needs no quoting for Python
    #[arg(long, value_name = "NAME=TEXT", value_parser = binding)]
    pub text: Vec<(String, String)>,
    /// Return these names instead of the last statement
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    pub outputs: Option<Vec<String>>,
    /// Where to run
    #[arg(long, default_value = "auto", value_parser = device())]
    pub device: Device,
}

#[derive(Args)]
pub struct Info {
    /// Its name
    pub name: String,
    /// Join the files that match the name, in which * is then a pattern, along this dimension or axis
    #[arg(long, value_name = "DIMENSION", allow_hyphen_values = true)]
    pub concat: Option<String>,
    /// Join them along a new first axis
    #[arg(long, conflicts_with = "concat")]
    pub stack: bool,
}

#[derive(Args)]
pub struct Put {
    /// The name to store it under
    pub name: String,
    /// An npy, Arrow, Feather, JSON, CSV or TIFF file, FILE.npz/MEMBER, raw bytes with --dtype, or - for standard input
    pub file: PathBuf,
    /// Add its rows to the array along axis 0, and create the array if need be
    #[arg(long, group = "mode")]
    pub append: bool,
    /// Write only this part of the array, given as between Python's brackets: '3, :10'
    #[arg(long, group = "mode", value_name = "KEYS", allow_hyphen_values = true)]
    pub slice: Option<String>,
    /// Replace a Zarr array in a mount that allows edits
    #[arg(long, group = "mode")]
    pub overwrite: bool,
    /// Drop the array after this long without use
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub ttl: Option<Duration>,
    /// Store only over this version, or with 0 only if the name is new
    #[arg(long, value_name = "VERSION")]
    pub if_version: Option<u64>,
    /// The names of its axes
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    pub dims: Vec<String>,
    /// Its attributes, as a JSON object
    #[arg(long, value_name = "JSON")]
    pub attrs: Option<String>,
    /// The file is raw little-endian elements of this type
    #[arg(long, requires = "shape")]
    pub dtype: Option<DType>,
    /// The shape of a raw file
    #[arg(long, requires = "dtype", value_name = "LENGTH,…", value_delimiter = ',')]
    pub shape: Vec<usize>,
}

#[derive(Args)]
pub struct Destination {
    /// Write to this file, in the format of its ending; - is standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write this format, whatever the ending; without -o, to standard output
    #[arg(long)]
    pub format: Option<FileFormat>,
}

/// A format that results can be written in.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum FileFormat {
    /// NumPy's file (.npy)
    Npy,
    /// An Arrow IPC file (.feather, .arrow, .ipc)
    Feather,
    /// An Arrow IPC stream (.arrows)
    Arrows,
    /// An object with dtype, shape and data (.json)
    Json,
    /// Rows of numbers, for one or two axes (.csv)
    Csv,
    /// Little-endian elements in C order (.raw, .bin)
    Raw,
    /// A picture of bool, uint8 or uint16, such as colormap gives (.png)
    Png,
}

pub fn binding(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=…")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds")
}

pub fn device() -> impl TypedValueParser<Value = Device> {
    PossibleValuesParser::new(["auto", "cpu", "gpu"]).map(|name| match name.as_str() {
        "cpu" => Device::Cpu,
        "gpu" => Device::Gpu,
        _ => Device::Auto,
    })
}
