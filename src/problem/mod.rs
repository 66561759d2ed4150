//! The problem and the rules for solving it, as plain data that any device can follow.

mod coordinates;
mod lanes;
mod loss;
mod one_sided;
mod penalty;
mod stop;
mod targets;
mod task;
mod update;
pub(crate) mod vector;

pub(crate) use coordinates::Coordinates;
pub(crate) use lanes::{Lanes, Pack};
pub use loss::Loss;
pub(crate) use loss::{Caution, Link, log_softmax};
pub(crate) use one_sided::one_sided_columns;
pub(crate) use penalty::Kink;
pub use penalty::Penalty;
pub(crate) use stop::Interruption;
pub use stop::{Progress, Steps, Stop, StopRule};
pub(crate) use targets::{check_found, prepare, prepare_part, refusal};
pub(crate) use task::{Task, Whole};
pub use update::{Iterate, UpdateRule};
