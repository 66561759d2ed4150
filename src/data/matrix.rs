//! Matrices of any element type, borrowed where their memory allows.

use std::any::Any;
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView2};

use super::element::with_slice;
use super::{Element, ElementType, Indices, Pager, Pattern, Precision, Values};

/// Which values lie next to each other in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    RowMajor,
    ColumnMajor,
}

impl Order {
    /// The distances between rows and between columns.
    #[inline(always)]
    pub fn strides(self, rows: usize, columns: usize) -> (usize, usize) {
        match self {
            Self::RowMajor => (columns, 1),
            Self::ColumnMajor => (1, rows),
        }
    }
}

/// A matrix of any [`Element`] type, made with `into()` from an ndarray view or array.
///
/// Row-major and column-major memory is used in place. Any other view is copied once.
/// A sparse one is made with `try_into()` from a view of a [`sprs`] matrix, or by [`csr`](Self::csr) or [`csc`](Self::csc).
#[derive(Clone, Debug)]
pub struct Matrix<'a> {
    pub(crate) values: Values<'a>,
    /// Only a sparse matrix has one.
    pub(crate) pattern: Option<Pattern<'a>>,
    /// Only one that is streamed from a file has one. Its rows lie one after another.
    pub(crate) pager: Option<&'a Pager>,
    pub(crate) order: Order,
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// The copy of all stored rows that a GPU already holds. Only the engine knows its type.
    pub(crate) device_copy: Option<Arc<dyn Any + Send + Sync>>,
    /// The stored rows that it stands for, if not all. Every entry point resolves this before it reads a value.
    pub(crate) selection: Option<Cow<'a, [usize]>>,
}

impl<'a> Matrix<'a> {
    pub(crate) fn new<T: Element>(values: Cow<'a, [T]>, rows: usize, columns: usize, order: Order) -> Self {
        assert_eq!(values.len(), rows * columns);
        // A single column is both; its rows are too short for the row-major kernels to shine.
        Self::of_values(T::erase(values), rows, columns, if columns == 1 { Order::ColumnMajor } else { order })
    }

    pub(super) fn of_values(values: Values<'a>, rows: usize, columns: usize, order: Order) -> Self {
        Self { values, pattern: None, pager: None, order, rows, columns, device_copy: None, selection: None }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.selection.as_ref().map_or(self.rows, |selection| selection.len())
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The narrowest arithmetic that holds the stored values exactly.
    pub fn precision(&self) -> Precision {
        self.element_type().precision()
    }

    pub(crate) fn element_type(&self) -> ElementType {
        self.values.element_type()
    }

    /// The same matrix, borrowed.
    pub fn view(&self) -> Matrix<'_> {
        Matrix {
            values: self.values.borrowed(),
            pattern: self.pattern.as_ref().map(Pattern::view),
            device_copy: self.device_copy.clone(),
            selection: self.selection.as_deref().map(Cow::Borrowed),
            ..*self
        }
    }

    /// Whether it stores only some of its values.
    pub fn is_sparse(&self) -> bool {
        self.pattern.is_some()
    }

    /// The number of values that it stores.
    pub(crate) fn stored(&self) -> usize {
        self.pattern.as_ref().map_or(self.rows * self.columns, |pattern| pattern.starts[self.rows] - pattern.starts[0])
    }

    pub(crate) fn bytes(&self) -> usize {
        let index = |pattern: &Pattern<'_>| if let Indices::Wide(_) = pattern.indices { 8 } else { 4 };
        self.stored() * (self.element_type().bytes() + self.pattern.as_ref().map_or(0, index))
    }

    pub(crate) fn get(&self, row: usize, column: usize) -> f64 {
        debug_assert!(self.selection.is_none());
        if self.is_sparse() {
            return self.entries(row).find(|entry| entry.0 == column).map_or(0.0, |entry| entry.1);
        }
        let (down, across) = self.order.strides(self.rows, self.columns);
        let position = row * down + column * across;
        self.values.touch(self.pager, position..position + 1, false);
        self.values.get(position)
    }

    /// The columns and the values that a sparse matrix stores for `row`.
    #[inline(always)]
    pub(crate) fn entries(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let pattern = self.pattern.as_ref().expect("the matrix is sparse");
        self.values.touch(self.pager, pattern.positions(row), true);
        if let (Some(pager), Indices::Narrow(indices)) = (self.pager, &pattern.indices) {
            pager.touch(&indices[pattern.positions(row)], true);
        }
        pattern.positions(row).map(|at| (pattern.column(at), self.values.get(at)))
    }

    /// Calls `visit` with each column and value that `row` stores, whether it is sparse or dense.
    pub(crate) fn for_each_stored(&self, row: usize, visit: impl FnMut((usize, f64))) {
        match self.is_sparse() {
            true => self.entries(row).for_each(visit),
            false => (0..self.columns()).map(|j| (j, self.get(row, j))).for_each(visit),
        }
    }

    /// Some rows, borrowed. Those of a column-major matrix are copied.
    pub(crate) fn slice(&self, rows: Range<usize>) -> Matrix<'_> {
        fn part<'v, T: Element>(x: &'v Matrix<'_>, values: &'v [T], rows: Range<usize>) -> Matrix<'v> {
            let Some(pattern) = &x.pattern else {
                let values = match x.order == Order::RowMajor || x.columns == 1 {
                    true => values[rows.start * x.columns..rows.end * x.columns].into(),
                    false => values.chunks(x.rows).flat_map(|column| &column[rows.clone()]).copied().collect(),
                };
                return Matrix::new(values, rows.len(), x.columns, x.order);
            };
            let pattern = Pattern { starts: pattern.starts[rows.start..=rows.end].into(), ..pattern.view() };
            Matrix::of_pattern(values.into(), pattern, x.columns)
        }
        if let Some(selection) = &self.selection {
            return Matrix { selection: Some(selection[rows].into()), ..self.view() };
        }
        Matrix { pager: self.pager, ..with_slice!(&self.values, values => part(self, values, rows)) }
    }

    /// The same matrix without a selection. The rows of one are copied.
    pub(crate) fn gathered(self) -> Self {
        fn copy<T: Element>(x: &Matrix<'_>, values: &[T], rows: &[usize]) -> Matrix<'static> {
            let mut copied = Vec::with_capacity(x.stored().div_ceil(x.rows) * rows.len());
            let Some(pattern) = &x.pattern else {
                match x.order {
                    Order::RowMajor => {
                        rows.iter().for_each(|row| copied.extend(&values[row * x.columns..][..x.columns]))
                    }
                    Order::ColumnMajor => {
                        values.chunks(x.rows).for_each(|own| copied.extend(rows.iter().map(|&row| own[row])))
                    }
                }
                return Matrix::new(copied.into(), rows.len(), x.columns, x.order);
            };
            let (mut starts, mut indices) = (vec![0], Vec::with_capacity(copied.capacity()));
            for &row in rows {
                copied.extend(&values[pattern.positions(row)]);
                indices.extend(pattern.positions(row).map(|at| pattern.column(at) as u32));
                starts.push(indices.len());
            }
            let pattern = Pattern { starts: starts.into(), indices: Indices::Narrow(indices.into()) };
            Matrix::of_pattern(copied.into(), pattern, x.columns)
        }
        match &self.selection {
            Some(rows) => with_slice!(&self.values, values => copy(&self, values, rows)),
            None => self,
        }
    }

    /// The same matrix with every value stored, which must be few.
    pub(crate) fn to_dense(&self) -> Matrix<'_> {
        if !self.is_sparse() {
            return self.view();
        }
        let mut dense = Array2::zeros((self.rows, self.columns));
        (0..self.rows).for_each(|row| self.entries(row).for_each(|(j, value)| dense[(row, j)] = value));
        dense.into()
    }

    /// Fails on the first NaN or infinity. This is a slow scan: call it once a pass has shown one.
    pub(crate) fn check_finite(&self) -> crate::Result<()> {
        let Some(index) = self.values.first_not_finite(self.pager) else { return Ok(()) };
        // A slice of sparse rows has the values of the others too, which are not its concern.
        if self.pattern.as_ref().is_some_and(|own| !(own.starts[0]..own.starts[self.rows]).contains(&index)) {
            return Ok(());
        }
        let (row, column) = match (&self.pattern, self.order) {
            (Some(pattern), _) => (pattern.starts.partition_point(|&start| start <= index) - 1, pattern.column(index)),
            (None, Order::RowMajor) => (index / self.columns, index % self.columns),
            (None, Order::ColumnMajor) => (index % self.rows, index / self.rows),
        };
        Err(crate::Error::NotFinite { array: "X", row, column: Some(column), value: self.get(row, column) })
    }
}

impl<'a, T: Element> From<ArrayView2<'a, T>> for Matrix<'a> {
    fn from(view: ArrayView2<'a, T>) -> Self {
        let (rows, columns) = view.dim();
        if let Some(values) = view.to_slice() {
            Self::new(values.into(), rows, columns, Order::RowMajor)
        } else if let Some(values) = view.reversed_axes().to_slice() {
            Self::new(values.into(), rows, columns, Order::ColumnMajor)
        } else {
            view.as_standard_layout().into_owned().into()
        }
    }
}

impl<T: Element> From<Array2<T>> for Matrix<'_> {
    fn from(array: Array2<T>) -> Self {
        let (rows, columns) = array.dim();
        let (array, order) = match array.t().is_standard_layout() {
            true => (array.reversed_axes(), Order::ColumnMajor),
            false => (array, Order::RowMajor),
        };
        Self::new(into_vec(array.into_flat()).into(), rows, columns, order)
    }
}

/// The elements of `array`, in its own allocation where it is contiguous.
pub(super) fn into_vec<T: Element>(array: Array1<T>) -> Vec<T> {
    if !array.is_standard_layout() {
        return array.to_vec();
    }
    let length = array.len();
    let (mut values, first) = array.into_raw_vec_and_offset();
    values.drain(..first.unwrap_or(0));
    values.truncate(length);
    values
}
