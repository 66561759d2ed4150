//! The matrix of a fit, in memory or in files.

use bytemuck::Pod;

use super::ReadOptions;
use super::content::Content;
use super::store::{Store, Stored};
use crate::Result;
use crate::data::{Element, Encoding, Entries, Indices, Matrix, Order, Pattern};

pub(super) struct Features {
    values: Box<dyn AnyStored>,
    /// Of sparse rows: where each starts, and the column of each value.
    pattern: Option<(Vec<usize>, Stored<u32>)>,
    rows: usize,
    columns: usize,
    pub order: Order,
}

/// [`Stored`] values of any element type.
trait AnyStored: Send + Sync {
    fn matrix<'a>(&'a self, features: &'a Features) -> Matrix<'a>;

    fn content(&self) -> Option<&Content>;
}

impl<T: Element + Pod> AnyStored for Stored<T> {
    fn matrix<'a>(&'a self, features: &'a Features) -> Matrix<'a> {
        let Some((starts, indices)) = &features.pattern else {
            return Matrix::new(self.values().into(), features.rows, features.columns, features.order);
        };
        let pattern = Pattern { starts: starts.into(), indices: Indices::Narrow(indices.values().into()) };
        Matrix::of_pattern(self.values().into(), pattern, features.columns)
    }

    fn content(&self) -> Option<&Content> {
        Stored::content(self)
    }
}

impl Features {
    pub fn dense<T: Element + Pod>(values: Stored<T>, rows: usize, columns: usize) -> Self {
        Self { values: Box::new(values), pattern: None, rows, columns, order: Order::RowMajor }
    }

    pub fn matrix(&self) -> Matrix<'_> {
        self.values.matrix(self)
    }

    /// The files that it lies in.
    pub fn contents(&self) -> impl Iterator<Item = &Content> {
        self.values.content().into_iter().chain(self.pattern.iter().filter_map(|pattern| pattern.1.content()))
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
