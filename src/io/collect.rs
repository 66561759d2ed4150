//! Gathering batches into the matrix of a fit: gaps and levels.

use std::collections::BTreeMap;

use ndarray::Array2;

use super::features::{expand, of_entries, suits_sparse};
use super::levels::{Levels, MISSING};
use super::responses::Responses;
use super::roles::Roles;
use super::table::{Batch, Kind};
use super::target_file::{check_length, outside_row};
use super::{Missing, Selection};
use crate::data::{Column, Encoding, Entries, Matrix};
use crate::{Error, Result};

/// The gaps met while reading, by wanted column and marker.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<usize, BTreeMap<String, usize>>);

impl Gaps {
    pub fn add(&mut self, batch: &mut Batch) {
        for (want, marker, count) in batch.gaps.drain(..) {
            *self.0.entry(want).or_default().entry(marker).or_default() += count;
        }
    }

    /// For each wanted column with gaps: its index, their number, and such as `9 in "sex" (NA)`.
    pub fn by_column<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = (usize, usize, String)> + 'a {
        self.0.iter().map(|(&want, markers)| {
            let count = markers.values().sum();
            let markers: Vec<&str> =
                markers.keys().map(|marker| if marker.is_empty() { "empty" } else { marker }).collect();
            (want, count, format!("{count} in {:?} ({})", names[want], markers.join(", ")))
        })
    }

    /// The gaps of the wanted columns that `include` accepts, if there are any.
    pub fn describe(&self, names: &[String], include: impl Fn(usize) -> bool) -> Option<String> {
        let mut parts: Vec<String> = self.by_column(names).filter(|gaps| include(gaps.0)).map(|gaps| gaps.2).collect();
        if parts.len() > 8 {
            let more = format!("more in {} other columns", parts.len() - 7);
            parts.splice(7.., [more]);
        }
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

pub(super) struct Collector<'a> {
    roles: &'a Roles,
    selection: &'a Selection,
    /// The names of the wanted columns.
    names: Vec<String>,
    /// Targets that come from another file, with a row for each of this one's.
    outside_targets: Option<Array2<f64>>,
    levels: BTreeMap<usize, Levels>,
    gaps: Gaps,
    rows_read: usize,
    /// One cell for each feature column, row after row.
    cells: Vec<f64>,
    entries: Entries,
    responses: Responses,
}

/// The rows of a fit.
pub(super) struct Collected {
    pub features: Matrix<'static>,
    pub columns: Vec<Column>,
    pub responses: Responses,
    pub classes: Vec<String>,
    pub rows_dropped: usize,
}

impl<'a> Collector<'a> {
    pub fn new(
        roles: &'a Roles,
        selection: &'a Selection,
        names: Vec<String>,
        outside_targets: Option<Array2<f64>>,
    ) -> Self {
        let text = roles.wants().into_iter().enumerate().filter(|(_, want)| want.kind == Kind::Level);
        let levels = text.map(|(index, _)| (index, Levels::new(&names[index]))).collect();
        let responses = Responses::new(selection, outside_targets.as_ref().map_or(roles.targets.len(), Array2::ncols));
        Self {
            roles,
            selection,
            names,
            outside_targets,
            levels,
            gaps: Gaps::default(),
            rows_read: 0,
            cells: Vec::new(),
            entries: Entries::default(),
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
        self.check_size(self.responses.rows() + batch.cells.len() / width, features)?;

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
                self.outside_targets.as_ref().map_or(Some(targets), |all| outside_row(all, self.rows_read - 1));
            // A target file that is too short is reported at the end, with the number of rows.
            targets.into_iter().try_for_each(|targets| self.responses.push(self.rows_read, targets, rest))?;
            self.cells.extend_from_slice(&cells[..features]);
            if self.roles.has_entries {
                batch.entries.row(row).for_each(|(index, value)| self.entries.push(index, value));
                self.entries.end_row();
            }
        }
        Ok(())
    }

    fn check_size(&self, rows: usize, features: usize) -> Result<()> {
        match self.selection.max_bytes {
            Some(limit) if rows.saturating_mul(8 * features) + 12 * self.entries.values.len() > limit => {
                Err(Error::input(
                    format!(
                        "{rows} rows of {features} features take more than the {} MiB of memory allowed",
                        limit >> 20
                    ),
                    "use fewer rows, or --ignore columns, above all those with many levels",
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn finish(mut self, file: &str, notices: &mut Vec<String>) -> Result<Collected> {
        self.check_rows(file)?;
        if self.ends_in_totals() {
            self.cells.truncate(self.cells.len() - self.roles.features.len());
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
                    let cells = self.cells[index..].iter().copied().step_by(features);
                    levels.encode(cells, self.roles.baselines[index].as_deref(), self.selection.all_levels, notices)?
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
        let classes =
            target_levels.map_or(Vec::new(), |levels| levels.into_classes(&mut self.responses.targets[0], notices));
        if let Some(Column { name, .. }) = columns.iter().find(|column| column.width() == 0) {
            let problem = format!("column {name:?} has no level but its baseline");
            return Err(Error::input(problem, format!("pass --ignore {name}")));
        }
        let width = if suits_sparse(rows, &columns) { 2 * features } else { columns.iter().map(Column::width).sum() };
        self.check_size(rows, width)?;
        let features;
        if self.roles.has_entries {
            (features, columns[0].encoding) = of_entries(self.entries)?;
        } else {
            features = expand(self.cells, &columns, &one_hot)?;
        }
        Ok(Collected { features, columns, responses: self.responses, classes, rows_dropped })
    }

    /// Whether the last row is the sum of the others, in the target and in every feature that is a number.
    fn ends_in_totals(&self) -> bool {
        let is_total = |values: &[f64], step: usize| {
            let mut column = values.iter().step_by(step).rev();
            let (last, sum) =
                (column.next().copied().unwrap_or(0.0), column.filter(|value| !value.is_nan()).sum::<f64>());
            (last - sum).abs() < 1e-9 * last.abs()
        };
        let (features, targets) = (&self.roles.features, &self.responses.targets[0]);
        let (last, others) = targets.split_last().unwrap_or((&0.0, &[]));
        // Small whole numbers add up by chance, but then the last does not stand out.
        let stands_out = others.len() > 3 && others.iter().all(|other| 2.0 * other.abs() < last.abs());
        let mut numbers = (0..features.len()).filter(|&j| features[j].kind == Kind::Number);
        stands_out
            && !self.roles.has_entries
            && !self.levels.contains_key(&features.len())
            && is_total(targets, 1)
            && numbers.all(|j| is_total(&self.cells[j..], features.len()))
    }

    fn check_rows(&self, file: &str) -> Result<()> {
        if self.rows_read == 0 {
            return Err(Error::input(
                format!("{file} has no rows of data"),
                "give a table with a row for each example",
            ));
        }
        self.outside_targets.iter().try_for_each(|targets| check_length(targets, file, self.rows_read))?;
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
        let (mut sums, mut totals) = (vec![0.0; features], vec![0.0; features]);
        for (row, cells) in self.cells.chunks(features).enumerate() {
            let weight = self.responses.weights.as_ref().map_or(1.0, |weights| weights[row]);
            for (j, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.is_nan()) {
                sums[j] += weight * cell;
                totals[j] += weight;
            }
        }
        if let Some(name) = totals.iter().position(|&total| total == 0.0).map(|j| &self.names[j]) {
            return Err(Error::input(format!("column {name:?} has no values"), format!("pass --ignore {name}")));
        }
        for cells in self.cells.chunks_mut(features) {
            cells
                .iter_mut()
                .enumerate()
                .filter(|(_, cell)| cell.is_nan())
                .for_each(|(j, cell)| *cell = sums[j] / totals[j]);
        }
        Ok(())
    }
}
