//! What `train` prints.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::output::{print, print_json, printable, table};
use crate::io::TrainingData;
use crate::{Dataset, Fit, Metrics, rounded};

/// The most coefficients that a summary lists.
const SHOWN: usize = 40;

pub struct Summary<'a> {
    pub fit: &'a Fit,
    pub table: &'a TrainingData,
    pub training: &'a Dataset<'a>,
    pub files: &'a [PathBuf],
    pub read_seconds: f64,
    /// The number of held-out rows, and the metrics on them.
    pub held_out: Option<(usize, Metrics)>,
    pub l2: f64,
    pub standardized: bool,
}

impl Summary<'_> {
    pub fn print_json(&self) -> io::Result<()> {
        let mut object = serde_json::to_value(self.fit)?;
        object["rows_dropped"] = json!(self.table.rows_dropped);
        object["seconds"]["read"] = json!(self.read_seconds);
        if let Some((rows, metrics)) = self.held_out {
            object["holdout"] = json!({"rows": rows, "metrics": metrics});
        }
        print_json(&object)
    }

    pub fn print(&self, saved: Option<&Path>) -> io::Result<()> {
        let Fit { model, report } = self.fit;
        let more = if self.files.len() > 1 { format!(" and {} more", self.files.len() - 1) } else { String::new() };
        print(printable(format_args!("File     {}{more}: {}", self.files[0].display(), self.table.description)))?;
        let (target, features) = (&model.schema().target, model.coefficients().len());
        let plural = if features == 1 { "" } else { "s" };
        print(printable(format_args!("Data     {target} from {features} feature{plural}, on {} rows", report.rows)))?;
        if self.l2 > 0.0 {
            let scaled = if self.standardized { ", after a StandardScaler" } else { "" };
            let alpha = rounded(self.l2 * self.training.total_weight());
            print(format_args!(
                "Penalty  l2 {}, which is scikit-learn's Ridge(alpha={alpha}){scaled}",
                rounded(self.l2)
            ))?;
        }
        print(report)?;
        if let Some((rows, metrics)) = self.held_out {
            print(format_args!("Holdout  {metrics}, on {rows} rows"))?;
        }
        if let Some(path) = saved {
            print(printable(format_args!("Saved    {}", path.display())))?;
        }

        let names = model.schema().feature_names();
        let listed = if features > SHOWN { model.strongest_features(SHOWN / 2) } else { (0..features).collect() };
        let rows = listed.iter().map(|&j| vec![format!("{:.60}", names[j]), rounded(model.coefficients()[j])]);
        let intercept = vec!["(intercept)".into(), rounded(model.intercept())];
        print(format_args!("\n{}", table(&["Feature", "Coefficient"], 1, [intercept].into_iter().chain(rows))))?;
        if features > listed.len() {
            print(format_args!(
                "... and {} with a smaller standardised effect; --json and the model have all",
                features - listed.len()
            ))?;
        }
        Ok(())
    }
}
