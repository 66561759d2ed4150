//! A fit as the object that `downslope train --json` prints.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::{Estimate, Fit, Notice};
use crate::model::Model;

/// The `intercept` and the `coefficients` by name, from what `value` gives for each position among
/// the parameters that the model stores. Several outputs add an outer level.
fn by_name(model: &Model, value: impl Fn(usize) -> Value) -> Map<String, Value> {
    let names = model.stored_names(0..model.stored().count());
    let width = names.len() + 1;
    let coefficients =
        |output: usize| Value::Object(names.iter().cloned().zip((output * width..).map(&value)).collect());
    let parts: [&dyn Fn(usize) -> Value; 2] = [&|output| value((output + 1) * width - 1), &coefficients];
    let parts = parts.map(|part| match model.outputs() {
        1 => part(0),
        _ => Value::Object(model.output_names().iter().cloned().zip((0..).map(part)).collect::<Map<_, _>>()),
    });
    ["intercept", "coefficients"].map(String::from).into_iter().zip(parts).collect()
}

impl Model {
    /// The `intercept` and the `coefficients` of a serialised [`Fit`].
    #[doc(hidden)]
    pub fn parameters_by_name(&self) -> Map<String, Value> {
        let parameters = self.parameters_of(&self.stored().occupied);
        by_name(self, |at| parameters[at].into())
    }
}

impl Serialize for Fit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.model.parameters_by_name().into_iter().chain(self.account()))
    }
}

impl Fit {
    /// The other fields, which stay short however many features there are.
    #[doc(hidden)]
    pub fn account(&self) -> Map<String, Value> {
        let Self { model, report } = self;
        let notices: Vec<String> = report.notices.iter().map(Notice::to_string).collect();
        let mut object = json!({
            "loss": model.loss().name(),
            "l1": report.penalty.l1,
            "l2": report.penalty.l2,
            "objective": report.objective,
            "converged": report.converged,
            "stop": report.stop.name(),
            "solver": report.solver,
            "learning_rate": report.learning_rate,
            "iterations": report.iterations,
            "passes": report.passes,
            "gpu_passes": report.gpu_passes,
            "rows": report.rows,
            "rows_dropped": 0,
            "metrics": report.metrics,
            "device": report.device,
            "seconds": {"read": 0.0, "fit": report.seconds, "upload": report.upload_seconds, "gpu": report.gpu_seconds},
            "notices": notices,
        });
        if model.loss().classifies() {
            object["classes"] = json!(model.schema().classes);
        }
        if let Some(found) = &report.cross_validation {
            object["cv"] = json!(found);
        }
        if let Some(inference) = &report.inference {
            type Field = fn(Estimate) -> Value;
            let fields: [(&str, Field); 3] = [
                ("std_errors", |estimate| json!(estimate.std_error)),
                ("p_values", |estimate| json!(estimate.p_value)),
                ("intervals", |estimate| json!(estimate.interval)),
            ];
            for (key, field) in fields {
                object[key] = by_name(model, |at| inference.estimates[at].map_or(Value::Null, field)).into();
            }
            object["inference"] = json!(inference);
        }
        object.as_object_mut().map(std::mem::take).unwrap_or_default()
    }
}
