//! Making the Hessian: choosing a rung of the ladder, drawing its sample, and factoring that.

use super::{Approximation, LinearHessian, Preconditioner};
use crate::Result;
use crate::data::Precision;
use crate::engine::Design;
use crate::linalg::RangeBasis;
use crate::objective::factors::{ColumnSummary, FewRows, Grams, diagonal};
use crate::objective::ladder::{HessianForm, Rung, SMALLEST_SAMPLE, cheapest_sample, ladder, memory_depth};
use crate::objective::proximal::{ProximalModel, working_set};
use crate::objective::rank::{Rank, least_trusted_eigenvalue};
use crate::objective::{Curvature, HessianRequest, LinearObjective, Profile, bounds};

/// The Newton decrement of a complete Hessian may understate the distance from the optimum by this
/// factor. It covers the error of sampling, and the change of the curvature that an audit lets pass.
const COMPLETE_MARGIN: f64 = 3.0;
/// Any other Hessian bounds nothing. The true curvature is assumed to be at least its own, divided by this.
pub(crate) const ASSUMED_MARGIN: f64 = 1e8;
/// Where far-out rows hold more than this many times the curvature of the others, a singular Gram matrix or a
/// diagonal no longer shows what those others can gain, and the margin grows in proportion.
const GRAM_RESOLUTION: f64 = 1e8;
const DIAGONAL_RESOLUTION: f64 = 1e-2;
/// The passes that a step with a stale Hessian wastes. The diagonal of dense rows changes nearly in proportion,
/// which L-BFGS makes up for by itself.
const STALE_WASTE: f64 = 6.0;
const DENSE_DIAGONAL_WASTE: f64 = 0.4;
/// A rough Hessian takes this fraction of the planned sample, but at least `ROUGH_ROWS` rows for each column.
/// Unless that saves half of the rows, the planned one is made at once.
const ROUGH_FRACTION: usize = 4;
const ROUGH_ROWS: usize = 8;
/// Up to this width and below this tolerance, the Gram matrix of all rows in `f64` costs less than the
/// passes that one in `f32` would add.
const DIRECT_WIDTH: usize = 256;
const DIRECT_TOLERANCE: f64 = 1e-10;
/// Each round of whitening lowers a Gram matrix's condition number by the inverse of the shift, which is 1e9.
const WHITENING_ROUNDS: usize = 4;

impl LinearHessian {
    /// The inverse Hessian of all rows with this `curvature`, for standard errors.
    pub fn of_all_rows(objective: &mut LinearObjective<'_, '_>, curvature: Curvature, seed: u64) -> Result<Self> {
        let mut hessian = Self::new(0.0, true, seed);
        let columns = objective.coordinates.width() - 1;
        let size = cheapest_sample(&objective.resident.costs(), columns, 1.0, Precision::F32.epsilon()).0;
        hessian.rank = Some(Rank::find(objective, size, seed)?);
        let plan = Rung { form: HessianForm::Complete, rows: usize::MAX, cost: 0.0, passes: 0.0, total_cost: 0.0 };
        let model = hessian.shifted_model(objective, &curvature, plan.form)?;
        hessian.install(objective, (plan, None, false), curvature, model, None);
        Ok(hessian)
    }

    /// The best plan within the budget, and the one after it.
    fn choose(
        &mut self,
        objective: &LinearObjective<'_, '_>,
        columns: usize,
        request: &HessianRequest,
    ) -> (Rung, Option<Rung>) {
        let plans =
            ladder(&objective.resident.task, objective.resident.costs(), objective.definition, columns, self.tolerance);
        let affordable = plans.iter().skip(1).take_while(|plan| plan.total_cost <= self.budget).count();
        let wanted = if self.is_exact { usize::MAX } else { affordable + usize::from(request.is_upgrade) };
        let rung = wanted.min(plans.len() - 1);
        if request.is_upgrade {
            self.budget = self.budget.max(plans[rung].total_cost);
        }
        (plans[rung], plans.get(rung + 1).copied())
    }

    /// Makes it anew at `theta`, where the smooth part of J has this `gradient`.
    pub(super) fn make(
        &mut self,
        objective: &mut LinearObjective<'_, '_>,
        theta: &[f64],
        gradient: &[f64],
        request: &HessianRequest,
    ) -> Result<()> {
        self.made = None;
        self.seed = self.seed.wrapping_add(1);
        let features = (!objective.coordinates.l1_terms.is_empty()).then(|| working_set(objective, theta, gradient));
        let columns = features.as_ref().map_or(objective.coordinates.width() - 1, Vec::len);
        let (planned, next) = self.choose(objective, columns, request);
        let mut plan = planned;
        let can_be_rough =
            plan.form != HessianForm::Diagonal && !objective.is_wide() && !objective.resident.task.data.x.is_sparse();
        if request.is_rough && can_be_rough {
            let rows = (plan.rows / ROUGH_FRACTION).max(ROUGH_ROWS * columns).max(SMALLEST_SAMPLE);
            plan.rows = if 2 * rows <= plan.rows { rows } else { plan.rows };
            // With no slopes yet, the blocks of the classes differ only by a factor.
            if plan.form == HessianForm::PerClass && features.is_none() && objective.is_evenly_curved(theta) {
                plan.form = HessianForm::Shared;
            }
        }
        let is_direct = plan.rows >= objective.resident.task.data.rows() && columns < DIRECT_WIDTH;
        self.needs_f64 |= is_direct && objective.is_quadratic() && self.tolerance < DIRECT_TOLERANCE;

        let mut curvature = self.draw(objective, theta, &plan, request)?;
        let mut summaries = None;
        let mut model = match &features {
            Some(features) => {
                let model = ProximalModel::new(objective, &curvature, plan.form, features, self.needs_f64)?;
                self.needs_f64 = model.least_eigenvalue.is_none() && plan.form != HessianForm::Diagonal;
                Some(Preconditioner::Proximal(model))
            }
            None if plan.form == HessianForm::Diagonal || objective.is_wide() => {
                let summaries = summaries.insert(objective.summaries(&curvature, plan.form == HessianForm::Shared));
                self.implicit_model(objective, &curvature, plan.form, summaries)?
            }
            None => self.well_conditioned_model(objective, &curvature, plan.form)?,
        };
        if model.is_none() {
            if self.rank.is_none() && Rank::is_affordable(objective) {
                let rank = self.rank.insert(Rank::find(objective, planned.rows, self.seed)?);
                if !rank.telling_rows.is_empty() {
                    curvature = self.draw(objective, theta, &plan, request)?;
                }
            }
            model = Some(self.shifted_model(objective, &curvature, plan.form)?);
        }
        let model = model.expect("a shifted model always exists");
        let is_rough = plan.rows < planned.rows || plan.form != planned.form;
        self.install(objective, (plan, next, is_rough), curvature, model, summaries);
        Ok(())
    }

    /// The sample for `plan`, and the features that it misses.
    fn draw(
        &self,
        objective: &mut LinearObjective<'_, '_>,
        theta: &[f64],
        plan: &Rung,
        request: &HessianRequest,
    ) -> Result<Curvature> {
        let pinned = self.rank.as_ref().map_or(&[][..], |rank| &rank.telling_rows);
        let mut curvature = Curvature::draw(objective, theta, (plan.rows, self.seed), pinned, request)?;
        // Least squares survives too little curvature, and the search for the rank then fetches the rows that it lacks.
        let can_fetch = plan.rows < objective.resident.task.data.rows() && plan.form != HessianForm::Diagonal;
        let is_harmless = objective.is_quadratic() && objective.coordinates.l1_terms.is_empty() && can_fetch;
        if !is_harmless {
            curvature.missed = curvature.missed_features(objective);
        }
        Ok(curvature)
    }

    /// The diagonal, or Woodbury's factors if they suit.
    fn implicit_model(
        &mut self,
        objective: &LinearObjective<'_, '_>,
        curvature: &Curvature,
        form: HessianForm,
        summaries: &[ColumnSummary],
    ) -> Result<Option<Preconditioner>> {
        let outputs = summaries.iter().enumerate();
        if form == HessianForm::Diagonal {
            return Ok(Some(Preconditioner::Diagonal(
                outputs.map(|own| diagonal(objective, curvature, own)).collect::<Result<_>>()?,
            )));
        }
        if form == HessianForm::Complete && summaries.len() > 1 || !FewRows::suits(objective) {
            return Ok(None);
        }
        let few_rows = match &mut self.few_rows {
            Some(few_rows) => few_rows,
            none => none.insert(FewRows::new(objective, &curvature.sample.rows)?),
        };
        let factor = |(k, summary)| {
            few_rows.factor(objective, curvature, ((form == HessianForm::PerClass).then_some(k), summary))
        };
        Ok(outputs.map(factor).collect::<Result<Option<_>>>()?.map(Preconditioner::Woodbury))
    }

    /// Cholesky factors in the narrowest precision that resolves them, if any does.
    fn well_conditioned_model(
        &mut self,
        objective: &LinearObjective<'_, '_>,
        curvature: &Curvature,
        form: HessianForm,
    ) -> Result<Option<Preconditioner>> {
        if self.rank.as_ref().is_some_and(|rank| !rank.collinear(objective).is_empty()) {
            return Ok(None);
        }
        // The targets come at little cost, unless they are many more than the columns.
        let has_targets =
            objective.is_quadratic() && objective.resident.task.outputs() <= 4 * objective.coordinates.width();
        let design = Design { has_targets, ..objective.design() };
        for precision in [Precision::F32, Precision::F64].into_iter().skip(usize::from(self.needs_f64)) {
            self.needs_f64 = precision == Precision::F64;
            let grams = Grams::new(objective, curvature, form, (&design, None), precision)?;
            if !grams.has_empty_column(objective)
                && let Some(factors) = grams.factor(objective, None, Some(least_trusted_eigenvalue(objective)))?
            {
                return Ok(Some(Preconditioner::Factored { grams, factors, is_in_basis: false }));
            }
        }
        Ok(None)
    }

    /// Cholesky factors in the basis of the rank, if it has one, which are shifted if they are singular even so.
    fn shifted_model(
        &mut self,
        objective: &LinearObjective<'_, '_>,
        curvature: &Curvature,
        form: HessianForm,
    ) -> Result<Preconditioner> {
        for round in 1.. {
            let basis = self.basis().map(|basis| basis.vectors.as_ref());
            let grams = Grams::new(objective, curvature, form, (&objective.design(), basis), Precision::F64)?;
            let mut factors = grams.factor(objective, basis, None)?.expect("a shifted factor always exists");
            let is_in_basis = basis.is_some();
            // With a ridge it only seems singular. In the basis that its factor whitens, it is better conditioned.
            let can_whiten = objective.coordinates.is_penalised() && objective.hessian_outputs() == 1;
            match &mut self.rank {
                Some(rank) if can_whiten && factors[0].shift > 0.0 && round < WHITENING_ROUNDS => {
                    let active =
                        (0..objective.coordinates.width()).map(|j| f64::from(objective.coordinates.is_active(j)));
                    let basis = rank.basis.get_or_insert_with(|| RangeBasis::of_variables(active.collect()));
                    if is_in_basis {
                        basis.vectors = factors.remove(0).whiten(&objective.workers(), &basis.vectors)?;
                    }
                }
                _ => return Ok(Preconditioner::Factored { grams, factors, is_in_basis }),
            }
        }
        unreachable!("the last round returns")
    }

    /// Takes on a `model`, with the profile that follows from it. Without `summaries`, they come from the model.
    fn install(
        &mut self,
        objective: &LinearObjective<'_, '_>,
        (plan, next, is_rough): (Rung, Option<Rung>, bool),
        curvature: Curvature,
        model: Preconditioner,
        summaries: Option<Vec<ColumnSummary>>,
    ) {
        let summaries = summaries.unwrap_or_else(|| match &model {
            Preconditioner::Factored { grams, is_in_basis: false, .. } => grams.summaries(objective, None),
            Preconditioner::Proximal(model) => model.summaries.clone(),
            _ => objective.summaries(&curvature, false),
        });
        let (least_eigenvalue, is_shifted) = match &model {
            Preconditioner::Factored { grams, factors, is_in_basis } => {
                let is_singular = *is_in_basis || grams.has_empty_column(objective);
                let least = factors.iter().map(|factor| if is_singular { 0.0 } else { factor.least_eigenvalue });
                (least.reduce(f64::min), factors.iter().any(|factor| factor.shift > 0.0))
            }
            Preconditioner::Proximal(model) => (model.least_eigenvalue, false),
            Preconditioner::Diagonal(_) | Preconditioner::Woodbury(_) => (None, false),
        };
        let is_complete = plan.form == HessianForm::Complete;
        let margin =
            if is_complete && !is_shifted && curvature.missed.is_empty() { COMPLETE_MARGIN } else { ASSUMED_MARGIN };
        // Only a basis can tell apart columns whose curvature comes from the same far-out rows.
        let resolved = match &model {
            Preconditioner::Factored { is_in_basis: true, .. } => f64::INFINITY,
            Preconditioner::Factored { .. } if !is_shifted => f64::INFINITY,
            _ if plan.form == HessianForm::Diagonal => DIAGONAL_RESOLUTION,
            _ => GRAM_RESOLUTION,
        };
        let margin = margin.max(bounds::dominance(objective, &summaries, curvature.scale()) / resolved);
        let profile = Profile {
            is_complete,
            is_rough,
            is_unscaled: false,
            margin,
            cost: plan.cost,
            stale_waste: if plan.form == HessianForm::Diagonal && !objective.resident.task.data.x.is_sparse() {
                DENSE_DIAGONAL_WASTE
            } else {
                STALE_WASTE
            },
            passes: plan.passes,
            upgrade_cost: next.map(|next| next.total_cost),
            memory: memory_depth(objective.resident),
        };
        self.made = Some(Approximation { form: plan.form, profile, curvature, summaries, least_eigenvalue, model });
    }
}
