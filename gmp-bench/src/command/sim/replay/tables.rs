//! The result of a replay, as text. Its names come from a file, and a terminal would obey the control
//! characters in them, so each goes through `visible`.

use std::fmt;

use gmp_bench::text::{counted, figure, table, visible};
use indicatif::HumanCount;

use super::Loop;
use super::result::{PathPart, Predicted, Row, Usage};
use crate::sim::costs;

/// The most lines that a policy has in one table. The JSON has them all.
const MOST_LINES: usize = 12;

fn millis(nanos: u64) -> String {
    figure(nanos as f64 / 1e6)
}

fn micros(nanos: u64) -> String {
    figure(nanos as f64 / 1e3)
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole.max(1.0))
}

impl fmt::Display for Predicted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_recording(f)?;
        self.write_summary(f)?;
        self.write_usage(f, "spawn site", |row| &row.sites)?;
        let has_groups = |row: &Row| row.groups.iter().any(|group| !group.name.is_empty());
        if self.rows.iter().any(has_groups) {
            self.write_usage(f, "group", |row| &row.groups)?;
        }
        self.write_critical_path(f)?;
        writeln!(f, "\n{}", visible(&costs::describe(&self.costs_ns)))?;
        write!(
            f,
            "Each P has a core to itself, and each burst takes as long as it did. A replay cannot \
             know what a program\nwould do differently, such as after another order at a lock; \
             nor what caches and memory would cost."
        )
    }
}

impl Predicted {
    fn write_recording(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let recording = &self.recording;
        let (steps, elapsed) = (HumanCount(recording.steps), millis(recording.elapsed_ns));
        let file = visible(&recording.file);
        write!(f, "{file}: {steps} steps in {elapsed} ms")?;
        if let (Some(procs), Some(policy)) = (recording.procs, &recording.policy) {
            write!(f, ", on {} under {}", counted(procs, "P"), visible(policy))?;
        }
        writeln!(f)?;
        if recording.was_cut_short {
            writeln!(f, "note: the file was cut short, so this is up to the cut")?;
        }
        if let lost @ 1.. = recording.lost_steps {
            let lost = counted(lost as usize, "step");
            writeln!(f, "warning: the recorder lost {lost}, which this lacks")?;
        }
        if let waits @ 1.. = recording.unmatched_waits {
            let waits = counted(waits as usize, "wait");
            writeln!(
                f,
                "note: the file does not show what ended {waits}; each lasts as long as it did"
            )?;
        }
        Ok(())
    }

    fn write_summary(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let network = match self.network {
            Loop::Closed => "",
            Loop::Open => ", and sockets ready at their recorded times",
        };
        let (procs, seed) = (counted(self.procs, "virtual P"), self.seed);
        writeln!(f, "\nOn {procs}, with seed {seed}{network}")?;
        let mut table = table(&[
            "policy",
            "goroutines",
            "elapsed,\nms",
            "on 1 P,\nms",
            "speed-up",
            "Ps\nbusy",
            "steals",
            "wake-ups",
            "preemptions",
            "deadlines\nmissed",
        ]);
        for row in &self.rows {
            let all_ps = row.elapsed_ns as f64 * self.procs as f64;
            let counts = [
                row.steals,
                row.wake_ups,
                row.preemptions,
                row.missed_deadlines,
            ];
            let cells = [
                visible(&row.policy),
                HumanCount(row.goroutines).to_string(),
                millis(row.elapsed_ns),
                millis(row.curve.first().map_or(0, |point| point.elapsed_ns)),
                figure(row.speed_up(row.elapsed_ns)),
                percent(row.working_ns as f64, all_ps),
            ];
            let counts = counts.map(|count| HumanCount(count).to_string());
            table.add_row(cells.into_iter().chain(counts));
        }
        writeln!(f, "{table}")?;
        for row in self.rows.iter().filter(|row| row.forced_waits != 0) {
            writeln!(
                f,
                "warning: under {}, the replay broke {} that the program would have avoided; \
                 elapsed may be up to {} ms too long",
                visible(&row.policy),
                counted(row.forced_waits as usize, "deadlock"),
                millis(row.forced_ns.min(row.elapsed_ns)),
            )?;
        }
        Ok(())
    }

    fn write_usage(
        &self,
        f: &mut fmt::Formatter<'_>,
        by: &str,
        usages: fn(&Row) -> &[Usage],
    ) -> fmt::Result {
        let header = [
            "policy",
            by,
            "Gs",
            "CPU,\nms",
            "wait for a P\np50, µs",
            "\np99, µs",
            "\nmax, µs",
            "waits for\nlocks, ms",
            "lifetime\np50, ms",
            "\np99, ms",
        ];
        let cells = |_: &Row, usage: &Usage| {
            let name = Some(&*usage.name).filter(|name| !name.is_empty());
            [
                visible(name.unwrap_or("(none)")),
                HumanCount(usage.goroutines).to_string(),
                millis(usage.working_ns),
                micros(usage.waits_ns.p50),
                micros(usage.waits_ns.p99),
                micros(usage.waits_ns.max),
                millis(usage.lock_waits_ns),
                millis(usage.lifetimes_ns.p50),
                millis(usage.lifetimes_ns.p99),
            ]
        };
        writeln!(f, "\nBy {by}\n{}", self.table(&header, usages, cells))
    }

    fn write_critical_path(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = [
            "policy",
            "spawn site",
            "share",
            "running",
            "waiting\nfor a P",
            "asleep",
            "network",
            "blocking\ncalls",
        ];
        let cells = |row: &Row, part: &PathPart| {
            let times = [
                part.running_ns,
                part.runnable_ns,
                part.sleeping_ns,
                part.network_ns,
                part.blocked_ns,
            ];
            let total = times.iter().map(|&time| time as f64).sum();
            let site = visible(part.site.as_deref().unwrap_or("(outside the runtime)"));
            let names = [site, percent(total, row.elapsed_ns as f64)];
            names.into_iter().chain(times.map(millis))
        };
        let title = "The critical path, in ms: all that the last goroutine to end had to wait for";
        let table = self.table(&header, |row| &row.critical_path, cells);
        writeln!(f, "\n{title}\n{table}")
    }

    fn table<T, Cells: IntoIterator<Item = String>>(
        &self,
        header: &[&str],
        lines: fn(&Row) -> &[T],
        cells: impl Fn(&Row, &T) -> Cells,
    ) -> String {
        let mut table = table(header);
        for row in &self.rows {
            let policy = || std::iter::once(visible(&row.policy));
            for line in lines(row).iter().take(MOST_LINES) {
                table.add_row(policy().chain(cells(row, line)));
            }
            if let more @ 1.. = lines(row).len().saturating_sub(MOST_LINES) {
                table.add_row(policy().chain([format!("({more} more in --json)")]));
            }
        }
        table.to_string()
    }
}
