//! From the cells of the feature columns to features: each level's code becomes a 1 among zeros.

use super::ReadOptions;
use super::features::{Features, SparseStore};
use super::store::{Store, Stored};
use crate::Result;
use crate::data::{Column, Encoding, Entries};

/// For each column of levels, the feature that each code sets, counted from the column's first.
type OneHot = [Vec<Option<usize>>];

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

pub(super) fn expand(
    mut cells: Store<f64>,
    columns: &[Column],
    one_hot: &OneHot,
    options: &ReadOptions,
) -> Result<Features> {
    let (narrow, wide) = (columns.len(), columns.iter().map(Column::width).sum::<usize>());
    let (rows, room) = (cells.len() / narrow, options.room_for_features());
    if one_hot.iter().all(Vec::is_empty) {
        return Ok(Features::dense(cells.finish()?, rows, wide));
    }
    // A sparse entry takes as long as about eight dense values.
    if wide >= 8 * narrow && rows * wide > 1 << 18 {
        let mut store = SparseStore::new(room.saturating_sub(8 * cells.len()), options);
        for block in cells.blocks(narrow, narrow) {
            let mut entries = Entries::default();
            for cells in cells.read(block, narrow)?.chunks(narrow) {
                features(cells, columns, one_hot).for_each(|(feature, value)| entries.push(feature, value));
                entries.end_row();
            }
            (0..entries.rows()).try_for_each(|row| store.push(&entries, row))?;
        }
        return store.finish(wide);
    }
    if let Some(cells) = (8 * rows * wide <= room).then(|| cells.take()).flatten() {
        return Ok(Features::dense(Stored::InMemory(widened(cells, columns, one_hot)), rows, wide));
    }
    let mut store = Store::new(0, options);
    for block in cells.blocks(narrow, wide) {
        store.extend(widened(cells.read(block, narrow)?.into_owned(), columns, one_hot))?;
    }
    Ok(Features::dense(store.finish()?, rows, wide))
}

/// Rows grow in place, the last one first.
fn widened(mut cells: Vec<f64>, columns: &[Column], one_hot: &OneHot) -> Vec<f64> {
    let (narrow, wide) = (columns.len(), columns.iter().map(Column::width).sum::<usize>());
    let (rows, mut own) = (cells.len() / narrow, vec![0.0; narrow]);
    cells.reserve_exact(rows * (wide - narrow));
    cells.resize(rows * wide, 0.0);
    for row in (0..rows).rev() {
        own.copy_from_slice(&cells[row * narrow..][..narrow]);
        let out = &mut cells[row * wide..][..wide];
        out.fill(0.0);
        features(&own, columns, one_hot).for_each(|(feature, value)| out[feature] = value);
    }
    cells
}
