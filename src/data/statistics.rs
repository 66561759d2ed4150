//! Column statistics, and the change of units that they give.

use super::Precision;

/// Weighted means and standard deviations (divisor n). A constant has a deviation of exactly 0.
#[derive(Clone, Debug)]
pub(crate) struct Statistics {
    pub means: Vec<f64>,
    pub deviations: Vec<f64>,
    pub target_mean: f64,
    pub target_deviation: f64,
}

/// A change of units: each value becomes `(value - centre) / scale`.
#[derive(Clone, Debug)]
pub(crate) struct Scaling {
    pub centres: Vec<f64>,
    pub scales: Vec<f64>,
    pub target_centre: f64,
    pub target_scale: f64,
}

impl Statistics {
    /// The units that engines work in: mean 0 and deviation 1.
    ///
    /// Centres are rounded to the `stored` type, so that a kernel subtracts exactly these.
    pub fn standard_units(&self, stored: Precision) -> Scaling {
        let round = |&mean: &f64| if stored == Precision::F32 { f64::from(mean as f32) } else { mean };
        let scale = |deviation: f64, mean: f64| {
            [deviation, mean.abs()].into_iter().find(|size| size.is_normal()).unwrap_or(1.0)
        };
        Scaling {
            centres: self.means.iter().map(round).collect(),
            scales: self.deviations.iter().zip(&self.means).map(|(&sd, &mean)| scale(sd, mean)).collect(),
            target_centre: self.target_mean,
            target_scale: scale(self.target_deviation, self.target_mean),
        }
    }
}

impl Scaling {
    /// Whether products of these scales with ordinary numbers stay well inside the range of `f32`.
    pub fn suits_f32(&self) -> bool {
        self.scales.iter().all(|scale| (1e-25..1e25).contains(scale))
    }

    pub fn inverse_scales(&self) -> Vec<f64> {
        self.scales.iter().map(|scale| scale.recip()).collect()
    }

    /// The slopes and intercept, in the data's own units, of a model that has `scaled` ones in these.
    pub fn to_original(&self, scaled: &[f64]) -> Vec<f64> {
        let mut model = self.change_to_original(scaled);
        model[self.scales.len()] += self.target_centre;
        model
    }

    /// What a change of the scaled slopes and intercept is in the data's own units.
    pub fn change_to_original(&self, scaled: &[f64]) -> Vec<f64> {
        let slopes = scaled.iter().zip(&self.scales).map(|(slope, scale)| slope * self.target_scale / scale);
        let mut model: Vec<f64> = slopes.collect();
        model.push(scaled[self.scales.len()] * self.target_scale - self.score_at_centre(&model));
        model
    }

    /// The inverse of [`to_original`](Self::to_original).
    pub fn to_scaled(&self, model: &[f64]) -> Vec<f64> {
        let slopes = model.iter().zip(&self.scales).map(|(slope, scale)| slope * scale);
        let intercept = model[self.scales.len()] + self.score_at_centre(model) - self.target_centre;
        slopes.chain([intercept]).map(|entry| entry / self.target_scale).collect()
    }

    fn score_at_centre(&self, slopes: &[f64]) -> f64 {
        self.centres.iter().zip(slopes).map(|(centre, slope)| centre * slope).sum()
    }
}
