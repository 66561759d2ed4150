//! Targets that come from a `.npy` file of their own.

use std::path::Path;

use ndarray::Array2;

use super::source::{Reading, Source, label};
use super::table::Table;
use crate::data::MAX_OUTPUTS;
use crate::{Error, Result};

/// A row for each row of the data, and a column for each target.
pub(super) fn read_targets(reading: &Reading<'_>, path: &Path) -> Result<Array2<f64>> {
    match reading.open(path)? {
        Source::Array(array) if array.names().len() <= MAX_OUTPUTS => {
            let columns = Vec::from_iter(0..array.names().len());
            let values = array.select(&columns, &[])?.0;
            Ok(Array2::from_shape_vec((array.rows, columns.len()), values).expect("every row was read"))
        }
        _ => Err(Error::input(
            format!("{} is not a .npy file of 1 to {MAX_OUTPUTS} columns", label(path)),
            "save the targets with numpy.save",
        )),
    }
}

/// The targets of one row, if the file has that many.
pub(super) fn outside_row(targets: &Array2<f64>, row: usize) -> Option<&[f64]> {
    targets.as_slice()?.get(row * targets.ncols()..(row + 1) * targets.ncols())
}

pub(super) fn check_length(targets: &Array2<f64>, data: &str, rows: usize) -> Result<()> {
    match targets.nrows() {
        found if found == rows => Ok(()),
        found => Err(Error::Shape(format!("{data} has {rows} rows but the target file has {found}"))),
    }
}
