//! `downslope devices`

use serde_json::json;

use super::Status;
use super::output::{print, print_json, table};
use crate::{AdapterKind, adapters, diagnostics};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

const HOW_TO_GET_A_GPU: &str = if cfg!(target_os = "linux") {
    "If this machine has one, install its Vulkan driver:
  AMD, Intel  the packages mesa-vulkan-drivers and libvulkan1, or their like
  NVIDIA      the full driver (not a compute-only one) and libvulkan1
  Containers  set NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility, and install libvulkan1 and libegl1"
} else {
    "If this machine has one, update its driver: downslope uses Vulkan, Metal or DirectX 12."
};

pub fn run(arguments: &Arguments) -> anyhow::Result<Status> {
    let (adapters, cpu) = (adapters(), diagnostics::cpu_name(None)?);
    if arguments.json {
        print_json(&json!({"gpus": adapters, "cpu": cpu}))?;
        return Ok(Status::Done);
    }
    let gpus = adapters
        .iter()
        .map(|gpu| vec![format!("gpu:{}", gpu.index), gpu.label(), format!("{}, {}", gpu.backend, gpu.driver)]);
    print(table(&["Device", "Name", "Driver"], 3, gpus.chain([vec!["cpu".into(), cpu]])))?;
    match adapters.iter().find(|adapter| adapter.kind != AdapterKind::Software) {
        Some(gpu) => print(format_args!(
            "\nauto takes gpu:{} for jobs that repay its start-up and upload, and the CPU for others.",
            gpu.index
        ))?,
        None => print(format_args!("\nauto takes the CPU: no hardware GPU was found.\n{HOW_TO_GET_A_GPU}"))?,
    }
    Ok(Status::Done)
}
