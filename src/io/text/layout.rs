//! The rules of table layout: the delimiter, the title, the header, and what each column holds.
//!
//! They are settled on the start of the file. Later rows that break them are errors, never guesses.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use super::cells::Cells;
use super::dates;
use super::numbers::{NotANumber, Numbers};
use super::records::{SPACES, each_record, trimmed};
use crate::data::Schema;
use crate::io::names::{folded, tidy};
use crate::io::source::Reading;
use crate::io::table::Kind;

/// A record of the sample.
pub(super) struct Row {
    pub offset: usize,
    pub cells: Vec<Vec<u8>>,
}

impl Row {
    /// The cells up to the last that is not empty.
    fn used(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).map_or(&[], Vec::as_slice)
    }
}

pub(super) struct Layout {
    pub cells: Cells,
    pub names: Vec<String>,
    pub has_header: bool,
    pub has_index_column: bool,
    /// Where the header, or else the first row, starts.
    pub table_start: usize,
    /// Where the rows of data start.
    pub data_start: usize,
    pub sample: Vec<Row>,
}

/// Why a column cannot be a feature as it is written.
pub(super) enum Unusable {
    Date,
    Decorated,
}

/// The rows of `text` that are not blank, up to `limit`.
fn rows(text: &[u8], delimiter: u8, limit: usize) -> Vec<Row> {
    let mut rows = Vec::new();
    let _ = each_record(text, delimiter, |offset, fields| {
        let row = Row { offset, cells: fields.iter().map(|field| trimmed(field).to_vec()).collect() };
        rows.extend((row.used() > 0).then_some(row));
        if rows.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    rows
}

/// The commonest number of fields, and how many rows have it. A tie goes to the later rows.
fn usual_width(rows: &[Row]) -> (usize, usize) {
    let mut counts: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
    for (position, row) in rows.iter().enumerate() {
        let count = counts.entry(row.cells.len()).or_default();
        *count = (count.0 + 1, position);
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map_or((0, 0), |(width, count)| (width, count.0))
}

/// The delimiter that gives the most rows the same number of fields, the rarer character winning a
/// near tie: in `1,5;2,5` it is the semicolon. A file of one column gets a comma.
fn delimiter(text: &[u8], expected: &HashSet<String>) -> u8 {
    let score = |delimiter: u8| {
        let rows = rows(text, delimiter, 200);
        let (width, count) = usual_width(&rows);
        let names = rows.iter().take(50).flat_map(|row| &row.cells).filter(|cell| is_expected(cell, expected)).count();
        // A lone name above rows that split is the header of one column, such as of decimal commas.
        let lone_name = rows.first().is_some_and(|row| row.cells.len() == 1)
            && names == 1
            && is_expected(rows[0].cell(0), expected);
        (delimiter, width, names > 0 && !(lone_name && width > 1), count as f64 / rows.len().max(1) as f64)
    };
    let mut scores = [b'\t', b';', b'|', b',', SPACES].map(score).to_vec();
    if scores.iter().any(|score| score.2) {
        scores.retain(|score| score.2);
    }
    let best = scores.iter().filter(|score| score.1 > 1).map(|score| score.3).fold(0.0, f64::max);
    let splitting = scores.iter().find(|score| score.1 > 1 && score.3 >= 0.9 * best);
    splitting.or(scores.iter().find(|score| score.0 == b',')).unwrap_or(&scores[0]).0
}

fn is_expected(cell: &[u8], expected: &HashSet<String>) -> bool {
    cell.iter().any(|byte| !byte.is_ascii_digit() && !b".,-".contains(byte)) && expected.contains(&folded(&name(cell)))
}

/// A header cell as a name. NumPy starts its header with `# `.
fn name(cell: &[u8]) -> String {
    tidy(&String::from_utf8_lossy(cell.strip_prefix(b"# ").unwrap_or(cell)))
}

impl Layout {
    /// The layout of a file that starts with the whole records in `text`, unless it has no rows.
    pub fn new(text: &[u8], reading: &Reading<'_>) -> Option<Self> {
        let (options, expected) = (reading.options, reading.expected.iter().map(|name| folded(name)).collect());
        let delimiter = options.delimiter.unwrap_or_else(|| delimiter(text, &expected));
        let mut rows = rows(text, delimiter, 10_000);
        let later = rows.iter().skip(rows.len().min(2) / 2).flat_map(|row| row.cells.iter().map(Vec::as_slice));
        let numbers = options.decimal.map_or_else(|| Numbers::of_file(later, delimiter), Numbers::new);
        let cells = Cells::new(delimiter, numbers, reading.conventions);

        let (fields, _) = usual_width(&rows);
        let body: Vec<&Row> = rows[rows.len() / 2..].iter().filter(|row| row.cells.len() == fields).collect();
        let used = body.iter().map(|row| row.used()).max().unwrap_or(fields);
        let filled = body.iter().map(|row| row.filled()).max().unwrap_or(fields);
        let is_number = |cell: &[u8]| !matches!(cells.numbers.parse(cell), Err(NotANumber::Text));
        let is_word = |cell: &[u8]| !is_number(cell) && !cells.is_missing(cell);
        let numeric: Vec<usize> = (0..used)
            .filter(|&j| {
                body.iter()
                    .take(20)
                    .map(|row| i32::from(is_number(row.cell(j))) - i32::from(is_word(row.cell(j))))
                    .sum::<i32>()
                    > 0
            })
            .collect();
        let has_words_over_numbers = |row: &Row| numeric.iter().any(|&j| is_word(row.cell(j)));
        let names_something = |row: &Row| row.cells.iter().any(|cell| is_expected(cell, &expected));
        if delimiter == SPACES {
            let marked = rows.iter_mut().take(50).filter(|row| row.cells.len() == fields + 1 && row.cell(0) == b"#");
            marked.for_each(|row| drop(row.cells.remove(0)));
        }

        // R leaves the name of its row numbers out altogether.
        let is_short_header =
            |row: &Row| used > 2 && row.cells.len() + 1 == used && row.filled() + 1 == used && names_something(row);
        let fits = |row: &Row| row.used() <= fields && row.cells.len() >= used;
        let is_sparse = |row: &Row| 2 * row.filled() <= filled && row.cells.first().is_some_and(|cell| is_word(cell));
        let is_title = |row: &Row| {
            let holds_data = !has_words_over_numbers(row) && numeric.iter().any(|&j| is_number(row.cell(j)));
            !(is_short_header(row) || fits(row) && (holds_data || !is_sparse(row)))
        };
        let mut first = if options.skip_lines.is_some() { 0 } else { rows.iter().position(|row| !is_title(row))? };
        // A title as wide as the table is told from the header by the names that the job needs.
        if options.skip_lines.is_none() && options.header != Some(false) && !names_something(&rows[first]) {
            let header = |row: &Row| !is_title(row) && names_something(row) && has_words_over_numbers(row);
            first += rows[first..].iter().take(20).position(header).unwrap_or(0);
        }

        let top = rows.get(first)?;
        let labels = top.cells.strip_prefix(&[vec![]]).unwrap_or(&top.cells);
        let counts_from_zero =
            top.cells.len() > 2 && labels.iter().enumerate().all(|(j, cell)| *cell == j.to_string().as_bytes());
        let has_header = options.header.unwrap_or_else(|| {
            names_something(top)
                || has_words_over_numbers(top)
                || counts_from_zero
                || numeric.is_empty() && !expected.contains("c1")
        });
        let mut names = vec![String::new(); used];
        if has_header {
            let unnamed = is_short_header(top).then(String::new);
            names = unnamed.into_iter().chain(top.cells[..top.used()].iter().map(|cell| name(cell))).collect();
            names.resize(names.len().max(used), String::new());
        }
        let has_index_column = has_header && names.len() > 1 && matches!(names[0].as_str(), "" | "Unnamed: 0");
        for (j, name) in names.iter_mut().enumerate().filter(|(_, name)| name.is_empty()) {
            *name = Schema::default_name(j);
        }
        let table_start = top.offset;
        let sample = rows.split_off(first + usize::from(has_header));
        let data_start = sample.first().map_or(text.len(), |row| row.offset);
        Some(Self { cells, names, has_header, has_index_column, table_start, data_start, sample })
    }

    /// What most of a column's cells are. The others become errors when they are read, so that one
    /// slip never turns a column of numbers into levels.
    pub fn kind(&self, column: usize) -> Result<Kind, (Unusable, &Row)> {
        let present: Vec<&Row> = self.sample.iter().filter(|row| !self.cells.is_missing(row.cell(column))).collect();
        let format = self.cells.date_format.as_deref();
        let is_date = |row: &&Row| dates::parse(row.cell(column), format).is_some();
        if format.is_some()
            && !present.is_empty()
            && present.iter().all(|row| dates::parse(row.cell(column), None).is_none() && is_date(row))
        {
            return Ok(Kind::Date);
        }
        let is_number = |row: &&Row| !matches!(self.cells.numbers.parse(row.cell(column)), Err(NotANumber::Text));
        let (numbers, words): (Vec<&Row>, Vec<&Row>) = present.into_iter().partition(is_number);
        let distinct = |rows: &[&Row]| rows.iter().map(|row| row.cell(column)).collect::<HashSet<_>>().len();
        if words.len() <= numbers.len() {
            return Ok(Kind::Number);
        }
        let most = |test: &dyn Fn(&[u8]) -> bool| {
            let mut passing = words.iter().filter(|row| test(row.cell(column)));
            let first = *passing.next()?;
            (2 * (passing.count() + 1) > words.len()).then_some(first)
        };
        if most(&|cell| dates::parse(cell, format).is_some()).is_some() {
            Ok(Kind::Date)
        } else if let Some(row) = most(&dates::looks_like_one) {
            Err((Unusable::Date, row))
        } else if let Some(row) = most(&|cell| is_decorated_number(cell, false)) {
            Err((Unusable::Decorated, row))
        } else if let Some(row) =
            most(&|cell| is_decorated_number(cell, true)).filter(|_| distinct(&words) > 20.min(words.len() / 2))
        {
            Err((Unusable::Decorated, row))
        } else {
            Ok(if distinct(&numbers) > distinct(&words) { Kind::Number } else { Kind::Level })
        }
    }
}

/// Whether `cell` is a number with a currency, a percent sign, brackets or the wrong marks,
/// or, if `units`, with a word after it.
fn is_decorated_number(cell: &[u8], units: bool) -> bool {
    let text = String::from_utf8_lossy(cell);
    let text = if units { text.trim_end_matches(|c: char| c.is_alphabetic() || "°/²³".contains(c)) } else { &text };
    let core = text.trim_matches(|c: char| c.is_whitespace() || "$€£¥₹%()+-".contains(c));
    core.starts_with(|c: char| c.is_ascii_digit())
        && core.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,'".contains(c))
}
