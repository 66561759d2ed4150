//! Minimising functions of your own: `cargo run --example minimize`.

use downslope::{Objective, Result, Solver, Trainer};

/// `(1 - a)² + 100 (b - a²)²`: a long, curved valley with its minimum at (1, 1).
pub struct Rosenbrock;

impl Objective for Rosenbrock {
    fn dimension(&self) -> usize {
        2
    }

    fn evaluate(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let (a, valley) = (theta[0], theta[1] - theta[0] * theta[0]);
        gradient.copy_from_slice(&[-2.0 * (1.0 - a) - 400.0 * a * valley, 200.0 * valley]);
        Ok((1.0 - a).powi(2) + 100.0 * valley * valley)
    }
}

/// `(x² - 1)² + x / 4`: two wells, of which the left is deeper. Descent ends in the one it starts in.
pub struct DoubleWell;

impl Objective for DoubleWell {
    fn dimension(&self) -> usize {
        1
    }

    fn evaluate(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let x = theta[0];
        gradient[0] = 4.0 * x * (x * x - 1.0) + 0.25;
        Ok((x * x - 1.0).powi(2) + x / 4.0)
    }
}

fn main() -> Result<()> {
    for (name, trainer) in [("auto", Trainer::new()), ("gd with momentum", Trainer::new().momentum(0.9))] {
        let minimum = trainer.minimize(&mut Rosenbrock, &[-1.2, 1.0])?;
        println!("Rosenbrock, {name}: {:.4?} after {} iterations", minimum.theta, minimum.iterations);
    }
    for start in [-0.5, 0.5] {
        let minimum = Trainer::new().solver(Solver::Gd).minimize(&mut DoubleWell, &[start])?;
        println!("Double well from {start:4}: x = {:.4}, value {:.4}", minimum.theta[0], minimum.value);
    }
    Ok(())
}
