//! Scoring raw columns: gaps and levels are resolved without building one-hot features.

use std::collections::{BTreeMap, HashMap};

use super::levels::{MISSING, canonical};
use super::table::{Batch, Kind};
use crate::data::{Encoding, Matrix, Order};
use crate::model::{Model, predict_into};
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

pub(super) struct Scorer<'m> {
    model: &'m Model,
    terms: Vec<Term<'m>>,
    unseen: Unseen,
    threads: Option<usize>,
    /// For each column with unseen levels, one of them and the rows that had any.
    strangers: BTreeMap<usize, (String, usize)>,
}

impl<'m> Scorer<'m> {
    pub fn new(model: &'m Model, unseen: Unseen, threads: Option<usize>) -> Self {
        Self { model, terms: terms(model), unseen, threads, strangers: BTreeMap::new() }
    }

    /// How column `j` of the model is read.
    pub fn kind(&self, j: usize) -> Option<Kind> {
        self.terms.get(j).map(|term| term.kind)
    }

    /// A line for each column that had unseen levels, among `rows` rows.
    pub fn notices(&self, rows: usize) -> Vec<String> {
        let notice = |(&j, (level, count)): (&usize, &(String, usize))| {
            let name = &self.model.schema().columns[j].name;
            format!(
                "column {name:?}: levels unseen in training, such as {level:?}, got its average effect in {count} of {rows} rows"
            )
        };
        self.strangers.iter().map(notice).collect()
    }

    /// The prediction for each row of `batch`, whose rows have `width` cells.
    pub fn score(&mut self, batch: &Batch, width: usize) -> Result<Vec<Option<f64>>> {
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
