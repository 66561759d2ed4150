//! The first rows of a file, on which its dialect, layout and column types are settled.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use super::records::{Dialect, trimmed};
use crate::io::names::{folded, tidy};

/// A record of the sample.
pub(super) struct Row {
    pub offset: usize,
    pub cells: Vec<Vec<u8>>,
}

impl Row {
    /// The cells up to the last that is not empty.
    pub fn used(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    pub fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).map_or(&[], Vec::as_slice)
    }
}

/// The rows of `text` that are not blank, up to `limit`.
pub(super) fn rows(text: &[u8], dialect: Dialect, limit: usize) -> Vec<Row> {
    let mut rows = Vec::new();
    let _ = dialect.each_record(text, |record| {
        let cells = record.fields.iter().map(|field| trimmed(field).to_vec()).collect();
        let row = Row { offset: record.offset, cells };
        rows.extend((row.used() > 0).then_some(row));
        if rows.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    rows
}

/// The commonest number of fields, and how many rows have it. A tie goes to the later rows.
pub(super) fn usual_width(rows: &[Row]) -> (usize, usize) {
    let mut counts: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
    for (position, row) in rows.iter().enumerate() {
        let count = counts.entry(row.cells.len()).or_default();
        *count = (count.0 + 1, position);
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map_or((0, 0), |(width, count)| (width, count.0))
}

/// The names of the columns that a job needs. A row that holds one is the header.
pub(super) struct Expected {
    /// In their folded form.
    pub names: HashSet<String>,
    /// Whether single quotes are part of some name, and so of everything in the file.
    pub keeps_single_quotes: bool,
}

impl Expected {
    pub fn new(names: &[String]) -> Self {
        let keeps_single_quotes = names.iter().any(|name| unquoted(name).is_some());
        Self { names: names.iter().map(|name| folded(name)).collect(), keeps_single_quotes }
    }

    /// Whether `cell` is one of them, and not just a number.
    pub fn matches(&self, cell: &[u8]) -> bool {
        cell.iter().any(|byte| !byte.is_ascii_digit() && !b".,-".contains(byte))
            && self.names.contains(&folded(&self.name_in(cell)))
    }

    /// A header cell as a name: without the `# ` that NumPy starts with, or single quotes around it.
    pub fn name_in(&self, cell: &[u8]) -> String {
        let name = tidy(&String::from_utf8_lossy(cell.strip_prefix(b"# ").unwrap_or(cell)));
        unquoted(&name).filter(|_| !self.keeps_single_quotes).map(tidy).unwrap_or(name)
    }
}

fn unquoted(text: &str) -> Option<&str> {
    text.strip_prefix('\'')?.strip_suffix('\'')
}
