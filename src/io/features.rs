//! From the cells of the feature columns to a matrix, dense or sparse.

use crate::Result;
use crate::data::{Column, Encoding, Entries, Matrix, Order};

/// For each column of levels, the feature that each code sets, counted from the column's first.
pub(super) type OneHot = [Vec<Option<usize>>];

/// Whether `rows` rows of `columns` are better kept sparse. An entry costs about eight dense values, in time.
pub(super) fn suits_sparse(rows: usize, columns: &[Column]) -> bool {
    let width: usize = columns.iter().map(Column::width).sum();
    width >= 8 * columns.len() && rows * width > 1 << 18
}

/// The features that the `cells` of one row set, each with its value.
fn features<'a>(
    cells: &'a [f64],
    columns: &'a [Column],
    one_hot: &'a OneHot,
) -> impl Iterator<Item = (usize, f64)> + 'a {
    let mut end = 0;
    cells.iter().zip(columns).zip(one_hot).filter_map(move |((&cell, column), features)| {
        let first = end;
        end += column.width();
        match column.encoding {
            Encoding::Category { .. } => features[cell as usize].map(|feature| (first + feature, 1.0)),
            _ => Some((first, cell)),
        }
    })
}

/// Replaces each level's code by its features, in the memory of the `cells`.
pub(super) fn expand(mut cells: Vec<f64>, columns: &[Column], one_hot: &OneHot) -> Result<Matrix<'static>> {
    let (narrow, wide) = (columns.len(), columns.iter().map(Column::width).sum());
    let (rows, mut own) = (cells.len() / narrow, vec![0.0; narrow]);
    if suits_sparse(rows, columns) {
        let (mut starts, mut indices) = (vec![0], Vec::with_capacity(cells.len()));
        for row in 0..rows {
            own.copy_from_slice(&cells[row * narrow..][..narrow]);
            for (feature, value) in features(&own, columns, one_hot) {
                cells[indices.len()] = value;
                indices.push(feature as u32);
            }
            starts.push(indices.len());
        }
        cells.truncate(indices.len());
        return Entries { starts, indices, values: cells }.into_matrix(wide);
    }
    if one_hot.iter().any(|features| !features.is_empty()) {
        cells.reserve_exact(rows * (wide - narrow));
        cells.resize(rows * wide, 0.0);
        // Rows grow, so the last one goes first.
        for row in (0..rows).rev() {
            own.copy_from_slice(&cells[row * narrow..][..narrow]);
            let out = &mut cells[row * wide..][..wide];
            out.fill(0.0);
            features(&own, columns, one_hot).for_each(|(feature, value)| out[feature] = value);
        }
    }
    Ok(Matrix::new(cells.into(), rows, wide, Order::RowMajor))
}

/// The matrix of a LIBSVM file's `entries`, and its encoding. They count from 1, unless one has the index 0.
pub(super) fn of_entries(mut entries: Entries) -> Result<(Matrix<'static>, Encoding)> {
    let base = u32::from(!entries.indices.contains(&0));
    let count = entries.indices.iter().max().map_or(1, |last| (last + 1 - base) as usize);
    entries.indices.iter_mut().for_each(|index| *index -= base);
    Ok((entries.into_matrix(count)?, Encoding::Entries { base: Some(base as usize), count }))
}
