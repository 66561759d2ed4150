//! Gathering batches into the matrix of a fit: gaps and levels.

use std::collections::BTreeMap;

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
    /// The names of the wanted columns.
    names: Vec<String>,
    /// Targets that come from another file, with a row for each of this one's.
    outside_targets: Option<TargetFile>,
    levels: BTreeMap<usize, Levels>,
    gaps: Gaps,
    rows_read: usize,
    /// One cell for each feature column, row after row.
    cells: Store<f64>,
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
            names,
            outside_targets,
            levels,
            gaps: Gaps::default(),
            rows_read: 0,
            options,
            cells: Store::new(options.room_for_features(), options),
            entries: SparseStore::new(options.room_for_features(), options),
            responses,
        }
    }

    fn fills(&self) -> bool {
        self.selection.missing == Some(Missing::Fill)
    }

    pub fn add(&mut self, mut batch: Batch) -> Result<()> {
        let (features, width, fills) = (self.roles.features.len(), self.names.len(), self.fills());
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
        for (row, cells) in batch.cells.chunks(width).enumerate() {
            if blank.next_if_eq(&&row).is_some() {
                continue;
            }
            self.rows_read += 1;
            if has_gaps && cells[if fills { features } else { 0 }..].iter().any(|cell| cell.is_nan()) {
                continue;
            }
            let (targets, rest) = cells[features..].split_at(self.roles.targets.len());
            let targets =
                self.outside_targets.as_mut().map_or(Ok(Some(targets)), |file| file.row(self.rows_read - 1))?;
            // A target file that is too short is reported at the end, with the number of rows.
            targets.into_iter().try_for_each(|targets| self.responses.push(self.rows_read, targets, rest))?;
            self.levels.iter_mut().for_each(|(&index, levels)| levels.counts[cells[index] as usize] += 1);
            if self.roles.has_entries {
                self.entries.push(&batch.entries, row)?;
            } else {
                self.cells.extend(cells[..features].iter().copied())?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, file: &str, notices: &mut Vec<String>) -> Result<Collected> {
        self.check_rows(file)?;
        if let Some(totals) = self.row_of_totals()? {
            self.levels.iter_mut().for_each(|(&index, levels)| levels.counts[totals[index] as usize] -= 1);
            self.cells.remove_last(totals.len());
            self.responses.pop();
            self.rows_read -= 1;
            notices.push("left out the last row, which holds the totals of the others".into());
        }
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
                None => (if want.kind == Kind::Date { Encoding::Date } else { Encoding::Number }, Vec::new()),
            };
            if encoding == Encoding::Date {
                notices.push(format!("column {:?} holds dates, read as days since 1970-01-01", self.names[index]));
            }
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
            features = expand(self.cells, &columns, &one_hot, self.options)?;
        }
        Ok(Collected { features, columns, responses: self.responses, classes, rows_dropped })
    }

    /// The last row's cells, if it is the sum of the others in the target and in every feature that is a number.
    fn row_of_totals(&self) -> Result<Option<Vec<f64>>> {
        let (features, targets, rows) = (&self.roles.features, &self.responses.targets[0], self.responses.rows());
        if rows < 5 || self.roles.has_entries || self.levels.contains_key(&features.len()) {
            return Ok(None);
        }
        // Small whole numbers add up by chance, but then the last does not stand out.
        let (last, mut rivals) = (targets.read(rows - 1..rows, 1)?[0].abs(), 0);
        for block in targets.blocks(1, 1) {
            rivals += targets.read(block, 1)?.iter().filter(|other| 2.0 * other.abs() >= last).count();
            if rivals > 1 {
                return Ok(None);
            }
        }
        for (store, kinds) in
            [(targets, vec![Kind::Number]), (&self.cells, features.iter().map(|want| want.kind).collect())]
        {
            let (sums, last) = (column_sums(store, kinds.len(), None)?.0, store.read(rows - 1..rows, kinds.len())?);
            let is_total = |j: usize| (2.0 * last[j] - sums[j]).abs() < 1e-9 * last[j].abs();
            if !(0..kinds.len()).all(|j| kinds[j] != Kind::Number || is_total(j)) {
                return Ok(None);
            }
        }
        Ok(Some(self.cells.read(rows - 1..rows, features.len())?.into_owned()))
    }

    fn check_rows(&self, file: &str) -> Result<()> {
        if self.rows_read == 0 {
            return Err(Error::input(
                format!("{file} has no rows of data"),
                "give a table with a row for each example",
            ));
        }
        self.outside_targets.iter().try_for_each(|targets| targets.check_length(file, self.rows_read))?;
        let Some((want, count, gaps)) = self.gaps.by_column(&self.names).max_by_key(|gaps| gaps.1) else {
            return Ok(());
        };
        if self.responses.rows() == 0 || self.selection.missing.is_none() && 4 * count > self.rows_read {
            let problem = format!("{file}: missing values would cost too many of its {} rows: {gaps}", self.rows_read);
            let others = match want < self.roles.features.len() {
                true => format!("--ignore {}, --missing fill or --missing drop", self.names[want]),
                false => "--missing drop".into(),
            };
            return Err(Error::input(
                problem,
                format!("pass {others}; if that text is a real value, list the true markers in --missing-values"),
            ));
        }
        Ok(())
    }

    fn fill_with_means(&mut self) -> Result<()> {
        let features = self.roles.features.len();
        let (sums, totals) = column_sums(&self.cells, features, self.responses.weights.as_ref())?;
        if let Some(name) = totals.iter().position(|&total| total == 0.0).map(|j| &self.names[j]) {
            return Err(Error::input(format!("column {name:?} has no values"), format!("pass --ignore {name}")));
        }
        self.cells.update(features, |cells| {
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
