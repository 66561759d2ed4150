//! The table of coefficients that ends a summary.

use std::io;

use super::output::{print, printable, table};
use crate::number::to_digits;
use crate::problem::Link;
use crate::{Fit, Inference, Model, rounded};

/// The most features that are listed, unless standard errors were asked for.
const FEATURES: usize = 40;
/// The most classes or targets that are.
const OUTPUTS: usize = 8;

/// A row of the table: a name, and a position among the parameters that the model stores for one output.
type Line = (String, usize);

pub fn print_tables(Fit { model, report }: &Fit) -> io::Result<()> {
    let stored = model.stored();
    let parameters = model.parameters_of(&stored.occupied);
    let (features, outputs) = (stored.count(), model.outputs().min(OUTPUTS));
    let is_zero =
        |j: usize| report.penalty.l1 > 0.0 && parameters[j..].iter().step_by(features + 1).all(|&value| value == 0.0);
    let mut listed = Vec::from_iter((0..features).filter(|&j| !is_zero(j)));
    let zeros = features - listed.len();
    if listed.len() > FEATURES && report.inference.is_none() {
        listed = stored.strongest(FEATURES / 2);
    }
    let lines =
        model.stored_names(listed.clone()).into_iter().zip(&listed).map(|(name, &j)| (format!("{name:.60}"), j));
    let lines: Vec<Line> = [("(intercept)".into(), features)].into_iter().chain(lines).collect();

    if let Some(inference) = &report.inference {
        for (output, name) in model.output_names().iter().enumerate().take(outputs) {
            let title = if outputs > 1 { printable(name) } else { "Feature".into() };
            print(format_args!("\n{}", with_errors(model, inference, &title, &lines, output * (features + 1))))?;
        }
    } else {
        let titles = model.output_names()[..outputs]
            .iter()
            .map(|name| if outputs > 1 { printable(format_args!("{name:.24}")) } else { "Coefficient".into() });
        let header = Vec::from_iter(["Feature".into()].into_iter().chain(titles));
        let row = |(name, j): &Line| {
            let values = parameters[*j..].iter().step_by(features + 1).take(outputs).map(|&value| rounded(value));
            [name.clone()].into_iter().chain(values).collect()
        };
        print(format_args!(
            "\n{}",
            table(&Vec::from_iter(header.iter().map(String::as_str)), 1, lines.iter().map(row))
        ))?;
    }

    let left_out = [
        (features - zeros - listed.len(), "with a smaller standardised effect"),
        (zeros, "at exactly 0"),
        (model.schema().width() - features, "that never occur"),
        (model.outputs() - outputs, if model.loss().classifies() { "more classes" } else { "more targets" }),
    ];
    let parts =
        Vec::from_iter(left_out.iter().filter(|part| part.0 > 0).map(|(count, what)| format!("{count} {what}")));
    if parts.is_empty() {
        Ok(())
    } else {
        print(format_args!("... and {}; --json and the model have all", parts.join(", and ")))
    }
}

/// The table of the output whose parameters start at `first`.
fn with_errors(model: &Model, inference: &Inference, title: &str, lines: &[Line], first: usize) -> String {
    let [statistic, p_value] = if inference.uses_t { ["t", "P>|t|"] } else { ["z", "P>|z|"] };
    let mut header = vec![title, "Coefficient", "Std. error", statistic, p_value, "[0.025", "0.975]"];
    let ratio = match model.loss().link() {
        Link::Logit => Some("Odds ratio"),
        Link::Log => Some("Rate ratio"),
        Link::Identity | Link::Softmax => None,
    };
    header.extend(ratio);
    let (parameters, short) = (model.parameters(), |value: f64| rounded(to_digits(value, 4)));
    let row = |(name, j): &Line| {
        let value = parameters[first + j];
        let mut cells = vec![name.clone(), rounded(value)];
        if let Some(estimate) = inference.estimates[first + j] {
            let p_value = match estimate.p_value {
                ..2e-16 => "<2e-16".into(),
                small @ ..1e-3 => format!("{small:.1e}"),
                usual => format!("{usual:.3}"),
            };
            cells.extend([short(estimate.std_error), format!("{:.2}", estimate.statistic), p_value]);
            cells.extend(estimate.interval.into_iter().chain(ratio.map(|_| value.exp())).map(short));
        }
        cells.resize(header.len(), "-".into());
        cells
    };
    table(&header, 1, lines.iter().map(row))
}
