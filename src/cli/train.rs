//! `downslope train`

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::Status;
use super::input::{Columns, Format, check_outputs};
use super::model_flags::ModelFlags;
use super::output::say;
use super::plot;
use super::summary::Summary;
use super::watch::Watch;
use crate::{Dataset, Device, Error, Init, Loss, Model, Precision, Solver, Stop, Trainer, with_threads};

const EXAMPLES: &str = "Examples:
  downslope train houses.csv --target price --ignore id -o model.json
  downslope train mail.csv --target spam --l1 auto --cv 5 --plot curve.svg
  downslope train claims.csv --target count --loss poisson --exposure years --std-errors
  downslope train 2023.parquet 2024.parquet --target delay --l2 0.01 --holdout 0.2 --plot fit.svg
  downslope train X.npy --target-file y.npy --learning-rate 0.01,0.1,1 --standardize --history j.csv";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Arguments {
    /// Files or folders of delimited text, LIBSVM, Parquet or .npy, plain or gzip or zstd; - is standard input
    #[arg(required = true)]
    data: Vec<PathBuf>,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    fit: FitFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct FitFlags {
    /// [default: auto, or gd if one of the next four is given]
    #[arg(long, help_heading = "Solver")]
    solver: Option<Solver>,
    /// The step of gd, in the data's units. Of several, each is run and the best is kept
    #[arg(long, help_heading = "Solver", value_delimiter = ',', value_name = "A,...")]
    learning_rate: Vec<f64>,
    /// Nesterov momentum, from 0 to below 1
    #[arg(long, help_heading = "Solver", value_name = "M", num_args = 0..=1, default_missing_value = "0.9")]
    momentum: Option<f64>,
    /// Divide the learning rate by 1 + decay * iteration
    #[arg(long, help_heading = "Solver", value_name = "X")]
    decay: Option<f64>,
    /// Update after this many shuffled rows; an iteration is then one epoch
    #[arg(long, help_heading = "Solver", value_name = "ROWS")]
    batch_size: Option<usize>,
    /// Where to start
    #[arg(long, help_heading = "Solver", value_name = "zeros|random|MODEL")]
    init: Option<PathBuf>,
    /// The seed of the random start, the shuffles, the sample and the held-out rows
    #[arg(long, help_heading = "Solver", value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Stop after this many iterations [default: 100000]
    #[arg(long, help_heading = "Stopping", value_name = "N")]
    max_iter: Option<usize>,
    /// Solver auto stops once J is within this fraction of its optimum [default: 1e-9 for f32 data, 1e-13 for f64]
    #[arg(long, help_heading = "Stopping", value_name = "X")]
    tol_gap: Option<f64>,
    /// Stop when the gradient is this share of its size at zero; 0 is off [default for gd: 1e-6]
    #[arg(long, help_heading = "Stopping", value_name = "X")]
    tol: Option<f64>,
    /// Stop when a step is this share of the parameters
    #[arg(long, help_heading = "Stopping", value_name = "X")]
    tol_step: Option<f64>,
    /// Stop when a step lowers J by this share of it
    #[arg(long, help_heading = "Stopping", value_name = "X")]
    tol_loss: Option<f64>,

    /// auto, gpu, gpu:N, gpu:all, cpu or reference
    #[arg(long, help_heading = "Machine", default_value = "auto")]
    device: Device,
    /// The most of each GPU's memory to use, such as 512M; the CPU takes the other rows
    #[arg(long, help_heading = "Machine", value_name = "SIZE", value_parser = super::input::size)]
    max_gpu_memory: Option<usize>,
    /// CPU threads [default: one a core]
    #[arg(long, help_heading = "Machine", value_name = "N")]
    threads: Option<usize>,
    /// The accuracy to fit to [default: that of the data; text is f64]
    #[arg(long, help_heading = "Machine")]
    precision: Option<Precision>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
struct OutputFlags {
    /// Save the model
    #[arg(short, long, value_name = "MODEL")]
    output: Option<PathBuf>,
    /// Print one JSON object instead of the summary
    #[arg(long)]
    json: bool,
    /// Draw the loss, predicted against actual, the largest coefficients, and the curve of --cv
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Write J, the gradient's norm and any short parameters at each iteration
    #[arg(long, value_name = "FILE.csv")]
    history: Option<PathBuf>,
    /// Print no summary, progress or notes
    #[arg(short, long)]
    quiet: bool,
}

impl FitFlags {
    fn apply(&self, trainer: Trainer) -> crate::Result<Trainer> {
        fn set<T>(trainer: Trainer, value: Option<T>, setter: fn(Trainer, T) -> Trainer) -> Trainer {
            value.into_iter().fold(trainer, setter)
        }
        let init = |path: &PathBuf| match path.to_str() {
            Some("zeros") => Ok(Init::Zeros),
            Some("random") => Ok(Init::Random),
            _ => Model::load(path).map(Init::Model),
        };
        let mut trainer = trainer.learning_rates(self.learning_rate.clone()).seed(self.seed).device(self.device);
        trainer = set(trainer, self.solver, Trainer::solver);
        trainer = set(trainer, self.momentum, Trainer::momentum);
        trainer = set(trainer, self.decay, Trainer::decay);
        trainer = set(trainer, self.batch_size, Trainer::batch_size);
        trainer = set(trainer, self.init.as_ref().map(init).transpose()?, Trainer::init);
        trainer = set(trainer, self.max_iter, Trainer::max_iter);
        trainer = set(trainer, self.tol, Trainer::tol);
        trainer = set(trainer, self.tol_gap, Trainer::tol_gap);
        trainer = set(trainer, self.tol_step, Trainer::tol_step);
        trainer = set(trainer, self.tol_loss, Trainer::tol_loss);
        trainer = set(trainer, self.max_gpu_memory, Trainer::max_gpu_memory);
        trainer = set(trainer, self.threads, Trainer::threads);
        trainer = set(trainer, self.precision, Trainer::precision);
        trainer.check()?;
        Ok(trainer)
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<Status> {
    // The metrics and the plot then keep to `--threads`, as the fit does.
    with_threads(arguments.fit.threads, || train(arguments))?
}

fn train(Arguments { data, columns, model, fit: flags, output, format }: &Arguments) -> anyhow::Result<Status> {
    let (trainer, loss) = (flags.apply(model.trainer()?)?.interrupt_when(Watch::is_interrupted), model.loss.loss()?);
    if let Some(kind) = data.iter().find(|path| (*path == "robust" || *path == "classical") && !path.exists()) {
        return Err(Error::option(
            "std_errors",
            format!("takes its kind after an equals sign: --std-errors={}", kind.display()),
        )
        .into());
    }
    let inputs = || data.iter().chain(&columns.target_file);
    check_outputs([&output.output, &output.plot, &output.history].into_iter().flatten(), inputs())?;
    check_outputs([&output.plot, &output.history].into_iter().flatten(), &flags.init)?;
    let note = |text: &dyn std::fmt::Display| (!output.quiet).then(|| say("note", text));

    let started = Instant::now();
    let table = columns.read(data, &format.options(flags.threads), loss, model.is_penalised())?;
    let read_seconds = started.elapsed().as_secs_f64();
    table.notices.iter().for_each(|notice| _ = note(notice));
    let (all, is_guessed, loss) = (table.dataset()?, loss.is_none(), loss.unwrap_or(table.usual_loss()));
    if is_guessed && loss == Loss::Squared && all.takes_two_values() {
        note(&"the target has only two values; for a classifier, pass --loss logistic");
    }
    if model.class_weights.is_some() && !loss.classifies() {
        return Err(Error::option("class_weights", "needs --loss logistic or multinomial").into());
    }
    let split = model.holdout.map(|share| all.hold_out(share, flags.seed)).transpose()?;
    let (training, held_out) = split.as_ref().map_or((&all, None), |(training, held_out)| (training, Some(held_out)));
    let weighted = model.class_weights.iter().try_fold(training.view(), Dataset::with_class_weights)?;

    let trainer = trainer.loss(loss);
    let mut loaded = trainer.load(&weighted)?;
    let mut watch = Watch::new(!output.quiet, output.history.is_some() || output.plot.is_some());
    let outcome = trainer.fit_loaded(&mut loaded, |iteration| watch.see(iteration));
    let history = watch.finish();

    // The model is saved first: it is what took the time.
    if let (Ok(fit), Some(path)) = (&outcome, &output.output) {
        let path = if fit.report.stop == Stop::Interrupted { beside(path) } else { path.clone() };
        fit.model.save(&path)?;
        if fit.report.stop == Stop::Interrupted {
            say("interrupted", format_args!("progress is saved; go on with --init {}", path.display()));
        }
    }
    // The curve of a descent that diverged is what shows why.
    if matches!(outcome, Ok(_) | Err(Error::Diverged { .. })) {
        output.history.iter().try_for_each(|path| history.save(path, &loaded.resident.task.data.schema()))?;
        let fitted = outcome.as_ref().ok().map(|fit| plot::Fitted { fit, training, held_out });
        output.plot.iter().try_for_each(|path| plot::save(path, &history, fitted))?;
    }
    let mut fit = outcome?;
    // For plain least squares, J has already told all.
    if loss != Loss::Squared || fit.report.metrics.r2.is_none() {
        fit.report.metrics = fit.model.evaluate(training)?;
    }
    fit.report.notices.iter().for_each(|notice| _ = note(notice));

    let held_out =
        held_out.map(|rows| fit.model.evaluate(rows).map(|metrics| (rows.counted_rows(), metrics))).transpose()?;
    if held_out.is_some_and(|(_, metrics)| metrics.log_loss == Some(f64::INFINITY)) {
        note(&"every row of some rare class was held out, so the model lacks that class; try another --seed");
    }
    let summary = Summary {
        fit: &fit,
        table: &table,
        files: data,
        read_seconds,
        held_out,
        total_weight: weighted.total_weight(),
        standardized: model.standardize,
    };
    if output.json {
        summary.print_json()?;
    } else if !output.quiet {
        summary.print(output.output.as_deref().filter(|_| fit.report.stop != Stop::Interrupted))?;
    }
    Ok(match fit.report.stop {
        Stop::Interrupted => Status::Interrupted,
        Stop::IterationLimit { .. } if flags.max_iter.is_some() => Status::Done,
        _ if fit.report.converged => Status::Done,
        stop => {
            say("error", format_args!("the fit did not converge: {stop}"));
            let help = match (stop, fit.report.solver) {
                (Stop::NoOptimum, _) => "add a penalty with --l2, or let --cv 5 choose one",
                (_, Solver::Gd) => {
                    "use --solver auto, which needs no tuning; or try --standardize, --momentum, --decay or --max-iter"
                }
                (_, Solver::Auto) => {
                    "the columns are very nearly collinear, or some classes nearly separable; add a small --l2"
                }
            };
            say("help", help);
            Status::NotConverged
        }
    })
}

/// Where an interrupted fit is saved, so that a finished model at `path` stays.
fn beside(path: &Path) -> PathBuf {
    path.with_extension("interrupted.json")
}
