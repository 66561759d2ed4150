//! The rules of table layout: the delimiter, the title and the header.
//!
//! They are settled on the start of the file. Later rows that break them are errors, never guesses.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use super::cells::Cells;
use super::numbers::Numbers;
use super::records::{SPACES, each_record, first_record_length, trimmed};
use crate::data::Schema;
use crate::io::names::{folded, tidy};
use crate::io::source::Reading;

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

    pub fn cell(&self, column: usize) -> &[u8] {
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

/// The body of the table, which the rows at the top are held against.
struct Body<'a> {
    rows: Vec<&'a Row>,
    /// The usual number of fields, and how many of them are ever used, and filled.
    fields: usize,
    used: usize,
    filled: usize,
    /// The columns that mostly hold numbers.
    numeric: Vec<usize>,
    /// Whether the first cells could be R's row names.
    has_row_names: bool,
    cells: &'a Cells,
    expected: &'a HashSet<String>,
}

impl<'a> Body<'a> {
    fn new(all: &'a [Row], cells: &'a Cells, expected: &'a HashSet<String>) -> Self {
        let (fields, _) = usual_width(all);
        let rows: Vec<&Row> = all[all.len() / 2..].iter().filter(|row| row.cells.len() == fields).collect();
        let used = rows.iter().map(|row| row.used()).max().unwrap_or(fields);
        let filled = rows.iter().map(|row| row.filled()).max().unwrap_or(fields);
        let votes = |j: usize| {
            rows.iter()
                .take(20)
                .map(move |row| i32::from(cells.is_number(row.cell(j))) - i32::from(cells.is_word(row.cell(j))))
        };
        let numeric = (0..used).filter(|&j| votes(j).sum::<i32>() > 0).collect();
        // Row names are distinct and never fractions; and R seldom writes them this way with commas.
        let labels: HashSet<&[u8]> = all.iter().map(|row| row.cell(0)).filter(|cell| !cell.contains(&b'.')).collect();
        let has_row_names = used > 2 && labels.len() + 1 >= all.len() && (cells.delimiter != b',' || all.len() > 5);
        Self { rows, fields, used, filled, numeric, has_row_names, cells, expected }
    }

    fn has_words_over_numbers(&self, row: &Row) -> bool {
        self.numeric.iter().any(|&j| self.cells.is_word(row.cell(j)))
    }

    fn names_something(&self, row: &Row) -> bool {
        row.cells.iter().any(|cell| is_expected(cell, self.expected))
    }

    /// R leaves the name of its row names out altogether.
    fn is_short_header(&self, row: &Row) -> bool {
        self.has_row_names
            && row.cells.len() + 1 == self.used
            && row.filled() + 1 == self.used
            && self.names_something(row)
    }

    /// pandas numbers columns that have no names. `0,1` is as likely to be data, unless all below are floats.
    fn numbers_the_columns(&self, row: &Row) -> bool {
        let labels = row.cells.strip_prefix(&[vec![]]).unwrap_or(&row.cells);
        let floats_follow = || self.rows.iter().flat_map(|row| &row.cells).all(|cell| cell.contains(&b'.'));
        labels.iter().enumerate().all(|(j, cell)| *cell == j.to_string().as_bytes())
            && (row.cells.len() > 2 || row.cells.len() == 2 && floats_follow())
    }

    fn is_title(&self, row: &Row) -> bool {
        let fits = row.used() <= self.fields && row.cells.len() >= self.used;
        let is_sparse = 2 * row.filled() <= self.filled && self.cells.is_word(row.cell(0));
        let has_number = self.numeric.iter().any(|&j| self.cells.is_number(row.cell(j)));
        let recurs = self.rows.iter().any(|other| other.cell(0) == row.cell(0));
        let is_data = !self.has_words_over_numbers(row) && (has_number || recurs);
        !(self.is_short_header(row) || fits && (is_data || !is_sparse))
    }

    /// Which of `rows` starts the table.
    fn first_row(&self, rows: &[Row], may_have_header: bool) -> Option<usize> {
        let first = rows.iter().position(|row| !self.is_title(row))?;
        if !may_have_header || self.names_something(&rows[first]) {
            return Some(first);
        }
        // A title as wide as the table is told from the header by the names that the job needs.
        let is_header =
            |row: &Row| self.names_something(row) && self.has_words_over_numbers(row) && !self.is_title(row);
        let later = rows[first..].iter().take(20).position(is_header).map(|offset| first + offset);
        // Failing that, a row with those names is the header all the same, and the others are at fault.
        let misfit = rows[..first].iter().rposition(|row| row.filled() > 1 && self.names_something(row));
        later.or(misfit).or(Some(first))
    }

    fn is_header(&self, row: &Row) -> bool {
        let all_text = self.numeric.is_empty() && !self.expected.contains("c1");
        self.names_something(row) || self.has_words_over_numbers(row) || self.numbers_the_columns(row) || all_text
    }

    /// The names in `header`, and whether the first column is an index.
    fn names(&self, header: &Row, was_declared: bool) -> (Vec<String>, bool) {
        let unnamed = self.is_short_header(header).then(String::new);
        let width = header.used().max(self.used.min(header.cells.len()));
        let mut names: Vec<String> =
            unnamed.into_iter().chain(header.cells[..width].iter().map(|cell| name(cell))).collect();
        let has_index = names.len() > 1 && matches!(names[0].as_str(), "" | "Unnamed: 0");
        let wants_positions = self.expected.iter().any(|name| Schema::is_default_name(name));
        let by_position = was_declared && wants_positions && self.numbers_the_columns(header);
        for (j, name) in names.iter_mut().enumerate() {
            match j.checked_sub(usize::from(has_index)) {
                None if name.is_empty() => *name = "(index)".into(),
                Some(position) if by_position || name.is_empty() => *name = Schema::default_name(position),
                _ => {}
            }
        }
        (names, has_index)
    }
}

impl Layout {
    /// The layout of a file that starts with the whole records in `text`, unless it has no rows.
    pub fn new(text: &[u8], reading: &Reading<'_>) -> Option<Self> {
        let (options, expected) = (reading.options, reading.expected.iter().map(|name| folded(name)).collect());
        let delimiter = options.delimiter.unwrap_or_else(|| delimiter(text, &expected));
        let mut rows = rows(text, delimiter, 10_000);
        // With spaces between fields, the `#` before NumPy's header is a field of its own.
        let (fields, _) = usual_width(&rows);
        let is_marked = |row: &&mut Row| delimiter == SPACES && row.cells.len() == fields + 1 && row.cell(0) == b"#";
        rows.iter_mut().take(50).filter(is_marked).for_each(|row| drop(row.cells.remove(0)));

        let below_the_first =
            rows.iter().skip(usize::from(rows.len() > 1)).flat_map(|row| row.cells.iter().map(Vec::as_slice));
        let found = || Numbers::of_file(below_the_first, delimiter, reading.conventions.decimal_comma);
        let cells = Cells::new(delimiter, options.decimal.map_or_else(found, Numbers::new), reading.conventions);

        let body = Body::new(&rows, &cells, &expected);
        let first =
            if options.skip_lines.is_some() { 0 } else { body.first_row(&rows, options.header != Some(false))? };
        let top = rows.get(first)?;
        let has_header = options.header.unwrap_or_else(|| body.is_header(top));
        let (names, has_index_column) = match has_header {
            true => body.names(top, options.header.is_some()),
            false => ((0..body.used).map(Schema::default_name).collect(), false),
        };
        let table_start = top.offset;
        let data_start =
            table_start + if has_header { first_record_length(&text[table_start..], delimiter) } else { 0 };
        let sample = rows.split_off(first + usize::from(has_header));
        Some(Self { cells, names, has_header, has_index_column, table_start, data_start, sample })
    }
}
