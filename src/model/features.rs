//! The numbers that a model has for each feature.
//!
//! Sparse rows can have millions of features, of which few ever occur. The others are 0 in every list, and are not stored.

use std::sync::OnceLock;

use crate::data::{FEW_COLUMNS, Occupied, Schema, zeros};

/// A model's lists, with an entry for each stored feature.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredFeatures {
    /// Which features those are.
    pub occupied: Occupied,
    /// For each output in turn.
    pub coefficients: Vec<f64>,
    pub means: Vec<f64>,
    pub deviations: Vec<f64>,
}

/// The coefficients, means and standard deviations of all features. Each list is made when it is first asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct FullLists {
    pub coefficients: OnceLock<Vec<f64>>,
    pub means: OnceLock<Vec<f64>>,
    pub deviations: OnceLock<Vec<f64>>,
}

/// They follow from the stored ones, so they never tell two models apart.
impl PartialEq for FullLists {
    fn eq(&self, _other: &Self) -> bool {
        true
    }
}

impl StoredFeatures {
    pub fn count(&self) -> usize {
        self.means.len()
    }

    /// The coefficients of each output.
    pub fn outputs(&self) -> impl Iterator<Item = &[f64]> + Clone {
        self.coefficients.chunks(self.count())
    }

    /// The positions of the stored features that are not 0 in every list.
    pub fn used(&self) -> impl Iterator<Item = usize> {
        // Going along each list in turn reads memory in order.
        let mut is_used = vec![false; self.count()];
        for list in self.outputs().chain([&self.means[..], &self.deviations]) {
            is_used.iter_mut().zip(list).for_each(|(is_used, &value)| *is_used |= value != 0.0);
        }
        (0..self.count()).filter(move |&position| is_used[position])
    }

    /// The same numbers in the form that a model of this `schema` stores: only the features in use if most of many
    /// are not, and otherwise all. The form depends on the numbers alone, so that equal models compare as equal.
    pub(super) fn normalized(self, schema: &Schema) -> Self {
        let width = schema.width();
        let mut occupied = Occupied::default();
        if schema.has_entries() && width > FEW_COLUMNS {
            let used = Vec::from_iter(self.used().map(|position| self.occupied.column(position)));
            if 2 * used.len() < width {
                // No list may be empty.
                occupied = Occupied::new(if used.is_empty() { vec![0] } else { used }, width);
            }
        }
        if occupied == self.occupied {
            return self;
        }
        let lists = [&self.coefficients, &self.means, &self.deviations];
        let [coefficients, means, deviations] = lists.map(|list| self.rearranged(list, &occupied, width));
        Self { occupied, coefficients, means, deviations }
    }

    /// One of the lists, with entries for the `wanted` ones among `width` features instead of the stored ones.
    pub(super) fn rearranged(&self, list: &[f64], wanted: &Occupied, width: usize) -> Vec<f64> {
        let count = wanted.kept().map_or(width, <[usize]>::len);
        let mut out = zeros(list.len() / self.count() * count);
        self.rearrange_into(list, wanted, &mut out);
        out
    }

    /// The same into `out`, which starts as zeros.
    pub(super) fn rearrange_into(&self, list: &[f64], wanted: &Occupied, out: &mut [f64]) {
        let places = wanted.places();
        let count = out.len() / (list.len() / self.count());
        for (values, out) in list.chunks(self.count()).zip(out.chunks_mut(count)) {
            for (position, &value) in values.iter().enumerate().filter(|(_, value)| **value != 0.0) {
                let feature = self.occupied.column(position);
                if let Some(place) = places.as_ref().map_or(Some(feature), |places| places.of(feature)) {
                    out[place] = value;
                }
            }
        }
    }

    /// The change of the score for one standard deviation of each feature. Of several outputs, the largest.
    pub fn standardized_coefficients(&self) -> Vec<f64> {
        let of_feature = |(j, deviation): (usize, &f64)| {
            let coefficients = self.coefficients[j..].iter().step_by(self.count());
            coefficients.max_by(|a, b| a.abs().total_cmp(&b.abs())).map_or(0.0, |coefficient| coefficient * deviation)
        };
        self.deviations.iter().enumerate().map(of_feature).collect()
    }

    /// The positions of the `count` features with the largest standardised coefficients, the largest first.
    pub fn strongest(&self, count: usize) -> Vec<usize> {
        let (effects, mut positions) = (self.standardized_coefficients(), Vec::from_iter(0..self.count()));
        let stronger = |&a: &usize, &b: &usize| effects[b].abs().total_cmp(&effects[a].abs()).then(a.cmp(&b));
        if count < positions.len() {
            positions.select_nth_unstable_by(count, stronger);
            positions.truncate(count);
        }
        positions.sort_by(stronger);
        positions
    }
}
