//! Finding the rows that respond to a direction which a sample does not see.

use super::{Cpu, scores};
use crate::data::Dataset;

/// A linear function of the centred rows.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Direction {
    pub centres: Vec<f64>,
    pub scales: Vec<f64>,
    pub slopes: Vec<f64>,
    pub intercept: f64,
    /// The mean square of the response that rounding alone can cause.
    pub noise: f64,
}

impl Direction {
    /// The `most` rows that respond most, unless all together respond no more than noise would. It takes a pass.
    pub fn responding_rows(&self, cpu: Cpu, data: &Dataset<'_>, most: usize) -> Vec<usize> {
        const HEIGHT: usize = 1 << 20;
        let (mut loud, mut total) = (Vec::new(), 0.0);
        // Column-major rows would have to be copied to be taken a run at a time.
        let height = if data.x.pager.is_some() { HEIGHT } else { data.rows() };
        for first in (0..data.rows()).step_by(height) {
            let rows = first..data.rows().min(first + height);
            let (x, mut responses) = (
                if rows.len() == data.rows() { data.x.view() } else { data.x.slice(rows.clone()) },
                vec![0.0_f32; rows.len()],
            );
            scores(cpu, &x, (&self.centres, &self.scales), &self.slopes, &[self.intercept], &mut responses);
            for (row, response) in rows.zip(responses).filter(|own| data.weight(own.0) > 0.0) {
                let energy = data.weight(row) * f64::from(response).powi(2);
                loud.extend((energy > self.noise).then_some((row, energy)));
                total += energy;
            }
            if loud.len() > most {
                loud.select_nth_unstable_by(most, |a, b| b.1.total_cmp(&a.1));
                loud.truncate(most);
            }
        }
        loud.into_iter().map(|own| own.0).filter(|_| total > self.noise * data.rows() as f64).collect()
    }
}
