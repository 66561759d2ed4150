//! Turning a block of records into a batch of cells.

use std::ops::ControlFlow;

use super::records::{Dialect, Record, trimmed};
use super::values::{Notation, Problem};
use crate::io::table::{Batch, Dictionary, GapCounts, Kind, Want};
use crate::io::totals::is_total_label;

/// Reads the wanted columns of one file.
pub(super) struct CellReader<'a> {
    pub dialect: Dialect,
    pub notation: &'a Notation,
    /// The number of fields in a record.
    pub width: usize,
    pub wants: &'a [Want],
    /// Whether the user named the quote, so that what it encloses is one field whatever it looks like.
    pub trusts_quotes: bool,
    /// Whether a word such as `Total` in place of a number or a date is an error like any other.
    pub keeps_totals: bool,
}

/// A record that cannot be read.
pub(super) struct Fault {
    pub offset: usize,
    pub cause: Cause,
}

pub(super) enum Cause {
    Fields(usize),
    /// A quoted field holds this many lines, and each of them is a row of the table.
    QuotedRows(usize),
    /// A quote in this column seems to be escaped by a backslash.
    Backslash(usize),
    Cell {
        column: usize,
        text: Vec<u8>,
        problem: Problem,
    },
}

fn is_blank(fields: &[&[u8]]) -> bool {
    fields.iter().all(|field| trimmed(field).is_empty())
}

impl CellReader<'_> {
    pub fn read(&self, text: &[u8]) -> Result<Batch, Fault> {
        let Self { notation, width, wants, .. } = *self;
        let mut batch = Batch { cells: Vec::with_capacity(text.len() / 6), ..Batch::default() };
        let mut dictionaries: Vec<Dictionary> = wants.iter().map(|_| Dictionary::default()).collect();
        let mut gaps = GapCounts::default();

        let outcome = self.dialect.each_record(text, |record| {
            let Record { offset, fields, .. } = record;
            if is_blank(fields) {
                // Separators with nothing between them are a row; a line of spaces is none.
                if fields.len() >= width {
                    batch.blank_rows.push(batch.cells.len() / wants.len());
                    batch.cells.extend(wants.iter().map(|_| f64::NAN));
                }
                return ControlFlow::Continue(());
            }
            if let Some(cause) = self.check_shape(&record) {
                return ControlFlow::Break(Fault { offset, cause });
            }
            for (index, &Want { column, kind }) in wants.iter().enumerate() {
                let field = fields[column];
                let cell = match (kind == Kind::Number).then(|| notation.plain_number(field)).flatten() {
                    Some(value) => Ok(value),
                    None => notation.cell(field, kind, &mut dictionaries[index], |marker| gaps.add(index, marker)),
                };
                match cell {
                    Ok(cell) => batch.cells.push(cell),
                    Err(_) if !self.keeps_totals && is_total_label(trimmed(field)) => {
                        let row = batch.cells.len() / wants.len();
                        if batch.total_rows.last() != Some(&row) {
                            batch.total_rows.push(row);
                        }
                        batch.cells.push(gaps.add(index, trimmed(field)));
                    }
                    Err(problem) => {
                        let text = trimmed(field).to_vec();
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

    #[inline]
    fn has_width(&self, fields: &[&[u8]]) -> bool {
        fields.len() >= self.width && is_blank(&fields[self.width..])
    }

    /// What is wrong with the way `record` was split, if anything is.
    #[inline]
    fn check_shape(&self, record: &Record<'_>) -> Option<Cause> {
        let suspect = record.multiline_field.filter(|_| !self.trusts_quotes);
        if let Some(lines) = suspect.and_then(|column| self.rows_in_field(record.fields, column)) {
            return Some(Cause::QuotedRows(lines));
        }
        if !self.has_width(record.fields) {
            return Some(Cause::Fields(record.fields.len()));
        }
        let is_wanted = |column: &usize| self.wants.iter().any(|want| want.column == *column);
        record.backslashed_field.filter(is_wanted).map(Cause::Backslash)
    }

    /// The number of lines in `fields[column]`, if each would be a sound row were its two quotes ordinary characters.
    fn rows_in_field(&self, fields: &[&[u8]], column: usize) -> Option<usize> {
        let mut lines = fields[column].split(|byte| matches!(byte, b'\n' | b'\r')).peekable();
        let mut row = fields[..column].to_vec();
        let mut count = 0;
        while let Some(line) = lines.next() {
            self.dialect.split(line, &mut row);
            if lines.peek().is_none() {
                row.extend(&fields[column + 1..]);
            }
            if !is_blank(&row) {
                let is_sound =
                    |want: &Want| want.kind != Kind::Number || !self.notation.is_word(trimmed(row[want.column]));
                if !self.has_width(&row) || !self.wants.iter().all(is_sound) {
                    return None;
                }
                count += 1;
            }
            row.clear();
        }
        (count > 1).then_some(count)
    }
}
