//! Running a model over columns that are already in memory, as in a data frame.

use super::labels::Labels;
use super::markers::{Sentinels, Storage};
use super::names::find;
use super::scorer::{Scored, Scorer, Unseen};
use super::table::{Batch, Dictionary, GapCounts, Kind};
use super::text::dates;
use crate::model::Model;
use crate::{Error, Result};

/// The values of one column.
pub enum Cells {
    /// For a column of numbers. NaN is a gap.
    Numbers(Vec<f64>),
    /// For a column of levels or dates. `None` is a gap.
    Texts(Vec<Option<String>>),
}

/// The position among `names` of each of the model's [inputs](crate::Schema::inputs).
///
/// # Errors
/// If one is missing.
pub fn find_columns(model: &Model, names: &[String]) -> Result<Vec<usize>> {
    if model.schema().has_entries() {
        return Err(Error::input("the model is of sparse rows, not of named columns", "give a matrix"));
    }
    find(names, model.schema().inputs(), "the table")
}

/// The [class number](Model::class_number) of each of the distinct `labels`, which have so many rows each; and
/// notices of those that the model does not know as they are written.
///
/// # Errors
/// If they seem to be other names for the model's classes.
pub fn class_numbers(model: &Model, labels: &[(String, usize)]) -> Result<(Vec<usize>, Vec<String>)> {
    let mut matcher = Labels::new(&model.schema().classes);
    let positions = Vec::from_iter(labels.iter().map(|(label, _)| matcher.position(label)));
    positions.iter().zip(labels).for_each(|(&position, &(_, rows))| matcher.count(position, rows));
    Ok((positions, matcher.finish()?))
}

/// For each row of those `columns`, the [score](Model::scores) of each output, or NaN where a gap
/// prevents it; and notices of unseen levels.
///
/// # Errors
/// If the columns differ from the model's in number or type, or from each other in length.
pub fn score_columns(model: &Model, columns: &[Cells]) -> Result<(Vec<f64>, Vec<String>)> {
    let (schema, mut scorer) = (model.schema(), Scorer::new(model, Unseen::Average, None));
    let length = |cells: &Cells| match cells {
        Cells::Numbers(values) => values.len(),
        Cells::Texts(values) => values.len(),
    };
    let (width, rows) = (schema.inputs().count(), columns.first().map_or(0, length));
    if columns.len() != width || schema.has_entries() || columns.iter().any(|cells| length(cells) != rows) {
        return Err(Error::Shape(format!("the model needs {width} columns of one length")));
    }

    let (mut batch, mut gaps) = (Batch { cells: vec![0.0; rows * width], ..Batch::default() }, GapCounts::default());
    let conventions = &schema.conventions;
    let sentinels = Sentinels::numbers(conventions, Storage::Exact);
    for (j, (cells, name)) in columns.iter().zip(schema.inputs()).enumerate() {
        let mut dictionary = Dictionary::default();
        for row in 0..rows {
            let cell = match (cells, scorer.kind(j)) {
                (Cells::Numbers(values), Some(Kind::Number)) => {
                    let is_missing = values[row].is_nan() || sentinels.contains(values[row]);
                    Some(if is_missing { gaps.add(j, b"") } else { values[row] })
                }
                (Cells::Texts(values), Some(kind @ (Kind::Level | Kind::Date | Kind::Time))) => match &values[row] {
                    None => Some(gaps.add(j, b"")),
                    Some(text) if conventions.marks_level(text.trim().as_bytes()) => Some(gaps.add(j, b"")),
                    Some(text) if kind == Kind::Time => dates::parse_time(text.trim().as_bytes()),
                    Some(text) if kind == Kind::Level => dictionary.code(text.as_bytes()),
                    Some(text) => dates::parse(text.trim().as_bytes(), conventions.date_format.as_deref()),
                },
                _ => None,
            };
            let problem = || format!("column {name:?} does not hold what it held in training, at row {row}");
            batch.cells[row * width + j] = cell.ok_or_else(|| Error::input(problem(), "convert that column"))?;
        }
        batch.texts.push(dictionary.texts);
    }
    batch.gaps = gaps.into_list();
    let Scored { mut scores, complete } = scorer.score(&batch, width)?;
    scores.chunks_mut(model.outputs()).zip(complete).filter(|row| !row.1).for_each(|row| row.0.fill(f64::NAN));
    Ok((scores, scorer.notices(rows)))
}
