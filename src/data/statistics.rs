//! Column statistics, and the change of units that they give.

/// Weighted means and standard deviations (divisor n). A constant has a deviation of exactly 0.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Statistics {
    pub means: Vec<f64>,
    pub deviations: Vec<f64>,
    pub target_means: Vec<f64>,
    pub target_deviations: Vec<f64>,
    /// The columns whose standard deviation comes from a few far-out values, in order.
    pub outlying: Vec<OutlyingColumn>,
    /// The columns of a sparse matrix that have a value in most rows, in order.
    pub dense_columns: Vec<usize>,
}

/// Where most values of a column lie, if a few far-out ones decide its mean and its standard deviation.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct OutlyingColumn {
    pub column: usize,
    pub median: f64,
    /// The median distance from `median`, of the values that differ from it.
    pub spread: f64,
}

impl Statistics {
    /// Those of these rows together with `other` ones, which have this `share` of the weight of both.
    pub fn pool(&mut self, other: &Self, share: f64) {
        self.outlying.extend(&other.outlying);
        self.outlying.sort_by_key(|outlying| outlying.column);
        self.outlying.dedup_by_key(|outlying| outlying.column);
        self.dense_columns.retain(|j| other.dense_columns.binary_search(j).is_ok());
        let ours = self
            .means
            .iter_mut()
            .chain(&mut self.target_means)
            .zip(self.deviations.iter_mut().chain(&mut self.target_deviations));
        let theirs =
            other.means.iter().chain(&other.target_means).zip(other.deviations.iter().chain(&other.target_deviations));
        for ((mean, deviation), (other_mean, other_deviation)) in ours.zip(theirs) {
            let (gap, rest) = (other_mean - *mean, 1.0 - share);
            *deviation =
                (*deviation * rest.sqrt()).hypot(other_deviation * share.sqrt()).hypot(gap * (share * rest).sqrt());
            *mean += gap * share;
        }
    }
}

/// A change of units: each value of a column, and each score, becomes `(value - centre) / scale`.
///
/// A model is, for each output in turn, its slopes and then its intercept.
#[derive(Clone, Debug)]
pub(crate) struct Scaling {
    pub centres: Vec<f64>,
    pub scales: Vec<f64>,
    /// One for each output.
    pub score_centres: Vec<f64>,
    pub score_scale: f64,
}

impl Scaling {
    pub fn suits_f32(&self) -> bool {
        self.scales.iter().all(|scale| super::Precision::F32.is_comfortable_with(*scale))
    }

    pub fn inverse_scales(&self) -> Vec<f64> {
        self.scales.iter().map(|scale| scale.recip()).collect()
    }

    /// The model, in the data's own units, that is `scaled` in these.
    pub fn to_original(&self, scaled: &[f64]) -> Vec<f64> {
        let (mut model, columns) = (self.change_to_original(scaled), self.scales.len());
        model.chunks_mut(columns + 1).zip(&self.score_centres).for_each(|(output, centre)| output[columns] += centre);
        model
    }

    /// What a change of the scaled model is in the data's own units.
    pub fn change_to_original(&self, scaled: &[f64]) -> Vec<f64> {
        let (mut model, columns) = (scaled.to_vec(), self.scales.len());
        for output in model.chunks_mut(columns + 1) {
            output.iter_mut().zip(&self.scales).for_each(|(slope, scale)| *slope = *slope * self.score_scale / scale);
            output[columns] = output[columns] * self.score_scale - self.score_at_centre(output);
        }
        model
    }

    /// The inverse of [`to_original`](Self::to_original).
    pub fn to_scaled(&self, model: &[f64]) -> Vec<f64> {
        let (mut scaled, columns) = (model.to_vec(), self.scales.len());
        for (output, centre) in scaled.chunks_mut(columns + 1).zip(&self.score_centres) {
            output[columns] = (output[columns] + self.score_at_centre(output) - centre) / self.score_scale;
            output.iter_mut().zip(&self.scales).for_each(|(slope, scale)| *slope = *slope * scale / self.score_scale);
        }
        scaled
    }

    /// One term can dwarf the others, as that of a timestamp does, so what each addition rounds away is kept (Knuth's two-sum).
    fn score_at_centre(&self, slopes: &[f64]) -> f64 {
        let terms = self.centres.iter().zip(slopes).map(|(centre, slope)| centre * slope);
        let (sum, lost) = terms.fold((0.0, 0.0), |(sum, lost): (f64, f64), term| {
            let next = sum + term;
            (next, lost + ((sum - (next - (next - sum))) + (term - (next - sum))))
        });
        if sum.is_finite() { sum + lost } else { sum }
    }
}
