//! `downslope bench`

use std::path::PathBuf;
use std::time::Instant;

use super::Status;
use super::bench_report::Results;
use super::input::{Columns, Format};
use super::model_flags::LossFlags;
use super::output::say;
use crate::diagnostics::{Bench, cpu_name};
use crate::{Adapter, AdapterKind, Device, Error, Loss, adapters};

/// Gram matrices and fits are timed at the widths up to this, beyond which they would take minutes.
const WIDEST_FIT: usize = 2048;
/// Classes are timed at the width that is nearest to this, which is usual for embeddings.
const CLASS_COLUMNS: usize = 512;
/// The ridge of a timed classifier, which gives it an optimum whatever its data.
const CLASSIFIER_L2: f64 = 1e-6;

/// What can be timed.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Job {
    /// An iteration of gradient descent, and the upload
    Iteration,
    /// An iteration with many classes
    Classes,
    /// A Gram matrix
    Gram,
    /// Whole fits of least squares and of logistic regression, or of the file's own loss
    Fit,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Files to time on [default: random rows of each width]
    data: Vec<PathBuf>,
    /// What to time
    #[arg(long, value_delimiter = ',', value_name = "JOB,...", default_value = "iteration,classes,gram,fit")]
    jobs: Vec<Job>,
    /// The widths of the random rows
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "N,...",
        default_value = "8,32,256,2048,16384",
        conflicts_with = "data"
    )]
    columns: Vec<usize>,
    /// The numbers of their classes
    #[arg(long, value_delimiter = ',', value_name = "N,...", default_value = "10,100,1000", conflicts_with = "data",
        value_parser = clap::value_parser!(u16).range(2..=10_000))]
    classes: Vec<u16>,
    /// Their size in MiB [default: up to 2048, to suit the machine]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..), conflicts_with = "data")]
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
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    roles: Columns,
    #[command(flatten)]
    loss: LossFlags,
    #[command(flatten)]
    format: Format,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Status> {
    let started = Instant::now();
    let adapter = choose_adapter(arguments.device)?;
    let bench = Bench::new(adapter.as_ref(), arguments.threads)?;
    let mut results = Results::new(cpu_name(arguments.threads)?, adapter, started.elapsed().as_secs_f64());
    if arguments.data.is_empty() {
        time_random_rows(arguments, &bench, &mut results)?;
    } else {
        time_files(arguments, &bench, &mut results)?;
    }
    results.copy_bytes_per_second = bench.copy_bandwidth()?;
    results.print(arguments.json)?;
    Ok(Status::Done)
}

fn time_random_rows(arguments: &Arguments, bench: &Bench, results: &mut Results) -> anyhow::Result<()> {
    let bytes = size(arguments.size, results.adapter.as_ref())?;
    if let Some(&columns) = arguments.columns.iter().find(|&&columns| !(1..=bytes / 8).contains(&columns)) {
        let problem = format!("must be between 1 and {} at this size, not {columns}", bytes / 8);
        return Err(Error::option("columns", problem).into());
    }
    results.data = format!("{} MiB of random row-major f32 at each width", bytes >> 20);
    let class_columns = arguments.columns.iter().min_by_key(|columns| columns.abs_diff(CLASS_COLUMNS));
    let wants = |job| arguments.jobs.contains(&job);
    for columns in &arguments.columns {
        let has_classes = wants(Job::Classes) && Some(columns) == class_columns;
        let [has_gram, has_fits] = [Job::Gram, Job::Fit].map(|job| wants(job) && *columns <= WIDEST_FIT);
        if !(wants(Job::Iteration) || has_classes || has_gram || has_fits) {
            continue;
        }
        say("timing", format_args!("{columns} columns"));
        let workload = bench.workload(bytes, *columns);
        if wants(Job::Iteration) {
            results.shapes.push(bench.run(&workload, arguments.variants)?);
        }
        for &classes in arguments.classes.iter().filter(|_| has_classes) {
            results.classes.push(bench.iterations(
                &workload.classes(classes.into())?,
                Loss::Multinomial,
                arguments.variants,
            )?);
        }
        if has_gram {
            results.jobs.push(bench.gram(&workload.amounts(), Loss::Squared)?);
        }
        if has_fits {
            results.jobs.push(bench.fit(&workload.amounts(), Loss::Squared, 0.0)?);
            results.jobs.push(bench.fit(&workload.labels()?, Loss::Logistic, CLASSIFIER_L2)?);
        }
    }
    Ok(())
}

fn time_files(arguments: &Arguments, bench: &Bench, results: &mut Results) -> anyhow::Result<()> {
    let loss = arguments.loss.loss()?;
    let table = arguments.roles.read(&arguments.data, &arguments.format.options(arguments.threads), loss, false)?;
    let (data, loss) = (table.dataset()?, loss.unwrap_or(table.usual_loss()));
    results.data = format!("{}, with the {} loss", table.description, loss.name());
    let wants = |job| arguments.jobs.contains(&job);
    if wants(Job::Iteration) || wants(Job::Classes) {
        results.shapes.push(bench.iterations(&data, loss, arguments.variants)?);
    }
    // The Gram matrix of sparse rows is always the CPU's.
    if wants(Job::Gram) && data.columns() <= WIDEST_FIT && !data.x.is_sparse() {
        results.jobs.push(bench.gram(&data, loss)?);
    }
    if wants(Job::Fit) {
        results.jobs.push(bench.fit(&data, loss, if loss.classifies() { CLASSIFIER_L2 } else { 0.0 })?);
    }
    Ok(())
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
