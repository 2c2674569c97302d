//! A simulation as SVG: a line for each row, with its elapsed time and its waits.

use anyhow::{Result, ensure};
use gmp_bench::text::{counted, visible};
use plotters::prelude::*;

use super::report::{Row, Simulated};

const FONT: (&str, u32) = ("sans-serif", 15);
const LABELS_WIDTH: u32 = 320;
const PANEL_WIDTH: u32 = 400;
const BLUE: RGBColor = RGBColor(0, 114, 178);
const GRID: RGBColor = RGBColor(230, 230, 230);

/// The low end, the middle and the high end of a row's bar, in nanoseconds.
type Bar = fn(&Row) -> [u64; 3];

impl Simulated {
    pub(crate) fn plot(&self) -> Result<String> {
        ensure!(!self.rows.is_empty(), "there are no rows to plot");
        let panels: [(&str, Bar); 2] = [
            ("elapsed", |row| [row.elapsed_ns; 3]),
            ("wait for a P: p50, p99, max", |row| {
                [row.waits_ns.p50, row.waits_ns.p99, row.waits_ns.max]
            }),
        ];
        let mut svg = String::new();
        {
            let size = (
                LABELS_WIDTH + 2 * PANEL_WIDTH,
                100 + 24 * self.rows.len() as u32,
            );
            let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
            page.fill(&WHITE)?;
            let title = format!("Virtual time on {}", counted(self.procs, "P"));
            let (left, right) =
                (page.titled(&title, FONT)?).split_horizontally(LABELS_WIDTH + PANEL_WIDTH);
            self.panel(
                ChartBuilder::on(&left).y_label_area_size(LABELS_WIDTH),
                panels[0],
            )?;
            self.panel(&mut ChartBuilder::on(&right), panels[1])?;
            page.present()?;
        }
        Ok(svg)
    }

    fn panel(&self, chart: &mut ChartBuilder<SVGBackend>, (name, bar): (&str, Bar)) -> Result<()> {
        // The first row is at the top. Times span many powers of ten, so they are drawn by logarithm.
        let rows = Vec::from_iter(self.rows.iter().rev());
        let logs = |row: &Row| bar(row).map(|nanos| (nanos.max(1) as f64).log10());
        let ends = || rows.iter().flat_map(|row| logs(row));
        let times = ends().fold(f64::MAX, f64::min) - 0.2..ends().fold(0.0, f64::max) + 0.2;
        let mut chart = (chart.margin(12).x_label_area_size(45))
            .build_cartesian_2d(times, -0.5..rows.len() as f64 - 0.5)?;
        let label = |&line: &f64| match rows.get(line.round() as usize) {
            Some(row) if (line - line.round()).abs() < 1e-6 => {
                visible(&format!("{}: {}", row.workload, row.policy))
            }
            _ => String::new(),
        };
        let time = |log: &f64| std::time::Duration::from_nanos(10_f64.powf(*log).round() as u64);
        chart
            .configure_mesh()
            .label_style(FONT)
            .max_light_lines(0)
            .bold_line_style(GRID)
            .x_desc(name)
            .x_labels(6)
            .x_label_formatter(&|log| format!("{:.1?}", time(log)))
            .y_labels(rows.len() + 1)
            .y_label_formatter(&label)
            .draw()?;
        chart.draw_series(rows.iter().zip(0..).map(|(row, line)| {
            let [low, middle, high] = logs(row);
            ErrorBar::new_horizontal(f64::from(line), low, middle, high, BLUE.filled(), 7)
        }))?;
        Ok(())
    }
}
