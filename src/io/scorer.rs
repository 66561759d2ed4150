//! Scoring raw columns: gaps and levels are resolved without building one-hot features.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};

use super::levels::{MISSING, Spellings, canonical};
use super::table::{Batch, Kind};
use crate::data::{Encoding, Matrix, Order, Places};
use crate::model::{Model, scores_into};
use crate::problem::vector::dot;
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
    /// The number that fills a gap.
    mean: f64,
    /// For text, what each level adds to each output's score: first the average, which an unseen level gets.
    effects: Vec<f64>,
    /// The position of each level among those.
    levels: HashMap<&'m str, usize>,
    /// The same for other spellings. It is made when the first is met.
    spellings: OnceCell<Spellings>,
}

impl Term<'_> {
    fn position_of_spelling(&self, level: &str) -> Option<usize> {
        let known = self.levels.iter().map(|(&level, &position)| (level, position));
        self.spellings.get_or_init(|| Spellings::new(known)).find(level)
    }
}

pub(super) struct Scorer<'m> {
    model: &'m Model,
    terms: Vec<Term<'m>>,
    /// For each output in turn, one a column. It is 0 for text.
    slopes: Vec<f64>,
    unseen: Unseen,
    threads: Option<usize>,
    /// The index of the model's first feature among a batch's entries, if it has those.
    pub index_base: Option<usize>,
    /// The position of each feature among those that the model stores, unless it stores all.
    places: Option<Places>,
    /// The entries whose index is none of the model's.
    new_entries: usize,
    /// For each column with unseen levels, one of them and the rows that had any.
    strangers: BTreeMap<usize, (String, usize)>,
    /// For each column with levels that were spelt in another way in training, one of them.
    respelt: BTreeMap<usize, String>,
}

/// The scores of a batch.
pub(super) struct Scored {
    /// For each row, one an output.
    pub scores: Vec<f64>,
    /// Whether each row had all that it needs.
    pub complete: Vec<bool>,
}

impl<'m> Scorer<'m> {
    pub fn new(model: &'m Model, unseen: Unseen, threads: Option<usize>) -> Self {
        let (columns, means) = (&model.schema().columns, &model.stored().means);
        let outputs = || model.stored().outputs();
        let (mut terms, mut slopes, mut first) = (Vec::new(), vec![0.0; model.outputs() * columns.len()], 0);
        for (j, column) in columns.iter().enumerate() {
            let mut term = Term {
                kind: Kind::Number,
                mean: means[first],
                effects: Vec::new(),
                levels: HashMap::new(),
                spellings: OnceCell::new(),
            };
            if let Encoding::Category { baseline, levels } = &column.encoding {
                let own = first..first + levels.len();
                term.kind = Kind::Level;
                term.effects.extend(outputs().map(|output| dot(&output[own.clone()], &means[own.clone()])));
                term.effects.extend(own.flat_map(|feature| outputs().map(move |output| output[feature])));
                term.effects.extend(outputs().map(|_| 0.0));
                term.levels.extend(levels.iter().chain(baseline).map(String::as_str).zip(1..));
            } else {
                term.kind = match column.encoding {
                    Encoding::Date => Kind::Date,
                    Encoding::Time => Kind::Time,
                    _ => Kind::Number,
                };
                outputs().enumerate().for_each(|(k, output)| slopes[k * columns.len() + j] = output[first]);
            }
            terms.push(term);
            first += column.width();
        }
        Self {
            model,
            terms,
            slopes,
            unseen,
            threads,
            index_base: None,
            places: model.stored().occupied.places(),
            new_entries: 0,
            strangers: BTreeMap::new(),
            respelt: BTreeMap::new(),
        }
    }

    /// How input `j` of the model is read.
    pub fn kind(&self, j: usize) -> Option<Kind> {
        let of_offset = (j == self.terms.len() && self.model.schema().offset.is_some()).then_some(Kind::Number);
        self.terms.get(j).map(|term| term.kind).or(of_offset)
    }

    /// A line for each column that had unseen levels, among `rows` rows.
    pub fn notices(&self, rows: usize) -> Vec<String> {
        let notice = |(&j, (level, count)): (&usize, &(String, usize))| {
            let name = &self.model.schema().columns[j].name;
            format!(
                "column {name:?}: levels unseen in training, such as {level:?}, got its average effect in {count} of {rows} rows"
            )
        };
        let new = format!("{} values had an index that the training data did not, and were left out", self.new_entries);
        let respelt = self.respelt.iter().map(|(&j, level)| {
            let name = &self.model.schema().columns[j].name;
            format!("column {name:?}: levels such as {level:?} were matched to their spelling in training")
        });
        respelt.chain(self.strangers.iter().map(notice)).chain((self.new_entries > 0).then_some(new)).collect()
    }

    /// Scores `batch`, whose rows have `width` cells: first those of the model's inputs.
    pub fn score(&mut self, batch: &Batch, width: usize) -> Result<Scored> {
        let (schema, rows, columns) = (self.model.schema(), batch.cells.len() / width, self.terms.len());
        let (fill, outputs) = (schema.conventions.fill, self.model.outputs());
        let column = |j: usize| batch.cells.iter().skip(j).step_by(width);
        let mut cells = Cow::Borrowed(&batch.cells[..]);
        if width > columns {
            cells = Vec::from_iter(batch.cells.chunks(width).map(|row| &row[..columns])).concat().into();
        }
        let mut complete = vec![true; rows];
        batch.blank_rows.iter().for_each(|&row| complete[row] = false);
        if !batch.gaps.is_empty() || !batch.blank_rows.is_empty() {
            for (cells, complete) in cells.to_mut().chunks_mut(columns).zip(&mut complete) {
                for (cell, term) in cells.iter_mut().zip(&self.terms).filter(|(cell, _)| cell.is_nan()) {
                    (*cell, *complete) = (term.mean, *complete && fill);
                }
            }
        }
        let (x, mut scores) = (Matrix::new(cells, rows, columns, Order::RowMajor), vec![0.0; rows * outputs]);
        scores_into(&x, &self.slopes, self.model.intercepts(), self.threads, &mut scores)?;

        if let Some(base) = self.index_base {
            self.add_entries(batch, base, &mut scores)?;
        }
        for (j, term) in self.terms.iter().enumerate().filter(|(_, term)| term.kind == Kind::Level) {
            let position = |text: &String| {
                let level = canonical(text);
                let respelt = || {
                    // Each format has its own spelling of true and false, which makes no new level.
                    let is_allowed = self.unseen != Unseen::Error || level.to_lowercase().parse::<bool>().is_ok();
                    let position = term.position_of_spelling(&level).filter(|_| is_allowed)?;
                    self.respelt.entry(j).or_insert_with(|| level.clone());
                    Some(position)
                };
                term.levels
                    .get(text.trim())
                    .or_else(|| term.levels.get(level.as_str()))
                    .copied()
                    .or_else(respelt)
                    .unwrap_or(0)
            };
            let positions = Vec::from_iter(batch.texts[j].iter().map(position));
            let of_gap = term.levels.get(MISSING).copied().unwrap_or(0);
            for (&cell, scores) in column(j).zip(scores.chunks_mut(outputs)) {
                let position = if cell.is_nan() { of_gap } else { positions[cell as usize] };
                if position == 0 && !cell.is_nan() {
                    self.strangers.entry(j).or_insert_with(|| (batch.texts[j][cell as usize].clone(), 0)).1 += 1;
                }
                scores.iter_mut().zip(&term.effects[position * outputs..]).for_each(|(score, effect)| *score += effect);
            }
        }
        if let Some((&j, (level, _))) = self.strangers.first_key_value().filter(|_| self.unseen == Unseen::Error) {
            let problem =
                format!("column {:?} has the level {level:?}, which the training data did not", schema.columns[j].name);
            return Err(Error::input(problem, "pass --unseen average, or train on data that has it"));
        }
        if let Some(offset) = &schema.offset {
            for ((&cell, score), complete) in column(columns).zip(&mut scores).zip(&mut complete) {
                if offset.is_exposure && cell < 0.0 {
                    let problem = format!("column {:?} has the negative exposure {cell}", offset.column);
                    return Err(Error::input(problem, "fix the value, or leave it empty"));
                }
                (*score, *complete) = (*score + offset.added(cell), *complete && !cell.is_nan());
            }
        }
        Ok(Scored { scores, complete })
    }

    fn add_entries(&mut self, batch: &Batch, base: usize, scores: &mut [f64]) -> Result<()> {
        let (stored, count) = (self.model.stored(), self.model.schema().width());
        for (row, scores) in scores.chunks_mut(self.model.outputs()).enumerate() {
            for (index, value) in batch.entries.row(row) {
                if let Some(j) = index.checked_sub(base).filter(|&j| j < count) {
                    let Some(place) = self.places.as_ref().map_or(Some(j), |places| places.of(j)) else { continue };
                    for (k, score) in scores.iter_mut().enumerate() {
                        *score += value * stored.coefficients[k * stored.count() + place];
                    }
                } else if self.unseen == Unseen::Error {
                    let problem =
                        format!("the index {index} is none of the model's, which are {base} to {}", base + count - 1);
                    return Err(Error::input(problem, "pass --unseen average, or train on data that has it"));
                } else {
                    self.new_entries += 1;
                }
            }
        }
        Ok(())
    }
}
