//! The command line: it parses, calls the library, and presents. The Python package runs it too.

mod bench;
mod devices;
mod output;
mod verify;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

use crate::Error;

/// Large linear models by batch gradient descent, on any GPU or on the CPU.
#[derive(Parser)]
#[command(name = "downslope", bin_name = "downslope", version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List this machine's GPUs and CPU
    Devices(devices::Arguments),
    /// Check this machine's GPU and CPU against the reference formula
    Verify(verify::Arguments),
    /// Time the GPU against the CPU, and both against the memory's limit
    Bench(bench::Arguments),
}

/// The exit status.
#[derive(Clone, Copy)]
enum Status {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NotConverged = 3,
}

/// Runs the command that `arguments` give, and returns its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let outcome = match Arguments::try_parse_from(arguments) {
        Ok(Arguments { command }) => match command {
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

/// The one place that prints errors.
fn report(error: &anyhow::Error) -> Status {
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return Status::Done;
    }
    let ours = error.downcast_ref::<Error>();
    if let Some(Error::InvalidOption { name, problem }) = ours {
        output::say("error", format_args!("--{} {problem}", name.replace('_', "-")));
        return Status::Usage;
    }
    output::say("error", error);
    if let Some(help) = ours.and_then(Error::help) {
        output::say("help", help);
    }
    if matches!(ours, Some(Error::Diverged { .. })) { Status::NotConverged } else { Status::Failed }
}
