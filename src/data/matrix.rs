//! Matrices and vectors of either precision, borrowed where their memory allows.

use std::borrow::Cow;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2};

use super::{Indices, Pattern, Precision, Real};

/// Contiguous numbers of either precision.
#[derive(Clone, Debug)]
pub enum Values<'a> {
    F32(Cow<'a, [f32]>),
    F64(Cow<'a, [f64]>),
}

impl Values<'_> {
    #[inline(always)]
    fn get(&self, index: usize) -> f64 {
        match self {
            Self::F32(values) => values[index].into(),
            Self::F64(values) => values[index],
        }
    }

    fn borrowed(&self) -> Values<'_> {
        match self {
            Self::F32(values) => Values::F32(Cow::Borrowed(values)),
            Self::F64(values) => Values::F64(Cow::Borrowed(values)),
        }
    }

    fn first_not_finite(&self) -> Option<usize> {
        match self {
            Self::F32(values) => values.iter().position(|value| !value.is_finite()),
            Self::F64(values) => values.iter().position(|value| !value.is_finite()),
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
    pub(crate) order: Order,
    pub(super) rows: usize,
    pub(super) columns: usize,
}

impl<'a> Matrix<'a> {
    pub(crate) fn new<T: Real>(values: Cow<'a, [T]>, rows: usize, columns: usize, order: Order) -> Self {
        assert_eq!(values.len(), rows * columns);
        // A single column is both; its rows are too short for the row-major kernels to shine.
        let order = if columns == 1 { Order::ColumnMajor } else { order };
        Self { values: T::erase(values), pattern: None, order, rows, columns }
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
        self.pattern.as_ref().map_or(self.rows * self.columns, |pattern| pattern.starts[self.rows])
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
        self.values.get(row * down + column * across)
    }

    /// The columns and the values that a sparse matrix stores for `row`.
    #[inline(always)]
    pub(crate) fn entries(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let pattern = self.pattern.as_ref().expect("the matrix is sparse");
        pattern.positions(row).map(|at| (pattern.column(at), self.values.get(at)))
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
        let Some(index) = self.values.first_not_finite() else { return Ok(()) };
        let (row, column) = match (&self.pattern, self.order) {
            (Some(pattern), _) => (pattern.starts.partition_point(|&start| start <= index) - 1, pattern.column(index)),
            (None, Order::RowMajor) => (index / self.columns, index % self.columns),
            (None, Order::ColumnMajor) => (index % self.rows, index / self.rows),
        };
        Err(crate::Error::NotFinite { array: "X", row, column: Some(column), value: self.get(row, column) })
    }

    pub(crate) fn dense<'v, T>(&self, values: &'v [T]) -> Dense<'v, T> {
        assert!(!self.is_sparse());
        Dense { values, rows: self.rows, columns: self.columns, order: self.order }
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
fn into_vec<T: Real>(array: Array1<T>) -> Vec<T> {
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

/// A vector of `f32` or `f64`, made with `into()` from an ndarray view or array.
#[derive(Clone, Debug)]
pub struct Vector<'a>(Values<'a>);

impl Vector<'_> {
    pub(crate) fn view(&self) -> Vector<'_> {
        Vector(self.0.borrowed())
    }

    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Values::F32(values) => values.len(),
            Values::F64(values) => values.len(),
        }
    }

    pub(crate) fn get(&self, index: usize) -> f64 {
        self.0.get(index)
    }

    /// Where element `index` is, or would be, for prefetching.
    #[inline(always)]
    pub(crate) fn address(&self, index: usize) -> *const u8 {
        match &self.0 {
            Values::F32(values) => values.as_ptr().wrapping_add(index).cast(),
            Values::F64(values) => values.as_ptr().wrapping_add(index).cast(),
        }
    }

    /// Fills `out` with `(value - centre) * factor`, from element `first` on.
    #[inline(always)]
    pub(crate) fn read<A: Real>(&self, first: usize, centre: f64, factor: f64, out: &mut [A]) {
        #[inline(always)]
        fn convert<T: Real, A: Real>(values: &[T], centre: f64, factor: f64, out: &mut [A]) {
            for (out, &value) in out.iter_mut().zip(values) {
                *out = A::nearest((value.into() - centre) * factor);
            }
        }
        match &self.0 {
            Values::F32(values) => convert(&values[first..], centre, factor, out),
            Values::F64(values) => convert(&values[first..], centre, factor, out),
        }
    }

    pub(crate) fn check_finite(&self, array: &'static str) -> crate::Result<()> {
        match self.0.first_not_finite() {
            Some(row) => Err(crate::Error::NotFinite { array, row, column: None, value: self.get(row) }),
            None => Ok(()),
        }
    }
}

impl<'a, T: Real> From<ArrayView1<'a, T>> for Vector<'a> {
    fn from(view: ArrayView1<'a, T>) -> Self {
        Self(T::erase(view.to_slice().map_or_else(|| view.to_vec().into(), Cow::Borrowed)))
    }
}

impl<T: Real> From<Array1<T>> for Vector<'_> {
    fn from(array: Array1<T>) -> Self {
        Self(T::erase(into_vec(array).into()))
    }
}
