//! The iterations of a fit, and their CSV file.

use std::path::Path;

use super::output::spreadsheet_safe;
use crate::atomic::write_file;
use crate::{Iteration, Schema};

/// The iterations at one learning rate.
pub struct Curve {
    pub learning_rate: Option<f64>,
    pub objectives: Vec<f64>,
    /// For each iteration, the gradient's norm and then any parameters.
    details: Vec<Vec<f64>>,
}

#[derive(Default)]
pub struct History(pub Vec<Curve>);

impl History {
    pub fn push(&mut self, iteration: &Iteration<'_>) {
        if iteration.index == 0 {
            self.0.push(Curve { learning_rate: iteration.learning_rate, objectives: Vec::new(), details: Vec::new() });
        }
        let curve = self.0.last_mut().expect("a run starts at iteration 0");
        curve.objectives.push(iteration.objective);
        curve.details.push([&[iteration.gradient_norm], iteration.parameters.unwrap_or_default()].concat());
    }

    pub fn save(&self, path: &Path, schema: &Schema) -> crate::Result<()> {
        let several = self.0.len() > 1;
        let mut header: Vec<String> =
            ["learning_rate", "iteration", "objective", "gradient_norm"].map(String::from).into();
        if self.0.first().is_some_and(|curve| curve.details[0].len() > 1) {
            let names = [schema.feature_names(), vec!["intercept".into()]].concat();
            let outputs = if schema.classes.is_empty() { &schema.targets } else { &schema.classes };
            let prefixes = match self.0[0].details[0].len() - 1 > names.len() {
                true => outputs.iter().map(|output| format!("{output}: ")).collect(),
                false => vec![String::new()],
            };
            let columns = prefixes.iter().flat_map(|prefix| names.iter().map(move |name| format!("{prefix}{name}")));
            header.extend(columns.map(|name| spreadsheet_safe(&name).into_owned()));
        }
        write_file(path, |out| {
            let mut csv = csv::Writer::from_writer(out);
            csv.write_record(&header[usize::from(!several)..])?;
            for curve in &self.0 {
                for (index, (objective, details)) in curve.objectives.iter().zip(&curve.details).enumerate() {
                    let rate = curve.learning_rate.filter(|_| several).map(|rate| format!("{rate:?}"));
                    let numbers = [objective].into_iter().chain(details).map(|number| format!("{number:?}"));
                    csv.write_record(rate.into_iter().chain([index.to_string()]).chain(numbers))?;
                }
            }
            csv.flush()
        })
    }
}
