//! SVG plots of latency.

use std::path::Path;

use anyhow::Result;
use hdrhistogram::Histogram;
use plotters::prelude::*;
use serde::Serialize;

use super::rounded;

/// Okabe and Ito's, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 7] = [
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const FONT: &str = "sans-serif";

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum XAxis {
    /// 1 is the 90th percentile, 2 the 99th, and so on.
    Nines,
    OperationsPerSecond,
}

#[derive(Serialize)]
pub struct Plot {
    pub file: String,
    pub title: String,
    pub x_axis: XAxis,
    pub lines: Vec<Line>,
}

#[derive(Serialize)]
pub struct Line {
    pub name: String,
    /// The second of each is in milliseconds.
    pub points: Vec<(f64, f64)>,
}

impl Line {
    /// It ends at the last percentile that there are enough samples for.
    pub fn of_percentiles(name: &str, nanos: &Histogram<u64>) -> Line {
        let nines = (0..=100).map(|step| f64::from(step) / 20.0);
        let points = nines
            .take_while(|&nines| nines <= (nanos.len() as f64).log10())
            .map(|nines| (nines, nanos.value_at_quantile(1.0 - 0.1f64.powf(nines)) as f64 / 1e6));
        Line { name: name.into(), points: points.collect() }
    }
}

impl XAxis {
    fn label(self, x: f64) -> String {
        match self {
            XAxis::Nines => format!("{:.*}%", (x as usize).saturating_sub(2), 100.0 - 100.0 * 0.1f64.powf(x)),
            XAxis::OperationsPerSecond => short(x),
        }
    }
}

/// Without trailing zeros.
fn short(number: f64) -> String {
    let text = rounded(number);
    let (digits, suffix) = text.split_at(text.find(['k', 'M']).unwrap_or(text.len()));
    digits.parse::<f64>().map_or_else(|_| text.clone(), |digits| format!("{digits}{suffix}"))
}

impl Plot {
    pub(super) fn draw(&self, dir: &Path) -> Result<()> {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let right = points().map(|point| point.0).fold(1.0, f64::max);
        let top = points().map(|point| point.1).fold(0.01, f64::max);
        let bottom = points().map(|point| point.1).fold(top, f64::min).max(0.001);
        let (x_title, x_labels, right) = match self.x_axis {
            XAxis::Nines => ("percentile", right.ceil() as usize + 1, right.ceil()),
            XAxis::OperationsPerSecond => ("operations per second", 8, right * 1.05),
        };
        let steps = (-3..6).flat_map(|power| [1.0, 2.0, 5.0].map(|step| step * 10f64.powi(power)));
        let (bottom, top) = (bottom / 1.6, top * 1.6);
        let y_ticks = steps.filter(|tick| (bottom..top).contains(tick)).collect();

        let path = dir.join(&self.file);
        let canvas = SVGBackend::new(&path, (800, 480)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&canvas)
            .caption(&self.title, (FONT, 20))
            .margin(12)
            .margin_right(36)
            .x_label_area_size(48)
            .y_label_area_size(64)
            .build_cartesian_2d(0.0..right, (bottom..top).log_scale().with_key_points(y_ticks))?;
        chart
            .configure_mesh()
            .x_desc(x_title)
            .y_desc("milliseconds")
            .x_labels(x_labels)
            .x_label_formatter(&|&x| self.x_axis.label(x))
            .y_label_formatter(&|&y| short(y))
            .label_style((FONT, 16))
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .draw()?;
        let dot_size = if matches!(self.x_axis, XAxis::Nines) { 0 } else { 3 };
        for (line, colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
            let style = colour.filled().stroke_width(2);
            chart
                .draw_series(LineSeries::new(line.points.iter().copied(), style).point_size(dot_size))?
                .label(&line.name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::LowerRight)
            .label_font((FONT, 16))
            .background_style(WHITE.mix(0.8))
            .draw()?;
        Ok(canvas.present()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_as_far_as_the_samples_do() {
        let mut nanos = Histogram::new(3).unwrap();
        (1..=1000).for_each(|sample| nanos.record(sample).unwrap());
        let points = Line::of_percentiles("", &nanos).points;
        assert_eq!((points[20], points.last()), ((1.0, 900.0 / 1e6), Some(&(3.0, 999.0 / 1e6))));
        assert_eq!([0.0, 1.0, 2.0, 4.0].map(|x| XAxis::Nines.label(x)), ["0%", "90%", "99%", "99.99%"]);
    }
}
