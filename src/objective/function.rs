//! A user's own function, as solver `auto` sees it.

use super::{Audit, Composite, Hessian, HessianRequest, Noise, Objective, Point, Profile, SecantPair, Step, Suspicion};
use crate::Result;

/// Nothing is known of how a user's function is computed, so its value is trusted to this fraction.
const RELATIVE_NOISE: f64 = 1e-12;

impl Composite for dyn Objective + '_ {
    fn point(&mut self, theta: Vec<f64>) -> Result<Point> {
        let iterate = super::evaluated(self, theta, 0)?;
        Ok(Point { values: vec![iterate.value], iterate, smooth: None })
    }
}

/// The function's own [`Objective::precondition`]. It bounds nothing, so only the stop rules end a search.
pub(crate) struct OwnPreconditioner;

impl<'o> Hessian<dyn Objective + 'o> for OwnPreconditioner {
    fn profile(&self) -> Option<Profile> {
        Some(Profile {
            is_complete: false,
            is_rough: false,
            is_unscaled: true,
            margin: f64::INFINITY,
            cost: f64::INFINITY,
            stale_waste: 0.0,
            passes: f64::INFINITY,
            upgrade_cost: None,
            memory: super::ladder::DEEPEST_MEMORY,
        })
    }

    fn update(&mut self, _: &mut (dyn Objective + 'o), _: &Point, _: &HessianRequest) -> Result<Option<Vec<f64>>> {
        Ok(None)
    }

    fn solve(&self, objective: &(dyn Objective + 'o), vector: &mut [f64]) {
        objective.precondition(vector);
    }

    fn proximal_step(&mut self, _: &(dyn Objective + 'o), _: &Point, _: &[SecantPair]) -> Result<Step> {
        unreachable!("a user's function has no l1 terms")
    }

    fn drift(&self, _: &(dyn Objective + 'o), _: &[f64], _: f64) -> f64 {
        0.0
    }

    fn noise(&self, _: &(dyn Objective + 'o), at: &Point) -> Vec<Noise> {
        vec![Noise { value: RELATIVE_NOISE * at.iterate.value.abs(), ..Noise::default() }]
    }

    fn gap_bounds(&self, _: &(dyn Objective + 'o), _: &Point) -> Vec<f64> {
        vec![f64::INFINITY]
    }

    fn audit(&self, _: &(dyn Objective + 'o), _: &Point, _: &Step) -> Audit {
        Audit::Gaps(vec![f64::INFINITY])
    }

    fn is_unbounded(&mut self, _: &mut (dyn Objective + 'o), _: &Point, _: Suspicion<'_>) -> Result<bool> {
        Ok(false)
    }
}
