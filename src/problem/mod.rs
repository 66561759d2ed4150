//! The problem and the rules for solving it, as plain data that any device can follow.

mod coordinates;
pub(crate) mod loss;
mod stop;
mod update;
pub(crate) mod vector;

pub(crate) use coordinates::Coordinates;
pub(crate) use stop::Interruption;
pub use stop::{Progress, Steps, Stop, StopRule};
pub use update::{Iterate, UpdateRule};
