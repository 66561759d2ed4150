//! The panels of J by iteration, and of the held-out loss by penalty.

use plotters::prelude::*;

use super::{Area, COLOURS, FONT, POINTS, axes, chart, range};
use crate::cli::history::History;
use crate::{CrossValidation, Validated, rounded};

pub fn descent(area: &Area<'_>, history: &History, baseline: Option<f64>) -> anyhow::Result<()> {
    let usable = |objective: &f64| objective.is_finite() && *objective < 1e300;
    let all = || history.0.iter().flat_map(|curve| curve.objectives.iter().copied()).chain(baseline).filter(usable);
    let logarithmic = all().all(|objective| objective > 0.0)
        && range(all().map(f64::log10)).end > range(all().map(f64::log10)).start + 1.5;
    let height = |objective: f64| if logarithmic { objective.log10() } else { objective };
    let last = history.0.iter().map(|curve| curve.objectives.len() - 1).max().unwrap_or(0);

    let mut chart = chart(area, "Loss", 84).build_cartesian_2d(0..last.max(1), range(all().map(height)))?;
    let label = |&height: &f64| if logarithmic { format!("{:.1e}", 10_f64.powf(height)) } else { rounded(height) };
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("iteration (one pass each)")
        .y_desc(if logarithmic { "J (log scale)" } else { "J" })
        .y_label_formatter(&label);
    mesh.x_labels(6).y_labels(6).light_line_style(TRANSPARENT).max_light_lines(1).label_style((FONT, 14)).draw()?;
    for (curve, colour) in history.0.iter().zip(COLOURS.iter().cycle()) {
        // The start, where J moves fastest, is drawn in full.
        let (count, stride) = (curve.objectives.len(), curve.objectives.len().div_ceil(POINTS));
        let points = curve
            .objectives
            .iter()
            .enumerate()
            .filter(|&(k, j)| usable(j) && (k < POINTS || k % stride == 0 || k + 1 == count));
        let line = LineSeries::new(points.map(|(k, &j)| (k, height(j))), colour.filled().stroke_width(2));
        let series = chart.draw_series(line.point_size(if count <= 30 { 3 } else { 0 }))?;
        if let Some(rate) = curve.learning_rate {
            series
                .label(format!("rate {rate:?}"))
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2)));
        }
    }
    if let Some(level) = baseline.map(height) {
        let grey = BLACK.mix(0.5);
        let series = chart.draw_series(LineSeries::new([(0, level), (last.max(1), level)], grey))?;
        series.label("predicting the mean").legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], grey));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::MiddleRight).background_style(WHITE.mix(0.7)).label_font((FONT, 14)).draw()?;
    Ok(())
}

/// If both parts of the penalty were searched, each l2 has its own line.
pub fn cross_validation(area: &Area<'_>, search: &CrossValidation) -> anyhow::Result<()> {
    let best = search.points[search.best];
    let by_l1 = search.points.iter().any(|point| point.penalty.l1 != best.penalty.l1);
    let parts = |point: &Validated| {
        if by_l1 { [point.penalty.l1, point.penalty.l2] } else { [point.penalty.l2, point.penalty.l1] }
    };
    let place = |point: &Validated| (parts(point)[0].log10(), point.loss);
    // A penalty of 0 has no place on a logarithmic axis.
    let points = Vec::from_iter(search.points.iter().filter(|point| (place(point).0 + point.loss).is_finite()));
    let heights = range(points.iter().flat_map(|point| [point.loss - point.std_error, point.loss + point.std_error]));

    let mut chart = chart(area, "Cross-validation", 84)
        .build_cartesian_2d(range(points.iter().map(|point| place(point).0)), heights)?;
    axes(&mut chart, [if by_l1 { "l1 (log scale)" } else { "l2 (log scale)" }, "held-out loss"], &|&x| {
        format!("{:.0e}", 10_f64.powf(x))
    })?;
    for line in points.chunk_by(|a, b| parts(a)[1] == parts(b)[1]) {
        let is_best = parts(line[0])[1] == parts(&best)[1];
        let style = if is_best { COLOURS[0].stroke_width(2) } else { BLACK.mix(0.25).into() };
        chart.draw_series(LineSeries::new(line.iter().map(|point| place(point)), style))?;
        let bar = |point: &&Validated| {
            PathElement::new([-1.0, 1.0].map(|side| (place(point).0, point.loss + side * point.std_error)), COLOURS[0])
        };
        chart.draw_series(line.iter().filter(|_| is_best).map(bar))?;
    }
    chart.draw_series(place(&best).0.is_finite().then(|| Circle::new(place(&best), 5, COLOURS[1].filled())))?;
    Ok(())
}
