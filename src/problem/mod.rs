//! The problem and the rules for solving it, as plain data that any device can follow.

mod coordinates;
mod lanes;
mod loss;
mod penalty;
mod stop;
mod targets;
mod task;
mod update;
pub(crate) mod vector;

pub(crate) use coordinates::Coordinates;
pub(crate) use lanes::{Lanes, Pack};
pub use loss::Loss;
pub(crate) use loss::{Link, log_softmax};
pub(crate) use penalty::L1Term;
pub use penalty::Penalty;
pub(crate) use stop::Interruption;
pub use stop::{Progress, Steps, Stop, StopRule};
pub(crate) use targets::{check_found, prepare, prepare_part, refusal};
pub(crate) use task::{GlobalStatistics, Task};
pub use update::{Iterate, UpdateRule};
