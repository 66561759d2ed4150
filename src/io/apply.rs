//! Running a model over raw files, a batch at a time.

use std::path::{Path, PathBuf};

use super::ReadOptions;
use super::files::Files;
use super::gaps::Gaps;
use super::labels::Labels;
use super::names::find;
use super::scorer::{Scored, Scorer, Unseen};
use super::source::{Reading, label};
use super::table::{Batch, Kind, Table, Want};
use super::target_file::TargetFile;
use crate::data::{Conventions, Encoding, Schema};
use crate::model::Model;
use crate::threads::Threads;
use crate::{Error, Result};

/// What [`apply`] reads besides the model's columns.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// Columns to hand back as they are written.
    pub texts: Vec<String>,
    /// A column of labels, to hand back before the numbers as the [`Model::class_number`] of each.
    pub labels: Option<String>,
    /// Columns to hand back as numbers, such as the target.
    pub numbers: Vec<String>,
    /// A `.npy` file of targets, to hand back before those.
    pub target_file: Option<PathBuf>,
    /// What to do with new levels.
    pub unseen: Unseen,
    /// Whether to pass over rows that hold the totals of others, as training does.
    pub skips_totals: bool,
}

/// One row of input, with its scores.
pub struct Predicted<'a> {
    /// The [score](Model::scores) of each output, unless a value that they need is missing.
    pub scores: Option<&'a [f64]>,
    /// The part of those scores that the model's offset column gives, or 0 if it has none.
    pub offset: f64,
    /// The requested texts.
    pub texts: &'a [&'a str],
    /// The requested numbers. A gap is NaN.
    pub numbers: &'a [f64],
    /// Whether every field of the row was empty.
    pub is_blank: bool,
}

/// What [`apply`] met on the way.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Applied {
    /// The format of the first file.
    pub description: String,
    /// Gaps and unseen levels, by column.
    pub notices: Vec<String>,
}

/// Calls `visit` with the scores of each row of `paths`, in order and in constant memory.
/// Columns are matched by name, and read as they were in training.
///
/// # Errors
/// If a file cannot be read or lacks a column, the labels are not those of the model, or `visit` fails.
pub fn apply(
    model: &Model,
    paths: &[impl AsRef<Path>],
    options: &ReadOptions,
    request: &Request,
    mut visit: impl FnMut(&Predicted<'_>) -> Result<()>,
) -> Result<Applied> {
    let files = Files::list(paths)?;
    let first = &files.paths[0];
    let schema = model.schema();
    let names: Vec<String> =
        schema.inputs().chain(&request.texts).chain(&request.labels).chain(&request.numbers).cloned().collect();
    let conventions = schema.conventions.clone().overridden(options);
    let reading = Reading {
        options,
        conventions: &conventions,
        expected: names.clone(),
        threads: Threads::new(options.threads)?,
    };
    let allows_missing = options.missing_values.is_some() || conventions.missing_values != Conventions::USUAL_MARKERS;
    let mut outside =
        request.target_file.as_deref().map(|path| TargetFile::open(&reading, path, allows_missing)).transpose()?;

    if let Some(found) = outside.as_ref().map(TargetFile::targets).filter(|&found| found != schema.targets.len()) {
        return Err(Error::Shape(format!(
            "the target file has {found} columns but the model has {} targets",
            schema.targets.len()
        )));
    }

    let mut scorer = Scorer::new(model, request.unseen, options.threads);
    let mut source = reading.open_listed(&files, 0)?;
    let table = source.table();
    scorer.index_base = index_base(table, schema, options, &label(first))?;
    let (text_start, number_start) = (schema.inputs().count(), names.len() - request.numbers.len());
    let label_start = text_start + request.texts.len();
    let kind = |j: usize| match j {
        _ if j >= number_start => Kind::Number,
        _ if j >= label_start => Kind::Level,
        _ => scorer.kind(j).unwrap_or(Kind::Verbatim),
    };
    let columns = find(&names_as_in_training(table, schema, request, &label(first))?, &names, &label(first))?;
    let wants: Vec<Want> = columns.into_iter().enumerate().map(|(j, column)| Want { column, kind: kind(j) }).collect();

    let (mut gaps, mut rows, description) = (Gaps::default(), 0, table.description());
    let mut labels = Labels::new(&schema.classes);
    let sink = &mut |mut batch: Batch| {
        let Scored { scores, complete } = scorer.score(&batch, wants.len())?;
        gaps.add(&mut batch);
        let distinct_labels = batch.texts[label_start..number_start].iter().flatten();
        let classes = Vec::from_iter(distinct_labels.map(|label| labels.position(label)));
        let (mut texts, mut numbers) = (Vec::new(), Vec::new());
        for (row, (cells, scores)) in batch.cells.chunks(wants.len()).zip(scores.chunks(model.outputs())).enumerate() {
            let is_blank = batch.blank_rows.binary_search(&row).is_ok();
            if request.skips_totals && batch.total_rows.binary_search(&row).is_ok() {
                rows += 1;
                continue;
            }
            texts.clear();
            texts.extend(
                (text_start..label_start)
                    .map(|j| if cells[j].is_nan() { "" } else { &batch.texts[j][cells[j] as usize] }),
            );
            numbers.clear();
            if let Some(targets) = &mut outside {
                numbers.extend(targets.row(rows)?.unwrap_or_default());
                numbers.resize(targets.targets(), f64::NAN);
                if model.loss().classifies() && !numbers[0].is_nan() {
                    let class = labels.position(&numbers[0].to_string());
                    labels.count(class, usize::from(!is_blank));
                    numbers[0] = class as f64;
                }
            }
            for &cell in &cells[label_start..number_start] {
                let class = (!cell.is_nan()).then(|| classes[cell as usize]);
                class.iter().for_each(|&class| labels.count(class, 1));
                numbers.push(class.map_or(f64::NAN, |class| class as f64));
            }
            numbers.extend(&cells[number_start..]);
            rows += usize::from(!is_blank);
            let offset = schema.offset.as_ref().map_or(0.0, |offset| offset.added(cells[schema.columns.len()]));
            visit(&Predicted {
                scores: complete[row].then_some(scores),
                offset,
                texts: &texts,
                numbers: &numbers,
                is_blank,
            })?;
        }
        Ok(())
    };
    let mut notices = Vec::new();
    if request.skips_totals {
        notices = reading.read_marking_totals(table, &files, &wants, sink)?;
    } else {
        reading.read_all(table, &files, &wants, sink)?;
    }
    outside.iter().try_for_each(|targets| targets.check_length("the data", rows))?;

    let is_filled = |j: usize| conventions.fill && j < schema.columns.len();
    let unfilled = gaps.describe(&names, |j| !is_filled(j) && !(text_start..label_start).contains(&j));
    notices.extend(unfilled.map(|gaps| format!("rows with missing values have no result: {gaps}")));
    notices.extend(gaps.describe(&names, is_filled).map(|gaps| format!("filled missing values: {gaps}")));
    notices.extend(scorer.notices(rows));
    notices.extend(labels.finish()?);
    Ok(Applied { description, notices })
}

/// The index that the model's first feature has in `table`, if both are of sparse rows.
fn index_base(table: &dyn Table, schema: &Schema, options: &ReadOptions, file: &str) -> Result<Option<usize>> {
    match (&schema.columns[0].encoding, table.has_entries()) {
        (Encoding::Entries { base, .. }, true) => options.index_base.or(*base).map(Some).ok_or_else(|| {
            let problem =
                format!("the model was fitted on a matrix, and cannot tell whether {file} counts from 0 or 1");
            Error::input(problem, "pass --index-base 0 or --index-base 1")
        }),
        (Encoding::Entries { .. }, false) => {
            Err(Error::input(format!("the model is of sparse rows, but {file} is no LIBSVM file"), "give one that is"))
        }
        (_, true) => Err(Error::input(format!("{file} is a LIBSVM file, but the model is of a table"), "give a table")),
        (_, false) => Ok(None),
    }
}

/// The names of the columns of `table`. Where only their positions name them, the table must be as
/// wide as the training data, or lack just the target.
fn names_as_in_training(table: &dyn Table, schema: &Schema, request: &Request, file: &str) -> Result<Vec<String>> {
    let (names, found) = (table.names().to_vec(), table.names().len());
    let Some(width) = schema.conventions.unnamed_columns.filter(|_| table.is_unnamed()) else { return Ok(names) };
    let targets = schema.targets.iter().filter(|target| Schema::is_default_name(target)).count();
    if found == width || targets == 0 && found == width + request.labels.iter().len() + request.numbers.len() {
        Ok(names)
    } else if found + targets == width {
        Ok((0..width).map(Schema::default_name).filter(|name| !schema.targets.contains(name)).collect())
    } else {
        let problem = format!("{file} has {found} unnamed columns, but the training data had {width}");
        Err(Error::input(problem, "give the same columns in the same order; only the target may be left out"))
    }
}
