//! Training data in memory: matrices, their column names, and their statistics.

mod classes;
mod dataset;
mod matrix;
mod memory;
mod real;
mod schema;
mod statistics;
pub(crate) mod synthetic;

pub use classes::ClassWeights;
pub(crate) use classes::MAX_OUTPUTS;
pub use dataset::Dataset;
pub(crate) use matrix::{Dense, Order, Values, with_dense};
pub use matrix::{Matrix, Vector};
pub use real::{Precision, Real};
pub use schema::{Column, Conventions, Encoding, Offset, Schema};
pub(crate) use statistics::{Scaling, Statistics};
