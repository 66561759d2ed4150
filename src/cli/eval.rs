//! `downslope eval`

use std::path::PathBuf;

use serde_json::json;

use super::Status;
use super::allocator::keep_freed_memory;
use super::input::Format;
use super::output::{print, print_json, printable};
use super::predict::Inputs;
use crate::io::{Request, apply, check_row};
use crate::{Error, Model, Schema, Tally};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  downslope eval model.json last_year.csv --json")]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    /// The column of true values; repeat it for several [default: the model's]
    #[arg(long, value_name = "COLUMN")]
    target: Vec<String>,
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
    keep_freed_memory();
    let model = Model::load(&inputs.model)?;
    let (loss, count) = (model.loss(), model.schema().targets.len());
    let mut numbers = if target.is_empty() { model.schema().targets.clone() } else { target.clone() };
    if target.is_empty() && count == 1 && model.schema().has_entries() {
        numbers = vec![Schema::LABEL.into()];
    }
    if numbers.len() != count {
        return Err(
            Error::option("target", format!("must be given {count} times, once for each of the model's")).into()
        );
    }
    numbers.retain(|_| target_file.is_none());
    let labels = numbers.pop_if(|_| loss.classifies());
    numbers.extend(weights.clone());
    let request = Request {
        labels,
        numbers,
        target_file: target_file.clone(),
        unseen: inputs.unseen,
        skips_totals: true,
        ..Request::default()
    };

    let (mut tally, mut rows, mut dropped) = (Tally::new(loss), 0, 0);
    let applied = apply(&model, &inputs.data, &format.options(inputs.threads), &request, |row| {
        let targets = &row.numbers[..count];
        let weight = if weights.is_some() { row.numbers[count] } else { 1.0 };
        rows += 1;
        check_row(rows, Some(loss), targets[0], weight)?;
        match row.scores.filter(|_| !row.numbers.iter().any(|number| number.is_nan())) {
            Some(scores) => tally.add_with_offset(targets, scores, row.offset, weight),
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
    let (rows, metrics) = (tally.rows(), tally.metrics());
    if *json {
        print_json(&json!({"rows": rows, "rows_dropped": dropped, "metrics": metrics}))?;
    } else {
        print(printable(format_args!("File     {}: {}", inputs.data[0].display(), applied.description)))?;
        print(format_args!("Fit      {metrics}, on {rows} rows"))?;
    }
    Ok(Status::Done)
}
