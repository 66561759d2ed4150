//! Leaving the empty columns of a sparse matrix out of a fit and its model.
//!
//! Hashed features leave most of a million columns empty. Their coefficients are 0, and a solver
//! would spend nearly all its time and memory on them.

use std::sync::Arc;

use super::{Dataset, Entries, Indices, Matrix, zeros};
use crate::Result;

/// Up to this many columns cost little, however many of them are empty.
pub(crate) const FEW_COLUMNS: usize = 8192;
/// For each output, an empty column costs a fit about as much as a copy of this many indices does.
const INDICES_PER_COLUMN: usize = 32;

/// The columns that are kept, and last the number of all, which is the position of the intercept. It is empty if all are kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Occupied(Vec<usize>);

/// Finds a column's position among the kept ones in constant time, at a cost of a bit and a half for each column.
pub(crate) struct Places {
    /// One bit a column, set if it is kept.
    words: Vec<u64>,
    /// For each word, the bits that are set in those before it.
    kept_before: Vec<u32>,
}

impl Places {
    /// Keeps these `columns`, which may repeat, of so many in `all`.
    fn new(columns: impl Iterator<Item = usize>, all: usize) -> Self {
        let mut words = vec![0_u64; all.div_ceil(64)];
        columns.for_each(|j| words[j / 64] |= 1 << (j % 64));
        let running = |count: &mut u32, word: &u64| Some(std::mem::replace(count, *count + word.count_ones()));
        Self { kept_before: words.iter().scan(0, running).collect(), words }
    }

    fn kept(&self) -> Vec<usize> {
        let mut kept = Vec::new();
        for (first, &word) in (0..).step_by(64).zip(&self.words) {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            kept.extend(rests.take_while(|&rest| rest != 0).map(|rest| first + rest.trailing_zeros() as usize));
        }
        kept
    }

    /// The number of kept columns before column `j`.
    #[inline]
    fn rank(&self, j: usize) -> u32 {
        self.kept_before[j / 64] + (self.words[j / 64] & !(u64::MAX << (j % 64))).count_ones()
    }

    /// The position of column `j`, if it is kept.
    #[inline]
    pub fn of(&self, j: usize) -> Option<usize> {
        (self.words[j / 64] >> (j % 64) & 1 == 1).then(|| self.rank(j) as usize)
    }
}

impl Occupied {
    /// Keeps these columns, which are in order, of so many in `all`.
    pub fn new(mut kept: Vec<usize>, all: usize) -> Self {
        kept.push(all);
        Self(kept)
    }

    /// Takes the empty columns out of `data`, if they cost a fit more than a copy of the indices does.
    /// That holds for memory as for time, so streamed rows are no exception. Its schema still names all columns.
    pub fn narrow(data: &mut Dataset<'_>) -> Option<Self> {
        let all = data.columns();
        let outputs = if data.class_shares.len() > 2 { data.class_shares.len() } else { data.y.len() };
        let stored = data.x.stored();
        let is_worthwhile = |empty: usize| INDICES_PER_COLUMN * outputs * empty >= stored && 8 * empty >= all;
        // A NaN is to be named by its own column.
        if all <= FEW_COLUMNS || !data.x.is_sparse() || !is_worthwhile(all) || data.x.check_finite().is_err() {
            return None;
        }
        let schema = Some(data.schema()).filter(|schema| schema.has_entries())?;
        let Matrix { pattern: Some(pattern), columns, pager, .. } = &mut data.x else { return None };
        // The first column is always kept, so that there is one.
        let places = Places::new(pattern.all_columns(*pager).chain([0]), all);
        let kept = places.kept();
        if !is_worthwhile(all - kept.len()) {
            return None;
        }
        let mut indices = Vec::with_capacity(stored);
        pattern.all_columns(*pager).for_each(|j| indices.push(places.rank(j)));
        pattern.indices = Indices::Narrow(indices.into());
        *columns = kept.len();
        data.schema = Some(Arc::new(schema));
        Some(Self::new(kept, all))
    }

    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    /// The kept columns, unless all are kept.
    pub fn kept(&self) -> Option<&[usize]> {
        self.0.split_last().map(|(_, kept)| kept)
    }

    /// The position among all columns of a kept one.
    pub fn column(&self, kept: usize) -> usize {
        self.0.get(kept).copied().unwrap_or(kept)
    }

    /// The position among the kept columns of this one of all, if it is kept.
    pub fn position(&self, column: usize) -> Option<usize> {
        self.kept().map_or(Some(column), |kept| kept.binary_search(&column).ok())
    }

    /// The same for many columns, unless all are kept.
    pub fn places(&self) -> Option<Places> {
        self.0.split_last().map(|(&all, kept)| Places::new(kept.iter().copied(), all))
    }

    /// The kept columns of `x`, which has all. Unless all are kept, they are copied.
    pub fn select<'x>(&self, x: &'x Matrix<'_>) -> Result<Matrix<'x>> {
        let (Some(places), Some(kept)) = (self.places(), self.kept()) else { return Ok(x.view()) };
        let (mut entries, mut is_finite) = (Entries::default(), true);
        for row in 0..x.rows() {
            x.for_each_stored(row, |(j, value)| {
                is_finite &= value.is_finite();
                places.of(j).into_iter().for_each(|place| entries.push(place, value));
            });
            entries.end_row();
        }
        if !is_finite {
            x.check_finite()?;
        }
        entries.into_matrix(kept.len())
    }

    /// Each output's slopes and intercept for all columns, from those for the kept ones. The others get 0.
    pub fn spread(&self, parameters: Vec<f64>) -> Vec<f64> {
        let Some(all) = self.0.last() else { return parameters };
        let mut spread = zeros(parameters.len().div_ceil(self.0.len()) * (all + 1));
        for (output, out) in parameters.chunks(self.0.len()).zip(spread.chunks_mut(all + 1)) {
            output.iter().zip(&self.0).for_each(|(&value, &j)| out[j] = value);
        }
        spread
    }
}
