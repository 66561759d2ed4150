//! The matrix of a fit, in memory or in files.

use super::ReadOptions;
use super::content::Content;
use super::store::{Store, Stored};
use crate::Result;
use crate::data::{Encoding, Entries, Indices, Matrix, Order, Pattern, Real};

pub(super) struct Features {
    values: Values,
    /// Of sparse rows: where each starts, and the column of each value.
    pattern: Option<(Vec<usize>, Stored<u32>)>,
    rows: usize,
    columns: usize,
    pub order: Order,
}

pub(super) enum Values {
    F32(Stored<f32>),
    F64(Stored<f64>),
}

impl From<Stored<f32>> for Values {
    fn from(values: Stored<f32>) -> Self {
        Self::F32(values)
    }
}

impl From<Stored<f64>> for Values {
    fn from(values: Stored<f64>) -> Self {
        Self::F64(values)
    }
}

impl Features {
    pub fn dense(values: impl Into<Values>, rows: usize, columns: usize) -> Self {
        Self { values: values.into(), pattern: None, rows, columns, order: Order::RowMajor }
    }

    pub fn matrix(&self) -> Matrix<'_> {
        match &self.values {
            Values::F32(values) => self.matrix_of(values.values()),
            Values::F64(values) => self.matrix_of(values.values()),
        }
    }

    fn matrix_of<'a, T: Real>(&'a self, values: &'a [T]) -> Matrix<'a> {
        let Some((starts, indices)) = &self.pattern else {
            return Matrix::new(values.into(), self.rows, self.columns, self.order);
        };
        let pattern = Pattern { starts: starts.into(), indices: Indices::Narrow(indices.values().into()) };
        Matrix::of_pattern(values.into(), pattern, self.columns)
    }

    /// The files that it lies in.
    pub fn contents(&self) -> impl Iterator<Item = &Content> {
        let of_values = match &self.values {
            Values::F32(values) => values.content(),
            Values::F64(values) => values.content(),
        };
        of_values.into_iter().chain(self.pattern.iter().filter_map(|pattern| pattern.1.content()))
    }
}

/// Sparse rows as they arrive.
pub(super) struct SparseStore {
    starts: Vec<usize>,
    indices: Store<u32>,
    values: Store<f64>,
    /// The least and the greatest index.
    span: (u32, u32),
}

impl SparseStore {
    pub fn new(room_bytes: usize, options: &ReadOptions) -> Self {
        let room = room_bytes / 3;
        Self {
            starts: vec![0],
            indices: Store::new(room, options),
            values: Store::new(2 * room, options),
            span: (1, 0),
        }
    }

    /// Adds one `row` of `entries`, whose columns are distinct.
    pub fn push(&mut self, entries: &Entries, row: usize) -> Result<()> {
        let own = entries.starts[row]..entries.starts[row + 1];
        self.span = entries.indices[own.clone()].iter().fold(self.span, |span, &j| (span.0.min(j), span.1.max(j)));
        self.indices.extend(entries.indices[own.clone()].iter().copied())?;
        self.values.extend(entries.values[own].iter().copied())?;
        self.starts.push(self.values.len());
        Ok(())
    }

    pub fn finish(self, columns: usize) -> Result<Features> {
        let (rows, pattern) = (self.starts.len() - 1, Some((self.starts, self.indices.finish()?)));
        Ok(Features { pattern, ..Features::dense(self.values.finish()?, rows, columns) })
    }

    /// The same for a LIBSVM file, whose indices count from 1 unless one is 0.
    pub fn finish_numbered(mut self) -> Result<(Features, Encoding)> {
        let (base, count) = (self.span.0, (self.span.1 + 1 - self.span.0).max(1) as usize);
        if base > 0 {
            self.indices.update(1, |indices| indices.iter_mut().for_each(|index| *index -= base))?;
        }
        Ok((self.finish(count)?, Encoding::Entries { base: Some(base as usize), count }))
    }
}
