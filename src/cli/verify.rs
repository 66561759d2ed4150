//! `downslope verify`

use std::path::PathBuf;

use super::Status;
use super::input::{Columns, Format};
use super::model_flags::LossFlags;
use super::output::{print, print_json, say, table};
use crate::diagnostics::{Check, built_in_shapes, verify, verify_losses, verify_shape};
use crate::{Device, Precision, adapters};

#[derive(clap::Args)]
pub struct Arguments {
    /// Files to check on [default: built-in shapes that reach every kernel]
    data: Vec<PathBuf>,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    loss: LossFlags,
    #[command(flatten)]
    format: Format,
    /// Check only this device: gpu, gpu:N or cpu [default: the CPU, and the best GPU if there is one]
    #[arg(long)]
    device: Option<Device>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Status> {
    let devices = match (arguments.device, adapters().first()) {
        (Some(device), _) if device != Device::Auto => vec![device],
        (_, Some(adapter)) => {
            say("note", format_args!("the GPU is {}", adapter.label()));
            vec![Device::Cpu, Device::Gpu]
        }
        (_, None) => {
            say("note", "no GPU was found, so only the CPU is checked");
            vec![Device::Cpu]
        }
    };
    let mut checks = Vec::new();
    if !arguments.data.is_empty() {
        let loss = arguments.loss.loss()?;
        let table = arguments.columns.read(&arguments.data, &arguments.format.options(None), loss, false)?;
        checks = verify(&table.dataset()?, loss.unwrap_or(table.usual_loss()), &devices)?;
    }
    for (rows, columns) in built_in_shapes().into_iter().filter(|_| arguments.data.is_empty()) {
        // A GPU computes in f32 whatever it is given; the CPU has a kernel for each type.
        checks.extend(verify_shape(rows, columns, Precision::F32, &devices)?);
        if devices.contains(&Device::Cpu) {
            checks.extend(verify_shape(rows, columns, Precision::F64, &[Device::Cpu])?);
        }
    }
    if arguments.data.is_empty() {
        checks.extend(verify_losses(&devices)?);
    }

    let failed = checks.iter().filter(|check| !check.passed).count();
    if arguments.json {
        print_json(&checks)?;
    } else {
        let header = ["Engine", "Loss", "Rows", "Columns", "Gradient error", "Iterate error", "Allowed", "Result"];
        print(table(&header, 2, checks.iter().map(row)))?;
    }
    anyhow::ensure!(failed == 0, "{failed} of {} checks differ from the reference", checks.len());
    Ok(Status::Done)
}

fn row(check: &Check) -> Vec<String> {
    let engine = check.engine.to_string().to_lowercase();
    vec![
        format!("{engine} {}", if check.precision == Precision::F32 { "f32" } else { "f64" }),
        if check.outputs > 1 { format!("{} of {}", check.loss, check.outputs) } else { check.loss.into() },
        check.rows.to_string(),
        format!("{}{}", if check.sparse { "sparse " } else { "" }, check.columns),
        format!("{:.1e}", check.gradient_error),
        format!("{:.1e}", check.iterate_error),
        format!("{:.0e}", check.tolerance),
        if check.passed { "ok" } else { "WRONG" }.into(),
    ]
}
