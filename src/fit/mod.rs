//! Fitting: checks the options, picks an engine and a solver, and returns a model with its report.

mod checks;
mod cluster;
mod descent;
mod fold_sums;
mod function;
mod inference;
mod json;
mod leave_one_out;
mod linear;
mod load;
mod notice;
mod part;
mod path;
mod report;
mod search;
mod solve;
mod trainer;

pub use function::Minimum;
pub use inference::{Estimate, Inference, StdErrors, WeightType};
pub use load::Loaded;
pub use notice::Notice;
pub use part::Part;
pub use path::{Path, PathFit, Split};
pub use report::{Fit, Iteration, Report};
pub use search::{CrossValidation, Grid, Search, Validated};
pub use trainer::{Init, Solver, Trainer};
