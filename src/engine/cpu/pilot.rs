//! What a few pilot rows show of the columns: which have far-out values, such as 999999999 for "unknown", and which are dense.

use crate::data::{Matrix, OutlyingColumn};

/// The rows that are looked at. Their median is wrong only if half of them are far out.
const ROWS: usize = 31;

/// A column is outlying if its standard deviation is over this many times the spread of most of its values.
/// Below that, centring it on its mean costs at most a few digits.
const LEAST_RATIO: f64 = 256.0;

/// The outlying columns of `x`, judged by a few `rows` and the `deviations` of all.
pub(super) fn outlying_columns(x: &Matrix<'_>, rows: &[usize], deviations: &[f64]) -> Vec<OutlyingColumn> {
    let rows = &rows[..rows.len().min(ROWS)];
    let examine = |column: usize, mut values: Vec<f64>| {
        values.resize(rows.len(), 0.0);
        let median = lower_median(&mut values)?;
        let mut distances: Vec<f64> = values.iter().map(|value| (value - median).abs()).filter(|&d| d > 0.0).collect();
        let spread = lower_median(&mut distances)?;
        (deviations[column] > LEAST_RATIO * spread).then_some(OutlyingColumn { column, median, spread })
    };
    if x.is_sparse() {
        let entries = by_column(x, rows);
        let of_column = |entries: &[(usize, f64)]| examine(entries[0].0, entries.iter().map(|entry| entry.1).collect());
        return entries.chunk_by(|a, b| a.0 == b.0).filter_map(of_column).collect();
    }
    // Three pairs of rows clear nearly every ordinary column.
    let has_close_pair = |&j: &usize| {
        let is_close =
            |pair: &[usize; 2]| (x.get(pair[0], j) - x.get(pair[1], j)).abs() < 4.0 * deviations[j] / LEAST_RATIO;
        rows.as_chunks().0.iter().take(3).any(is_close)
    };
    let of_column = |j: usize| examine(j, rows.iter().map(|&row| x.get(row, j)).collect());
    (0..x.columns()).filter(has_close_pair).filter_map(of_column).collect()
}

/// The columns of a sparse `x` that have a value in more than three quarters of a few `rows`.
pub(super) fn dense_columns(x: &Matrix<'_>, rows: &[usize]) -> Vec<usize> {
    let rows = &rows[..if x.is_sparse() { rows.len().min(ROWS) } else { 0 }];
    let entries = by_column(x, rows);
    let columns = entries.chunk_by(|a, b| a.0 == b.0);
    columns.filter(|entries| 4 * entries.len() > 3 * rows.len()).map(|entries| entries[0].0).collect()
}

/// The columns and the values that sparse `rows` store, sorted by column.
fn by_column(x: &Matrix<'_>, rows: &[usize]) -> Vec<(usize, f64)> {
    let mut entries: Vec<(usize, f64)> = rows.iter().flat_map(|&row| x.entries(row)).collect();
    entries.sort_unstable_by_key(|entry| entry.0);
    entries
}

fn lower_median(values: &mut [f64]) -> Option<f64> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}
