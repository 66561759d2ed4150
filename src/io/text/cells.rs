//! Turning a block of records into a batch of cells.

use std::ops::ControlFlow;

use super::dates;
use super::numbers::{NotANumber, Numbers};
use super::records::{each_record, trimmed};
use crate::data::Conventions;
use crate::io::table::{Batch, Dictionary, GapCounts, Kind, Want};

/// How the cells of one file are written.
pub(super) struct Cells {
    pub delimiter: u8,
    pub numbers: Numbers,
    pub date_format: Option<String>,
    markers: Vec<String>,
    /// Whether a marker, such as -999, would pass for a number.
    numeric_markers: bool,
}

/// A record that cannot be read.
pub(super) struct Fault {
    pub offset: usize,
    pub cause: Cause,
}

pub(super) enum Cause {
    Fields(usize),
    Cell { column: usize, text: Vec<u8>, problem: Problem },
}

pub(super) enum Problem {
    Number(NotANumber),
    Date,
    Encoding,
}

impl Cells {
    pub fn new(delimiter: u8, numbers: Numbers, conventions: &Conventions) -> Self {
        let markers = conventions.missing_values.clone();
        let numeric_markers = markers.iter().any(|marker| numbers.parse_plain(marker.as_bytes()).is_some());
        Self { delimiter, numbers, date_format: conventions.date_format.clone(), markers, numeric_markers }
    }

    pub fn is_missing(&self, cell: &[u8]) -> bool {
        cell.is_empty() || self.markers.iter().any(|marker| marker.as_bytes() == cell)
    }

    /// Whether `cell` is meant as a number, even if it is infinite or ambiguous.
    pub fn is_number(&self, cell: &[u8]) -> bool {
        !matches!(self.numbers.parse(cell), Err(NotANumber::Text))
    }

    pub fn is_word(&self, cell: &[u8]) -> bool {
        !self.is_number(cell) && !self.is_missing(cell)
    }

    /// Reads the wanted columns of `text`, whose records have `width` fields.
    pub fn read(&self, text: &[u8], width: usize, wants: &[Want]) -> Result<Batch, Fault> {
        let mut batch = Batch { cells: Vec::with_capacity(text.len() / 6), ..Batch::default() };
        let mut dictionaries: Vec<Dictionary> = wants.iter().map(|_| Dictionary::default()).collect();
        let mut gaps = GapCounts::default();
        let is_blank = |fields: &[&[u8]]| fields.iter().all(|field| trimmed(field).is_empty());

        let outcome = each_record(text, self.delimiter, |offset, fields| {
            if is_blank(fields) {
                // Separators with nothing between them are a row; a line of spaces is none.
                if fields.len() >= width {
                    batch.blank_rows.push(batch.cells.len() / wants.len());
                    batch.cells.extend(wants.iter().map(|_| f64::NAN));
                }
                return ControlFlow::Continue(());
            }
            if fields.len() < width || !is_blank(&fields[width..]) {
                return ControlFlow::Break(Fault { offset, cause: Cause::Fields(fields.len()) });
            }
            for (index, &Want { column, kind }) in wants.iter().enumerate() {
                let plain =
                    (kind == Kind::Number && !self.numeric_markers).then(|| self.numbers.parse_plain(fields[column]));
                let cell = match plain.flatten() {
                    Some(value) => Ok(value),
                    None => self.cell(fields[column], kind, &mut dictionaries[index], |marker| gaps.add(index, marker)),
                };
                match cell {
                    Ok(cell) => batch.cells.push(cell),
                    Err(problem) => {
                        let text = trimmed(fields[column]).to_vec();
                        return ControlFlow::Break(Fault { offset, cause: Cause::Cell { column, text, problem } });
                    }
                }
            }
            ControlFlow::Continue(())
        });
        match outcome {
            ControlFlow::Break(fault) => Err(fault),
            ControlFlow::Continue(()) => {
                let texts = dictionaries.into_iter().map(|dictionary| dictionary.texts).collect();
                Ok(Batch { texts, gaps: gaps.into_list(), ..batch })
            }
        }
    }

    fn cell(
        &self,
        field: &[u8],
        kind: Kind,
        dictionary: &mut Dictionary,
        gap: impl FnOnce(&[u8]) -> f64,
    ) -> Result<f64, Problem> {
        let text = trimmed(field);
        match kind {
            Kind::Verbatim => dictionary.code(field).ok_or(Problem::Encoding),
            _ if self.is_missing(text) => Ok(gap(text)),
            Kind::Level => dictionary.code(text).ok_or(Problem::Encoding),
            Kind::Number => self.numbers.parse(text).map_err(Problem::Number),
            Kind::Date => dates::parse(text, self.date_format.as_deref()).ok_or(Problem::Date),
        }
    }
}
