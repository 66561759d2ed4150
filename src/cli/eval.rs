//! `downslope eval`

use std::path::PathBuf;

use serde_json::json;

use super::Status;
use super::input::Format;
use super::output::{print, print_json, printable};
use super::predict::Inputs;
use crate::io::{Request, apply};
use crate::{Error, Model, Tally};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  downslope eval model.json last_year.csv --json")]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    /// The column of true values [default: the model's target]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// A .npy file of true values, in place of a column
    #[arg(long, value_name = "Y.npy", conflicts_with = "target")]
    target_file: Option<PathBuf>,
    /// The column of row weights
    #[arg(long, value_name = "COLUMN")]
    weights: Option<String>,
    /// Print JSON instead of a summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(Arguments { inputs, target, target_file, weights, json, format }: &Arguments) -> anyhow::Result<Status> {
    let model = Model::load(&inputs.model)?;
    let target = target_file.is_none().then(|| target.as_ref().unwrap_or(&model.schema().target));
    let numbers = target.into_iter().chain(weights).cloned().collect();
    let request = Request { numbers, target_file: target_file.clone(), unseen: inputs.unseen, ..Request::default() };

    let (mut tally, mut rows, mut dropped) = (Tally::default(), 0, 0);
    let applied = apply(&model, &inputs.data, &format.options(inputs.threads), &request, |row| {
        let (target, weight) = (row.numbers[0], row.numbers.get(1).copied().unwrap_or(1.0));
        rows += 1;
        if weight < 0.0 {
            return Err(Error::input(
                format!("row {rows}: the weight {weight} is negative"),
                "give each row a weight of 0 or more",
            ));
        }
        match row.prediction.filter(|_| !target.is_nan() && !weight.is_nan()) {
            Some(prediction) => tally.add(target, prediction, weight),
            None => dropped += usize::from(!row.is_blank),
        }
        Ok(())
    })?;
    inputs.print_notes(&applied);
    if tally.rows() == 0 {
        return Err(Error::input(
            "no row has both a prediction and a target",
            "give rows with values in every column of the model",
        )
        .into());
    }
    if *json {
        print_json(&json!({"rows": tally.rows(), "rows_dropped": dropped, "metrics": tally.metrics()}))?;
    } else {
        print(printable(format_args!("File     {}: {}", inputs.data[0].display(), applied.description)))?;
        print(format_args!("Fit      {}, on {} rows", tally.metrics(), tally.rows()))?;
    }
    Ok(Status::Done)
}
