//! The area under the ROC curve, in bounded memory.

/// The rows that are ranked exactly. Of more, scores count as tied if their distances from the
/// median of the first ones agree to 1 part in 2,048.
const EXACT_ROWS: usize = 1 << 21;
const BIN_BITS: u32 = 20;

#[derive(Clone, Debug, Default)]
pub(super) struct Ranking {
    /// Each row's score, and its weight in each class.
    rows: Vec<(f64, [f64; 2])>,
    /// In their place: that median, and the weights of each bin.
    binned: Option<(f64, Vec<[f64; 2]>)>,
}

impl Ranking {
    pub fn add(&mut self, score: f64, is_later: bool, weight: f64) {
        let mut weights = [0.0; 2];
        weights[usize::from(is_later)] = weight;
        self.rows.push((score, weights));
        if self.rows.len() == EXACT_ROWS {
            let median = self.rows.select_nth_unstable_by(EXACT_ROWS / 2, |a, b| a.0.total_cmp(&b.0)).1.0;
            self.binned = Some((median, vec![[0.0; 2]; 1 << BIN_BITS]));
        }
        if let Some((median, bins)) = &mut self.binned {
            for (score, weights) in self.rows.drain(..) {
                // With the sign flipped, and all else too if it was negative, the bits of floats sort as they do.
                let bits = ((score - *median) as f32).to_bits();
                let bin = &mut bins[((bits ^ (((bits as i32) >> 31) as u32 | 1 << 31)) >> (32 - BIN_BITS)) as usize];
                *bin = [bin[0] + weights[0], bin[1] + weights[1]];
            }
        }
    }

    /// There is none unless both classes have weight.
    pub fn auc(mut self) -> Option<f64> {
        self.rows.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let ties =
            self.rows.chunk_by(|a, b| a.0 == b.0).map(|tied| [0, 1].map(|k| tied.iter().map(|row| row.1[k]).sum()));
        let (mut earlier, mut later, mut ordered) = (0.0, 0.0, 0.0);
        for [of_earlier, of_later] in ties.chain(self.binned.into_iter().flat_map(|binned| binned.1)) {
            ordered += of_later * (earlier + of_earlier / 2.0);
            (earlier, later) = (earlier + of_earlier, later + of_later);
        }
        (earlier * later > 0.0).then(|| ordered / (earlier * later))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_rows_and_many_give_the_chance_that_the_later_class_scores_higher() {
        // Scores are spread evenly over a narrow band, and the later class's chance rises along it: 5/6.
        for rows in [10_000, 2 * EXACT_ROWS] {
            let mut ranking = Ranking::default();
            for place in (0..rows).map(|row| ((row * 7919 % rows) as f64 + 0.5) / rows as f64) {
                ranking.add(1e-4 * place - 7.0, true, place);
                ranking.add(1e-4 * place - 7.0, false, 1.0 - place);
            }
            approx::assert_abs_diff_eq!(ranking.auc().unwrap(), 5.0 / 6.0, epsilon = 1e-6);
        }
    }
}
