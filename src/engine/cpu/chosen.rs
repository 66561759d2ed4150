//! Products with chosen rows. Dense rows are copied into blocks; sparse ones are never filled in.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::sparse::{self, Slopes};
use super::{Block, Gather};
use crate::data::with_sparse;
use crate::problem::vector::add_scaled;

/// Linear functions of the rows that a [`Gather`] reads.
pub(super) struct Functions<'g> {
    gather: &'g Gather<'g>,
    vectors: MatRef<'g, f64>,
    sparse: Option<Slopes>,
}

impl<'g> Functions<'g> {
    /// `vectors` holds one function after another, each with an entry for each feature and one for the intercept.
    pub fn new(gather: &'g Gather<'g>, vectors: &'g [f64]) -> Self {
        let width = gather.width();
        let sparse = gather.centring.as_ref().map(|centring| {
            let intercepts = vectors[width - 1..].iter().copied().step_by(width).collect();
            Slopes::new(centring, |k, j| vectors[k * width + j] * gather.inverse_scales[j], intercepts)
        });
        Self { gather, vectors: MatRef::from_column_major_slice(vectors, width, vectors.len() / width), sparse }
    }

    /// The rows to take at once.
    pub fn height(&self) -> usize {
        if self.sparse.is_some() { 512 } else { ((1 << 15) / self.gather.width()).clamp(16, 512) }
    }

    /// Fills `scores`, row after row, with each function's value on `rows`. A row without weight may hold anything, and gets 0.
    pub fn apply(&self, rows: &[usize], block: &mut Block<f64>, scores: &mut [f64]) {
        let (data, count) = (self.gather.data, self.vectors.ncols());
        if let Some((slopes, centring)) = self.sparse.as_ref().zip(self.gather.centring.as_ref()) {
            return with_sparse!(data.x, centring, source => for (&row, scores) in rows.iter().zip(scores.chunks_mut(count)) {
                if data.weight(row) > 0.0 {
                    slopes.apply(source, row, scores);
                    add_scaled(scores, 1.0, &slopes.constants);
                } else {
                    scores.fill(0.0);
                }
            });
        }
        let factors: Vec<f64> = rows.iter().map(|&row| f64::from(data.weight(row) > 0.0)).collect();
        self.gather.fill(rows, &factors, block);
        let scores = MatMut::from_row_major_slice_mut(scores, rows.len(), count);
        matmul(scores, Accum::Replace, block.matrix(), self.vectors, 1.0, Par::Seq);
        clear_upper_halves();
    }

    /// After [`apply`](Self::apply): fills `gradients`, laid out as the functions are, with the sums of `rows` times their `residuals`.
    pub fn gradients(&self, rows: &[usize], block: &Block<f64>, residuals: &[f64], gradients: &mut [f64]) {
        let (gather, (width, count)) = (self.gather, self.vectors.shape());
        let Some(centring) = &gather.centring else {
            let (gradients, residuals) = (
                MatMut::from_column_major_slice_mut(gradients, width, count),
                MatRef::from_row_major_slice(residuals, rows.len(), count),
            );
            return matmul(gradients, Accum::Replace, block.matrix().transpose(), residuals, 1.0, Par::Seq);
        };
        let mut sums = vec![0.0; width * count];
        with_sparse!(gather.data.x, centring, source => for (&row, residuals) in rows.iter().zip(residuals.chunks(count)) {
            sparse::scatter(source, row, residuals, &mut sums);
            add_scaled(&mut sums[(width - 1) * count..], 1.0, residuals);
        });
        for (k, gradient) in gradients.chunks_mut(width).enumerate() {
            gradient[width - 1] = sums[(width - 1) * count + k];
            for j in 0..width - 1 {
                gradient[j] =
                    (sums[j * count + k] - centring.implicit[j] * gradient[width - 1]) * gather.inverse_scales[j];
            }
        }
    }
}

/// faer's products leave the wide registers in use. Until they are cleared, Intel's processors take ten
/// times as long over scalar code that calls `exp` or `ln`.
pub(super) fn clear_upper_halves() {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the processor has this instruction.
        unsafe { std::arch::x86_64::_mm256_zeroupper() }
    }
}
