//! The markers of missing values, which match numbers by value however those are stored or spelt.

use super::text::dates;
use crate::data::Conventions;

/// The values that stand for a missing one in a column of numbers or dates.
#[derive(Clone, Default)]
pub(super) struct Sentinels(Vec<f64>);

/// How a column stores its numbers.
#[derive(Clone, Copy)]
pub(super) enum Storage {
    Half,
    Single,
    /// `f64`, integers, decimals or text.
    Exact,
}

impl Sentinels {
    /// The markers that are numbers, as a column with this `storage` holds them.
    pub fn numbers(conventions: &Conventions, storage: Storage) -> Self {
        let markers = conventions.missing_values.iter().filter_map(|marker| marker.parse::<f64>().ok());
        let stored = |marker: f64| {
            let single = marker as f32;
            match storage {
                Storage::Half => [half::f16::from_f64(marker).into(); 2],
                Storage::Single => [single.into(); 2],
                // The column may have been widened from `f32`, if that type tells the marker from its neighbours.
                Storage::Exact if single.to_string().parse() == Ok(marker) => [marker, single.into()],
                Storage::Exact => [marker; 2],
            }
        };
        let mut values = Vec::from_iter(markers.filter(|marker| !marker.is_nan()).flat_map(stored));
        values.dedup();
        Self(values)
    }

    /// The markers that are dates, such as 9999-12-31, as days since 1970.
    pub fn dates(conventions: &Conventions) -> Self {
        let parse = |marker: &String| dates::parse(marker.as_bytes(), conventions.date_format.as_deref());
        Self(conventions.missing_values.iter().filter_map(parse).collect())
    }

    pub fn extend(&mut self, values: impl IntoIterator<Item = f64>) {
        self.0.extend(values);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn contains(&self, value: f64) -> bool {
        self.0.contains(&value)
    }
}

impl Conventions {
    /// Whether `text` is missing in a column of levels that has its own null, as in Parquet or a data frame.
    /// There `NA` is a level, and only the markers that a user listed count.
    pub(super) fn marks_level(&self, text: &[u8]) -> bool {
        text.is_empty()
            || self.missing_values.iter().any(|marker| marker.as_bytes() == text)
                && self.missing_values != Self::USUAL_MARKERS
    }
}
