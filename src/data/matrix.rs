//! Matrices of either precision, borrowed where their memory allows.

use std::borrow::Cow;
use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2};

use super::{Indices, Pager, Pattern, Precision, Real};

/// Contiguous numbers of either precision.
#[derive(Clone, Debug)]
pub enum Values<'a> {
    F32(Cow<'a, [f32]>),
    F64(Cow<'a, [f64]>),
}

impl Values<'_> {
    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> f64 {
        match self {
            Self::F32(values) => values[index].into(),
            Self::F64(values) => values[index],
        }
    }

    pub(super) fn borrowed(&self) -> Values<'_> {
        match self {
            Self::F32(values) => Values::F32(Cow::Borrowed(values)),
            Self::F64(values) => Values::F64(Cow::Borrowed(values)),
        }
    }

    #[inline(always)]
    pub(super) fn touch(&self, pager: Option<&Pager>, positions: Range<usize>, in_order: bool) {
        match (pager, self) {
            (None, _) => {}
            (Some(pager), Self::F32(values)) => pager.touch(&values[positions], in_order),
            (Some(pager), Self::F64(values)) => pager.touch(&values[positions], in_order),
        }
    }

    pub(super) fn first_not_finite(&self, pager: Option<&Pager>) -> Option<usize> {
        fn find<T: Real>(values: &[T], pager: Option<&Pager>) -> Option<usize> {
            let pieces =
                values.chunks(1 << 16).inspect(|piece| pager.iter().for_each(|pager| pager.touch(piece, true)));
            pieces.flatten().position(|&value| !value.into().is_finite())
        }
        match self {
            Self::F32(values) => find(values, pager),
            Self::F64(values) => find(values, pager),
        }
    }
}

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

/// A matrix of `f32` or `f64`, made with `into()` from an ndarray view or array.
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
}

impl<'a> Matrix<'a> {
    pub(crate) fn new<T: Real>(values: Cow<'a, [T]>, rows: usize, columns: usize, order: Order) -> Self {
        assert_eq!(values.len(), rows * columns);
        // A single column is both; its rows are too short for the row-major kernels to shine.
        let order = if columns == 1 { Order::ColumnMajor } else { order };
        Self { values: T::erase(values), pattern: None, pager: None, order, rows, columns }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The type of the stored values.
    pub fn precision(&self) -> Precision {
        match self.values {
            Values::F32(_) => Precision::F32,
            Values::F64(_) => Precision::F64,
        }
    }

    /// The same matrix, borrowed.
    pub fn view(&self) -> Matrix<'_> {
        Matrix { values: self.values.borrowed(), pattern: self.pattern.as_ref().map(Pattern::view), ..*self }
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
        self.stored() * (self.precision().bytes() + self.pattern.as_ref().map_or(0, index))
    }

    pub(crate) fn get(&self, row: usize, column: usize) -> f64 {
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
        fn part<'v, T: Real>(x: &'v Matrix<'_>, values: &'v [T], rows: Range<usize>) -> Matrix<'v> {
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
        let part = match &self.values {
            Values::F32(values) => part(self, values, rows),
            Values::F64(values) => part(self, values, rows),
        };
        Matrix { pager: self.pager, ..part }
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

    pub(crate) fn dense<'v, T>(&'v self, values: &'v [T]) -> Dense<'v, T> {
        assert!(!self.is_sparse());
        Dense { values, rows: self.rows, columns: self.columns, order: self.order, pager: self.pager }
    }
}

impl<'a, T: Real> From<ArrayView2<'a, T>> for Matrix<'a> {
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

impl<T: Real> From<Array2<T>> for Matrix<'_> {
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
pub(super) fn into_vec<T: Real>(array: Array1<T>) -> Vec<T> {
    if !array.is_standard_layout() {
        return array.to_vec();
    }
    let length = array.len();
    let (mut values, first) = array.into_raw_vec_and_offset();
    values.drain(..first.unwrap_or(0));
    values.truncate(length);
    values
}

/// A [`Matrix`] whose element type is known.
#[derive(Clone, Copy)]
pub(crate) struct Dense<'a, T> {
    pub values: &'a [T],
    pub rows: usize,
    pub columns: usize,
    pub order: Order,
    pager: Option<&'a Pager>,
}

impl<T> Dense<'_, T> {
    /// Must come before `rows` are read. If `in_order`, those after them are next.
    #[inline(always)]
    pub fn touch(&self, rows: Range<usize>, in_order: bool) {
        if let Some(pager) = self.pager {
            pager.touch(&self.values[rows.start * self.columns..rows.end * self.columns], in_order);
        }
    }
}

/// Evaluates an expression with a [`Matrix`] as the [`Dense`] of its element type.
macro_rules! with_dense {
    ($matrix:expr, $dense:ident => $body:expr) => {
        match &$matrix.values {
            $crate::data::Values::F32(values) => {
                let $dense = $matrix.dense::<f32>(values);
                $body
            }
            $crate::data::Values::F64(values) => {
                let $dense = $matrix.dense::<f64>(values);
                $body
            }
        }
    };
}
pub(crate) use with_dense;
