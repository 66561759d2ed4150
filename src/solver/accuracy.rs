//! How close solver `auto` must come to the optimum.

use crate::data::Precision;
use crate::problem::Task;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Accuracy {
    Single,
    Double,
    /// As `Double`. Least squares factors every row in `f64`, which leaves next to nothing to iterate on.
    Direct,
    /// As `Direct`, and then refined for as long as that changes anything.
    LastDigit,
}

impl Accuracy {
    pub fn of(task: &Task<'_>, precision: Precision) -> Self {
        // A cluster's problem never counts as small: its rows are not at hand.
        let (rows, width, outputs) = (task.whole.map_or(task.data.rows(), |_| 1 << 24), task.width(), task.outputs());
        // Passes over this little cost next to nothing.
        if rows * width * outputs.div_ceil(4) <= 1 << 18 && width <= 256 {
            Self::LastDigit
        } else if precision == Precision::F32 {
            Self::Single
        } else if rows * width <= 1 << 22 && width <= 256 {
            Self::Direct
        } else {
            Self::Double
        }
    }

    /// The promised distance of J from its optimum, relative to J.
    pub fn tolerance(self) -> f64 {
        if self == Self::Single { 1e-9 } else { 1e-13 }
    }
}
