//! A comparison as SVG. Ratios are drawn by their logarithm, so that half and
//! double are equally far from 1.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::tables::{percent, precise};
use super::{Comparison, Row};
use crate::text::{COLOURS, visible};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 900;
const LINE: u32 = 20;
const FONT: (&str, u32) = ("sans-serif", 16);
const PANEL_HEIGHT: u32 = 220;
const PANELS_ACROSS: usize = 3;
const GRID: RGBColor = RGBColor(230, 230, 230);
const MARGIN_BAND: RGBAColor = RGBAColor(0, 0, 0, 0.12);

impl Comparison {
    /// An SVG with each ratio and its interval: a line for each workload, and a
    /// colour for each B.
    ///
    /// # Errors
    ///
    /// If there are no rows, or they are damaged.
    pub fn plot(&self) -> Result<String> {
        let colours = || COLOURS.into_iter().cycle();
        let coloured = self.candidates().iter().zip(colours());
        let legend = coloured.map(|(row, colour)| (format!("B = {}", row.b.policy), colour));
        let workloads = Vec::from_iter(self.by_measure());
        let candidates = self.candidates().len();
        let height = 60 + workloads.len() * (20 + 8 * candidates);
        self.page(legend, height as u32, |area| {
            // The first workload is at the top.
            let names = Vec::from_iter(workloads.iter().rev().map(|rows| self.label(&rows[0])));
            let longest = names.iter().map(|name| name.chars().count()).max();
            let lines = category_axis(names.len());
            let mut chart = ChartBuilder::on(area)
                .margin_right(30)
                .x_label_area_size(50)
                .y_label_area_size((20 + 8 * longest.unwrap_or(0)).clamp(130, 450) as u32)
                .build_cartesian_2d(self.log_range(&self.rows), lines.clone())?;
            chart
                .configure_mesh()
                .label_style(FONT)
                .max_light_lines(0)
                .bold_line_style(GRID)
                .x_desc("B/A: left of 1, B is better")
                .x_label_formatter(&|log| precise(log.exp2()))
                .y_labels(names.len() + 1)
                .y_label_formatter(&|&line| label_at(&names, line))
                .draw()?;
            let band = [
                (-self.log_margin(), lines.start),
                (self.log_margin(), lines.end),
            ];
            chart.draw_series([Rectangle::new(band, MARGIN_BAND.filled())])?;
            for (line, rows) in workloads.iter().rev().enumerate() {
                let bar = |((candidate, row), colour): ((usize, &Row), RGBColor)| {
                    let offset = 0.4 - 0.8 * (candidate as f64 + 0.5) / candidates as f64;
                    let [low, middle, high] = logs(row);
                    let line = line as f64 + offset;
                    ErrorBar::new_horizontal(line, low, middle, high, colour.filled(), 7)
                };
                chart.draw_series(rows.iter().enumerate().zip(colours()).map(bar))?;
            }
            Ok(())
        })
    }

    /// An SVG for Bs that differ in one parameter: a panel for each workload,
    /// with the ratio over the `values`, of which each B has one.
    ///
    /// # Errors
    ///
    /// As `plot`, or if there are not as many values as Bs.
    pub fn plot_sweep(&self, parameter: &str, values: &[impl AsRef<str>]) -> Result<String> {
        let candidates = self.candidates().len();
        anyhow::ensure!(
            values.len() == candidates,
            "{} values for {candidates} Bs",
            values.len()
        );
        let workloads = self.by_measure().len();
        let across = workloads.clamp(1, PANELS_ACROSS);
        let down = workloads.div_ceil(across);
        let legend = [(format!("B = A with {parameter} as shown"), COLOURS[0])];
        self.page(legend, PANEL_HEIGHT * down as u32, |area| {
            let panels = area.split_evenly((down, across));
            let mut panels = panels.iter().zip(self.by_measure());
            panels.try_for_each(|(panel, rows)| self.sweep_panel(panel, rows, values))
        })
    }

    fn sweep_panel(&self, area: &Area, rows: &[Row], values: &[impl AsRef<str>]) -> Result<()> {
        let Row {
            workload, a, unit, ..
        } = &rows[0];
        let columns = category_axis(values.len());
        let mut chart = ChartBuilder::on(area)
            .caption(
                visible(&format!("{workload} (A: {} {unit})", precise(a.value))),
                FONT,
            )
            .margin(8)
            .x_label_area_size(25)
            .y_label_area_size(45)
            .build_cartesian_2d(columns.clone(), self.log_range(rows))?;
        chart
            .configure_mesh()
            .label_style((FONT.0, 14))
            .max_light_lines(0)
            .bold_line_style(GRID)
            .x_labels(values.len() + 1)
            .x_label_formatter(&|&column| label_at(values, column))
            .y_labels(7)
            .y_label_formatter(&|log| precise(log.exp2()))
            .draw()?;
        let band = [
            (columns.start, -self.log_margin()),
            (columns.end, self.log_margin()),
        ];
        chart.draw_series([Rectangle::new(band, MARGIN_BAND.filled())])?;
        let points = || (0..).map(f64::from).zip(rows.iter().map(logs));
        let line = points().map(|(column, [_, middle, _])| (column, middle));
        chart.draw_series([PathElement::new(Vec::from_iter(line), COLOURS[0].mix(0.4))])?;
        chart.draw_series(points().map(|(column, [low, middle, high])| {
            ErrorBar::new_vertical(column, low, middle, high, COLOURS[0].filled(), 7)
        }))?;
        Ok(())
    }

    /// A page whose head names A, each line of `legend` and the setting.
    fn page(
        &self,
        legend: impl IntoIterator<Item = (String, RGBColor)>,
        body_height: u32,
        body: impl FnOnce(&Area) -> Result<()>,
    ) -> Result<String> {
        self.check()?;
        let first = &self.rows[0];
        let grey = RGBColor(90, 90, 90);
        let setting = format!(
            "{}. B/A below 1: B is better. Bars: {}% intervals. Band: the margin of {}%.",
            self.setting(),
            percent(self.confidence),
            percent(self.margin),
        );
        let mut head = vec![(format!("A = {}", first.a.policy), grey)];
        head.extend(legend);
        head.push((setting, grey));
        let head_height = LINE * (head.len() as u32 + 1);

        let mut svg = String::new();
        {
            let size = (WIDTH, head_height + body_height);
            let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            page.fill(&WHITE)?;
            for ((text, colour), top) in head.iter().zip((10..).step_by(LINE as usize)) {
                page.draw_text(&visible(text), &FONT.into_font().color(colour), (12, top))?;
            }
            body(&page.split_vertically(head_height).1)?;
            page.present()?;
        }
        Ok(svg)
    }

    /// The workload's name, and the unit too if it has several.
    fn label(&self, row: &Row) -> String {
        let is_sibling = |other: &Row| other.workload == row.workload && other.unit != row.unit;
        if self.rows.iter().any(is_sibling) {
            return format!("{}: {}", row.workload, row.unit);
        }
        row.workload.clone()
    }

    fn log_margin(&self) -> f64 {
        (1.0 + self.margin).log2()
    }

    /// Wide enough for every interval and the margin, and never so narrow that
    /// a few percent look like much.
    fn log_range(&self, rows: &[Row]) -> Range<f64> {
        let least = self.log_margin().max(0.25);
        let ends = || rows.iter().flat_map(logs);
        let (low, high) = (ends().fold(-least, f64::min), ends().fold(least, f64::max));
        let padding = (high - low) / 20.0;
        low - padding..high + padding
    }
}

fn logs(row: &Row) -> [f64; 3] {
    [row.interval[0], row.ratio, row.interval[1]].map(f64::log2)
}

/// An axis of `count` equal parts, with a whole number in the middle of each.
fn category_axis(count: usize) -> Range<f64> {
    -0.5..count as f64 - 0.5
}

fn label_at(labels: &[impl AsRef<str>], position: f64) -> String {
    let whole = (position - position.round()).abs() < 1e-6;
    let label = labels.get(position.round() as usize).filter(|_| whole);
    label
        .map(|label| visible(label.as_ref()))
        .unwrap_or_default()
}
