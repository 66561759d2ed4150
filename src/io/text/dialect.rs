//! Working out the delimiter and the quote from the start of a file.

use super::dates;
use super::numbers::Numbers;
use super::records::{Dialect, SPACES};
use super::sample::{Expected, Row, rows, usual_width};
use crate::io::{Decimal, Quote, ReadOptions};

/// The delimiters to try, the rarest first: in `1,5;2,5` it is the semicolon.
const DELIMITERS: [u8; 5] = [b'\t', b';', b'|', b',', SPACES];
/// The rows that each is tried on. More would only slow down the opening of a file.
const TRIAL_ROWS: usize = 200;
/// The rows that may hold the header, below any title.
const HEADER_ROWS: usize = 50;
/// A rarer delimiter wins if it splits this fraction as many rows evenly as the best one does.
const NEAR_TIE: f64 = 0.9;

/// How well one delimiter splits the start of a file.
struct Trial {
    delimiter: u8,
    rows: Vec<Row>,
    /// The commonest number of fields.
    width: usize,
    /// The fraction of the rows that have that many.
    regularity: f64,
    /// Whether a field is the name of a column that the job needs.
    finds_name: bool,
}

impl Trial {
    fn new(text: &[u8], dialect: Dialect, expected: &Expected) -> Self {
        let rows = rows(text, dialect, TRIAL_ROWS);
        let (width, count) = usual_width(&rows);
        let top = rows.iter().take(HEADER_ROWS).flat_map(|row| &row.cells);
        let names = top.filter(|cell| expected.matches(cell)).count();
        // A lone name above rows that split is the header of one column, such as of decimal commas.
        let is_lone_name = names == 1 && width > 1 && rows[0].cells.len() == 1 && expected.matches(rows[0].cell(0));
        let regularity = count as f64 / rows.len().max(1) as f64;
        Self { delimiter: dialect.delimiter, rows, width, regularity, finds_name: names > 0 && !is_lone_name }
    }

    /// Whether most rows have a field that is several numbers with spaces between them.
    fn leaves_aligned_numbers(&self) -> bool {
        let styles = [Numbers::new(Decimal::Point), Numbers::new(Decimal::Comma)];
        let is_number = |text: &[u8]| styles.iter().any(|style| style.parse(text).is_ok());
        let is_several = |cell: &Vec<u8>| {
            let numbers = cell.split(|&byte| byte == b' ').filter(|word| is_number(word)).count();
            numbers > 1 && !is_number(cell) && dates::parse(cell, None).is_none()
        };
        2 * self.rows.iter().filter(|row| row.cells.iter().any(is_several)).count() > self.rows.len()
    }
}

impl Dialect {
    /// The dialect of a file that starts with `text`, as far as the `options` leave it open.
    pub fn detect(text: &[u8], options: &ReadOptions, expected: &Expected) -> Self {
        let quote = options.quote.map_or(Some(b'"'), Quote::character);
        // A quote that escapes itself is a doubled quote, which needs no option.
        let escape = options.escape.filter(|&escape| Some(escape) != quote);
        let with_delimiter = |delimiter| Self { delimiter, quote, escape };
        let trial = |delimiter| Trial::new(text, with_delimiter(delimiter), expected);
        let best = options.delimiter.map_or_else(|| best_trial(DELIMITERS.map(trial).into()), trial);
        let dialect = with_delimiter(best.delimiter);
        if options.quote.is_none() && is_single_quoted(&best.rows, expected) {
            // The header alone may be in single quotes, above rows with double quotes or apostrophes.
            let single = Self { quote: Some(b'\''), ..dialect };
            let boundary = single.boundary(text);
            let splits_as_well = Trial::new(text, single, expected).regularity >= best.regularity;
            let is_double_quoted = |row: &Row| row.cells.iter().any(|cell| cell.starts_with(b"\""));
            if boundary.open_quote.or(boundary.stray_quote).is_none()
                && splits_as_well
                && !rows(text, single, usize::MAX).iter().any(is_double_quoted)
            {
                return single;
            }
        }
        dialect
    }
}

/// The trial whose delimiter gives the most rows the same number of fields. A file of one column gets a comma.
fn best_trial(mut trials: Vec<Trial>) -> Trial {
    if trials.iter().any(|trial| trial.finds_name) {
        trials.retain(|trial| trial.finds_name);
    }
    // Columns that are aligned by spaces often have a tab before the last.
    if let [tabs @ Trial { delimiter: b'\t', .. }, .., spaces @ Trial { delimiter: SPACES, .. }] = &trials[..]
        && tabs.width > 1
        && spaces.regularity >= tabs.regularity
        && tabs.leaves_aligned_numbers()
    {
        trials.remove(0);
    }
    let best = trials.iter().filter(|trial| trial.width > 1).map(|trial| trial.regularity).fold(0.0, f64::max);
    let splitting = trials.iter().position(|trial| trial.width > 1 && trial.regularity >= NEAR_TIE * best);
    let chosen = splitting.or(trials.iter().position(|trial| trial.delimiter == b','));
    trials.swap_remove(chosen.unwrap_or(0))
}

/// Whether a needed name, or else every field of the first row, is in single quotes that are no part of it.
fn is_single_quoted(rows: &[Row], expected: &Expected) -> bool {
    let is_quoted = |cell: &Vec<u8>| matches!(cell[..], [b'\'', .., b'\'']) && !expected.keeps_single_quotes;
    let mut top = rows.iter().take(HEADER_ROWS).flat_map(|row| &row.cells);
    match top.find(|cell| expected.matches(cell)) {
        Some(name) => is_quoted(name),
        None => rows.first().is_some_and(|row| row.cells.iter().all(is_quoted)),
    }
}
