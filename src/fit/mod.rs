//! Fitting: checks the options, picks an engine and a solver, and returns a model with its report.

mod descent;
mod function;
mod linear;
mod report;
mod trainer;

pub use function::Minimum;
pub use linear::Loaded;
pub use report::{Fit, Iteration, Notice, Report};
pub use trainer::{Init, Solver, Trainer};
