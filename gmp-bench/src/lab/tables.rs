//! The result of a comparison, as text.

use std::fmt;

use comfy_table::Table;
use indicatif::HumanCount;

use super::{Comparison, MAX_ROUNDS, MIN_ROUNDS, Readings, Row, Verdict};
use crate::text::{figure, table};

impl fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // What version 1 called `same` may be what the legend below calls `inconclusive`.
        if self.format_version == 1 {
            let mut judged = self.clone();
            if judged.judge(self.margin).is_ok() {
                return judged.fmt(formatter);
            }
        }
        self.write_head(formatter)?;
        writeln!(formatter, "{}", self.verdicts())?;
        self.write_legend(formatter)?;
        let has_tail = self.rows.iter().any(|row| !row.a.p99_late_us.is_nan());
        let tail = if has_tail {
            ", and the tail of all runs"
        } else {
            ""
        };
        let causes = self.causes(has_tail);
        write!(formatter, "\nMedians per run{tail}:\n{causes}")?;
        let mut notes = self.notes.iter();
        notes.try_for_each(|note| write!(formatter, "\n{note}"))
    }
}

impl Comparison {
    fn write_head(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, line) in [("command", &self.command), ("load", &self.load)] {
            if let Some(line) = line {
                writeln!(formatter, "{title}: {line}")?;
            }
        }
        for (candidate, row) in self.candidates().iter().enumerate() {
            if candidate == 0 {
                writeln!(formatter, "A = {}", row.a.policy)?;
            }
            writeln!(formatter, "{} = {}", self.letter(candidate), row.b.policy)?;
        }
        write!(formatter, "{}, ", self.setting())?;
        if self.shrink != 1 {
            write!(formatter, "1/{} of full size, ", self.shrink)?;
        }
        let end = if self.interrupted {
            ", interrupted"
        } else {
            ""
        };
        writeln!(formatter, "interleaved rounds{end}")
    }

    fn write_legend(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "B/A is {}.", self.ratio_meaning)?;
        let mut gains = Vec::from_iter(self.rows.iter().filter(|row| row.higher_is_better));
        gains.sort_by_key(|row| &row.unit);
        gains.dedup_by_key(|row| &row.unit);
        for Row { unit, .. } in gains {
            write!(formatter, " The cost of \"{unit}\" is its inverse.")?;
        }
        let margin = percent(self.margin);
        writeln!(
            formatter,
            "\n`same` means that the interval rules out a difference beyond {margin}%."
        )?;
        if self.is_open() {
            writeln!(
                formatter,
                "`inconclusive` means that it neither shows one nor rules one out. More rounds, a wider \
                 margin\nor a quieter machine would settle it."
            )?;
        }
        Ok(())
    }

    fn is_open(&self) -> bool {
        let mut rows = self.rows.iter();
        rows.any(|row| row.verdict == Verdict::Inconclusive)
    }

    /// "B" if there is one, and else "B1", "B2" and so on.
    fn letter(&self, candidate: usize) -> String {
        match self.candidates().len() {
            1 => "B".to_owned(),
            _ => format!("B{}", candidate + 1),
        }
    }

    fn verdicts(&self) -> Table {
        let interval = format!("{}% interval", percent(self.confidence));
        let mut header = vec![
            "workload", "unit", "A", "B", "B/A", &interval, "verdict", "rounds",
        ];
        header.extend(self.is_open().then_some("to settle"));
        let mut table = table(&header);
        for (candidate, row) in self.by_measure().flat_map(|rows| rows.iter().enumerate()) {
            let interval = match row.interval.map(precise) {
                _ if row.rounds < MIN_ROUNDS => "too few rounds".to_owned(),
                [low, high] => format!("{low} to {high}"),
            };
            let mut cells = vec![
                row.workload.clone(),
                row.unit.clone(),
                precise(row.a.value),
                precise(row.b.value),
                precise(row.ratio),
                interval,
                format!("{} {}", self.letter(candidate), row.verdict),
                row.rounds.to_string(),
            ];
            if row.verdict == Verdict::Inconclusive {
                let most = MAX_ROUNDS as u64;
                cells.push(match row.rounds_to_settle {
                    _ if row.rounds < MIN_ROUNDS => format!("{MIN_ROUNDS} or more"),
                    Some(rounds) if rounds <= most => format!("about {rounds}"),
                    _ => format!("over {}", HumanCount(most)),
                });
            }
            table.add_row(cells);
        }
        table
    }

    fn causes(&self, has_tail: bool) -> Table {
        let mut header = vec!["workload", "", "wall\nms", "CPU\nms"];
        header.extend(has_tail.then_some("p99\nµs late"));
        header.extend(["steals", "failed\nsteals", "global\ntakes", "wake-ups"]);
        let mut table = table(&header);
        // The measures of one workload are from the same runs.
        let mut workloads = Vec::from_iter(self.by_measure());
        workloads.dedup_by_key(|rows| &rows[0].workload);
        for rows in workloads {
            table.add_row(rows[0].a.cells(&rows[0].workload, "A", has_tail));
            for (candidate, row) in rows.iter().enumerate() {
                table.add_row(row.b.cells("", &self.letter(candidate), has_tail));
            }
        }
        table
    }
}

impl Readings {
    fn cells(&self, workload: &str, letter: &str, has_tail: bool) -> Vec<String> {
        let counts = [
            self.steals,
            self.failed_steals,
            self.global_takes,
            self.wake_ups,
        ];
        let mut cells = vec![workload.to_owned(), letter.to_owned()];
        cells.extend([self.wall_ms, self.cpu_ms].map(figure));
        if has_tail {
            let tail = Some(self.p99_late_us).filter(|tail| !tail.is_nan());
            cells.push(tail.map(figure).unwrap_or_default());
        }
        cells.extend(counts.map(|count| HumanCount(count).to_string()));
        cells
    }
}

/// A value with two digits that matter or more, however small it is.
pub(super) fn precise(value: f64) -> String {
    match value {
        ..=0.0 | 0.1.. => figure(value),
        ..1e-4 => format!("{value:.1e}"),
        ..0.01 => format!("{value:.4}"),
        _ => format!("{value:.3}"),
    }
}

/// A fraction in percent, without the float's noise in its last digits.
pub(super) fn percent(fraction: f64) -> f64 {
    (fraction * 1e6).round() / 1e4
}
