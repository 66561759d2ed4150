//! The Hessian of a linear model, as solver `auto` uses it.

mod making;

pub(super) use making::ASSUMED_MARGIN;

use super::factors::{ColumnSummary, FewRows, Grams};
use super::ladder::HessianForm;
use super::proximal::ProximalModel;
use super::rank::{Rank, least_trusted_eigenvalue};
use super::{
    Audit, Curvature, Hessian, HessianRequest, LinearObjective, Noise, Point, Profile, SecantPair, Step, Suspicion,
    bounds, separation,
};
use crate::Result;
use crate::linalg::{Cholesky, Diagonal, Factor, RangeBasis, Woodbury};
use crate::problem::vector::{assign, multiply};

/// The vectors that share one reading of a factor, and the width from which that is worth a thread.
const VECTORS_PER_JOB: usize = 16;
const PARALLEL_WIDTH: usize = 128;
/// A class counts as having at least this fraction of the mean curvature, where all share one factor.
const LEAST_CLASS_SHARE: f64 = 1e-4;
/// A variable is part of a null direction if its entry in a random one is above this.
const COLLINEAR_ENTRY: f64 = 1e-5;

/// It outlives a fit, so that the next penalty of a path costs a factorisation and no pass.
pub(crate) struct LinearHessian {
    tolerance: f64,
    /// Whether it must be that of all rows, in `f64`.
    is_exact: bool,
    seed: u64,
    /// The total cost of the best preconditioner that the solver has asked for.
    budget: f64,
    /// Whether `f32` has proved too coarse for the Gram matrices.
    needs_f64: bool,
    /// It is found when a Gram matrix first proves singular, and holds for one l2 penalty.
    rank: Option<Rank>,
    few_rows: Option<FewRows>,
    made: Option<Approximation>,
    /// After [`is_unbounded`](Hessian::is_unbounded): the features that have no finite optimum. There are
    /// none if every row is classified correctly.
    pub unbounded: Vec<usize>,
}

struct Approximation {
    form: HessianForm,
    profile: Profile,
    curvature: Curvature,
    /// One for each output, or one for all.
    summaries: Vec<ColumnSummary>,
    /// About the least eigenvalue, once the diagonal is scaled to ones, where that is known.
    least_eigenvalue: Option<f64>,
    model: Preconditioner,
}

enum Preconditioner {
    /// Cholesky factors, which are in the basis of the rank if `is_in_basis`.
    Factored {
        grams: Grams,
        factors: Vec<Cholesky>,
        is_in_basis: bool,
    },
    Diagonal(Vec<Diagonal>),
    Woodbury(Vec<Woodbury>),
    Proximal(ProximalModel),
}

impl LinearHessian {
    /// One that has yet to be made, for fits to this `tolerance`.
    pub fn new(tolerance: f64, is_exact: bool, seed: u64) -> Self {
        Self {
            tolerance,
            is_exact,
            seed,
            budget: 0.0,
            needs_f64: is_exact,
            rank: None,
            few_rows: None,
            made: None,
            unbounded: Vec::new(),
        }
    }

    /// The directions that the rows respond to, if the columns are collinear or nearly so.
    pub fn basis(&self) -> Option<&RangeBasis> {
        self.rank.as_ref()?.basis.as_ref()
    }

    /// Makes it for least squares without l1 terms. Returns the fit of the sample, which is as good a start as a pass would give.
    pub fn fit_of_sample(&mut self, objective: &mut LinearObjective<'_, '_>) -> Result<Vec<f64>> {
        let mut theta = objective.constant_fit();
        self.make(objective, &theta, &[], &HessianRequest::default())?;
        if let Some(Preconditioner::Factored { grams, .. }) = self.made.as_ref().map(|made| &made.model) {
            let targets = grams.size..grams.matrices[0].size();
            if !targets.is_empty() {
                theta = targets.flat_map(|k| (0..grams.size).map(move |j| grams.matrices[0].get(k, j))).collect();
                objective.coordinates.clear_inactive(&mut theta);
                self.solve(objective, &mut theta);
            }
        }
        Ok(theta)
    }

    /// Follows a change of the objective's penalty. What it cannot keep is made anew when it is next needed.
    /// The `passes` that the last fit took with only a part of the Hessian count towards a better one.
    pub fn follow_penalty(&mut self, objective: &LinearObjective<'_, '_>, passes: usize) -> Result<()> {
        self.budget += if self.is_partial() { passes as f64 } else { 0.0 };
        self.rank = None;
        let is_smooth = objective.coordinates.l1_terms.is_empty();
        let Some(mut made) = self.made.take() else { return Ok(()) };
        match &mut made.model {
            Preconditioner::Proximal(model) if !is_smooth => model.penalise(objective),
            Preconditioner::Factored { grams, factors, is_in_basis: false }
                if is_smooth && !grams.has_empty_column(objective) =>
            {
                let Some(new) = grams.factor(objective, None, Some(least_trusted_eigenvalue(objective)))? else {
                    return Ok(());
                };
                made.least_eigenvalue = new.iter().map(|factor| factor.least_eigenvalue).reduce(f64::min);
                *factors = new;
            }
            _ => return Ok(()),
        }
        self.made = Some(made);
        Ok(())
    }

    /// About the least eigenvalue, once the diagonal is scaled to ones, if that is known.
    pub(super) fn least_eigenvalue(&self) -> Option<f64> {
        self.made.as_ref()?.least_eigenvalue
    }

    /// Whether only some of the Hessian is known, so that a distance from the optimum is an estimate.
    pub fn is_partial(&self) -> bool {
        self.made.as_ref().is_some_and(|made| made.form != HessianForm::Complete)
    }

    /// The features that are part of an exact linear dependence.
    pub fn collinear(&self, objective: &LinearObjective<'_, '_>) -> Vec<usize> {
        match (&self.rank, self.made.as_ref().map(|made| &made.model)) {
            _ if objective.is_wide() => Vec::new(),
            (Some(rank), _) => rank.collinear(objective),
            (None, Some(Preconditioner::Factored { factors, .. }))
                if objective.is_quadratic() && factors[0].shift > 0.0 =>
            {
                let null = factors[0].null_vector();
                (0..null.len() - 1).filter(|&j| null[j].abs() > COLLINEAR_ENTRY).collect()
            }
            _ => Vec::new(),
        }
    }

    fn made(&self) -> &Approximation {
        self.made.as_ref().expect("the solver makes the Hessian before it uses it")
    }

    /// Solves with each of `factors` in turn for its run of `vectors`, which have `size` entries for each output.
    fn solve_blocks(
        &self,
        objective: &LinearObjective<'_, '_>,
        factors: &[impl Factor],
        size: usize,
        vectors: &mut [f64],
    ) {
        let is_joint = self.made().form == HessianForm::Complete && objective.hessian_outputs() > 1;
        let run = if is_joint {
            vectors.len()
        } else if factors.len() == 1 {
            VECTORS_PER_JOB * size
        } else {
            size
        };
        let jobs = vectors.chunks_mut(run.max(1)).zip(factors.iter().cycle());
        if size < PARALLEL_WIDTH {
            jobs.for_each(|(part, factor)| factor.solve(part));
        } else {
            objective.resident.threads().map(jobs, |(part, factor)| factor.solve(part));
        }
    }
}

impl<'r, 'a> Hessian<LinearObjective<'r, 'a>> for LinearHessian {
    fn profile(&self) -> Option<Profile> {
        self.made.as_ref().map(|made| made.profile)
    }

    fn update(
        &mut self,
        objective: &mut LinearObjective<'r, 'a>,
        at: &Point,
        request: &HessianRequest,
    ) -> Result<Option<Vec<f64>>> {
        let knew_rank = self.rank.is_some();
        self.make(objective, at.theta(), at.smooth_gradient(), request)?;
        let basis = self.basis();
        let active = (0..objective.coordinates.width()).filter(|&j| objective.coordinates.is_active(j));
        Ok(basis.filter(|basis| !knew_rank && basis.rank() < active.count()).map(|basis| {
            let mut theta = at.theta().to_vec();
            theta.chunks_mut(objective.coordinates.width()).for_each(|output| basis.project(output));
            theta
        }))
    }

    fn solve(&self, objective: &LinearObjective<'r, 'a>, vector: &mut [f64]) {
        let Approximation { form, curvature, summaries, model, .. } = self.made();
        let width = objective.coordinates.width();
        objective.centre_classes(vector);
        match model {
            Preconditioner::Factored { grams, factors, is_in_basis } => match self.basis().filter(|_| *is_in_basis) {
                Some(basis) => {
                    let mut coordinates = vec![0.0; vector.len() / width * grams.size];
                    multiply(basis.vectors.transpose(), vector, &mut coordinates);
                    self.solve_blocks(objective, factors, grams.size, &mut coordinates);
                    multiply(basis.vectors.as_ref(), &coordinates, vector);
                }
                None => self.solve_blocks(objective, factors, width, vector),
            },
            Preconditioner::Diagonal(factors) => self.solve_blocks(objective, factors, width, vector),
            Preconditioner::Woodbury(factors) => self.solve_blocks(objective, factors, width, vector),
            // Only the search for separation solves with it, and a diagonal serves that.
            Preconditioner::Proximal(_) => {
                for (output, summary) in vector.chunks_mut(width).zip(summaries.iter().cycle()) {
                    assign(
                        output,
                        [&summary.squares],
                        |entry, [square]| if square > 0.0 { entry / square } else { 0.0 },
                    );
                }
            }
        }
        let classes = curvature.means.len();
        for (output, mean) in vector.chunks_mut(width).zip(&curvature.means).filter(|_| classes > 1) {
            // A block takes no account of the other classes, and so understates what a step does.
            let factor = match form {
                HessianForm::Complete => continue,
                HessianForm::Shared => curvature.scale() / mean.max(LEAST_CLASS_SHARE * curvature.scale()),
                HessianForm::PerClass | HessianForm::Diagonal => 1.0,
            } * (1.0 - 1.0 / classes as f64);
            assign(output, [], move |entry, []| entry * factor);
        }
        objective.centre_classes(vector);
        objective.coordinates.clear_inactive(vector);
    }

    fn proximal_step(&mut self, objective: &LinearObjective<'r, 'a>, at: &Point, pairs: &[SecantPair]) -> Result<Step> {
        match self.made.as_mut().map(|made| &mut made.model) {
            Some(Preconditioner::Proximal(model)) => model.step(objective, at, pairs),
            _ => unreachable!("with l1 terms, the model is proximal"),
        }
    }

    fn drift(&self, objective: &LinearObjective<'r, 'a>, theta: &[f64], damping: f64) -> f64 {
        self.made().curvature.drift(objective, theta, damping)
    }

    fn noise(&self, objective: &LinearObjective<'r, 'a>, at: &Point) -> Vec<Noise> {
        bounds::noise(objective, at, &self.made().summaries, self.made().least_eigenvalue)
    }

    fn gap_bounds(&self, objective: &LinearObjective<'r, 'a>, at: &Point) -> Vec<f64> {
        let diagonals = if let Preconditioner::Diagonal(diagonals) = &self.made().model { &diagonals[..] } else { &[] };
        bounds::gaps(objective, at, &self.made().summaries, diagonals)
    }

    fn audit(&self, objective: &LinearObjective<'r, 'a>, at: &Point, step: &Step) -> Audit {
        let made = self.made();
        match (made.curvature.audit(objective, at.theta(), step), &made.model) {
            (Audit::Gaps(gaps), Preconditioner::Proximal(model)) => {
                Audit::Gaps(vec![model.gap(objective, at, gaps[0])])
            }
            (audit, _) => audit,
        }
    }

    fn is_unbounded(
        &mut self,
        objective: &mut LinearObjective<'r, 'a>,
        at: &Point,
        suspicion: Suspicion<'_>,
    ) -> Result<bool> {
        let made = self.made();
        let least_eigenvalue =
            made.least_eigenvalue.filter(|_| made.profile.is_complete && made.curvature.missed.is_empty());
        let found = separation::find(objective, self, (&made.curvature.sample, least_eigenvalue), at, suspicion)?;
        Ok(found.map(|features| self.unbounded = features).is_some())
    }
}
