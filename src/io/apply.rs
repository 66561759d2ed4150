//! Running a model over raw files, a batch at a time.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::ReadOptions;
use super::collect::Gaps;
use super::levels::{MISSING, canonical};
use super::names::find;
use super::source::{Reading, label};
use super::table::{Batch, Kind, Want};
use super::training::read_targets;
use crate::data::{Encoding, Matrix, Order};
use crate::model::{Model, predict_into};
use crate::threads::Threads;
use crate::{Error, Result};

/// What to do with a level that the training data did not have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Unseen {
    /// Give it the column's average effect
    #[default]
    Average,
    /// Stop with an error
    Error,
}

/// What [`apply`] reads besides the model's columns.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// Columns to hand back as they are written.
    pub texts: Vec<String>,
    /// Columns to hand back as numbers, such as the target.
    pub numbers: Vec<String>,
    /// A `.npy` file with one number a row, to hand back before those.
    pub target_file: Option<PathBuf>,
    /// What to do with new levels.
    pub unseen: Unseen,
}

/// One row of input, with its prediction.
pub struct Predicted<'a> {
    /// The prediction, unless a value that it needs is missing.
    pub prediction: Option<f64>,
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

/// How one column of the model scores a cell.
struct Term<'m> {
    kind: Kind,
    /// For text it is 1, and each cell is replaced by its level's effect.
    slope: f64,
    /// The cell that has the column's average effect.
    average: f64,
    effects: HashMap<&'m str, f64>,
}

fn terms(model: &Model) -> Vec<Term<'_>> {
    let mut first = 0;
    let terms = model.schema().columns.iter().map(|column| {
        let range = first..first + column.width();
        first = range.end;
        let (coefficients, means) = (&model.coefficients()[range.clone()], &model.means()[range]);
        let number = |kind| Term { kind, slope: coefficients[0], average: means[0], effects: HashMap::new() };
        match &column.encoding {
            Encoding::Number => number(Kind::Number),
            Encoding::Date => number(Kind::Date),
            Encoding::Category { baseline, levels } => {
                let effects = levels.iter().zip(coefficients).chain(baseline.iter().zip([&0.0]));
                let effects = effects.map(|(level, &effect)| (level.as_str(), effect)).collect();
                Term {
                    kind: Kind::Level,
                    slope: 1.0,
                    average: crate::problem::vector::dot(coefficients, means),
                    effects,
                }
            }
        }
    });
    terms.collect()
}

struct Scorer<'m> {
    model: &'m Model,
    terms: Vec<Term<'m>>,
    unseen: Unseen,
    threads: Option<usize>,
    /// For each column with unseen levels, one of them and the rows that had any.
    strangers: BTreeMap<usize, (String, usize)>,
}

impl Scorer<'_> {
    /// The prediction for each row of `batch`, whose rows have `width` cells.
    fn score(&mut self, batch: &Batch, width: usize) -> Result<Vec<Option<f64>>> {
        let (schema, rows, columns) = (self.model.schema(), batch.cells.len() / width, self.terms.len());
        let fill = schema.conventions.fill;
        let mut cells = Vec::with_capacity(rows * columns);
        batch.cells.chunks(width).for_each(|row| cells.extend_from_slice(&row[..columns]));
        let mut complete = vec![true; rows];
        batch.blank_rows.iter().for_each(|&row| complete[row] = false);

        let has_gaps = !batch.gaps.is_empty() || !batch.blank_rows.is_empty();
        for (j, term) in self.terms.iter().enumerate().filter(|(_, term)| has_gaps || term.kind == Kind::Level) {
            let effects: Vec<_> =
                batch.texts[j].iter().map(|text| term.effects.get(canonical(text).as_str())).collect();
            for (cell, complete) in cells.iter_mut().skip(j).step_by(columns).zip(&mut complete) {
                if cell.is_nan() {
                    *complete &= fill;
                    *cell = term.effects.get(MISSING).copied().unwrap_or(term.average);
                } else if term.kind == Kind::Level {
                    let code = *cell as usize;
                    *cell = effects[code].copied().unwrap_or_else(|| {
                        self.strangers.entry(j).or_insert_with(|| (batch.texts[j][code].clone(), 0)).1 += 1;
                        term.average
                    });
                }
            }
        }
        if let Some((&j, (level, _))) = self.strangers.first_key_value().filter(|_| self.unseen == Unseen::Error) {
            let problem =
                format!("column {:?} has the level {level:?}, which the training data did not", schema.columns[j].name);
            return Err(Error::input(problem, "pass --unseen average, or train on data that has it"));
        }

        let slopes: Vec<f64> = self.terms.iter().map(|term| term.slope).collect();
        let (x, mut predictions) = (Matrix::new(cells.into(), rows, columns, Order::RowMajor), vec![0.0; rows]);
        predict_into(&x, &slopes, self.model.intercept(), self.threads, &mut predictions)?;
        Ok(predictions.into_iter().zip(complete).map(|(prediction, complete)| complete.then_some(prediction)).collect())
    }
}

/// Calls `visit` with the prediction for each row of `paths`, in order and in constant memory.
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
    let features = schema.columns.iter().map(|column| &column.name);
    let names: Vec<String> = features.chain(&request.texts).chain(&request.numbers).cloned().collect();
    let conventions = schema.conventions.clone().overridden(options);
    let reading = Reading {
        options,
        conventions: &conventions,
        expected: names.clone(),
        threads: Threads::new(options.threads)?,
    };
    let outside = request.target_file.as_deref().map(|path| read_targets(&reading, path)).transpose()?;

    let mut scorer = Scorer {
        model,
        terms: terms(model),
        unseen: request.unseen,
        threads: options.threads,
        strangers: BTreeMap::new(),
    };
    let (text_start, number_start) = (schema.columns.len(), schema.columns.len() + request.texts.len());
    let kind = |j: usize| {
        scorer.terms.get(j).map_or(if j < number_start { Kind::Verbatim } else { Kind::Number }, |term| term.kind)
    };
    let mut source = reading.open(first)?;
    let table = source.table();
    let columns = find(table.names(), &names, &label(first))?;
    let wants: Vec<Want> = columns.into_iter().enumerate().map(|(j, column)| Want { column, kind: kind(j) }).collect();

    let (mut gaps, mut rows, description) = (Gaps::default(), 0, table.description());
    reading.read_all(table, others, &wants, &mut |mut batch| {
        let predictions = scorer.score(&batch, wants.len())?;
        gaps.add(&mut batch);
        let (mut texts, mut numbers) = (Vec::new(), Vec::new());
        for (row, (cells, prediction)) in batch.cells.chunks(wants.len()).zip(predictions).enumerate() {
            let is_blank = batch.blank_rows.binary_search(&row).is_ok();
            texts.clear();
            texts.extend(
                (text_start..number_start)
                    .map(|j| if cells[j].is_nan() { "" } else { &batch.texts[j][cells[j] as usize] }),
            );
            numbers.clear();
            numbers.extend(outside.iter().map(|targets| targets.get(rows).copied().unwrap_or(f64::NAN)));
            numbers.extend(&cells[number_start..]);
            rows += usize::from(!is_blank);
            visit(&Predicted { prediction, texts: &texts, numbers: &numbers, is_blank })?;
        }
        Ok(())
    })?;
    if let Some(targets) = outside.filter(|targets| targets.len() != rows) {
        return Err(Error::Shape(format!("the data has {rows} rows but the target file has {} values", targets.len())));
    }

    let is_filled = |j: usize| conventions.fill && j < text_start;
    let unfilled = gaps.describe(&names, |j| !is_filled(j) && !(text_start..number_start).contains(&j));
    let mut notices = Vec::from_iter(unfilled.map(|gaps| format!("rows with missing values have no result: {gaps}")));
    notices.extend(gaps.describe(&names, is_filled).map(|gaps| format!("filled missing values: {gaps}")));
    notices.extend(scorer.strangers.iter().map(|(&j, (level, count))| {
        format!("column {:?}: levels unseen in training, such as {level:?}, got its average effect in {count} of {rows} rows", names[j])
    }));
    Ok(Applied { description, notices })
}
