//! Large linear models by batch gradient descent, on any GPU or on the CPU.
//!
//! ```
//! use downslope::{Dataset, Trainer};
//! use ndarray::array;
//!
//! let x = array![[1.0, 0.0], [2.0, 1.0], [3.0, 0.0], [4.0, 1.0]];
//! let y = array![3.0, 8.0, 7.0, 12.0];
//! let fit = Trainer::new().fit(&Dataset::new(x.view(), y.view())?)?;
//! println!("{}", fit.report);
//!
//! let predictions = fit.model.predict(array![[5.0, 0.0]])?;
//! assert!((predictions[0] - 11.0).abs() < 1e-12);
//! # Ok::<(), downslope::Error>(())
//! ```
//!
//! A [`Dataset`] borrows your arrays, a [`Trainer`] holds the options, and a [`Fit`] is a [`Model`]
//! with its [`Report`]. [`io`] reads files, and an [`Objective`] of your own runs on the same solvers.

mod atomic;
mod data;
pub mod diagnostics;
mod engine;
mod error;
mod fit;
pub mod io;
mod linalg;
mod model;
mod number;
mod objective;
mod problem;
mod solver;
mod threads;

pub use data::{
    ClassWeights, Column, Conventions, Dataset, Element, Encoding, Matrix, Offset, Precision, Real, Schema, Vector,
};
pub use engine::gpu::{Adapter, AdapterKind, adapters};
pub use engine::remote::Cluster;
pub use engine::{Device, DeviceKind, DeviceMatrix, Placement, Share};
pub use error::{Error, Result};
pub use fit::{
    CrossValidation, Estimate, Fit, Grid, Inference, Init, Iteration, Loaded, Minimum, Notice, Part, Path, PathFit,
    Report, Search, Solver, Split, StdErrors, Trainer, Validated, WeightType,
};
pub use half;
pub use model::{Metrics, Model, Tally, scores_into};
use number::rounded;
pub use objective::Objective;
pub use problem::{Loss, Penalty, Stop};
pub use threads::with_threads;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
