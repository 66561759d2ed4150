//! `downslope bench`

use std::time::Instant;

use serde_json::json;

use super::Status;
use super::output::{duration, print, print_json, say, table};
use crate::diagnostics::{Bench, ShapeResult, Timing, cpu_name};
use crate::{Adapter, AdapterKind, Device, Error, adapters};

#[derive(clap::Args)]
pub struct Arguments {
    /// The widths to time
    #[arg(long, value_delimiter = ',', value_name = "N,...", default_value = "8,32,256,2048,16384")]
    columns: Vec<usize>,
    /// The size of X in MiB [default: up to 2048, to suit the machine]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    size: Option<u32>,
    /// auto times a hardware GPU if there is one; gpu and gpu:N take a software one too; cpu times none
    #[arg(long, default_value = "auto")]
    device: Device,
    /// CPU threads [default: one a core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Time every GPU kernel variant, after the one that a fit would use
    #[arg(long)]
    variants: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Status> {
    let started = Instant::now();
    let adapter = choose_adapter(arguments.device)?;
    let bench = Bench::new(adapter.as_ref(), arguments.threads)?;
    let start_up = started.elapsed().as_secs_f64();
    let bytes = size(arguments.size, adapter.as_ref())?;
    if let Some(&columns) = arguments.columns.iter().find(|&&columns| !(1..=bytes / 8).contains(&columns)) {
        return Err(Error::option(
            "columns",
            format!("must be between 1 and {} at this size, not {columns}", bytes / 8),
        )
        .into());
    }

    let cpu = cpu_name(arguments.threads)?;
    if !arguments.json {
        print(format_args!("CPU   {cpu}"))?;
        match &adapter {
            Some(adapter) => print(format_args!("GPU   {}; start-up {}", adapter.label(), duration(start_up)))?,
            None => print("GPU   none timed")?,
        }
        print(format_args!("Data  {} MiB of row-major f32 at each width\n", bytes >> 20))?;
    }
    let mut shapes = Vec::new();
    for &columns in &arguments.columns {
        say("timing", format_args!("{columns} columns"));
        shapes.push(bench.run(&bench.workload(bytes, columns), arguments.variants)?);
    }

    // A software adapter is the CPU again, so there is nothing to compare.
    let is_hardware = adapter.as_ref().is_some_and(|adapter| adapter.kind != AdapterKind::Software);
    let compare = |shape: &ShapeResult, gpu: &Timing| is_hardware.then(|| Comparison::new(&shape.cpu, gpu, start_up));
    if arguments.json {
        let describe = |shape: &ShapeResult| {
            let mut object = json!(shape);
            let comparison = shape.gpu.first().and_then(|gpu| compare(shape, gpu));
            object["speed_up"] = json!(comparison.map(|comparison| comparison.speed_up));
            object["break_even_iterations"] = json!(comparison.and_then(|comparison| comparison.break_even));
            object
        };
        let shapes: Vec<_> = shapes.iter().map(describe).collect();
        print_json(&json!({"cpu": cpu, "gpu": adapter, "start_up_seconds": start_up, "shapes": shapes}))?;
        return Ok(Status::Done);
    }
    let engine = if is_hardware { "gpu" } else { "software" };
    let mut rows = Vec::new();
    for shape in &shapes {
        rows.push(row(shape, "cpu".into(), &shape.cpu));
        for gpu in &shape.gpu {
            let mut cells = row(shape, format!("{engine} {}", gpu.kernel), gpu);
            cells.push(duration(gpu.upload_seconds));
            if let Some(Comparison { speed_up, break_even }) = compare(shape, gpu) {
                cells.extend([format!("{speed_up:.1}x"), break_even.map_or("never".into(), |n| n.to_string())]);
            }
            rows.push(cells);
        }
    }
    let header = ["Shape", "Engine", "Iteration", "GB/s", "Read GB/s", "Share", "Upload", "Speed-up", "Break-even"];
    print(table(&header[..rows.iter().map(Vec::len).max().unwrap_or(0)], 2, rows))?;
    if is_hardware {
        print("\nBreak-even is the number of iterations after which the GPU has repaid its start-up and upload.")?;
    }
    Ok(Status::Done)
}

#[derive(Clone, Copy)]
struct Comparison {
    speed_up: f64,
    break_even: Option<u64>,
}

impl Comparison {
    fn new(cpu: &Timing, gpu: &Timing, start_up: f64) -> Self {
        let saved = cpu.seconds_per_iteration - gpu.seconds_per_iteration;
        let spent = start_up + gpu.compile_seconds + gpu.upload_seconds;
        let break_even = (saved > 0.0).then(|| (spent / saved).ceil() as u64);
        Self { speed_up: cpu.seconds_per_iteration / gpu.seconds_per_iteration, break_even }
    }
}

fn row(shape: &ShapeResult, engine: String, timing: &Timing) -> Vec<String> {
    vec![
        format!("{} x {}", shape.rows, shape.columns),
        engine,
        duration(timing.seconds_per_iteration),
        format!("{:.1}", timing.bytes_per_second / 1e9),
        format!("{:.1}", timing.read_bytes_per_second / 1e9),
        format!("{:.0}%", 100.0 * timing.bytes_per_second / timing.read_bytes_per_second),
    ]
}

fn choose_adapter(device: Device) -> crate::Result<Option<Adapter>> {
    match device {
        Device::Auto => Ok(adapters().into_iter().find(|adapter| adapter.kind != AdapterKind::Software)),
        Device::Reference => Err(Error::option("device", "cannot be reference here: it is never timed")),
        _ => device.adapter(adapters),
    }
}

/// The bytes of X: several times any cache, and well within the memory that is free.
fn size(asked: Option<u32>, adapter: Option<&Adapter>) -> anyhow::Result<usize> {
    let free = super::input::free_memory()? as u64 >> 20;
    let usual = match adapter.map(|adapter| adapter.kind) {
        Some(AdapterKind::Discrete) => 2048,
        Some(AdapterKind::Software) => 32,
        _ => 1024,
    };
    match asked.map(u64::from) {
        Some(asked) if asked > free / 2 => {
            Err(Error::option("size", format!("must be at most {} on this machine", free / 2)).into())
        }
        asked => Ok((asked.unwrap_or(usual.min(free / 4).max(1)) as usize) << 20),
    }
}
