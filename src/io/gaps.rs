//! Counting the gaps of a table, for notices.

use std::collections::BTreeMap;

use super::table::Batch;

/// The gaps met while reading, by wanted column and marker.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<usize, BTreeMap<String, usize>>);

impl Gaps {
    pub fn add(&mut self, batch: &mut Batch) {
        for (want, marker, count) in batch.gaps.drain(..) {
            *self.0.entry(want).or_default().entry(marker).or_default() += count;
        }
    }

    /// Counts one missing value that no batch held.
    pub fn add_one(&mut self, want: usize, marker: &str) {
        *self.0.entry(want).or_default().entry(marker.into()).or_default() += 1;
    }

    /// For each wanted column with gaps: its index, their number, and such as `9 in "sex" (NA)`.
    pub fn by_column<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = (usize, usize, String)> + 'a {
        self.0.iter().map(|(&want, markers)| {
            let count = markers.values().sum();
            let markers: Vec<&str> =
                markers.keys().map(|marker| if marker.is_empty() { "empty" } else { marker }).collect();
            (want, count, format!("{count} in {:?} ({})", names[want], markers.join(", ")))
        })
    }

    /// The gaps of the wanted columns that `include` accepts, if there are any.
    pub fn describe(&self, names: &[String], include: impl Fn(usize) -> bool) -> Option<String> {
        let mut parts: Vec<String> = self.by_column(names).filter(|gaps| include(gaps.0)).map(|gaps| gaps.2).collect();
        if parts.len() > 8 {
            let more = format!("more in {} other columns", parts.len() - 7);
            parts.splice(7.., [more]);
        }
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}
