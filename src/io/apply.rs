//! Running a model over raw files, a batch at a time.

use std::path::{Path, PathBuf};

use super::ReadOptions;
use super::gaps::Gaps;
use super::levels::canonical;
use super::names::find;
use super::scorer::{Scored, Scorer, Unseen};
use super::source::{Reading, label};
use super::table::{INDEX_NOTICE, Kind, Table, Want};
use super::target_file::TargetFile;
use crate::data::{Encoding, Schema};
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
}

/// One row of input, with its scores.
pub struct Predicted<'a> {
    /// The [score](Model::scores) of each output, unless a value that they need is missing.
    pub scores: Option<&'a [f64]>,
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
/// If a file cannot be read or lacks a column, or `visit` fails.
pub fn apply(
    model: &Model,
    paths: &[impl AsRef<Path>],
    options: &ReadOptions,
    request: &Request,
    mut visit: impl FnMut(&Predicted<'_>) -> Result<()>,
) -> Result<Applied> {
    let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
    let (first, others) = paths.split_first().ok_or_else(|| Error::input("no file was given", "name one"))?;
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
    let mut outside = request.target_file.as_deref().map(|path| TargetFile::open(&reading, path)).transpose()?;

    if let Some(found) = outside.as_ref().map(TargetFile::targets).filter(|&found| found != schema.targets.len()) {
        return Err(Error::Shape(format!(
            "the target file has {found} columns but the model has {} targets",
            schema.targets.len()
        )));
    }

    let mut scorer = Scorer::new(model, request.unseen, options.threads);
    let mut source = reading.open(first)?;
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
    let skips_index = table.has_index_column() && !columns.contains(&0);
    let wants: Vec<Want> = columns.into_iter().enumerate().map(|(j, column)| Want { column, kind: kind(j) }).collect();

    let (mut gaps, mut rows, description) = (Gaps::default(), 0, table.description());
    reading.read_all(table, others, &wants, &mut |mut batch| {
        let Scored { scores, complete } = scorer.score(&batch, wants.len())?;
        gaps.add(&mut batch);
        let labels = batch.texts[label_start..number_start].iter().flatten();
        let classes = Vec::from_iter(labels.map(|label| model.class_number(&canonical(label))));
        let (mut texts, mut numbers) = (Vec::new(), Vec::new());
        for (row, (cells, scores)) in batch.cells.chunks(wants.len()).zip(scores.chunks(model.outputs())).enumerate() {
            let is_blank = batch.blank_rows.binary_search(&row).is_ok();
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
                    numbers[0] = model.class_number(&numbers[0].to_string());
                }
            }
            numbers.extend(
                cells[label_start..number_start]
                    .iter()
                    .map(|&cell| if cell.is_nan() { cell } else { classes[cell as usize] }),
            );
            numbers.extend(&cells[number_start..]);
            rows += usize::from(!is_blank);
            visit(&Predicted { scores: complete[row].then_some(scores), texts: &texts, numbers: &numbers, is_blank })?;
        }
        Ok(())
    })?;
    outside.iter().try_for_each(|targets| targets.check_length("the data", rows))?;

    let is_filled = |j: usize| conventions.fill && j < schema.columns.len();
    let unfilled = gaps.describe(&names, |j| !is_filled(j) && !(text_start..label_start).contains(&j));
    let mut notices = Vec::from_iter(unfilled.map(|gaps| format!("rows with missing values have no result: {gaps}")));
    notices.extend(gaps.describe(&names, is_filled).map(|gaps| format!("filled missing values: {gaps}")));
    notices.extend(scorer.notices(rows));
    notices.extend(skips_index.then(|| INDEX_NOTICE.to_owned()));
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
