//! Functions of the user's own run on both solvers.

#[path = "../../examples/minimize.rs"]
#[expect(dead_code, reason = "the example's `main`")]
mod example;

use approx::assert_abs_diff_eq;
use downslope::{Error, Objective, Result, Solver, Stop, Trainer};
use example::{DoubleWell, Rosenbrock};

#[test]
fn rosenbrock() {
    let trainers =
        [(Trainer::new(), 100), (Trainer::new().momentum(0.9), 5000), (Trainer::new().solver(Solver::Gd), 100_000)];
    for (trainer, most) in trainers {
        let minimum = trainer.minimize(&mut Rosenbrock, &[-1.2, 1.0]).unwrap();
        assert!(minimum.converged && minimum.iterations < most, "{minimum:?}");
        assert_abs_diff_eq!(&minimum.theta[..], &[1.0, 1.0][..], epsilon = 2e-3);
    }
}

#[test]
fn a_double_well_ends_on_the_side_that_it_starts_on() {
    for solver in [Solver::Auto, Solver::Gd] {
        for (start, end) in [(-0.5, -1.0299), (0.5, 0.9671), (1.5, 0.9671), (0.577, 0.9671)] {
            let minimum = Trainer::new().solver(solver).minimize(&mut DoubleWell, &[start]).unwrap();
            assert!(minimum.converged && (minimum.theta[0] - end).abs() < 1e-4, "from {start}: {minimum:?}");
        }
    }
}

#[test]
fn the_stop_rules_and_errors_apply() {
    let minimize = |trainer: Trainer, start: &[f64]| trainer.minimize(&mut Rosenbrock, start);
    assert_eq!(minimize(Trainer::new().max_iter(3), &[0.0, 0.0]).unwrap().stop, Stop::IterationLimit { limit: 3 });
    assert_eq!(minimize(Trainer::new().learning_rate(1e-3).tol_step(1e-4), &[0.0, 0.0]).unwrap().stop.name(), "step");
    assert_eq!(minimize(Trainer::new(), &[1.0, 1.0]).unwrap().iterations, 0);
    assert!(matches!(minimize(Trainer::new().learning_rate(0.1), &[-1.2, 1.0]), Err(Error::Diverged { .. })));
    assert!(matches!(minimize(Trainer::new(), &[0.0]), Err(Error::Shape(_))));
    assert!(matches!(minimize(Trainer::new(), &[f64::NAN, 0.0]), Err(Error::Input { .. })));
}

/// A bowl whose curvatures are 1, 4, 16, ...
struct Stretched {
    preconditioned: bool,
}

impl Objective for Stretched {
    fn dimension(&self) -> usize {
        8
    }

    fn evaluate(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64> {
        (0..8).for_each(|j| gradient[j] = 4_f64.powi(j as i32) * theta[j]);
        Ok(theta.iter().zip(gradient).map(|(theta, slope)| theta * *slope / 2.0).sum())
    }

    fn precondition(&self, vector: &mut [f64]) {
        (0..8).filter(|_| self.preconditioned).for_each(|j| vector[j] /= 4_f64.powi(j as i32));
    }
}

#[test]
fn a_preconditioner_is_used() {
    let iterations =
        |preconditioned| Trainer::new().minimize(&mut Stretched { preconditioned }, &[1.0; 8]).unwrap().iterations;
    assert!(iterations(true) <= 3 && iterations(false) > 10);
}
