//! The command line: it parses, calls the library, and presents. The Python package runs it too.

mod allocator;
mod bench;
mod bench_report;
mod coefficients;
mod devices;
mod eval;
mod history;
mod input;
mod model_flags;
mod output;
mod plot;
mod predict;
mod summary;
mod train;
mod verify;
mod watch;

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

use crate::Error;

const EXAMPLES: &str = "Examples:
  downslope train houses.csv --target price -o model.json
  downslope predict model.json new_houses.csv --keep id -o prices.csv
  downslope eval model.json last_year.csv";

/// Large linear models by batch gradient descent, on any GPU or on the CPU.
#[derive(Parser)]
#[command(name = "downslope", bin_name = "downslope", version, max_term_width = 100, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Fit a model to a file, and print a summary
    Train(Box<train::Arguments>),
    /// Write a model's prediction for each row of a file
    Predict(predict::Arguments),
    /// Measure a model on a file that has the target
    Eval(eval::Arguments),
    /// List this machine's GPUs and CPU
    Devices(devices::Arguments),
    /// Check this machine's GPU and CPU against the reference formula
    Verify(Box<verify::Arguments>),
    /// Time the GPU against the CPU, and both against the memory's limit
    Bench(Box<bench::Arguments>),
    /// Print the script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The exit status.
#[derive(Clone, Copy)]
enum Status {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NotConverged = 3,
    Interrupted = 130,
}

/// Runs the command that `arguments` give, and returns its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let outcome = match Arguments::try_parse_from(arguments) {
        Ok(Arguments { command }) => match command {
            Command::Train(arguments) => train::run(&arguments),
            Command::Predict(arguments) => predict::run(&arguments),
            Command::Eval(arguments) => eval::run(&arguments),
            Command::Completions { shell } => completions(shell),
            Command::Devices(arguments) => devices::run(&arguments),
            Command::Verify(arguments) => verify::run(&arguments),
            Command::Bench(arguments) => bench::run(&arguments),
        },
        Err(usage) => {
            usage.print().map(|()| if usage.use_stderr() { Status::Usage } else { Status::Done }).map_err(Into::into)
        }
    };
    outcome.unwrap_or_else(|error| report(&error)) as u8
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "downslope", &mut script);
    output::print(String::from_utf8(script)?)?;
    Ok(Status::Done)
}

/// The one place that prints errors.
fn report(error: &anyhow::Error) -> Status {
    let ours = error.downcast_ref::<Error>();
    let cause = if let Some(Error::Io { cause, .. }) = ours { Some(cause) } else { error.downcast_ref() };
    if cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe) {
        return Status::Done;
    }
    if let Some(Error::InvalidOption { name, problem }) = ours {
        output::say("error", format_args!("--{} {problem}", name.replace('_', "-")));
        return Status::Usage;
    }
    output::say("error", error);
    if let Some(help) = ours.and_then(Error::help) {
        output::say("help", help);
    }
    match ours {
        Some(Error::Diverged { .. }) => Status::NotConverged,
        Some(Error::Interrupted) => Status::Interrupted,
        _ => Status::Failed,
    }
}
