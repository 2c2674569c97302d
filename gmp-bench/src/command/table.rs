//! A table of medians, with a row for each workload and a column for each policy or peer.

use comfy_table::{CellAlignment, Table, presets};
use gmp_bench::text::figure;
use gmp_bench::{Metric, Outcome, Workload, median};

/// Why a cell has no figure.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    /// A word or two, for the cell.
    pub(crate) label: &'static str,
    /// The cause, for a note under the table.
    pub(crate) detail: String,
}

impl Failure {
    pub(crate) fn new(label: &'static str, detail: impl std::fmt::Display) -> Self {
        Self {
            label,
            detail: format!("{detail:#}"),
        }
    }
}

/// One workload, with a cell for each column.
#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) workload: &'static Workload,
    pub(crate) size: u64,
    cells: Vec<Result<Vec<Outcome>, Failure>>,
}

impl Row {
    pub(crate) fn new(workload: &'static Workload, shrink: u64, columns: usize) -> Self {
        Self {
            workload,
            size: workload.shrunk_size(shrink),
            cells: vec![Ok(Vec::new()); columns],
        }
    }

    /// Runs the workload once for each column. Each round starts with the next column, so that none
    /// is always first. One failure leaves a cell without a figure, since the median of the other
    /// runs would look too good.
    pub(crate) fn run_round(
        &mut self,
        round: usize,
        mut run: impl FnMut(usize) -> Result<Outcome, Failure>,
    ) {
        let columns = self.cells.len();
        for column in (0..columns).map(|turn| (turn + round) % columns) {
            let cell = &mut self.cells[column];
            if let Ok(outcomes) = cell {
                match run(column) {
                    Ok(outcome) => outcomes.push(outcome),
                    Err(failure) => *cell = Err(failure),
                }
            }
        }
    }

    pub(crate) fn has_failure(&self) -> bool {
        self.cells.iter().any(Result::is_err)
    }

    fn median(&self, column: usize, metric: Metric) -> Option<f64> {
        let outcomes = self.cells[column].as_ref().ok()?;
        Some(median(
            outcomes
                .iter()
                .map(|run| self.workload.value(metric, self.size, run)),
        ))
    }

    fn cell(&self, column: usize, metric: Metric, baseline: Option<usize>) -> String {
        let value = self.median(column, metric).unwrap_or(f64::NAN);
        let base = baseline
            .filter(|&base| base != column)
            .and_then(|b| self.median(b, metric));
        match base.filter(|&base| base > 0.0) {
            Some(base) => format!("{} ({:.2}x)", figure(value), value / base),
            None => figure(value),
        }
    }
}

/// The table of medians, with ratios to the `baseline` column, and under it a
/// note for each failure.
pub(crate) fn render(columns: &[String], baseline: Option<usize>, rows: &[Row]) -> String {
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL);
    table.set_header(
        ["workload", "unit"]
            .into_iter()
            .chain(columns.iter().map(String::as_str)),
    );
    let mut notes = Vec::new();
    for row in rows {
        let metrics = row.workload.metrics;
        let units = String::from_iter(metrics.iter().map(|metric| format!("{metric}\n")));
        let mut texts = vec![row.workload.name.to_owned(), units + "wall/CPU"];
        for (column, cell) in row.cells.iter().enumerate() {
            texts.push(match cell {
                Ok(outcomes) => {
                    let line = |&metric| row.cell(column, metric, baseline) + "\n";
                    String::from_iter(metrics.iter().map(line)) + &wall_and_cpu(outcomes)
                }
                Err(failure) => {
                    let note = format!("{}: {}", columns[column], failure.detail);
                    format!("{} [{}]", failure.label, note_number(&mut notes, note))
                }
            });
        }
        table.add_row(texts);
    }
    for column in table.column_iter_mut().skip(2) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    let notes = notes
        .iter()
        .zip(1..)
        .map(|(note, number)| format!("\n[{number}] {note}"));
    table.to_string() + &String::from_iter(notes)
}

fn note_number(notes: &mut Vec<String>, note: String) -> usize {
    1 + notes
        .iter()
        .position(|known| *known == note)
        .unwrap_or_else(|| {
            notes.push(note);
            notes.len() - 1
        })
}

/// The median wall time and the median CPU time, such as "120/238 ms".
pub(crate) fn wall_and_cpu(outcomes: &[Outcome]) -> String {
    let wall = median(outcomes.iter().map(|run| run.wall_ns as f64 / 1e6));
    let cpu = median(outcomes.iter().map(|run| run.cpu_ns as f64 / 1e6));
    format!("{}/{} ms", figure(wall), figure(cpu))
}
