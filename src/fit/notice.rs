//! What a user should know about a fit that is no error.

use std::fmt;

use super::Trainer;
use super::solve::Solved;
use crate::data::{Dataset, Encoding, Schema};
use crate::engine::Resident;
use crate::model::NullModel;
use crate::problem::{Link, Loss, Stop};
use crate::rounded;

/// Something about the data or the result that is worth knowing, but is no error.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Notice {
    /// These features never vary.
    Constant(Vec<String>),
    /// Some combination of these features is constant, so many fits are equally good.
    Collinear(Vec<String>),
    /// There are more parameters than rows, and no penalty.
    Underdetermined,
    /// Only part of the Hessian was computed, and no l2 penalty bounds the rest, so the accuracy is an estimate.
    AccuracyEstimated,
    /// One of several learning rates diverged.
    Diverged(f64),
    /// The model gets every row right, so larger coefficients are always better.
    Separable,
    /// These features settle the target of some rows, so their coefficients have no finite optimum.
    Unbounded(Vec<String>),
    /// These coefficients have no standard error.
    NotEstimable(Vec<String>),
    /// The counts vary this many times as much as the Poisson loss assumes.
    Overdispersed(f64),
    /// Classical standard errors were asked of a classifier whose observations have unequal weights.
    RobustForWeights,
    /// The offsets fit far better as exposures.
    OffsetIsExposure,
    /// This many fits of a cross-validation did not converge.
    FoldsNotConverged(usize),
}

impl Notice {
    /// Whether it points to a likely mistake in the data or the options, of which the result shows no sign.
    pub fn is_likely_mistake(&self) -> bool {
        matches!(self, Self::OffsetIsExposure | Self::Overdispersed(_))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LEAST_NORM: &str = "of all equally good fits, this one has the smallest standardised coefficients";
        const REMEDY: &str = "an l2 penalty gives a finite optimum";
        let list = |names: &[String]| {
            let shown: Vec<String> = names.iter().take(8).map(|name| format!("{name:?}")).collect();
            let more = names.len() - shown.len();
            shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
        };
        match self {
            Self::Constant(names) => write!(f, "constant, so of no use to the model: {}", list(names)),
            Self::Collinear(names) => write!(f, "{} are collinear; {LEAST_NORM}", list(names)),
            Self::Underdetermined => write!(f, "there are more parameters than rows; {LEAST_NORM}"),
            Self::AccuracyEstimated => {
                write!(
                    f,
                    "with this many parameters the distance to the optimum is an estimate; a stronger l2 penalty makes it a bound"
                )
            }
            Self::Diverged(rate) => write!(f, "the learning rate {rate:?} diverged"),
            Self::Separable => {
                write!(f, "the classes are separable, so the size of the coefficients is arbitrary; {REMEDY}")
            }
            Self::Unbounded(names) => {
                write!(
                    f,
                    "no finite estimate for {}: some rows are predicted with certainty, as when a level has no events; {REMEDY}",
                    list(names)
                )
            }
            Self::NotEstimable(names) => write!(f, "cannot be estimated, so without a standard error: {}", list(names)),
            Self::Overdispersed(dispersion) => write!(
                f,
                "overdispersion: the counts vary {} times as much as the Poisson loss assumes, so classical standard errors are too small; robust ones allow for it",
                rounded(crate::number::to_digits(*dispersion, 3))
            ),
            Self::RobustForWeights => write!(
                f,
                "the standard errors are robust, because classical ones do not hold for a classifier with class weights, or with unequal weights that are not of the type frequency"
            ),
            Self::OffsetIsExposure => write!(
                f,
                "the offset looks like a raw exposure; if it is one, give its logarithm instead (the command's --exposure does that)"
            ),
            Self::FoldsNotConverged(count) => write!(f, "{count} fits of the cross-validation did not converge"),
        }
    }
}

impl Trainer {
    pub(super) fn notices(&self, resident: &Resident<'_>, schema: &Schema, solved: &Solved) -> Vec<Notice> {
        let (data, statistics, definition) = (&resident.task.data, resident.statistics(), self.definition);
        let is_useless =
            |&j: &usize| statistics.deviations[j] == 0.0 && (definition.intercept || statistics.means[j] == 0.0);
        let constant: Vec<usize> = (0..data.columns()).filter(is_useless).collect();
        let named = |features: &[usize]| schema.names_of(features.iter().copied());
        let parameters = data.columns() - constant.len() + usize::from(definition.intercept);
        // It is usual for many indices of sparse rows never to occur.
        let is_notable = !constant.is_empty() && !schema.has_entries();
        let mut notices = Vec::from_iter(is_notable.then(|| Notice::Constant(named(&constant))));
        if parameters > resident.task.counted_rows() && definition.penalty.is_zero() && !definition.positive {
            notices.push(Notice::Underdetermined);
        } else if !solved.collinear.is_empty() {
            notices.push(Notice::Collinear(named(&solved.collinear)));
        }
        if solved.is_estimate {
            notices.push(Notice::AccuracyEstimated);
        }
        if solved.stop == Stop::NoOptimum {
            notices.push(if solved.unbounded.is_empty() {
                Notice::Separable
            } else {
                Notice::Unbounded(blamed(schema, &solved.unbounded))
            });
        }
        if self.loss.link() == Link::Log
            && schema.offset.as_ref().is_some_and(|offset| !offset.is_exposure)
            && fits_as_exposure(data, self.loss)
        {
            notices.push(Notice::OffsetIsExposure);
        }
        notices
    }
}

/// The names of the `moved` features. Where all levels of a column move, it is the baseline that leaves them.
fn blamed(schema: &Schema, moved: &[usize]) -> Vec<String> {
    let (mut names, mut blamed, mut first) = (schema.names_of(moved.iter().copied()).into_iter(), Vec::new(), 0);
    for column in &schema.columns {
        let own = &moved[moved.partition_point(|&j| j < first)..moved.partition_point(|&j| j < first + column.width())];
        let own_names = Vec::from_iter(names.by_ref().take(own.len()));
        match &column.encoding {
            Encoding::Category { baseline: Some(baseline), levels } if own.len() == levels.len() && own.len() > 1 => {
                blamed.push(format!("{}={baseline}", column.name));
            }
            _ => blamed.extend(own_names),
        }
        first += column.width();
    }
    blamed
}

/// Whether targets in proportion to the offsets are clearly likelier than targets in proportion to their exponentials.
fn fits_as_exposure(data: &Dataset<'_>, loss: Loss) -> bool {
    /// The most rows to look at. The mistake shows in far fewer.
    const SAMPLE_ROWS: usize = 1 << 14;
    /// The difference in log-likelihood that counts as clear: odds of about 150 to 1.
    const CLEAR_EVIDENCE: f64 = 5.0;

    let Some(offsets) = &data.offsets else { return false };
    let rows = (0..data.rows()).step_by(data.rows().div_ceil(SAMPLE_ROWS)).filter(|&row| data.weight(row) > 0.0);
    if rows.clone().any(|row| offsets.get(row) <= 0.0) {
        return false;
    }
    let null_loss = |transform: fn(f64) -> f64| {
        let mut null_model = NullModel::new(loss);
        rows.clone().for_each(|row| null_model.add(data.y[0].get(row), transform(offsets.get(row)), data.weight(row)));
        null_model.summed_loss()
    };
    let as_exposures = null_loss(f64::ln);
    // The mean deviance estimates the dispersion, so that the target's units do not matter.
    let dispersion = 2.0 * as_exposures / rows.clone().count() as f64;
    null_loss(|offset| offset) - as_exposures > CLEAR_EVIDENCE * dispersion
}
