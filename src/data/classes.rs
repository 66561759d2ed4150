//! Targets that are the labels of classes.

use std::sync::Arc;

use ndarray::Array1;

use super::{Dataset, Schema};
use crate::threads::Threads;
use crate::{Error, Result};

/// The most classes, or targets, of one model.
pub(crate) const MAX_OUTPUTS: usize = 10_000;

/// How much the rows of each class count.
#[derive(Clone, Debug, PartialEq)]
pub enum ClassWeights {
    /// Every class gets the same total weight. The total of all rows stays.
    Balanced,
    /// A factor for each of these labels, and 1 for the others.
    Given(Vec<(String, f64)>),
}

/// The classes that have a row with weight, in order.
pub(crate) struct Classes {
    pub names: Vec<String>,
    /// The target that stands for each.
    values: Vec<f64>,
    /// Each one's share of the total weight.
    pub shares: Vec<f64>,
}

impl Classes {
    /// The number of the class that `target` stands for. Only a row without weight can have none.
    pub fn number(&self, target: f64) -> usize {
        self.values.partition_point(|&value| value < target).min(self.values.len() - 1)
    }
}

/// The position of `label` among `classes`, however a number or a truth value is spelt.
pub(crate) fn find_class(classes: &[String], label: &str) -> Option<usize> {
    let value =
        |text: &str| text.parse::<f64>().ok().or_else(|| text.to_lowercase().parse::<bool>().ok().map(f64::from));
    let by_value = || value(label).and_then(|wanted| classes.iter().position(|class| value(class) == Some(wanted)));
    classes.iter().position(|class| class == label).or_else(by_value)
}

/// Adds `weight` to the entry of `value` in a sorted list.
fn count(totals: &mut Vec<(f64, f64)>, value: f64, weight: f64) {
    let at = totals.partition_point(|entry| entry.0 < value);
    if let Some(entry) = totals.get_mut(at).filter(|entry| entry.0 == value) {
        entry.1 += weight;
    } else if totals.len() <= MAX_OUTPUTS {
        totals.insert(at, (value, weight));
    }
}

impl Dataset<'_> {
    /// Multiplies the weight of each row by that of its class.
    ///
    /// # Errors
    /// If a label is none of the target's, or a factor is negative.
    pub fn with_class_weights(self, weights: &ClassWeights) -> Result<Self> {
        let classes = self.classes(Threads::new(Some(1))?)?;
        let mut factors = vec![1.0; classes.names.len()];
        match weights {
            ClassWeights::Balanced => {
                factors = classes.shares.iter().map(|share| 1.0 / (share * factors.len() as f64)).collect();
            }
            ClassWeights::Given(given) => {
                for (label, factor) in given {
                    let Some(class) = find_class(&classes.names, label) else {
                        let known = &classes.names[..classes.names.len().min(12)];
                        let problem = format!("names {label:?}, which is no class; the classes include {known:?}");
                        return Err(Error::option("class_weights", problem));
                    };
                    if !(factor.is_finite() && *factor >= 0.0) {
                        return Err(Error::option("class_weights", format!("must be 0 or more, not {factor}")));
                    }
                    factors[class] = *factor;
                }
            }
        }
        self.multiply_weights(|data, row| factors[classes.number(data.y[0].get(row))])
    }

    /// Whether there is one target, and it has just two values over more rows than that could happen on by chance.
    #[cfg(feature = "cli")]
    pub(crate) fn takes_two_values(&self) -> bool {
        let targets = || (0..self.rows()).map(|row| self.y[0].get(row));
        let (first, other) = (self.y[0].get(0), targets().find(|&target| target != self.y[0].get(0)));
        self.y.len() == 1 && self.rows() > 10 && other.is_some_and(|other| targets().all(|y| y == first || y == other))
    }

    /// The label that `target` stands for: its name in the schema, or else the number itself.
    pub(crate) fn label(&self, target: f64) -> String {
        let named = self.class_names().get(target as usize).filter(|_| target >= 0.0 && target.fract() == 0.0);
        named.cloned().unwrap_or_else(|| (target + 0.0).to_string())
    }

    pub(crate) fn classes(&self, threads: Threads) -> Result<Classes> {
        const CHUNK: usize = 1 << 18;
        let parts = threads.map((0..self.rows()).step_by(CHUNK), |first| {
            let mut totals = Vec::new();
            for row in first..self.rows().min(first + CHUNK) {
                let weight = self.weight(row);
                if weight > 0.0 {
                    count(&mut totals, self.y[0].get(row), weight);
                }
            }
            totals
        });
        let mut totals = Vec::new();
        parts.into_iter().flatten().for_each(|(value, weight)| count(&mut totals, value, weight));
        if totals.iter().any(|entry| !entry.0.is_finite()) {
            self.y[0].check_finite("y")?;
        }
        if totals.len() > MAX_OUTPUTS {
            let problem = format!("the target {:?} has too many distinct values to be classes", self.target_name());
            let help = format!("there may be {MAX_OUTPUTS} classes; for a continuous target, use another loss");
            return Err(Error::input(problem, help));
        }
        Ok(Classes {
            names: totals.iter().map(|entry| self.label(entry.0)).collect(),
            values: totals.iter().map(|entry| entry.0).collect(),
            shares: totals.iter().map(|entry| entry.1 / self.rows() as f64).collect(),
        })
    }

    /// The same rows, with each class as its number and its name in the schema.
    pub(crate) fn numbered(mut self, classes: Classes) -> Self {
        if !classes.values.iter().enumerate().all(|(number, &value)| value == number as f64) {
            self.y[0] = Array1::from_shape_fn(self.rows(), |row| classes.number(self.y[0].get(row)) as f32).into();
        }
        self.schema = Some(Arc::new(Schema { classes: classes.names, ..self.schema() }));
        self.class_shares = classes.shares;
        self
    }
}
