//! Targets that come from a `.npy` file of their own.

use std::ops::Range;
use std::path::Path;

use super::npy::Array;
use super::source::{Reading, Source, label};
use super::table::Table;
use crate::data::MAX_OUTPUTS;
use crate::{Error, Result};

/// A row for each row of the data, and a column for each target. It is read in order, a block at a time.
pub(super) struct TargetFile {
    array: Array,
    rows: Range<usize>,
    block: Vec<f64>,
    /// Whether NaN and the markers are missing values, rather than an error.
    allows_missing: bool,
}

impl TargetFile {
    pub fn open(reading: &Reading<'_>, path: &Path, allows_missing: bool) -> Result<Self> {
        match reading.open(path)? {
            Source::Array(array) if array.names().len() <= MAX_OUTPUTS => {
                Ok(Self { array, rows: 0..0, block: Vec::new(), allows_missing })
            }
            _ => Err(Error::input(
                format!("{} is not a .npy file of 1 to {MAX_OUTPUTS} columns", label(path)),
                "save the targets with numpy.save",
            )),
        }
    }

    pub fn targets(&self) -> usize {
        self.array.names().len()
    }

    /// The targets of one row, if the file has that many. A missing one is NaN.
    #[inline]
    pub fn row(&mut self, row: usize) -> Result<Option<&[f64]>> {
        if row >= self.array.rows {
            return Ok(None);
        } else if !self.rows.contains(&row) {
            self.rows = self.array.read_block(row, &mut self.block);
            if self.allows_missing {
                self.array.mark_missing(row, &mut self.block)?;
            } else {
                self.array.check_finite(row, &self.block, 0..self.targets())?;
            }
        }
        Ok(Some(&self.block[(row - self.rows.start) * self.targets()..][..self.targets()]))
    }

    pub fn check_length(&self, data: &str, rows: usize) -> Result<()> {
        match self.array.rows {
            found if found == rows => Ok(()),
            found => Err(Error::Shape(format!("{data} has {rows} rows but the target file has {found}"))),
        }
    }
}
