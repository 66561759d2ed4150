//! The formula in plain `f64`: the oracle that the other engines are held against. It is never tuned.

use faer::MatRef;
use ndarray::{Array1, Array2, ArrayView2, Axis};
use sprs::{CsMat, TriMat};

use super::{BatchProducts, Block, Design, Engine, Moments, PassEngine, Sample, Sums};
use crate::Result;
use crate::data::{Precision, Symmetric, matrix_of};
use crate::problem::{Interruption, Task};

pub(crate) struct ReferenceEngine {
    /// The rows that have weight.
    rows: Vec<usize>,
    x: Standardised,
}

/// Those rows, standardised, with a last column of ones.
enum Standardised {
    Dense(Array2<f64>),
    /// A sparse matrix, and a row that is to be added to each of its own.
    Sparse(CsMat<f64>, Array1<f64>),
}

impl ReferenceEngine {
    pub fn new(Task { data, units, .. }: &Task<'_>) -> Self {
        let rows: Vec<usize> = (0..data.rows()).filter(|&row| data.weight(row) > 0.0).collect();
        let shape = (rows.len(), data.columns() + 1);
        if !data.x.is_sparse() {
            let feature = |(i, j): (usize, usize)| match j < data.columns() {
                true => (data.x.get(rows[i], j) - units.centres[j]) / units.scales[j],
                false => 1.0,
            };
            return Self { x: Standardised::Dense(Array2::from_shape_fn(shape, feature)), rows };
        }
        // A column far from 0 is stored in full and centred, for taking its centre off afterwards would cancel.
        let (is_far, mut x) = (|j: usize| units.centres[j].abs() > units.scales[j], TriMat::new(shape));
        let far = Vec::from_iter((0..data.columns()).filter(|&j| is_far(j)));
        for (i, &row) in rows.iter().enumerate() {
            let near = data.x.entries(row).filter(|entry| !is_far(entry.0));
            let centred = far.iter().map(|&j| (j, data.x.get(row, j) - units.centres[j]));
            near.chain(centred).for_each(|(j, value)| x.add_triplet(i, j, value / units.scales[j]));
        }
        let common = (0..data.columns()).map(|j| if is_far(j) { 0.0 } else { -units.centres[j] / units.scales[j] });
        Self { x: Standardised::Sparse(x.to_csr(), common.chain([1.0]).collect()), rows }
    }
}

impl Standardised {
    fn times(&self, parameters: ArrayView2<'_, f64>) -> Array2<f64> {
        match self {
            Self::Dense(x) => x.dot(&parameters),
            Self::Sparse(x, common) => x * &parameters + common.dot(&parameters),
        }
    }

    fn transposed_times(&self, residuals: &Array2<f64>) -> Array2<f64> {
        match self {
            Self::Dense(x) => x.t().dot(residuals),
            Self::Sparse(x, common) => {
                &x.transpose_view() * residuals + &common.view().insert_axis(Axis(1)) * &residuals.sum_axis(Axis(0))
            }
        }
    }
}

impl PassEngine for ReferenceEngine {
    fn sums(&mut self, task: &Task<'_>, parameters: &[f64]) -> Result<Sums> {
        let parameters = ArrayView2::from_shape((task.outputs(), task.width()), parameters).expect("one row an output");
        let (mut residuals, mut losses) = (self.x.times(parameters.t()), vec![0.0; task.outputs()]);
        for (&row, mut residuals) in self.rows.iter().zip(residuals.rows_mut()) {
            let mut scores = residuals.to_vec();
            task.complete(row, &mut scores);
            for (output, score) in scores.into_iter().enumerate() {
                let terms = task.loss.terms(score, task.target(row, output));
                losses[output] += task.data.weight(row) * terms.value;
                residuals[output] = task.data.weight(row) * terms.derivative;
            }
        }
        let weight = self.rows.iter().map(|&row| task.data.weight(row)).sum();
        Ok(Sums { losses, gradient: self.x.transposed_times(&residuals).t().iter().copied().collect(), weight })
    }

    fn reweigh(&mut self, task: &Task<'_>) -> Result<()> {
        *self = Self::new(task);
        Ok(())
    }
}

/// The `rows` of `design`, filled in. A row without weight may hold anything, and becomes zeros.
fn filled_in(design: &Design<'_>, rows: &[usize]) -> Array2<f64> {
    let Design { data, units, features, .. } = design;
    let ones = features.map_or(data.columns(), <[usize]>::len);
    Array2::from_shape_fn((rows.len(), design.width()), |(i, column)| match column {
        _ if data.weight(rows[i]) == 0.0 => 0.0,
        _ if column < ones => {
            let j = features.map_or(column, |features| features[column]);
            (data.x.get(rows[i], j) - units.centres[j]) / units.scales[j]
        }
        _ if column == ones => 1.0,
        _ => (data.y[column - ones - 1].get(rows[i]) - units.score_centres[column - ones - 1]) / units.score_scale,
    })
}

fn weighted(design: &Design<'_>, sample: &Sample) -> Array2<f64> {
    filled_in(design, &sample.rows) * ndarray::aview1(&sample.root_weights).insert_axis(Axis(1))
}

/// One of `vectors` in each row.
fn stacked(vectors: &[f64], width: usize) -> ArrayView2<'_, f64> {
    ArrayView2::from_shape((vectors.len() / width, width), vectors).expect("each vector has the width")
}

impl Engine for ReferenceEngine {
    fn scores(&self, design: &Design<'_>, rows: &[usize], vectors: &[f64]) -> Vec<f64> {
        filled_in(design, rows).dot(&stacked(vectors, design.width()).t()).iter().copied().collect()
    }

    fn batch_products<'d>(&self, design: &Design<'d>) -> BatchProducts<'d> {
        let design = *design;
        Box::new(move |rows, vectors, respond, out| {
            let x = filled_in(&design, rows);
            let mut scores: Vec<f64> = x.dot(&stacked(vectors, design.width()).t()).iter().copied().collect();
            respond(&mut scores);
            let sums = stacked(&scores, vectors.len() / design.width()).t().dot(&x);
            out.iter_mut().zip(&sums).for_each(|(out, sum)| *out = *sum);
        })
    }

    fn gram(
        &self,
        design: &Design<'_>,
        sample: &Sample,
        basis: Option<MatRef<'_, f64>>,
        _precision: Precision,
        interruption: &Interruption,
    ) -> Result<Symmetric> {
        interruption.check()?;
        let mut x = weighted(design, sample);
        if let Some(basis) = basis {
            x = x.dot(&Array2::from_shape_fn(basis.shape(), |position| basis[position]));
        }
        let gram = x.t().dot(&x);
        Ok(Symmetric::F64(matrix_of(gram.nrows(), gram.ncols(), |i, j| gram[(i, j)])))
    }

    fn moments(&self, design: &Design<'_>, rows: &[usize], weights: MatRef<'_, f64>) -> Vec<Moments> {
        let x = filled_in(design, rows);
        let of_weights = |k: usize| {
            let weights = Array1::from_iter(weights.col(k).iter().copied());
            Moments { sums: weights.dot(&x).to_vec(), squares: weights.dot(&x.pow2()).to_vec() }
        };
        (0..weights.ncols()).map(of_weights).collect()
    }

    fn copy_rows(&self, design: &Design<'_>, sample: &Sample) -> Block<f64> {
        let values = weighted(design, sample).iter().copied().collect();
        Block { values, rows: sample.rows.len(), strides: (design.width(), 1) }
    }

    fn doubled_sums(&self, design: &Design<'_>, model: &[f64]) -> Sums {
        // There is no plainer way to these digits than the CPU's.
        let cpu = super::cpu::Cpu::new(Some(1)).expect("one thread can be started");
        super::cpu::CpuEngine::new(cpu, Precision::F64).doubled_sums(design, model)
    }
}
