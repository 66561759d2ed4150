//! Training data in memory: matrices, their column names, and their statistics.

mod centring;
mod classes;
mod dataset;
mod dense;
mod element;
mod matrix;
mod memory;
mod occupied;
mod pager;
mod real;
mod schema;
mod sparse;
mod statistics;
pub(crate) mod synthetic;
mod vector;
mod workspace;

pub(crate) use centring::{Centring, SparseRows, Stored, with_sparse};
pub use classes::ClassWeights;
pub(crate) use classes::{MAX_OUTPUTS, find_class};
pub use dataset::Dataset;
pub(crate) use dense::{Dense, with_dense};
pub use element::Element;
pub(crate) use element::{ElementType, Values};
pub use matrix::Matrix;
pub(crate) use matrix::Order;
pub(crate) use memory::{free_memory, zeros};
pub(crate) use occupied::{FEW_COLUMNS, Occupied, Places};
pub(crate) use pager::{Pager, let_go};
pub use real::{Precision, Real};
pub use schema::{Column, Conventions, Encoding, Offset, Schema};
pub(crate) use sparse::{Entries, Indices, MAX_SPARSE_COLUMNS, Pattern};
pub(crate) use statistics::{OutlyingColumn, Scaling, Statistics};
pub use vector::Vector;
pub(crate) use workspace::{Symmetric, identity_matrix, matrix_of, zero_matrix};
