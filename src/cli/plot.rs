//! The picture of a fit: J by iteration, predicted against actual, and the largest coefficients.

use std::ops::Range;
use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::history::History;
use super::output::printable;
use crate::io::write_file;
use crate::{Dataset, Metrics, Model, rounded};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const FONT: &str = "sans-serif";
/// From the palette of Okabe and Ito, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
/// The most points of a curve or a cloud.
const POINTS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Fitted<'a> {
    pub model: &'a Model,
    pub training: &'a Dataset<'a>,
    pub held_out: Option<&'a Dataset<'a>>,
    pub metrics: Metrics,
}

/// Without a fit, as after divergence, only the curves are drawn.
pub fn save(path: &Path, history: &History, fitted: Option<Fitted<'_>>) -> anyhow::Result<()> {
    let (mut svg, panels) = (String::new(), if fitted.is_some() { 3 } else { 1 });
    let page = SVGBackend::with_string(&mut svg, (480 * panels, 420)).into_drawing_area();
    page.fill(&WHITE)?;
    let areas = page.split_evenly((1, panels as usize));
    // J of predicting the mean gives a fit of few iterations something to be seen against.
    let baseline = fitted.map(|Fitted { metrics, .. }| metrics.rmse.powi(2) / (1.0 - metrics.r2) / 2.0);
    curves(&areas[0], history, baseline.filter(|baseline| baseline.is_normal()))?;
    if let Some(fitted) = fitted {
        predictions(&areas[1], fitted)?;
        coefficients(&areas[2], fitted.model)?;
    }
    page.present()?;
    drop((areas, page));
    Ok(write_file(path, |out| out.write_all(svg.as_bytes()))?)
}

fn chart<'a, 'b>(area: &'a Area<'b>, title: &str, left: u32) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.caption(title, (FONT, 20)).margin(16).x_label_area_size(44).y_label_area_size(left);
    builder
}

/// The range of `values`, with a margin, and never empty.
fn range(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| (value.min(low), value.max(high)));
    let (low, high) = if low <= high { (low, high) } else { (0.0, 1.0) };
    let size = low.abs().max(high.abs());
    let margin = (0.05 * (high - low)).max(if size.is_normal() { 1e-4 * size } else { 1.0 });
    low - margin..high + margin
}

fn curves(area: &Area<'_>, history: &History, baseline: Option<f64>) -> anyhow::Result<()> {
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

fn predictions(area: &Area<'_>, Fitted { model, training, held_out, .. }: Fitted<'_>) -> anyhow::Result<()> {
    let (data, predicted) = (held_out.unwrap_or(training), model.predict(training.x.view())?);
    let rows = (0..data.rows()).filter(|&row| data.weight(row) > 0.0).step_by(data.counted_rows().div_ceil(POINTS));
    let points: Vec<(f64, f64)> = rows.map(|row| (data.y.get(row), predicted[row])).collect();
    let span = range(points.iter().flat_map(|&(actual, predicted)| [actual, predicted]));

    let title = if held_out.is_some() { "Held-out rows" } else { "Training rows" };
    let mut chart = chart(area, title, 76).build_cartesian_2d(span.clone(), span.clone())?;
    let label = |&value: &f64| rounded(value);
    let mut mesh = chart.configure_mesh();
    mesh.x_desc(format!("actual {}", shortened(&model.schema().target, 40)))
        .y_desc("predicted")
        .x_label_formatter(&label)
        .y_label_formatter(&label);
    mesh.x_labels(6).y_labels(6).light_line_style(TRANSPARENT).max_light_lines(1).label_style((FONT, 14)).draw()?;
    chart.draw_series(LineSeries::new([(span.start, span.start), (span.end, span.end)], BLACK.mix(0.5)))?;
    chart.draw_series(points.into_iter().map(|point| Circle::new(point, 3, COLOURS[0].mix(0.4).filled())))?;
    Ok(())
}

fn coefficients(area: &Area<'_>, model: &Model) -> anyhow::Result<()> {
    let (names, effects) = (model.schema().feature_names(), model.standardized_coefficients());
    let shown = model.strongest_features(15);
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
        chart
            .plotting_area()
            .draw(&(EmptyElement::at((span.start, top + 0.5)) + Text::new(shortened(&names[j], 24), (-6, 0), style)))?;
    }
    Ok(())
}

/// At most `length` characters, none of which XML forbids. Plotters escapes the rest.
fn shortened(name: &str, length: usize) -> String {
    let name = printable(name).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    if name.chars().count() > length { format!("{name:.*}…", length - 1) } else { name }
}
