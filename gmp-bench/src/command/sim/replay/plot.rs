//! Speed-up against Ps, as SVG. Both are drawn by their logarithm, so that each doubling is one step.

use anyhow::{Context, Result};
use gmp_bench::text::{COLOURS, figure, visible};
use plotters::prelude::*;

use super::result::{Predicted, Row};

const FONT: (&str, u32) = ("sans-serif", 15);
const GRID: RGBColor = RGBColor(230, 230, 230);
const GREY: RGBColor = RGBColor(150, 150, 150);

impl Predicted {
    /// Every policy's speed-up is over the first policy on 1 P, so that the higher line is the faster.
    pub(crate) fn plot(&self) -> Result<String> {
        let first = self.rows.first().context("there are no rows to plot")?;
        let log = |number: usize| (number.max(1) as f64).log2();
        let points = |row: &Row| {
            let curve = row.curve.iter();
            Vec::from_iter(curve.map(|it| (log(it.procs), first.speed_up(it.elapsed_ns).log2())))
        };
        let heights = || self.rows.iter().flat_map(points).map(|(_, height)| height);
        let most = log(self.procs).max(1.0);
        let (low, high) = (
            heights().fold(0.0, f64::min),
            heights().fold(most, f64::max),
        );

        let mut svg = String::new();
        {
            let page = SVGBackend::with_string(&mut svg, (760, 520)).into_drawing_area();
            page.fill(&WHITE)?;
            let mut chart = ChartBuilder::on(&page)
                .caption(visible(&format!("Replay of {}", self.recording.file)), FONT)
                .margin(20)
                .x_label_area_size(45)
                .y_label_area_size(65)
                .build_cartesian_2d(-0.1..most + 0.1, low - 0.1..high + 0.1)?;
            chart
                .configure_mesh()
                .label_style(FONT)
                .max_light_lines(0)
                .bold_line_style(GRID)
                .x_desc("Ps")
                .x_labels(most as usize + 1)
                .x_label_formatter(&|log| format!("{:.0}", log.exp2()))
                .y_desc(visible(&format!("speed-up over {} on 1 P", first.policy)))
                .y_labels((high - low) as usize + 1)
                .y_label_formatter(&|log| figure(log.exp2()))
                .draw()?;
            let ideal = ("linear".to_owned(), vec![(0.0, 0.0), (most, most)], GREY);
            let policies = self.rows.iter().zip(COLOURS.into_iter().cycle());
            let policies =
                policies.map(|(row, colour)| (visible(&row.policy), points(row), colour));
            for (name, points, colour) in std::iter::once(ideal).chain(policies) {
                let style = colour.stroke_width(2);
                let marks = points
                    .iter()
                    .map(|&point| Circle::new(point, 3, colour.filled()));
                chart.draw_series(marks)?;
                chart
                    .draw_series([PathElement::new(points, style)])?
                    .label(name)
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
            }
            chart
                .configure_series_labels()
                .position(SeriesLabelPosition::UpperLeft)
                .background_style(WHITE)
                .label_font(FONT)
                .draw()?;
            page.present()?;
        }
        Ok(svg)
    }
}
