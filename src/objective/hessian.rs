//! An approximate inverse of a Hessian that changes from point to point, for one output or for classes.

use std::sync::Arc;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};

use super::cholesky::Cholesky;
use super::diagonal::Diagonal;
use super::dual::{Dual, RowProducts};
use super::preconditioner::Factor;
use super::sample::{is_rank_dear, sparse_factor_cost};
use super::{Curvature, GramSource, LinearObjective, Preconditioner};
use crate::data::{Precision, matrix_of, zero_matrix};
use crate::problem::Task;
use crate::problem::vector::multiply;

/// How much of the Hessian is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// All of it.
    Whole,
    /// A block for each class.
    ByOutput,
    /// One block that all classes share.
    Shared,
    Diagonal,
}

impl Form {
    /// Past this many columns, only the diagonal is kept.
    pub const MOST_COLUMNS: usize = 4096;

    /// The fullest form that is affordable for `columns` of the task's. A fit that has proved slow can afford more.
    pub fn affordable(task: &Task<'_>, columns: usize, is_slow: bool) -> Self {
        let (width, outputs) = (columns + 1, task.outputs());
        let is_dear = sparse_factor_cost(task, columns).is_some_and(|passes| passes > 15.0);
        match outputs {
            _ if columns > Self::MOST_COLUMNS || is_dear && !is_slow => Self::Diagonal,
            1 => Self::Whole,
            _ if outputs * width <= 160 || is_slow && outputs <= 64 && outputs * width <= 2048 => Self::Whole,
            _ if outputs <= 64 && outputs * width * width <= 1 << 24 => Self::ByOutput,
            _ => Self::Shared,
        }
    }
}

/// The directions that the rows respond to, for columns that are collinear or nearly so.
pub(crate) struct Span {
    pub rows: Preconditioner,
    /// In this basis the rows are well conditioned, so that a Gram matrix of them loses nothing.
    pub basis: Option<Arc<Mat<f64>>>,
}

impl Span {
    pub fn new(objective: &mut LinearObjective<'_, '_>, rows: usize, seed: u64) -> Self {
        let rows = Preconditioner::with_rank(objective, rows, Precision::F64, seed);
        Self { basis: rows.whitening().map(Arc::new), rows }
    }
}

pub(crate) struct Hessian {
    pub form: Form,
    /// Whether the condition is so mild that gradients in `f32` lead all the way.
    pub suits_f32: bool,
    /// Those of the loss alone, kept for when the penalty changes.
    grams: Vec<Mat<f64>>,
    basis: Option<Arc<Mat<f64>>>,
    factors: Vec<Box<dyn Factor>>,
    /// What each output's part is multiplied by.
    scales: Vec<f64>,
}

impl Hessian {
    /// In `precision`, or without a `span`, the factors can fail; so can any if the fit is interrupted.
    pub fn new(
        objective: &LinearObjective<'_, '_>,
        curvature: &Curvature,
        form: Form,
        precision: Precision,
        span: Option<&Span>,
    ) -> Option<Self> {
        let (outputs, basis) = (curvature.means.len(), span.and_then(|span| span.basis.clone()));
        let source = GramSource { basis: basis.as_deref().map(Mat::as_ref), ..curvature.source(objective, precision) };
        let grams = match form {
            Form::Whole => vec![curvature.hessian(&source, 0..outputs)?],
            Form::ByOutput => (0..outputs).map(|k| curvature.hessian(&source, k..k + 1)).collect::<Option<_>>()?,
            Form::Shared => vec![source.gram(&curvature.of_all())?],
            Form::Diagonal => Vec::new(),
        };
        // A block takes no account of the other classes, and so understates what a step does.
        let share = if form == Form::Whole || outputs == 1 { 1.0 } else { 1.0 - 1.0 / outputs as f64 };
        let mean = curvature.means.iter().sum::<f64>() / outputs as f64;
        let scale = |own: &f64| if form == Form::Shared { share * mean / own.max(1e-4 * mean) } else { share };
        let scales = curvature.means.iter().map(scale).collect();
        let suits_f32 = precision == Precision::F32 && basis.is_none();
        let mut hessian = Self { form, suits_f32, grams, basis, factors: Vec::new(), scales };
        if form == Form::Diagonal {
            let diagonal = |moments| Box::new(Diagonal::new(objective, moments, &curvature.missing)) as Box<dyn Factor>;
            (hessian.factors, hessian.suits_f32) =
                (curvature.moments(objective).into_iter().map(diagonal).collect(), false);
            return Some(hessian);
        }
        hessian
            .factor(objective, span.is_some() || precision == Precision::F64 && is_rank_dear(&objective.resident.task))
            .then_some(hessian)
    }

    /// The factors by Woodbury's identity, for a `curvature` of every row, if the penalty allows.
    pub fn of_few_rows(
        objective: &LinearObjective<'_, '_>,
        shared: &Arc<RowProducts>,
        curvature: &Curvature,
        is_slow: bool,
    ) -> Option<Self> {
        let (outputs, dual) =
            (curvature.means.len(), |sample| Some(Box::new(Dual::new(objective, shared, &sample)?) as Box<dyn Factor>));
        let (form, factors) = match outputs {
            1 => (Form::Whole, vec![dual(curvature.of_all())?]),
            _ if !is_slow => (Form::Shared, vec![dual(curvature.of_all())?]),
            _ => (
                Form::ByOutput,
                (0..outputs).map(|k| dual(curvature.of_output(k, usize::MAX >> 8))).collect::<Option<_>>()?,
            ),
        };
        Some(Self { form, suits_f32: false, grams: Vec::new(), basis: None, factors, scales: vec![1.0; outputs] })
    }

    /// Factors the Gram matrices with the objective's present penalty. If it `must`, it damps them
    /// until that works. Returns whether it did.
    pub fn factor(&mut self, objective: &LinearObjective<'_, '_>, must: bool) -> bool {
        let (map, threads) = (&objective.coordinates, objective.resident.cpu.threads);
        let size = self.basis.as_ref().map_or(map.width(), |basis| basis.ncols());
        let turned_penalty = self.basis.as_deref().filter(|_| map.is_penalised()).map(|basis| {
            let (weighted, mut penalty) =
                (matrix_of(map.width(), size, |j, k| map.penalties[j] * basis[(j, k)]), zero_matrix(size, size));
            matmul(&mut penalty, Accum::Replace, basis.transpose(), weighted, 1.0, Par::Seq);
            penalty
        });
        let factor = |gram: &Mat<f64>| {
            let (mut matrix, classes) = (gram.clone(), gram.nrows() / size);
            if classes > 1 {
                // No row resists a shift of all classes. Steps never take one, so any curvature will do there.
                let mean =
                    matrix_of(size, size, |i, j| (0..classes).map(|k| gram[(k * size + i, k * size + j)]).sum::<f64>());
                matrix += matrix_of(gram.nrows(), gram.nrows(), |i, j| {
                    mean[(i % size, j % size)] / (classes * classes) as f64
                });
            }
            for first in (0..gram.nrows()).step_by(size) {
                if let Some(penalty) = &turned_penalty {
                    let mut block = matrix.submatrix_mut(first, first, size, size);
                    block += penalty;
                }
                for j in (0..size).filter(|_| self.basis.is_none()) {
                    if !map.is_active(j) {
                        matrix.row_mut(first + j).fill(0.0);
                        matrix.col_mut(first + j).fill(0.0);
                    }
                    matrix[(first + j, first + j)] += if map.is_active(j) { map.penalties[j] } else { 1.0 };
                }
            }
            let scales: Vec<f64> =
                matrix.diagonal().column_vector().iter().map(|entry| entry.max(1e-200).sqrt().recip()).collect();
            let entry = |i: usize, j: usize, damping: f64| {
                if i == j { 1.0 + damping } else { matrix[(i, j)] * scales[i] * scales[j] }
            };
            let count = scales.len();
            let lower: Box<dyn Factor> = if self.suits_f32 {
                Box::new(Cholesky::of(threads, matrix_of(count, count, |i, j| entry(i, j, 0.0) as f32), count, 0.0)?)
            } else {
                let dampings = if must { &[0.0, 1e-11, 1e-8, 1e-4, 1.0][..] } else { &[0.0] };
                let damped = |&damping| matrix_of(count, count, |i, j| entry(i, j, damping));
                let resolution = if must { 0.0 } else { 1e-10 };
                Box::new(dampings.iter().find_map(|damping| Cholesky::of(threads, damped(damping), count, resolution))?)
            };
            Some(Box::new(Turned { basis: self.basis.clone(), scales, lower }) as Box<dyn Factor>)
        };
        let factors: Option<Vec<_>> = threads.map(&self.grams, factor).into_iter().collect();
        factors.filter(|factors| !factors.is_empty()).map(|factors| self.factors = factors).is_some()
    }

    /// Multiplies `vector` by the inverse.
    pub fn apply(&self, objective: &LinearObjective<'_, '_>, vector: &mut [f64]) {
        let width = objective.coordinates.width();
        objective.centre_classes(vector);
        // A shared factor is read once for many classes.
        let together = match self.form {
            Form::Whole => vector.len(),
            Form::Shared => 16 * width,
            Form::ByOutput | Form::Diagonal => width,
        };
        let jobs = vector.chunks_mut(together).zip(self.factors.iter().cycle());
        if width < 128 {
            jobs.for_each(|(part, factor)| factor.solve(part));
        } else {
            objective.resident.cpu.threads.map(jobs, |(part, factor)| factor.solve(part));
        }
        for (output, scale) in vector.chunks_mut(width).zip(&self.scales).filter(|own| *own.1 != 1.0) {
            output.iter_mut().for_each(|entry| *entry *= scale);
        }
        objective.centre_classes(vector);
        objective.coordinates.clear_inactive(vector);
    }
}

/// A factor of a matrix that was taken to another basis, and scaled to a diagonal of ones.
struct Turned {
    basis: Option<Arc<Mat<f64>>>,
    scales: Vec<f64>,
    lower: Box<dyn Factor>,
}

impl Factor for Turned {
    fn solve(&self, vector: &mut [f64]) {
        let mut turned = vector.to_vec();
        if let Some(basis) = self.basis.as_deref() {
            turned.truncate(vector.len() / basis.nrows() * basis.ncols());
            multiply(basis.transpose(), vector, &mut turned);
        }
        let scale = |part: &mut [f64]| part.iter_mut().zip(&self.scales).for_each(|(entry, scale)| *entry *= scale);
        turned.chunks_mut(self.scales.len()).for_each(scale);
        self.lower.solve(&mut turned);
        turned.chunks_mut(self.scales.len()).for_each(scale);
        match self.basis.as_deref() {
            Some(basis) => multiply(basis.as_ref(), &turned, vector),
            None => vector.copy_from_slice(&turned),
        }
    }
}
