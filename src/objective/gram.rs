//! Gram matrices of samples, whole and in `f64`.

use faer::linalg::matmul::matmul;
use faer::traits::RealField;
use faer::{Accum, Mat, MatRef, Par};

use crate::data::{Precision, Real, matrix_of};
use crate::engine::cpu::{Cpu, Gather, Sample, gram};
use crate::problem::Interruption;
use crate::problem::vector::dot;

/// How rows become Gram matrices: which of their features, in which basis, and in which arithmetic.
pub(crate) struct GramSource<'o> {
    pub cpu: Cpu,
    pub interruption: &'o Interruption,
    pub gather: Gather<'o>,
    /// With one, the arithmetic is `f64`.
    pub basis: Option<MatRef<'o, f64>>,
    pub precision: Precision,
    /// Features, each with a variance that is not in the sample. It is taken to be independent of the rest.
    pub missing: &'o [(usize, f64)],
}

impl GramSource<'_> {
    pub fn size(&self) -> usize {
        self.basis.map_or(self.gather.width(), |basis| basis.ncols())
    }

    /// The whole symmetric matrix, unless the fit was interrupted.
    pub fn gram(&self, sample: &Sample) -> Option<Mat<f64>> {
        let mut gram = match self.precision {
            Precision::F32 if self.basis.is_none() => self.gram_in::<f32>(sample, None),
            _ => self.gram_in::<f64>(sample, self.basis),
        }?;
        let (missing, weight) = (self.missing, dot(&sample.factors, &sample.factors));
        if let Some(basis) = self.basis {
            let rows = matrix_of(missing.len(), self.size(), |i, k| missing[i].1.sqrt() * basis[(missing[i].0, k)]);
            matmul(&mut gram, Accum::Add, rows.transpose(), &rows, weight, Par::Seq);
        } else {
            for (j, variance) in missing.iter().filter_map(|own| Some((self.gather.position(own.0)?, own.1))) {
                gram[(j, j)] += weight * variance;
            }
        }
        Some(gram)
    }

    fn gram_in<A: Real + RealField>(&self, sample: &Sample, basis: Option<MatRef<'_, A>>) -> Option<Mat<f64>> {
        let lower = gram(self.cpu, &self.gather, sample, basis, || self.interruption.is_set())?;
        Some(matrix_of(self.size(), self.size(), |i, j| lower[(i.max(j), i.min(j))].into()))
    }
}
