//! Gathering batches into the matrix of a fit: gaps and levels.

use std::collections::BTreeMap;

use super::cells::FeatureCells;
use super::expand::expand;
use super::features::{Features, SparseStore};
use super::gaps::Gaps;
use super::levels::{Levels, MISSING};
use super::responses::Responses;
use super::roles::Roles;
use super::store::Store;
use super::table::{Batch, Kind};
use super::target_file::TargetFile;
use super::{Missing, ReadOptions, Selection};
use crate::data::{Column, Encoding};
use crate::{Error, Result};

pub(super) struct Collector<'a> {
    roles: &'a Roles,
    selection: &'a Selection,
    options: &'a ReadOptions,
    /// The names of the wanted columns, and then one for any target file.
    names: Vec<String>,
    /// The number of wanted columns.
    width: usize,
    /// Targets that come from another file, with a row for each of this one's.
    outside_targets: Option<TargetFile>,
    levels: BTreeMap<usize, Levels>,
    gaps: Gaps,
    /// The rows of data, and the rows of totals besides.
    rows_read: usize,
    total_rows: usize,
    cells: FeatureCells,
    entries: SparseStore,
    responses: Responses,
}

/// The rows of a fit.
pub(super) struct Collected {
    pub features: Features,
    pub columns: Vec<Column>,
    pub responses: Responses,
    pub classes: Vec<String>,
    pub rows_dropped: usize,
}

impl<'a> Collector<'a> {
    pub fn new(
        roles: &'a Roles,
        selection: &'a Selection,
        options: &'a ReadOptions,
        names: Vec<String>,
        cells: FeatureCells,
        outside_targets: Option<TargetFile>,
    ) -> Self {
        let text = roles.wants().into_iter().enumerate().filter(|(_, want)| want.kind == Kind::Level);
        let levels = text.map(|(index, _)| (index, Levels::new(&names[index]))).collect();
        let responses = Responses::new(
            selection,
            options,
            outside_targets.as_ref().map_or(roles.targets.len(), TargetFile::targets),
        );
        Self {
            roles,
            selection,
            width: names.len(),
            names: names.into_iter().chain(outside_targets.as_ref().map(|_| "the target file".into())).collect(),
            outside_targets,
            levels,
            gaps: Gaps::default(),
            rows_read: 0,
            total_rows: 0,
            options,
            cells,
            entries: SparseStore::new(options.room_for_features(), options),
            responses,
        }
    }

    fn fills(&self) -> bool {
        self.selection.missing == Some(Missing::Fill)
    }

    pub fn add(&mut self, mut batch: Batch) -> Result<()> {
        let (features, width, fills) = (self.roles.features.len(), self.width, self.fills());
        for (&index, levels) in &mut self.levels {
            let codes: Vec<f64> = batch.texts[index].iter().map(|text| levels.code(text)).collect::<Result<_>>()?;
            let missing = if fills && index < features { levels.code(MISSING)? } else { f64::NAN };
            for cell in batch.cells.iter_mut().skip(index).step_by(width) {
                *cell = if cell.is_nan() { missing } else { codes[*cell as usize] };
            }
        }
        let has_gaps = !batch.gaps.is_empty();
        self.gaps.add(&mut batch);

        let mut blank = batch.blank_rows.iter().peekable();
        let mut totals = batch.total_rows.iter().peekable();
        for (row, cells) in batch.cells.chunks(width).enumerate() {
            if blank.next_if_eq(&&row).is_some() {
                continue;
            } else if totals.next_if_eq(&&row).is_some() {
                self.total_rows += 1;
                continue;
            }
            self.rows_read += 1;
            let number = self.rows_read + self.total_rows;
            if has_gaps && cells[if fills { features } else { 0 }..].iter().any(|cell| cell.is_nan()) {
                continue;
            }
            let (targets, rest) = cells[features..].split_at(self.roles.targets.len());
            let outside = self.outside_targets.as_mut().map(|file| file.row(number - 1)).transpose()?;
            if outside.flatten().is_some_and(|targets| targets.iter().any(|target| target.is_nan())) {
                self.gaps.add_one(width, "NaN or a marker");
                continue;
            }
            // A target file that is too short is reported at the end, with the number of rows.
            if let Some(targets) = outside.unwrap_or(Some(targets)) {
                self.responses.push(number, targets, rest)?;
            }
            self.levels.iter_mut().for_each(|(&index, levels)| levels.counts[cells[index] as usize] += 1);
            if self.roles.has_entries {
                self.entries.push(&batch.entries, row)?;
            } else {
                self.cells.push(&cells[..features], self.options)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, file: &str, notices: &mut Vec<String>) -> Result<Collected> {
        self.check_rows(file)?;
        let (rows, features, fills) = (self.responses.rows(), self.roles.features.len(), self.fills());
        let rows_dropped = self.rows_read - rows;
        if let Some(gaps) = self.gaps.describe(&self.names, |want| !fills || want >= features) {
            notices.push(format!("left out {rows_dropped} of {} rows for missing values: {gaps}", self.rows_read));
        }
        if let Some(gaps) = self.gaps.describe(&self.names, |want| fills && want < features) {
            notices.push(format!("filled missing values: {gaps}"));
            self.fill_with_means()?;
        }

        let (mut columns, mut one_hot) = (Vec::new(), Vec::new());
        for (index, want) in self.roles.features.iter().enumerate() {
            let (encoding, features) = match self.levels.get(&index) {
                Some(levels) => {
                    levels.encode(self.roles.baselines[index].as_deref(), self.selection.all_levels, notices)?
                }
                None if want.kind == Kind::Date => (Encoding::Date, Vec::new()),
                None if want.kind == Kind::Time => (Encoding::Time, Vec::new()),
                None => (Encoding::Number, Vec::new()),
            };
            let unit = match encoding {
                Encoding::Date => Some("dates, read as days since 1970-01-01"),
                Encoding::Time => Some("times of day, read as fractions of a day"),
                _ => None,
            };
            notices.extend(unit.map(|unit| format!("column {:?} holds {unit}", self.names[index])));
            columns.push(Column { name: self.names[index].clone(), encoding });
            one_hot.push(features);
        }
        let target_levels = self.levels.remove(&features);
        let classes = target_levels
            .map_or(Ok(Vec::new()), |levels| levels.into_classes(&mut self.responses.targets[0], notices))?;
        if let Some(Column { name, .. }) = columns.iter().find(|column| column.width() == 0) {
            let problem = format!("column {name:?} has no level but its baseline");
            return Err(Error::input(problem, format!("pass --ignore {name}")));
        }
        let features;
        if self.roles.has_entries {
            (features, columns[0].encoding) = self.entries.finish_numbered()?;
        } else {
            features = match self.cells {
                FeatureCells::Narrow(cells) => cells.finish(columns.len())?,
                FeatureCells::Wide(cells) => expand(cells, &columns, &one_hot, self.options)?,
            };
        }
        Ok(Collected { features, columns, responses: self.responses, classes, rows_dropped })
    }

    fn check_rows(&self, file: &str) -> Result<()> {
        if self.rows_read == 0 {
            return Err(Error::input(
                format!("{file} has no rows of data"),
                "give a table with a row for each example",
            ));
        }
        let all_rows = self.rows_read + self.total_rows;
        self.outside_targets.iter().try_for_each(|targets| targets.check_length(file, all_rows))?;
        let is_too_many = |lost: usize| 4 * lost > self.rows_read;
        let lost = self.rows_read - self.responses.rows();
        if lost < self.rows_read && (self.selection.missing.is_some() || !is_too_many(lost)) {
            return Ok(());
        }
        let features = self.roles.features.len();
        let is_costly = |want: usize| !self.fills() || want >= features;
        let worst = self.gaps.by_column(&self.names).filter(|gaps| is_costly(gaps.0)).max_by_key(|gaps| gaps.1);
        let (gaps, flags) = match worst {
            Some((want, count, gaps)) if is_too_many(count) && want < features => {
                (gaps, format!("--ignore {}, --missing fill or --missing drop", self.names[want]))
            }
            Some((_, count, gaps)) if is_too_many(count) => (gaps, "--missing drop".into()),
            _ => (
                self.gaps.describe(&self.names, is_costly).unwrap_or_default(),
                "--missing fill or --missing drop".into(),
            ),
        };
        Err(Error::input(
            format!("{file}: missing values would cost {lost} of its {} rows: {gaps}", self.rows_read),
            format!("pass {flags}; if that text is a real value, list the true markers in --missing-values"),
        ))
    }

    fn fill_with_means(&mut self) -> Result<()> {
        let features = self.roles.features.len();
        let cells = self.cells.widen(self.options)?;
        let (sums, totals) = column_sums(cells, features, self.responses.weights.as_ref())?;
        if let Some(name) = totals.iter().position(|&total| total == 0.0).map(|j| &self.names[j]) {
            return Err(Error::input(format!("column {name:?} has no values"), format!("pass --ignore {name}")));
        }
        cells.update(features, |cells| {
            let gaps = cells.iter_mut().zip((0..features).cycle()).filter(|(cell, _)| cell.is_nan());
            gaps.for_each(|(cell, j)| *cell = sums[j] / totals[j]);
        })
    }
}

/// For each of `width` columns, the weighted sum of its values, and the weight of the rows that have one.
fn column_sums(cells: &Store<f64>, width: usize, weights: Option<&Store<f64>>) -> Result<(Vec<f64>, Vec<f64>)> {
    let (mut sums, mut totals) = (vec![0.0; width], vec![0.0; width]);
    for rows in cells.blocks(width, width) {
        let weights = weights.map(|weights| weights.read(rows.clone(), 1)).transpose()?;
        for (row, cells) in cells.read(rows, width)?.chunks(width).enumerate() {
            let weight = weights.as_ref().map_or(1.0, |weights| weights[row]);
            for (j, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.is_nan()) {
                (sums[j], totals[j]) = (sums[j] + weight * cell, totals[j] + weight);
            }
        }
    }
    Ok((sums, totals))
}
