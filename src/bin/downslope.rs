//! The `downslope` command.

fn main() -> std::process::ExitCode {
    downslope::cli::run(std::env::args_os()).into()
}
