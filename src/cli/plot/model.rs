//! The panels of predicted against actual, and of the largest coefficients.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, COLOURS, FONT, Fitted, POINTS, axes, chart, range, shortened};
use crate::model::likeliest;
use crate::{Model, rounded};

/// The groups of rows whose probabilities are compared with what came true.
const GROUPS: usize = 15;

/// Of amounts, it shows rows; of classes, whether groups of like probability came true that often.
pub fn predictions(area: &Area<'_>, Fitted { fit, training, held_out }: Fitted<'_>) -> anyhow::Result<()> {
    let (model, data) = (&fit.model, held_out.unwrap_or(training));
    let most = if model.loss().classifies() { 100 * POINTS } else { POINTS };
    let (mut shown, mut turns) = (Vec::new(), (0..data.counted_rows().div_ceil(most)).cycle());
    model.visit_scores(data, |row, scores| {
        if turns.next() == Some(0) {
            model.loss().respond(scores);
            let best = if scores.len() > 1 && model.loss().classifies() { likeliest(scores) } else { 0 };
            shown.push((row, best, scores[best]));
        }
        Ok(())
    })?;
    let rows = shown.into_iter();
    let target = shortened(&model.schema().targets[0], 40);
    let (points, titles) = if model.loss().classifies() {
        let outcome = |(row, best, chance): (usize, usize, f64)| {
            let class = model.class_number(&data.label(data.y[0].get(row)));
            [chance, f64::from(class == if model.outputs() == 1 { 1.0 } else { best as f64 }), data.weight(row)]
        };
        let mut outcomes = Vec::from_iter(rows.map(outcome));
        outcomes.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let mean = |group: &[[f64; 3]], k: usize| {
            group.iter().map(|row| row[k] * row[2]).sum::<f64>() / group.iter().map(|row| row[2]).sum::<f64>()
        };
        let points =
            outcomes.chunks(outcomes.len().div_ceil(GROUPS)).map(|group| (mean(group, 1), mean(group, 0))).collect();
        let class =
            if model.outputs() == 1 { shortened(&model.schema().classes[1], 24) } else { "the likeliest class".into() };
        (points, [format!("actual share of {class}"), "predicted probability".into()])
    } else {
        (
            Vec::from_iter(rows.map(|(row, _, predicted)| (data.y[0].get(row), predicted))),
            [format!("actual {target}"), "predicted".into()],
        )
    };
    let span =
        range(points.iter().flat_map(|&(actual, predicted)| [actual, predicted]).filter(|value| value.is_finite()));

    let title = if held_out.is_some() { "Held-out rows" } else { "Training rows" };
    let mut chart = chart(area, title, 76).build_cartesian_2d(span.clone(), span.clone())?;
    axes(&mut chart, [&titles[0], &titles[1]], &|&value| rounded(value))?;
    chart.draw_series(LineSeries::new([(span.start, span.start), (span.end, span.end)], BLACK.mix(0.5)))?;
    let (size, opacity) = if model.loss().classifies() { (5, 0.9) } else { (3, 0.4) };
    chart.draw_series(points.into_iter().map(|point| Circle::new(point, size, COLOURS[0].mix(opacity).filled())))?;
    Ok(())
}

pub fn coefficients(area: &Area<'_>, model: &Model) -> anyhow::Result<()> {
    let effects = model.stored().standardized_coefficients();
    let shown = model.stored().strongest(15);
    let names = model.stored_names(shown.clone());
    let span = range(shown.iter().map(|&j| effects[j]).chain([0.0]));

    let mut chart =
        chart(area, "Largest coefficients", 160).build_cartesian_2d(span.clone(), shown.len() as f64..0.0)?;
    let label = |&value: &f64| rounded(value);
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("effect of one standard deviation").x_label_formatter(&label).disable_y_mesh().disable_y_axis();
    mesh.x_labels(5).light_line_style(TRANSPARENT).max_light_lines(1).label_style((FONT, 14)).draw()?;
    for (rank, &j) in shown.iter().enumerate() {
        let (top, colour) = (rank as f64, COLOURS[usize::from(effects[j] < 0.0)]);
        chart.draw_series([Rectangle::new([(0.0, top + 0.15), (effects[j], top + 0.85)], colour.filled())])?;
        let style = TextStyle::from((FONT, 14)).pos(Pos::new(HPos::Right, VPos::Center));
        chart.plotting_area().draw(
            &(EmptyElement::at((span.start, top + 0.5)) + Text::new(shortened(&names[rank], 24), (-6, 0), style)),
        )?;
    }
    Ok(())
}
