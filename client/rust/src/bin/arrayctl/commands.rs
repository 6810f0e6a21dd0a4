//! What each command asks of the server.

use anyhow::Result;
use arrayd_client::{Client, ConnectOptions, DescribeOptions, ErrorCode, GetOptions, PutOptions, Request};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::{Action, Cli, Command, Destination, Info, Program, Put};
use crate::output::Output;
use crate::print::{self, Shortcut};
use crate::progress::Progress;
use crate::{backup, input, listing, programs, terminal};

pub async fn run(cli: &Cli) -> Result<()> {
    let options = cli.token.iter().fold(ConnectOptions::default(), ConnectOptions::token);
    let options = cli.ca_file.iter().fold(options, ConnectOptions::ca_file);
    let options = cli.timeout.into_iter().fold(options, ConnectOptions::timeout);
    let command = match &cli.command {
        Action::Ask(command) => &**command,
        Action::Completions { shell } => return terminal::print(completions(*shell)?).await,
    };
    let client = Client::connect_with(&cli.server, options).await?;
    let lines = match command {
        Command::Eval { program, destination } => {
            let request = async |progress: &Progress| request(program, progress).await;
            return evaluate(&client, request, destination, Shortcut::Program(program)).await;
        }
        Command::Get { name, slice, destination } => return get(&client, name, slice, destination).await,
        Command::Rm { prefix: Some(prefix), .. } => {
            vec![format!("dropped {}", client.delete_prefix(prefix).await?)]
        }
        Command::Rm { names, .. } => return remove(&client, names).await,
        Command::Put(arguments) => put(&client, arguments).await?,
        Command::Ls { prefix } => {
            let found = client.list_available(prefix.as_deref().unwrap_or("")).await?;
            terminal::note(found.unavailable_mounts.iter().map(|mount| format!("arrayctl: {}", mount.cause)));
            terminal::note(found.unreadable.iter().map(|file| format!("arrayctl: {}", file.cause)));
            listing::arrays(&found.arrays)
        }
        Command::Info(arguments) => info(&client, arguments).await?,
        Command::Watch { name, after_version, count } => {
            return watch(&client, name, *after_version, *count).await;
        }
        Command::Publish(arguments) => programs::publish(&client, arguments).await?,
        Command::Call(call) => {
            let request = async |progress: &Progress| call.request(progress).await;
            return evaluate(&client, request, &call.destination, Shortcut::Call).await;
        }
        Command::Programs { prefix } => {
            listing::programs(&client.list_programs(prefix.as_deref().unwrap_or("")).await?)
        }
        Command::Program { name, version } => {
            listing::program(&client.describe_program(name, *version).await?)
        }
        Command::Unpublish { name, version } => return Ok(client.delete_program(name, *version).await?),
        Command::Backup(arguments) => return backup::write(&client, arguments).await,
        Command::Restore(arguments) => backup::restore(&client, arguments).await?,
        Command::Usage => listing::usage(&client.usage().await?),
        Command::Ops { op: None } => listing::ops(&client.ops().await?),
        Command::Ops { op: Some(name) } => listing::op(&client.op(name).await?),
        Command::Plan(program) => {
            listing::plan(&client.plan(request(program, &Progress::new("reading")).await?).await?)
        }
        Command::Version => {
            vec![
                format!("arrayctl {}", env!("CARGO_PKG_VERSION")),
                format!("arrayd {}", client.version().await?),
            ]
        }
    };
    terminal::print(lines).await
}

fn completions(shell: Shell) -> Result<Vec<String>> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "arrayctl", &mut script);
    Ok(String::from_utf8(script)?.lines().map(str::to_owned).collect())
}

/// Runs the program that `request` gives, and prints or writes its outputs.
async fn evaluate(
    client: &Client,
    request: impl AsyncFnOnce(&Progress) -> Result<Request>,
    destination: &Destination,
    shortcut: Shortcut<'_>,
) -> Result<()> {
    let output = Output::new(destination).await?;
    let download = {
        let progress = Progress::new("sending");
        client.stream(request(&progress).await?).await?
    };
    let saved = match output {
        Some(output) => output.write(download).await?,
        None => print::outputs(download, client, shortcut).await?,
    };
    terminal::note(saved.iter().map(|array| format!("saved {}", listing::array(array))));
    Ok(())
}

async fn get(client: &Client, name: &str, slice: &Option<String>, destination: &Destination) -> Result<()> {
    let output = Output::new(destination).await?;
    let options = GetOptions::default().slice(slice.clone().unwrap_or_default());
    let download = client.download(name, options).await?;
    match output {
        Some(output) => output.write(download).await.map(drop),
        None => print::outputs(download, client, Shortcut::Stored(slice.as_deref())).await.map(drop),
    }
}

async fn put(
    client: &Client,
    Put { name, file, append, slice, overwrite, ttl, if_version, dims, attrs, dtype, shape }: &Put,
) -> Result<Vec<String>> {
    let options = ttl.iter().copied().fold(PutOptions::default(), PutOptions::ttl);
    let options = if_version.iter().copied().fold(options, PutOptions::if_version);
    let options = attrs.iter().fold(options.dims(dims), PutOptions::attrs);
    let options = slice.iter().fold(options.append(*append).overwrite(*overwrite), PutOptions::slice);
    let progress = Progress::new("sending");
    let upload = input::open(file, dtype.map(|dtype| (dtype, &shape[..])), &progress).await?;
    Ok(vec![listing::array(&client.put_with(name, upload, options).await?)])
}

async fn watch(client: &Client, name: &str, after_version: u64, count: Option<u64>) -> Result<()> {
    let mut watch = client.watch(name, after_version);
    for _ in 0..count.unwrap_or(u64::MAX) {
        terminal::print([listing::array(&watch.changed().await?)]).await?;
    }
    Ok(())
}

async fn info(client: &Client, Info { name, concat, stack }: &Info) -> Result<Vec<String>> {
    let options = concat.iter().fold(DescribeOptions::default().stack(*stack), DescribeOptions::concat);
    match client.describe_with(name, options.clone()).await {
        Ok(array) => Ok(listing::labelled(&array)),
        Err(error) if matches!(error.code(), ErrorCode::InvalidArgument | ErrorCode::NotFound) => {
            Ok(listing::group(&client.describe_group(name, options).await.map_err(|_| error)?))
        }
        Err(error) => Err(error.into()),
    }
}

/// As `rm` does, this goes on past a name that fails.
async fn remove(client: &Client, names: &[String]) -> Result<()> {
    let mut outcome = Ok(());
    for name in names {
        if let Err(error) = client.delete(name).await
            && let Err(earlier) = std::mem::replace(&mut outcome, Err(error.into()))
        {
            terminal::note(terminal::report(&earlier, None));
        }
    }
    outcome
}

async fn request(program: &Program, progress: &Progress) -> Result<Request> {
    input::check_distinct(program.inputs.iter().chain(&program.text).map(|(name, _)| name))?;
    input::bind(program.request(&program.expr), &program.inputs, progress).await
}

impl Program {
    /// A request for `expr` with these options and strings, but without the files.
    pub fn request(&self, expr: &str) -> Request {
        let request = Request::expr(expr).device(self.device);
        let request = self.text.iter().fold(request, |request, (name, text)| request.value(name, text));
        self.outputs.iter().fold(request, Request::outputs)
    }
}
