//! The quadratic model of J around the present point: a sample's Hessian, and what steps have added.

use std::sync::Arc;

use super::Proposal;
use super::kinked::Kinked;
use crate::Result;
use crate::data::Precision;
use crate::objective::sample::{Plan, dense_factors_cost, factor_cost, sparse_factor_cost};
use crate::objective::{Curvature, Form, Hessian, LinearObjective, RowProducts, Span};
use crate::problem::vector::{assign, dot, sum};
use crate::problem::{Caution, Iterate, Task};
use crate::solver::memory::Memory;

enum Model {
    Smooth(Hessian),
    Kinked(Kinked),
}

#[derive(Default)]
pub(super) struct Local {
    pub curvature: Curvature,
    /// There is none if the fit was interrupted while it was made.
    model: Option<Model>,
    pub memory: Memory,
    /// It is found when a Hessian first proves too ill-conditioned to factor.
    pub span: Option<Span>,
    /// For far more columns than rows, what all their Hessians share.
    row_products: Option<Arc<RowProducts>>,
    /// The passes that the sample was sized for.
    pub passes: usize,
    /// What making the model anew would cost, in passes.
    pub cost: f64,
    /// How often the sample has been made larger than planned.
    pub enlargements: i32,
    /// Whether steps have ever taken much longer than planned.
    pub is_slow: bool,
    /// While there is one, only the diagonal is made: the passes that factors would cost.
    pub allowance: Option<usize>,
    pub seed: u64,
    /// That of the model.
    pub damping: f64,
    /// Whether `f32` has proved too coarse for the Hessian.
    needs_f64: bool,
}

/// The sample for a Hessian of `columns` columns.
pub(super) fn plan(task: &Task<'_>, columns: usize, tolerance: f64) -> Plan {
    let (form, is_quadratic) = (Form::affordable(task, columns, false), task.loss == crate::Loss::Squared);
    if let Some(cost) = sparse_factor_cost(task, columns) {
        // The diagonal gets as many passes as the factor would cost, before it gives way to that.
        let passes = if form == Form::Whole { 4 } else { (cost as usize).clamp(15, 200) };
        return Plan { rows: task.data.rows().min((1 << 25) / task.outputs()), passes };
    }
    let plan = Plan::new(task, columns, if is_quadratic { 1.0 } else { 3.0 }, tolerance);
    match form {
        // A pass over a cluster is dear, and the rows that are here are few.
        _ if task.whole.is_some() => Plan { rows: task.data.rows(), passes: if form == Form::Whole { 8 } else { 15 } },
        Form::Whole => Plan {
            rows: (plan.rows * task.outputs().div_ceil(2)).max(if is_quadratic { 0 } else { 8 * columns }),
            ..plan
        },
        // Here the form is what limits the steps, and a larger sample would not help.
        Form::ByOutput => Plan { rows: 4 * task.outputs() * columns.max(64), passes: 15 },
        Form::Shared => Plan { rows: 16 * columns.max(64), passes: 30 },
        Form::Diagonal => Plan { rows: 4096, passes: 200 },
    }
}

impl Local {
    pub fn new(objective: &LinearObjective<'_, '_>, seed: u64) -> Self {
        let task = &objective.resident.task;
        // A curvature that moves is factored again and again. A factor that classes share saves few steps, and slows each.
        let factors = match Form::affordable(task, task.data.columns(), false) {
            Form::Whole => Some(if objective.is_quadratic() { 1.0 } else { 3.0 }),
            Form::ByOutput => Some(10.0),
            Form::Shared => Some(40.0),
            Form::Diagonal => None,
        };
        Self { seed, allowance: factors.and_then(|factors| dense_factors_cost(objective, factors)), ..Self::default() }
    }

    pub fn form(&self) -> Form {
        match &self.model {
            Some(Model::Smooth(hessian)) => hessian.form,
            Some(Model::Kinked(kinked)) => kinked.form,
            None => Form::Diagonal,
        }
    }

    pub fn suits_f32(&self) -> bool {
        match &self.model {
            Some(Model::Smooth(hessian)) => hessian.suits_f32,
            Some(Model::Kinked(kinked)) => kinked.least.is_some(),
            None => false,
        }
    }

    /// With kinks: about the least curvature of the loss, or 0 if that is unknown.
    pub fn least_curvature(&self) -> Option<f64> {
        let Some(Model::Kinked(kinked)) = &self.model else { return None };
        Some(kinked.least.unwrap_or(0.0))
    }

    /// After one step along the diagonal: whether it showed columns so correlated that the allowance cannot suffice.
    pub fn is_hopeless(&self, objective: &LinearObjective<'_, '_>, tolerance: f64) -> bool {
        let (Some(allowance), Some(Model::Smooth(hessian))) = (self.allowance, &self.model) else { return false };
        // Relative to the diagonal, the step shows the largest curvature, and the penalty is the least.
        let largest = self.memory.scale(|vector| hessian.apply(objective, vector)).map_or(0.0, f64::recip);
        let (map, means) = (&objective.coordinates, &self.curvature.means);
        let (slopes, usual) = (&map.gains[..map.width() - 1], means.iter().sum::<f64>() / means.len() as f64);
        let inverse_least =
            sum(slopes, &map.penalties, |gain, penalty| 1.0 + usual * gain * gain / penalty) / slopes.len() as f64;
        // These are the steps of conjugate gradients at that condition. Columns that are hardly correlated take far fewer.
        largest > 16.0 && (largest * inverse_least).sqrt() * -tolerance.ln() / 4.0 > allowance as f64
    }

    /// Draws a sample at `at`, and factors it. A `rough` one is for a point that steps will soon leave far behind.
    pub fn rebuild(
        &mut self,
        objective: &mut LinearObjective<'_, '_>,
        (at, smooth): (&Iterate, &[f64]),
        tolerance: f64,
        caution: Caution,
        rough: bool,
    ) -> Result<()> {
        let task = objective.resident.task.clone();
        let features =
            (!objective.coordinates.kinks.is_empty()).then(|| Kinked::working_set(objective, &at.theta, smooth));
        let columns = features.as_ref().map_or(task.data.columns(), Vec::len);
        let plan = plan(&task, columns, tolerance);
        let rows = if rough && !task.data.x.is_sparse() {
            (plan.rows / 4).max(8 * columns + 64).min(plan.rows)
        } else {
            plan.rows
        } as f64;
        let rows = (rows * 3_f64.powi(self.enlargements)) as usize;
        let rows = if rows > task.data.rows() / 2 { task.data.rows() } else { rows };
        let is_first_factor = self.form() == Form::Diagonal;
        (self.passes, self.seed, self.model) = (plan.passes, self.seed.wrapping_add(1), None);
        self.damping = caution.damping;
        let form =
            if self.allowance.is_some() { Form::Diagonal } else { Form::affordable(&task, columns, self.is_slow) };
        self.passes = self.allowance.map_or(self.passes, |passes| passes / 2);
        self.cost = match form {
            Form::Diagonal => 0.0,
            form => factor_cost(&task, rows, columns) * if form == Form::Shared { 1.0 } else { task.outputs() as f64 },
        };
        let draw = |objective: &mut LinearObjective<'_, '_>, span: Option<&Span>| {
            let pinned = span.map_or(&[][..], |span| &span.rows.telling_rows);
            Curvature::draw(objective, &at.theta, (rows, self.seed), pinned, caution)
        };
        self.curvature = draw(objective, self.span.as_ref())?;
        let precision = if self.needs_f64 { Precision::F64 } else { Precision::F32 };

        if let Some(features) = features {
            self.model = Kinked::new(objective, &self.curvature, &features, precision, self.is_slow).map(Model::Kinked);
            if self.form() != Form::Diagonal {
                self.memory.clear();
            }
        } else {
            let form = match form {
                // With next to no slopes yet, the blocks differ only by a factor.
                Form::ByOutput if rough && is_first_factor => Form::Shared,
                form => form,
            };
            let count = self.curvature.sample.rows.len();
            let is_wide = rows >= task.data.rows()
                && self.allowance.is_none()
                && task.whole.is_none()
                && !task.data.x.is_sparse()
                && (task.outputs() == 1 || form != Form::Whole)
                && 2 * count < columns
                && count * columns * task.outputs() <= 1 << 27
                && count <= 2048;
            if is_wide && self.row_products.is_none() {
                self.row_products = RowProducts::new(objective);
            }
            let shared = self.row_products.as_ref().filter(|_| is_wide);
            let mut hessian =
                shared.and_then(|shared| Hessian::of_few_rows(objective, shared, &self.curvature, self.is_slow));
            for precision in [Precision::F32, Precision::F64].into_iter().filter(|&own| own >= precision) {
                hessian =
                    hessian.or_else(|| Hessian::new(objective, &self.curvature, form, precision, self.span.as_ref()));
            }
            if hessian.is_none() && self.span.is_none() {
                let span = self.span.insert(Span::new(objective, rows, self.seed));
                self.curvature = draw(objective, Some(span))?;
                hessian = Hessian::new(objective, &self.curvature, form, Precision::F64, Some(span));
            }
            self.model = hessian.map(Model::Smooth);
            if self.form() == Form::Whole {
                self.memory.clear();
            }
        }
        self.needs_f64 = !self.suits_f32() && self.allowance.is_none();
        Ok(())
    }

    /// Takes on the objective's present penalty. Returns whether the sample's Hessian still serves.
    pub fn penalise(&mut self, objective: &LinearObjective<'_, '_>) -> bool {
        // Along a path, the dear part of a factor serves many fits.
        self.allowance = None;
        match (&mut self.model, objective.coordinates.kinks.is_empty()) {
            (Some(Model::Smooth(hessian)), true) => hessian.factor(objective, self.span.is_some()),
            (Some(Model::Kinked(kinked)), false) => {
                kinked.penalise(objective);
                true
            }
            _ => false,
        }
    }

    pub fn propose(&mut self, objective: &LinearObjective<'_, '_>, at: &Iterate, smooth: &[f64]) -> Option<Proposal> {
        Some(match self.model.as_mut()? {
            Model::Kinked(kinked) => kinked.propose(at, smooth, &self.memory),
            Model::Smooth(hessian) => {
                let apply = |vector: &mut [f64]| hessian.apply(objective, vector);
                let scale = if hessian.form == Form::Whole { None } else { self.memory.scale(apply) };
                let direction = self.memory.direction(smooth, |vector| {
                    apply(vector);
                    scale.iter().for_each(|&scale| assign(vector, [], move |entry, []| entry * scale));
                });
                Proposal { gain: dot(smooth, &direction).abs() / 2.0, direction, wants_more: false }
            }
        })
    }
}
