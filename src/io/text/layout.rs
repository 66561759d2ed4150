//! The rules of table layout: the title, the header and the index.
//!
//! They are settled on the start of the file. Later rows that break them are errors, never guesses.

use std::collections::HashSet;

use super::records::{Dialect, SPACES};
use super::sample::{Expected, Row, rows, usual_width};
use super::values::Notation;
use crate::data::Schema;
use crate::io::source::Reading;
use crate::io::table::SAMPLE_ROWS;

pub(super) struct Layout {
    pub dialect: Dialect,
    pub notation: Notation,
    pub names: Vec<String>,
    pub has_header: bool,
    /// How many of the first columns are an index.
    pub index_columns: usize,
    /// Where the header, or else the first row, starts.
    pub table_start: usize,
    /// Where the rows of data start.
    pub data_start: usize,
    pub sample: Vec<Row>,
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
    notation: &'a Notation,
    expected: &'a Expected,
}

impl<'a> Body<'a> {
    fn new(all: &'a [Row], delimiter: u8, notation: &'a Notation, expected: &'a Expected) -> Self {
        let (fields, _) = usual_width(all);
        let rows: Vec<&Row> = all[all.len() / 2..].iter().filter(|row| row.cells.len() == fields).collect();
        let used = rows.iter().map(|row| row.used()).max().unwrap_or(fields);
        let filled = rows.iter().map(|row| row.filled()).max().unwrap_or(fields);
        let votes = |j: usize| {
            rows.iter()
                .take(20)
                .map(move |row| i32::from(notation.is_number(row.cell(j))) - i32::from(notation.is_word(row.cell(j))))
        };
        let numeric = (0..used).filter(|&j| votes(j).sum::<i32>() > 0).collect();
        // Row names are distinct and never fractions; and R seldom writes them this way with commas.
        let labels: HashSet<&[u8]> = all.iter().map(|row| row.cell(0)).filter(|cell| !cell.contains(&b'.')).collect();
        let has_row_names = used > 2 && labels.len() + 1 >= all.len() && (delimiter != b',' || all.len() > 5);
        Self { rows, fields, used, filled, numeric, has_row_names, notation, expected }
    }

    fn has_words_over_numbers(&self, row: &Row) -> bool {
        self.numeric.iter().any(|&j| self.notation.is_word(row.cell(j)))
    }

    fn names_something(&self, row: &Row) -> bool {
        row.cells.iter().any(|cell| self.expected.matches(cell))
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
        let is_sparse = 2 * row.filled() <= self.filled && self.notation.is_word(row.cell(0));
        let has_number = self.numeric.iter().any(|&j| self.notation.is_number(row.cell(j)));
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
        let all_text = self.numeric.is_empty() && !self.expected.names.contains("c1");
        self.names_something(row) || self.has_words_over_numbers(row) || self.numbers_the_columns(row) || all_text
    }

    /// The names in `header`, and how many of the first columns are an index.
    fn names(&self, header: &Row, was_declared: bool) -> (Vec<String>, usize) {
        let unnamed = self.is_short_header(header).then(String::new);
        let width = header.used().max(self.used.min(header.cells.len()));
        let mut names: Vec<String> =
            unnamed.into_iter().chain(header.cells[..width].iter().map(|cell| self.expected.name_in(cell))).collect();
        // pandas gives each level of an index an empty name, and calls it `Unnamed: 0` on reading that back.
        let is_index = |name: &&String| name.is_empty() || name.starts_with("Unnamed: ");
        let has_index = names.len() > 1 && (names[0].is_empty() || names[0].starts_with("Unnamed: 0"));
        let index_columns = if has_index { names[..names.len() - 1].iter().take_while(is_index).count() } else { 0 };
        let wants_positions = self.expected.names.iter().any(|name| Schema::is_default_name(name));
        let by_position = was_declared && wants_positions && self.numbers_the_columns(header);
        for (j, name) in names.iter_mut().enumerate() {
            match j.checked_sub(usize::from(has_index)) {
                None if name.is_empty() => *name = "(index)".into(),
                Some(position) if by_position || name.is_empty() => *name = Schema::default_name(position),
                _ => {}
            }
        }
        (names, index_columns)
    }
}

impl Layout {
    /// The layout of a file that starts with the whole records in `text`, unless it has no rows.
    pub fn new(text: &[u8], reading: &Reading<'_>) -> Option<Self> {
        let (options, expected) = (reading.options, Expected::new(&reading.expected));
        let dialect = Dialect::detect(text, options, &expected);
        let delimiter = dialect.delimiter;
        let mut rows = rows(text, dialect, SAMPLE_ROWS);
        // With spaces between fields, the `#` before NumPy's header is a field of its own.
        let (fields, _) = usual_width(&rows);
        let is_marked = |row: &&mut Row| delimiter == SPACES && row.cells.len() == fields + 1 && row.cell(0) == b"#";
        rows.iter_mut().take(50).filter(is_marked).for_each(|row| drop(row.cells.remove(0)));

        let below_the_first =
            rows.iter().skip(usize::from(rows.len() > 1)).flat_map(|row| row.cells.iter().map(Vec::as_slice));
        let notation = Notation::of_fields(below_the_first, delimiter, reading);

        let body = Body::new(&rows, delimiter, &notation, &expected);
        let first =
            if options.skip_lines.is_some() { 0 } else { body.first_row(&rows, options.header != Some(false))? };
        let top = rows.get(first)?;
        let has_header = options.header.unwrap_or_else(|| body.is_header(top));
        let (names, index_columns) = match has_header {
            true => body.names(top, options.header.is_some()),
            false => ((0..body.used).map(Schema::default_name).collect(), 0),
        };
        let table_start = top.offset;
        let data_start = table_start + if has_header { dialect.first_record_length(&text[table_start..]) } else { 0 };
        let sample = rows.split_off(first + usize::from(has_header));
        Some(Self { dialect, notation, names, has_header, index_columns, table_start, data_start, sample })
    }
}
