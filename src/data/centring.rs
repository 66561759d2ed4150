//! Centring sparse columns without filling them in.
//!
//! A centre is usually taken off afterwards, from the sums. That would cancel for a column far from 0,
//! such as a timestamp. But nearly every row has a value in such a column, so it is centred as it is read.

use std::borrow::Cow;

use super::{Matrix, Real};

#[derive(Clone)]
pub(crate) struct Centring<'c> {
    /// The centres that are left for afterwards, and 0 for the others.
    pub implicit: Cow<'c, [f64]>,
    /// Those others, each after its column.
    explicit: Vec<(u32, f64)>,
    /// If there are any: each column's position among them.
    slots: Vec<u32>,
}

impl<'c> Centring<'c> {
    /// A column is centred as it is read if its centre is over `reach` times its scale.
    pub fn new(centres: &'c [f64], scales: &[f64], reach: f64) -> Self {
        let (mut implicit, mut explicit, mut slots) = (Cow::Borrowed(centres), Vec::new(), Vec::new());
        let are_far = centres.iter().zip(scales).map(|(centre, scale)| centre.abs() > reach * scale);
        // Every pass asks, and usually there is none. Without a branch, finding that out is vectorised.
        if are_far.clone().fold(false, |any, is_far| any | is_far) {
            slots.resize(centres.len(), u32::MAX);
            for (j, _) in are_far.enumerate().filter(|own| own.1) {
                (slots[j], implicit.to_mut()[j]) = (explicit.len() as u32, 0.0);
                explicit.push((j as u32, centres[j]));
            }
        }
        Self { implicit, explicit, slots }
    }

    /// The number of columns that are centred as they are read.
    pub fn filled(&self) -> usize {
        self.explicit.len()
    }

    pub fn rows<'m>(&'m self, x: &'m Matrix<'m>) -> Centred<'m> {
        Centred { x, centring: self, indices: self.explicit.iter().map(|own| own.0).collect(), values: Vec::new() }
    }
}

/// Hands out the rows of a sparse matrix.
pub(crate) trait SparseRows {
    type Index: Copy + Into<u64>;
    type Value: Real;

    fn slices(&mut self, row: usize) -> (&[Self::Index], &[Self::Value]);

    /// The columns and the values of `row`.
    #[inline(always)]
    fn row(&mut self, row: usize) -> impl Iterator<Item = (usize, f64)> + Clone {
        let (indices, values) = self.slices(row);
        indices.iter().zip(values).map(|(&j, &value)| (j.into() as usize, value.into()))
    }
}

/// Rows as they are stored.
pub(crate) struct Stored<'m, T, I>(pub &'m [usize], pub &'m [I], pub &'m [T]);

impl<T: Real, I: Copy + Into<u64>> SparseRows for Stored<'_, T, I> {
    type Index = I;
    type Value = T;

    #[inline(always)]
    fn slices(&mut self, row: usize) -> (&[I], &[T]) {
        let own = self.0[row]..self.0[row + 1];
        (&self.1[own.clone()], &self.2[own])
    }
}

/// Copies of them, with the explicit centres taken off.
pub(crate) struct Centred<'m> {
    x: &'m Matrix<'m>,
    centring: &'m Centring<'m>,
    indices: Vec<u32>,
    values: Vec<f64>,
}

impl SparseRows for Centred<'_> {
    type Index = u32;
    type Value = f64;

    fn slices(&mut self, row: usize) -> (&[u32], &[f64]) {
        self.indices.truncate(self.centring.filled());
        self.values.clear();
        self.values.extend(self.centring.explicit.iter().map(|own| -own.1));
        for (j, value) in self.x.entries(row) {
            match self.centring.slots.get(j) {
                Some(&slot) if slot != u32::MAX => self.values[slot as usize] += value,
                _ => {
                    self.indices.push(j as u32);
                    self.values.push(value);
                }
            }
        }
        (&self.indices, &self.values)
    }
}

/// Evaluates an expression with the [`SparseRows`] of a sparse matrix under a [`Centring`].
macro_rules! with_sparse {
    ($matrix:expr, $centring:expr, $rows:ident => $body:expr) => {{
        use $crate::data::{Indices, Stored, Values};
        let pattern = $matrix.pattern.as_ref().filter(|_| $centring.filled() == 0 && $matrix.pager.is_none());
        macro_rules! on {
            ($source:expr) => {{
                let $rows = &mut $source;
                $body
            }};
        }
        match (&$matrix.values, pattern.map(|pattern| (&pattern.starts, &pattern.indices))) {
            (Values::F32(v), Some((starts, Indices::Narrow(j)))) => on!(Stored(starts, j, v)),
            (Values::F32(v), Some((starts, Indices::Wide(j)))) => on!(Stored(starts, j, v)),
            (Values::F64(v), Some((starts, Indices::Narrow(j)))) => on!(Stored(starts, j, v)),
            (Values::F64(v), Some((starts, Indices::Wide(j)))) => on!(Stored(starts, j, v)),
            _ => on!($centring.rows(&$matrix)),
        }
    }};
}
pub(crate) use with_sparse;
