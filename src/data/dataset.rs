//! Features, targets and weights that belong together.

use std::borrow::Cow;
use std::sync::Arc;

use ndarray::{Array1, ArrayView2};
use rand::seq::SliceRandom;

use super::{MAX_OUTPUTS, Matrix, Offset, Real, Schema, Vector, synthetic};
use crate::{Error, Result};

/// The rows to train on. It borrows the caller's arrays and never changes them.
///
/// NaN and infinity in `x` and `y` are reported by the fit, whose first pass finds them for free.
#[derive(Clone, Debug)]
pub struct Dataset<'a> {
    pub(crate) x: Matrix<'a>,
    /// One vector a target.
    pub(crate) y: Vec<Vector<'a>>,
    pub(crate) offsets: Option<Vector<'a>>,
    weights: Option<Weights<'a>>,
    sample_weights: SampleWeights<'a>,
    pub(super) schema: Option<Arc<Schema>>,
    /// Each class's share of the weight, once the classes are numbered.
    pub(crate) class_shares: Vec<f64>,
}

#[derive(Clone, Debug)]
struct Weights<'a> {
    values: Vector<'a>,
    /// Brings their mean to 1, so that any weights fit in `f32`.
    factor: f64,
    /// The rows whose weight is above 0.
    counted: usize,
}

/// The rows' own weights, before any class weights multiplied them. Only these can count observations.
#[derive(Clone, Debug)]
enum SampleWeights<'a> {
    /// There are no class weights, so the weights are the rows' own.
    Unchanged,
    Ones,
    Given(Vector<'a>),
}

impl<'a> Dataset<'a> {
    /// Pairs each row of `x` with an element of `y`. For a loss that classifies, those are labels:
    /// any numbers, or the positions of the schema's [`classes`](Schema::classes).
    ///
    /// # Errors
    /// [`Error::Shape`] if `x` is empty or `y` has another length.
    pub fn new(x: impl Into<Matrix<'a>>, y: impl Into<Vector<'a>>) -> Result<Self> {
        Self::of_vectors(x.into(), vec![y.into()])
    }

    /// Pairs each row of `x` with a row of several targets, which are fitted in the same passes.
    ///
    /// # Errors
    /// As [`new`](Self::new), and if there are no targets or more than 10,000.
    pub fn with_targets<T: Real>(x: impl Into<Matrix<'a>>, y: ArrayView2<'a, T>) -> Result<Self> {
        Self::of_vectors(x.into(), (0..y.ncols()).map(|k| y.index_axis_move(ndarray::Axis(1), k).into()).collect())
    }

    pub(crate) fn of_vectors(x: Matrix<'a>, y: Vec<Vector<'a>>) -> Result<Self> {
        let (rows, columns) = (x.rows(), x.columns());
        if rows == 0 || columns == 0 {
            return Err(Error::Shape(format!(
                "X has {rows} rows and {columns} columns; a fit needs at least one of each"
            )));
        }
        if !(1..=MAX_OUTPUTS).contains(&y.len()) {
            return Err(Error::Shape(format!("y has {} targets; a fit takes 1 to {MAX_OUTPUTS}", y.len())));
        }
        if y[0].len() != rows {
            return Err(Error::Shape(format!("X has {rows} rows but y has {} values", y[0].len())));
        }
        Ok(Self {
            x,
            y,
            offsets: None,
            weights: None,
            sample_weights: SampleWeights::Unchanged,
            schema: None,
            class_shares: Vec::new(),
        })
    }

    /// Adds a known amount to the score of each row. For an exposure, that is its logarithm.
    ///
    /// # Errors
    /// If the length is wrong, or an offset is not finite.
    pub fn with_offsets(self, offsets: impl Into<Vector<'a>>) -> Result<Self> {
        let offsets = offsets.into();
        if offsets.len() != self.rows() {
            return Err(Error::Shape(format!("X has {} rows but there are {} offsets", self.rows(), offsets.len())));
        }
        offsets.check_finite("offset")?;
        Ok(Self { offsets: Some(offsets), ..self })
    }

    /// Gives each row a weight: in the fit, 3 counts as three copies of it, and 0 as none.
    /// [`Trainer::weight_type`](crate::Trainer::weight_type) says what that means to standard errors.
    ///
    /// # Errors
    /// If the length is wrong, a weight is negative or not finite, or all are zero.
    pub fn with_weights(self, weights: impl Into<Vector<'a>>) -> Result<Self> {
        Self { sample_weights: SampleWeights::Unchanged, ..self }.replace_weights(weights.into())
    }

    /// Multiplies each row's weight by a factor, as [`with_class_weights`](Self::with_class_weights) does.
    /// Standard errors never count such factors as observations.
    ///
    /// # Errors
    /// As [`with_weights`](Self::with_weights).
    pub fn with_weight_factors(self, factors: impl Into<Vector<'a>>) -> Result<Self> {
        let factors = factors.into();
        if factors.len() != self.rows() {
            return Err(Error::Shape(format!("X has {} rows but there are {} factors", self.rows(), factors.len())));
        }
        self.multiply_weights(|_, row| factors.get(row))
    }

    /// The same, with the `factor` of each row of this data set computed as it is needed.
    pub(super) fn multiply_weights(mut self, factor: impl Fn(&Self, usize) -> f64) -> Result<Self> {
        let products = Array1::from_shape_fn(self.rows(), |row| self.given_weight(row) * factor(&self, row));
        if matches!(self.sample_weights, SampleWeights::Unchanged) {
            self.sample_weights =
                self.weights.take().map_or(SampleWeights::Ones, |own| SampleWeights::Given(own.values));
        }
        self.replace_weights(products.into())
    }

    fn replace_weights(mut self, values: Vector<'a>) -> Result<Self> {
        let rows = self.rows();
        if values.len() != rows {
            return Err(Error::Shape(format!("X has {rows} rows but there are {} weights", values.len())));
        }
        let (mut mean, mut counted, share) = (0.0, 0, 1.0 / rows as f64);
        for row in 0..rows {
            let weight = values.get(row);
            if weight < 0.0 {
                let problem = format!("weights[{row}] is negative ({weight})");
                return Err(Error::input(problem, "give each row a weight of 0 or more"));
            }
            mean += weight * share;
            counted += usize::from(weight > 0.0);
        }
        if !mean.is_normal() {
            values.check_finite("weights")?;
            return Err(Error::input("all weights are zero", "give at least one row a positive weight"));
        }
        self.weights = Some(Weights { values, factor: mean.recip(), counted });
        Ok(self)
    }

    /// Names the target and the columns, which are otherwise `y` and `c1`, `c2`, ...
    ///
    /// # Errors
    /// [`Error::Shape`] if the schema describes another number of features or targets.
    pub fn with_schema(mut self, schema: Schema) -> Result<Self> {
        let (named, columns) = (schema.width(), self.columns());
        if named != columns {
            return Err(Error::Shape(format!("X has {columns} columns but {named} are named")));
        }
        if schema.targets.len() != self.y.len() {
            return Err(Error::Shape(format!("y has {} targets but {} are named", self.y.len(), schema.targets.len())));
        }
        self.schema = Some(Arc::new(schema));
        Ok(self)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.x.rows()
    }

    /// The number of features.
    pub fn columns(&self) -> usize {
        self.x.columns()
    }

    /// The rows whose weight is above 0.
    pub fn counted_rows(&self) -> usize {
        self.weights.as_ref().map_or(self.rows(), |weights| weights.counted)
    }

    /// The sum of the weights, which is the number of rows if none were given.
    pub fn total_weight(&self) -> f64 {
        self.rows() as f64 / self.weights.as_ref().map_or(1.0, |weights| weights.factor)
    }

    /// Splits the rows at random into a training set and a held-out `share`. Nothing is copied:
    /// each set gives the other's rows a weight of 0.
    ///
    /// # Errors
    /// If either set would be empty.
    pub fn hold_out(&self, share: f64, seed: u64) -> Result<(Dataset<'_>, Dataset<'_>)> {
        let mut rows: Vec<usize> = (0..self.rows()).filter(|&row| self.weight(row) > 0.0).collect();
        let count = (share * rows.len() as f64).round() as usize;
        if !(1..rows.len()).contains(&count) {
            let problem =
                format!("must be a share that leaves some of the {} rows on each side, not {share}", rows.len());
            return Err(Error::option("holdout", problem));
        }
        rows.shuffle(&mut synthetic::generator(seed, u64::MAX - 1));
        Ok((self.view().only(&rows[count..])?, self.view().only(&rows[..count])?))
    }

    /// The same data, in which each row counts as often as it is among `rows`.
    pub(crate) fn only(self, rows: &[usize]) -> Result<Self> {
        let mut weights = Array1::<f64>::zeros(self.rows());
        rows.iter().for_each(|&row| weights[row] += self.given_weight(row));
        self.replace_weights(weights.into())
    }

    /// The same data, with a copy of the rows of X if they are a selection.
    pub(crate) fn gathered(self) -> Self {
        Self { x: self.x.gathered(), ..self }
    }

    /// The same data without a selection of the rows of X. If X `may_stay_whole` and the selection is a fair
    /// share of it, the rows that are not selected get no weight. The selection is then returned too.
    pub(crate) fn unselected(mut self, may_stay_whole: bool) -> Result<(Self, Option<Cow<'a, [usize]>>)> {
        // A fit makes tens of passes, and copying and uploading a row costs as much as some hundreds of them on a GPU.
        // But the host's share of the fit, and its memory, grow with all rows.
        const MOST_ROWS_PER_SELECTED: usize = 16;
        let is_fair_share = self.x.rows <= MOST_ROWS_PER_SELECTED * self.rows();
        let is_distinct = |rows: &[usize]| {
            let mut is_seen = vec![false; self.x.rows];
            rows.iter().all(|&row| !std::mem::replace(&mut is_seen[row], true))
        };
        if !(may_stay_whole && is_fair_share && self.x.selection.as_deref().is_some_and(is_distinct)) {
            return Ok((self.gathered(), None));
        }
        // An error must name the row by its place in the selection.
        self.y.iter().try_for_each(|y| y.check_finite("y"))?;
        let selection = self.x.selection.take().unwrap_or_default();
        let spread = |filler: f64, value: &dyn Fn(usize) -> f64| {
            let mut all = Array1::from_elem(self.rows(), filler);
            selection.iter().enumerate().for_each(|(place, &row)| all[row] = value(place));
            Vector::from(all)
        };
        // The other rows take the values of the first, which the loss can take.
        let of_vector = |vector: &Vector<'_>| spread(vector.get(0), &|place| vector.get(place));
        let (y, offsets) = (self.y.iter().map(of_vector).collect(), self.offsets.as_ref().map(of_vector));
        let weights = spread(0.0, &|place| self.given_weight(place));
        if let SampleWeights::Given(values) = &self.sample_weights {
            self.sample_weights = SampleWeights::Given(spread(0.0, &|place| values.get(place)));
        }
        Ok((Self { y, offsets, ..self }.replace_weights(weights)?, Some(selection)))
    }

    /// The same data, borrowed.
    pub fn view(&self) -> Dataset<'_> {
        Dataset {
            x: self.x.view(),
            y: self.y.iter().map(Vector::view).collect(),
            offsets: self.offsets.as_ref().map(Vector::view),
            weights: self.weights.as_ref().map(|weights| Weights { values: weights.values.view(), ..*weights }),
            sample_weights: match &self.sample_weights {
                SampleWeights::Unchanged => SampleWeights::Unchanged,
                SampleWeights::Ones => SampleWeights::Ones,
                SampleWeights::Given(values) => SampleWeights::Given(values.view()),
            },
            schema: self.schema.clone(),
            class_shares: self.class_shares.clone(),
        }
    }

    pub(crate) fn schema(&self) -> Schema {
        self.schema.as_deref().cloned().unwrap_or_else(|| Schema::of_matrix(&self.x, self.y.len()))
    }

    /// The column of the offsets, if there are any.
    pub(crate) fn offset(&self) -> Option<Offset> {
        let named = self.schema.as_ref().and_then(|schema| schema.offset.clone());
        self.offsets.as_ref().map(|_| named.unwrap_or_else(Offset::unnamed))
    }

    pub(crate) fn target_name(&self) -> &str {
        self.schema.as_ref().map_or("y", |schema| &schema.targets[0])
    }

    pub(crate) fn class_names(&self) -> &[String] {
        self.schema.as_ref().map_or(&[], |schema| &schema.classes)
    }

    /// The weighted mean of the offsets or, if they are `logarithms`, the logarithm of the mean exposure.
    pub(crate) fn offset_centre(&self, logarithms: bool) -> f64 {
        let Some(offsets) = &self.offsets else { return 0.0 };
        let rows = || (0..self.rows()).filter(|&row| self.weight(row) > 0.0);
        let mean = |of: &dyn Fn(f64) -> f64| {
            rows().map(|row| self.weight(row) * of(offsets.get(row))).sum::<f64>() / self.rows() as f64
        };
        if !logarithms {
            return mean(&|offset| offset);
        }
        let top = rows().map(|row| offsets.get(row)).fold(f64::MIN, f64::max);
        top + mean(&|offset| (offset - top).exp()).ln()
    }

    /// A row's weight as it was given.
    pub(crate) fn given_weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights.values.get(row))
    }

    /// A row's weight as it was given, before any class weights.
    pub(crate) fn sample_weight(&self, row: usize) -> f64 {
        match &self.sample_weights {
            SampleWeights::Unchanged => self.given_weight(row),
            SampleWeights::Ones => 1.0,
            SampleWeights::Given(values) => values.get(row),
        }
    }

    pub(crate) fn is_weighted(&self) -> bool {
        self.weights.is_some()
    }

    /// A row's weight, relative to the mean weight. These add up to the number of rows.
    pub(crate) fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights.values.get(row) * weights.factor)
    }

    /// Fills `out` with the [`weight`](Self::weight) of each row from `first` on.
    #[inline(always)]
    pub(crate) fn read_weights<A: Real>(&self, first: usize, out: &mut [A]) {
        match &self.weights {
            Some(weights) => weights.values.read(first, 0.0, weights.factor, out),
            None => out.fill(A::nearest(1.0)),
        }
    }
}
