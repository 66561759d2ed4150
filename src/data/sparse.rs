//! Sparse matrices: checking them, borrowing them, and reading their rows.

use std::borrow::Cow;
use std::ops::Range;

use bytemuck::Pod;
use sprs::{CsMatViewI, SpIndex};

use super::{Element, Matrix, Order, Pager, Real};
use crate::threads::Threads;
use crate::{Error, Result};

/// The most columns of a sparse matrix. A fit keeps some dozens of numbers for each.
pub(crate) const MAX_SPARSE_COLUMNS: usize = 1 << 26;

#[derive(Clone, Debug)]
pub(crate) enum Indices<'a> {
    Narrow(Cow<'a, [u32]>),
    Wide(&'a [u64]),
}

/// Where the stored values of a sparse matrix belong. A row's columns are distinct, in any order.
#[derive(Clone, Debug)]
pub(crate) struct Pattern<'a> {
    /// The position of each row's first value, and the end of the last row.
    pub starts: Cow<'a, [usize]>,
    pub indices: Indices<'a>,
}

impl Pattern<'_> {
    pub fn view(&self) -> Pattern<'_> {
        let indices = match &self.indices {
            Indices::Narrow(indices) => Indices::Narrow(Cow::Borrowed(indices)),
            Indices::Wide(indices) => Indices::Wide(indices),
        };
        Pattern { starts: Cow::Borrowed(&self.starts), indices }
    }

    pub fn positions(&self, row: usize) -> Range<usize> {
        self.starts[row]..self.starts[row + 1]
    }

    #[inline(always)]
    pub fn column(&self, position: usize) -> usize {
        match &self.indices {
            Indices::Narrow(indices) => indices[position] as usize,
            Indices::Wide(indices) => indices[position] as usize,
        }
    }

    /// The column of each value in turn, up to the end of the last row. Any `pager` is told what is read.
    pub fn all_columns(&self, pager: Option<&Pager>) -> impl Iterator<Item = usize> {
        const RUN: usize = 1 << 16;
        let end = self.starts[self.starts.len() - 1];
        (0..end).step_by(RUN).flat_map(move |first| {
            let run = first..end.min(first + RUN);
            if let (Some(pager), Indices::Narrow(indices)) = (pager, &self.indices) {
                pager.touch(&indices[run.clone()], true);
            }
            run.map(|position| self.column(position))
        })
    }

    /// Whether any row has a column twice. Fails if one is not below `columns`.
    fn has_repeats(&self, columns: usize) -> Result<bool> {
        fn scan<I: Copy + Into<u64>>(starts: &[usize], indices: &[I], columns: usize) -> Result<bool> {
            let largest = indices.iter().fold(0, |most, &index| index.into().max(most));
            if !indices.is_empty() && largest >= columns as u64 {
                return Err(Error::Shape(format!(
                    "a sparse matrix has an index that is not from 0 to below {columns}"
                )));
            }
            // One bit a column, which is set while a row that has it is scanned.
            let mut seen: Vec<u64> = Vec::new();
            for ends in starts.windows(2) {
                let own = &indices[ends[0]..ends[1]];
                if !own.iter().zip(own.iter().skip(1)).fold(true, |rises, (&a, &b)| rises & (a.into() < b.into())) {
                    seen.resize(columns.div_ceil(64), 0);
                    for j in own.iter().map(|&j| j.into() as usize) {
                        seen[j / 64] ^= 1 << (j % 64);
                        if seen[j / 64] >> (j % 64) & 1 == 0 {
                            return Ok(true);
                        }
                    }
                    own.iter().for_each(|&j| seen[j.into() as usize / 64] = 0);
                }
            }
            Ok(false)
        }
        match &self.indices {
            Indices::Narrow(indices) => scan(&self.starts, indices, columns),
            Indices::Wide(indices) => scan(&self.starts, indices, columns),
        }
    }
}

/// Sparse rows that are being put together.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Entries<T = f64> {
    pub starts: Vec<usize>,
    pub indices: Vec<u32>,
    pub values: Vec<T>,
}

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self { starts: vec![0], indices: Vec::new(), values: Vec::new() }
    }
}

impl<T: Real> Entries<T> {
    #[inline(always)]
    pub fn push(&mut self, column: usize, value: T) {
        self.indices.push(column as u32);
        self.values.push(value);
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn end_row(&mut self) {
        self.starts.push(self.values.len());
    }

    pub fn end_row_adding_repeats(&mut self) {
        let first = self.starts[self.starts.len() - 1];
        if !self.indices[first..].is_sorted_by(|a, b| a < b) {
            let mut row = Vec::from_iter(self.indices.drain(first..).zip(self.values.drain(first..)));
            row.sort_by_key(|entry| entry.0);
            for same in row.chunk_by(|a, b| a.0 == b.0) {
                self.push(same[0].0 as usize, T::nearest(same.iter().map(|entry| entry.1.into()).sum()));
            }
        }
        self.end_row();
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = (usize, T)> {
        (self.starts[row]..self.starts[row + 1]).map(|at| (self.indices[at] as usize, self.values[at]))
    }

    /// The transpose of the `rows` rows, of `columns` columns, whose entries `row` gives.
    pub fn transposed<R>(rows: usize, columns: usize, threads: Threads, row: impl Fn(usize) -> R + Sync) -> Self
    where
        R: Iterator<Item = (usize, T)>,
    {
        let mut starts = vec![0; columns + 1];
        (0..rows).flat_map(&row).for_each(|(j, _)| starts[j + 1] += 1);
        (1..starts.len()).for_each(|j| starts[j] += starts[j - 1]);
        let (count, jobs) = (starts[columns], threads.count().min(starts[columns] >> 18).max(1));
        let (mut indices, mut values) = (vec![0; count], bytemuck::zeroed_vec(count));

        // Writing is the slow part, so each thread reads all rows and writes its own run of columns.
        let edge = |job: usize| starts.partition_point(|&start| start < count * job / jobs);
        let mut rest = (&mut indices[..], &mut values[..]);
        let runs = (0..jobs).map(|job| edge(job)..edge(job + 1)).filter_map(|run| {
            let length = starts[run.end] - starts[run.start];
            Some((run, rest.0.split_off_mut(..length)?, rest.1.split_off_mut(..length)?))
        });
        threads.map(runs, |(run, indices, values)| {
            let mut next = Vec::from_iter(starts[run.clone()].iter().map(|start| start - starts[run.start]));
            for i in 0..rows {
                for (j, value) in row(i) {
                    if let Some(next) = next.get_mut(j.wrapping_sub(run.start)) {
                        (indices[*next], values[*next]) = (i as u32, value);
                        *next += 1;
                    }
                }
            }
        });
        Self { starts, indices, values }
    }

    pub fn into_matrix(self, columns: usize) -> Result<Matrix<'static>> {
        let pattern = Pattern { starts: self.starts.into(), indices: Indices::Narrow(self.indices.into()) };
        Matrix::sparse(self.values.into(), pattern, columns)
    }
}

impl<'a> Matrix<'a> {
    /// Compressed sparse rows, used in place: row `i` has the `values`, in the columns `indices`, from
    /// position `starts[i]` to `starts[i + 1]`. They may be in any order. Repeats add up, which takes a copy.
    ///
    /// # Errors
    /// [`Error::Shape`] if the three do not fit together, or there are more than 2²⁶ columns.
    pub fn csr<T: Real, I: SpIndex + Pod>(
        columns: usize,
        starts: Vec<usize>,
        indices: &'a [I],
        values: &'a [T],
    ) -> Result<Self> {
        if columns > MAX_SPARSE_COLUMNS {
            return Err(Error::Shape(format!("X has {columns} columns; the most is {MAX_SPARSE_COLUMNS}")));
        }
        let (pattern, values) = checked(starts, indices, values)?;
        Self::sparse(values.into(), pattern, columns)
    }

    /// Compressed sparse columns, which are copied into rows.
    ///
    /// # Errors
    /// As [`csr`](Self::csr).
    pub fn csc<T: Real, I: SpIndex + Pod>(
        rows: usize,
        starts: Vec<usize>,
        indices: &[I],
        values: &[T],
    ) -> Result<Self> {
        let (pattern, values) = checked(starts, indices, values)?;
        let columns = pattern.starts.len() - 1;
        if columns > MAX_SPARSE_COLUMNS
            || rows > u32::MAX as usize
            || (0..values.len()).any(|at| pattern.column(at) >= rows)
        {
            return Err(Error::Shape(format!(
                "a sparse matrix of {rows} x {columns} is too large, or has an index outside it"
            )));
        }
        let column = |j| pattern.positions(j).map(|at| (pattern.column(at), values[at]));
        Entries::transposed(columns, rows, Threads::new(Some(1))?, column).into_matrix(columns)
    }

    /// Rows whose `pattern` is known to be sound.
    pub(crate) fn of_pattern<T: Element>(values: Cow<'a, [T]>, pattern: Pattern<'a>, columns: usize) -> Self {
        let rows = pattern.starts.len() - 1;
        Self { pattern: Some(pattern), ..Self::of_values(T::erase(values), rows, columns, Order::RowMajor) }
    }

    fn sparse<T: Real>(values: Cow<'a, [T]>, pattern: Pattern<'a>, columns: usize) -> Result<Self> {
        let (rows, has_repeats) = (pattern.starts.len() - 1, pattern.has_repeats(columns)?);
        if !has_repeats {
            return Ok(Self::of_pattern(values, pattern, columns));
        }
        let mut summed = Entries::default();
        for row in 0..rows {
            pattern.positions(row).for_each(|at| summed.push(pattern.column(at), values[at]));
            summed.end_row_adding_repeats();
        }
        summed.into_matrix(columns)
    }
}

/// The pattern and the values that `starts` covers.
fn checked<'a, T, I: SpIndex + Pod>(
    starts: Vec<usize>,
    indices: &'a [I],
    values: &'a [T],
) -> Result<(Pattern<'a>, &'a [T])> {
    let count = starts.last().copied().unwrap_or(0);
    if starts.first() != Some(&0) || !starts.is_sorted() || count > indices.len().min(values.len()) {
        return Err(Error::Shape("a sparse matrix needs starts that rise from 0 to the number of its values".into()));
    }
    // A negative index turns into a huge one, and is refused as that.
    let indices = match (size_of::<I>(), &indices[..count]) {
        (8, indices) => Indices::Wide(bytemuck::cast_slice(indices)),
        (4, indices) => Indices::Narrow(bytemuck::cast_slice(indices).into()),
        (_, indices) => Indices::Narrow(indices.iter().map(|j| j.try_index().map_or(u32::MAX, |j| j as u32)).collect()),
    };
    Ok((Pattern { starts: starts.into(), indices }, &values[..count]))
}

impl<'a, T: Real, I: SpIndex + Pod, P: SpIndex> TryFrom<CsMatViewI<'a, T, I, P>> for Matrix<'a> {
    type Error = Error;

    fn try_from(view: CsMatViewI<'a, T, I, P>) -> Result<Self> {
        let ((rows, columns), is_csr) = (view.shape(), view.is_csr());
        let (starts, indices, values) = view.into_raw_storage();
        let starts = starts.iter().map(|start| start.index() - starts[0].index()).collect();
        if is_csr { Self::csr(columns, starts, indices, values) } else { Self::csc(rows, starts, indices, values) }
    }
}
