//! The picture of a fit: a row of panels in one SVG file.

mod curves;
mod model;

use std::ops::Range;
use std::path::Path;

use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::history::History;
use super::output::printable;
use crate::atomic::write_file;
use crate::{Dataset, Fit, Loss, rounded};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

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
    pub fit: &'a Fit,
    pub training: &'a Dataset<'a>,
    pub held_out: Option<&'a Dataset<'a>>,
}

/// Without a fit, as after divergence, only the curves are drawn.
pub fn save(path: &Path, history: &History, fitted: Option<Fitted<'_>>) -> anyhow::Result<()> {
    let search = fitted.and_then(|fitted| fitted.fit.report.cross_validation.as_ref());
    let (mut svg, panels) = (String::new(), if fitted.is_some() { 3 + u32::from(search.is_some()) } else { 1 });
    let page = SVGBackend::with_string(&mut svg, (480 * panels, 420)).into_drawing_area();
    page.fill(&WHITE)?;
    let areas = page.split_evenly((1, panels as usize));
    // J of predicting the mean gives a fit of few iterations something to be seen against.
    let squared =
        fitted.map(|fitted| fitted.fit).filter(|fit| fit.model.loss() == Loss::Squared && fit.model.outputs() == 1);
    let baseline =
        squared.and_then(|Fit { report, .. }| Some(report.metrics.rmse?.powi(2) / (1.0 - report.metrics.r2?) / 2.0));
    curves::descent(&areas[0], history, baseline.filter(|baseline| baseline.is_normal()))?;
    if let Some(fitted) = fitted {
        model::predictions(&areas[1], fitted)?;
        model::coefficients(&areas[2], &fitted.fit.model)?;
    }
    search.into_iter().try_for_each(|search| curves::cross_validation(&areas[3], search))?;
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

/// Draws the grid and the axes of `chart`, both of which are numbers.
fn axes(chart: &mut Chart<'_, '_>, titles: [&str; 2], x_label: &dyn Fn(&f64) -> String) -> anyhow::Result<()> {
    let (mut mesh, y_label) = (chart.configure_mesh(), |&value: &f64| rounded(value));
    mesh.x_desc(titles[0]).y_desc(titles[1]).x_label_formatter(x_label).y_label_formatter(&y_label);
    Ok(mesh.x_labels(6).y_labels(6).light_line_style(TRANSPARENT).max_light_lines(1).label_style((FONT, 14)).draw()?)
}

/// At most `length` characters, none of which XML forbids. Plotters escapes the rest.
fn shortened(name: &str, length: usize) -> String {
    let name = printable(name).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    if name.chars().count() > length { format!("{name:.*}…", length - 1) } else { name }
}
