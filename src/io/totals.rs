//! Finding the rows that hold the totals of other rows, as reports and spreadsheets have them.
//!
//! One such row has enough leverage to change the sign of a slope. Its label is seldom in a column that is read, so
//! the numbers decide: a row is a total if it equals the sum of others to within rounding, in a way that chance
//! would hardly bring about. Totals are sought at the end of each file, after each group of rows, and at the top.

use std::collections::HashSet;

use super::table::{Batch, Kind, Sink, Want};
use crate::{Error, Result};

/// The most columns that are added up, the last wanted ones. More would slow reading, and add little evidence.
const MAX_WITNESSES: usize = 8;
/// The fewest values that a total adds up. Two add up to a third too often, as in 1, 2, 3.
const MIN_TERMS: f64 = 3.0;
/// However coarsely it is rounded, a total is within this fraction of the sum: it keeps two digits.
const MAX_ROUNDING: f64 = 0.05;
/// The relative error of a sum that was stored, or added up, in `f32`.
const SINGLE_PRECISION: f64 = 1e-6;
/// A value stands out if it is this many times as large as the mean of the others. A sum of three of one sign is.
const STANDS_OUT: f64 = 2.5;
/// The first or last row of a file is a total if the chance of a coincidence is below this.
const CHANCE_AT_AN_END: f64 = 1e-4;
/// The same if it matches in every column, since no cell then speaks against it.
const CHANCE_IF_ALL_MATCH: f64 = 1e-3;
/// The same for the other rows, which are many.
const CHANCE_ELSEWHERE: f64 = 1e-5;
/// The rows of a file that show how its columns are rounded.
const ROUNDING_ROWS: usize = 16;

/// Whether `cell`, which stands where a number or a date should, calls its row a total, as `Grand total:` does.
pub(super) fn is_total_label(cell: &[u8]) -> bool {
    let is_label = |word: &[u8]| {
        ["total", "totals", "subtotal", "sum"].iter().any(|label| word.eq_ignore_ascii_case(label.as_bytes()))
    };
    cell.split(|byte| !byte.is_ascii_alphabetic()).any(is_label)
}

/// The cells of the columns that are added up. The others, and missing ones, are 0.
type Witnesses = [f64; MAX_WITNESSES];

/// The column sums of some rows.
#[derive(Clone, Copy, Default)]
struct Sums {
    values: Witnesses,
    magnitudes: Witnesses,
    /// How many of the values are not 0.
    terms: Witnesses,
}

impl Sums {
    #[inline]
    fn of(row: &Witnesses) -> Self {
        Self { values: *row, magnitudes: row.map(f64::abs), terms: row.map(|value| f64::from(value != 0.0)) }
    }

    /// These sums, with `other` added (for a `sign` of 1) or taken off (for -1).
    #[inline]
    fn combined(&self, sign: f64, other: &Self) -> Self {
        let combine = |ours: &Witnesses, theirs: &Witnesses| std::array::from_fn(|j| ours[j] + sign * theirs[j]);
        Self {
            values: combine(&self.values, &other.values),
            magnitudes: combine(&self.magnitudes, &other.magnitudes),
            terms: combine(&self.terms, &other.terms),
        }
    }

    /// Whether `row` is near these sums in two columns. This is the only test that most rows get.
    #[inline]
    fn are_near(&self, row: &Witnesses) -> bool {
        let is_near = |(value, sum): (&f64, &f64)| usize::from((value - sum).abs() < MAX_ROUNDING * sum.abs());
        row.iter().zip(&self.values).map(is_near).sum::<usize>() > 1
    }
}

/// The place value of the last digit of `value` that is not 0: 0.01 for 3.25, and 100 for 1200.
fn last_place(value: f64) -> f64 {
    // A value that was stored in `f32` has the digits of that type.
    let is_single = f64::from(value as f32) == value && value.fract() != 0.0;
    let text = if is_single { format!("{:e}", value.abs() as f32) } else { format!("{:e}", value.abs()) };
    let (digits, exponent) = text.split_once('e').unwrap_or(("0", "0"));
    10_f64.powi(exponent.parse::<i32>().unwrap_or(0) - digits.len().saturating_sub(2) as i32)
}

/// Where a row is, which sets how much evidence makes it a total.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    End,
    Inside,
}

/// What is known of the file that is being read.
#[derive(Default)]
struct Progress {
    /// The rows since the last total, and those before it.
    group: Sums,
    earlier_groups: Sums,
    /// The rows that are not blank, and how many of them were totals.
    rows: usize,
    totals: usize,
    first: Witnesses,
    previous: Witnesses,
    /// The finest place that the values of each column use, or 0 while that is unknown.
    places: Witnesses,
}

impl Progress {
    fn sums(&self) -> Sums {
        self.group.combined(1.0, &self.earlier_groups)
    }

    /// Whether `row` holds these `sums`.
    fn is_total(&self, row: &Witnesses, sums: &Sums, position: Position) -> bool {
        // Once a file has shown a subtotal, its groups may be of any size.
        let is_expected = self.totals > 0;
        let columns = (0..MAX_WITNESSES).filter(|&j| row[j] != 0.0 && sums.terms[j] > 0.0);
        let mut chance = 1.0;
        let mut matches = 0;
        let mut chance_to_stand_out = 1.0;
        for j in columns.clone() {
            let (size, error) = (row[j].abs(), (row[j] - sums.values[j]).abs());
            let stands_out = size * sums.terms[j] > STANDS_OUT * sums.magnitudes[j];
            // In a series that doubles, each value is about the sum of those before it.
            let doubles = (row[j] - 2.0 * self.previous[j]).abs() < MAX_ROUNDING * size;
            let is_telling = sums.terms[j] >= MIN_TERMS && !doubles && (stands_out || position == Position::End);
            if error >= MAX_ROUNDING * sums.values[j].abs() || !(is_telling || is_expected) {
                continue;
            }
            // The total may be rounded, and so may its terms, whose errors add up as a random walk.
            let place = last_place(row[j]);
            let rounding = place / 2.0 + sums.terms[j].sqrt() * self.places[j] + SINGLE_PRECISION * sums.magnitudes[j];
            if error <= rounding {
                chance *= ((2.0 * error + place.min(self.places[j])) / size).min(1.0);
                if stands_out || is_expected {
                    chance_to_stand_out /= sums.terms[j] + 1.0;
                }
                matches += 1;
            }
        }
        // A table that is sorted by one column has a value that stands out at its end, so one alone shows nothing.
        if matches > 1 {
            chance *= chance_to_stand_out;
        }
        // Any of the ways to choose that many columns could have been the lucky one.
        let count = columns.count();
        chance *= (0..matches).map(|k| (count - k) as f64 / (k + 1) as f64).product::<f64>();
        match position == Position::End || is_expected {
            true if matches > 1 && matches == count => chance < CHANCE_IF_ALL_MATCH,
            true => chance < CHANCE_AT_AN_END,
            false => chance < CHANCE_ELSEWHERE,
        }
    }

    /// Takes in the next `row`, and returns whether it is a subtotal.
    #[inline]
    fn add(&mut self, row: &Witnesses, is_labelled: bool) -> bool {
        self.rows += 1;
        if is_labelled || self.group.are_near(row) && self.is_total(row, &self.group, Position::Inside) {
            self.earlier_groups = self.sums();
            self.group = Sums::default();
            self.totals += 1;
            return true;
        }
        if self.rows <= ROUNDING_ROWS {
            self.note_rounding(row);
        }
        self.group = self.group.combined(1.0, &Sums::of(row));
        self.previous = *row;
        false
    }

    #[cold]
    fn note_rounding(&mut self, row: &Witnesses) {
        if self.rows == 1 {
            self.first = *row;
        }
        for (place, &value) in self.places.iter_mut().zip(row).filter(|(_, value)| **value != 0.0) {
            *place = if *place == 0.0 { last_place(value) } else { place.min(last_place(value)) };
        }
    }
}

/// Passes batches on with their [`total_rows`](Batch::total_rows) marked, besides those that a reader knew by a label. It keeps one back, since only the
/// next batch shows whether a file has ended.
pub(super) struct Totals<'a> {
    /// The name of each file.
    labels: &'a [String],
    /// The positions of the columns that are added up, among `width` wanted ones.
    witnesses: Vec<usize>,
    width: usize,
    held: Option<Batch>,
    /// The last row of that batch. It is judged when it is known to be the file's last or not.
    pending_row: usize,
    is_pending_labelled: bool,
    holds_first_row: bool,
    file: Progress,
    earlier_files: Sums,
    notices: Vec<String>,
}

impl<'a> Totals<'a> {
    pub fn new(wants: &[Want], labels: &'a [String]) -> Self {
        // A column that is wanted twice is one witness.
        let mut seen = HashSet::new();
        let numeric = (0..wants.len())
            .rev()
            .filter(|&index| wants[index].kind == Kind::Number && seen.insert(wants[index].column));
        Self {
            labels,
            witnesses: numeric.take(MAX_WITNESSES).collect(),
            width: wants.len(),
            held: None,
            pending_row: 0,
            is_pending_labelled: false,
            holds_first_row: false,
            file: Progress::default(),
            earlier_files: Sums::default(),
            notices: Vec::new(),
        }
    }

    #[inline]
    fn row(&self, batch: &Batch, row: usize) -> Witnesses {
        let cells = &batch.cells[row * self.width..][..self.width];
        let mut values = [0.0; MAX_WITNESSES];
        for (value, &index) in values.iter_mut().zip(&self.witnesses) {
            *value = if cells[index].is_nan() { 0.0 } else { cells[index] };
        }
        values
    }

    /// The rows of `batch` that are not blank.
    fn filled_rows<'b>(&self, batch: &'b Batch) -> impl DoubleEndedIterator<Item = usize> + use<'b> {
        (0..batch.cells.len() / self.width).filter(|row| batch.blank_rows.binary_search(row).is_err())
    }

    pub fn add(&mut self, mut batch: Batch, sink: Sink<'_>) -> Result<()> {
        let mut rows = self.filled_rows(&batch);
        let Some(last) = rows.next_back() else { return Ok(()) };
        if let Some(mut held) = self.held.take_if(|held| held.file == batch.file) {
            if self.file.add(&self.row(&held, self.pending_row), self.is_pending_labelled) {
                held.total_rows.push(self.pending_row);
            }
            self.pass_on(held, sink)?;
        }
        self.end_file(sink)?;
        self.holds_first_row = self.file.rows == 0;
        let is_labelled = |row| batch.total_rows.binary_search(&row).is_ok();
        let mut subtotals = Vec::new();
        for row in rows {
            if self.file.add(&self.row(&batch, row), is_labelled(row)) {
                subtotals.push(row);
            }
        }
        self.is_pending_labelled = is_labelled(last);
        batch.total_rows = subtotals;
        self.pending_row = last;
        self.held = Some(batch);
        Ok(())
    }

    /// Passes on the last batch, and returns a notice for each file that had totals.
    pub fn finish(mut self, sink: Sink<'_>) -> Result<Vec<String>> {
        self.end_file(sink)?;
        Ok(self.notices)
    }

    fn end_file(&mut self, sink: Sink<'_>) -> Result<()> {
        let Some(mut batch) = self.held.take() else { return Ok(()) };
        let (label, last) = (&self.labels[batch.file], self.row(&batch, self.pending_row));
        let mut file = std::mem::take(&mut self.file);
        let mut sums = file.sums();
        let mut found = Vec::from_iter((file.totals > 0).then(|| format!("{} of its rows", file.totals)));

        // A table that was cut into several files has its totals in the last.
        let candidates = [file.group, sums, sums.combined(1.0, &self.earlier_files)];
        if self.is_pending_labelled || candidates.iter().any(|sums| file.is_total(&last, sums, Position::End)) {
            batch.total_rows.push(self.pending_row);
            found.push("the last row".into());
        } else {
            sums = sums.combined(1.0, &Sums::of(&last));
        }
        let below_first = sums.combined(-1.0, &Sums::of(&file.first));
        file.previous = Witnesses::default();
        if file.totals == 0 && file.is_total(&file.first, &below_first, Position::End) {
            if !self.holds_first_row {
                let problem = format!("the first row of {label} holds the totals of the others");
                return Err(Error::input(problem, "remove it, or pass --keep-totals if it is data"));
            }
            let first = self.filled_rows(&batch).next().unwrap_or(0);
            batch.total_rows.insert(0, first);
            found.insert(0, "the first row".into());
            sums = below_first;
        }
        if !found.is_empty() {
            let rows = found.join(" and ");
            self.notices
                .push(format!("{label}: left out {rows}, for holding the totals of others (see --keep-totals)"));
        }
        self.earlier_files = self.earlier_files.combined(1.0, &sums);
        self.pass_on(batch, sink)
    }

    fn pass_on(&self, mut batch: Batch, sink: Sink<'_>) -> Result<()> {
        // The cells that a totals row leaves empty are not missing values of the data.
        for &row in &batch.total_rows {
            for want in (0..self.width).filter(|want| batch.cells[row * self.width + want].is_nan()) {
                if let Some((.., count)) = batch.gaps.iter_mut().find(|gap| gap.0 == want && gap.2 > 0) {
                    *count -= 1;
                }
            }
        }
        batch.gaps.retain(|(.., count)| *count > 0);
        sink(batch)
    }
}
