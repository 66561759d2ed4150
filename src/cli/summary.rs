//! What `train` prints.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::coefficients;
use super::output::{print, print_json, printable};
use crate::io::TrainingData;
use crate::number::to_digits;
use crate::{Fit, Inference, Loss, Metrics, Penalty, StdErrors, rounded};

pub struct Summary<'a> {
    pub fit: &'a Fit,
    pub table: &'a TrainingData,
    pub files: &'a [PathBuf],
    pub read_seconds: f64,
    /// The number of held-out rows, and the metrics on them.
    pub held_out: Option<(usize, Metrics)>,
    pub total_weight: f64,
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
        let (schema, features) = (model.schema(), model.schema().width());
        let plural = if features == 1 { "" } else { "s" };
        let targets = listed(&schema.targets);
        print(printable(format_args!("Data     {targets} from {features} feature{plural}, on {} rows", report.rows)))?;
        let classes = match &schema.classes[..] {
            [] => String::new(),
            [earlier, later] if model.outputs() == 1 => format!(", for {later} against {earlier}"),
            classes => format!(", for {}", listed(classes)),
        };
        let offset = schema.offset.as_ref().map_or(String::new(), |offset| {
            format!(", with {} as the {}", offset.column, if offset.is_exposure { "exposure" } else { "offset" })
        });
        if model.loss() != Loss::Squared || !offset.is_empty() {
            print(printable(format_args!("Loss     {}{classes}{offset}", model.loss())))?;
        }
        if let Some(found) = &report.cross_validation {
            let (best, count) = (found.points[found.best], found.points.len());
            let edge = match found.best {
                0 if count > 1 => ", at the strongest",
                last if count > 1 && last == count - 1 => ", at the weakest",
                _ => "",
            };
            print(format_args!(
                "Search   {count} penalties on {} folds: the lowest held-out loss is {} ± {}{edge}",
                found.folds,
                rounded(best.loss),
                rounded(to_digits(best.std_error, 2))
            ))?;
        }
        if !report.penalty.is_zero() {
            print(format_args!("Penalty  {}", self.penalty()))?;
        }
        print(report)?;
        report.inference.iter().try_for_each(print_inference)?;
        if let Some((rows, metrics)) = self.held_out {
            print(format_args!("Holdout  {metrics}, on {rows} rows"))?;
        }
        if let Some(path) = saved {
            print(printable(format_args!("Saved    {}", path.display())))?;
        }
        coefficients::print_tables(self.fit)
    }

    /// The penalty, and the estimator of scikit-learn that has the same.
    fn penalty(&self) -> String {
        let Penalty { l1, l2 } = self.fit.report.penalty;
        let parts = [("l1", l1), ("l2", l2)].into_iter().filter(|part| part.1 > 0.0);
        let ours = parts.map(|(name, value)| format!("{name} {}", rounded(value))).collect::<Vec<_>>().join(", ");
        let [alpha, ratio] = [l1 + l2, l1 / (l1 + l2)].map(rounded);
        let theirs = match self.fit.model.loss() {
            Loss::Squared if l1 == 0.0 => format!("Ridge(alpha={})", rounded(l2 * self.total_weight)),
            Loss::Squared if l2 == 0.0 => format!("Lasso(alpha={alpha})"),
            Loss::Squared => format!("ElasticNet(alpha={alpha}, l1_ratio={ratio})"),
            Loss::Logistic | Loss::Multinomial => {
                let ratio = if l1 > 0.0 { format!(", l1_ratio={ratio}") } else { String::new() };
                format!("LogisticRegression(C={}{ratio})", rounded(((l1 + l2) * self.total_weight).recip()))
            }
            Loss::Poisson if l1 == 0.0 => format!("PoissonRegressor(alpha={alpha})"),
            Loss::Gamma if l1 == 0.0 => format!("GammaRegressor(alpha={alpha})"),
            Loss::Tweedie { power } if l1 == 0.0 => {
                format!("TweedieRegressor(power={power}, alpha={alpha}, link=\"log\")")
            }
            _ => return ours,
        };
        format!(
            "{ours}, which is scikit-learn's {theirs}{}",
            if self.standardized { ", after a StandardScaler" } else { "" }
        )
    }
}

fn listed(names: &[String]) -> String {
    let more = if names.len() > 6 { format!(" and {} more", names.len() - 6) } else { String::new() };
    names[..names.len().min(6)].join(", ") + &more
}

fn print_inference(inference: &Inference) -> io::Result<()> {
    let kind = if inference.kind == StdErrors::Robust { "robust (HC0)" } else { "classical" };
    let figures =
        [("deviance", Some(inference.deviance)), ("AIC", inference.aic), ("dispersion", inference.dispersion)];
    let figures =
        Vec::from_iter(figures.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", rounded(value?)))));
    print(format_args!(
        "Errors   {kind}, on {} degrees of freedom; {}",
        rounded(inference.degrees_of_freedom),
        figures.join(", ")
    ))
}
