//! Go's `schedtrace`: a line about the scheduler, each period.

use std::fmt::{self, Display, Formatter};
use std::io;
use std::time::Duration;

use gmp_core::Runtime;

use super::stderr::Stderr;
use super::{Dump, Metrics, ProcessorInfo, ProcessorState, ThreadState};

pub(super) fn start(runtime: &mut Runtime, period: Duration, detail: bool) -> io::Result<()> {
    let (stderr, inspector) = (Stderr::open()?, runtime.inspector());
    runtime.report_every("gmp-schedtrace", period, move || {
        let text = if detail {
            inspector.dump().map(|dump| Detail(&dump).to_string())
        } else {
            inspector
                .metrics()
                .map(|metrics| Line(&metrics).to_string())
        };
        stderr.print(&text.unwrap_or_default());
    })
}

/// One line, with the fields of Go's in Go's order, and then four of our own.
struct Line<'a>(&'a Metrics);

impl Display for Line<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(metrics) = self;
        let (ps, ms, gs) = (&metrics.processors, &metrics.threads, metrics.goroutines);
        let idle_ps = ps
            .iter()
            .filter(|p| p.state == ProcessorState::Idle)
            .count();
        let idle_ms = ms.iter().filter(|m| m.state == ThreadState::Idle).count();
        let needs_spinner = gs.runnable > 0 && idle_ps == 0 && metrics.spinners == 0;
        let each = |value: fn(&ProcessorInfo) -> u64| -> String {
            ps.iter().map(|p| format!("{} ", value(p))).collect()
        };
        writeln!(
            f,
            "SCHED {}ms: procs={} idleprocs={idle_ps} threads={} spinningthreads={} \
             needspinning={} idlethreads={idle_ms} runqueue={} [ {}] schedticks=[ {}] \
             cpus={} goroutines={} runnable={} policy={}",
            metrics.uptime.as_millis(),
            ps.len(),
            ms.len(),
            metrics.spinners,
            u8::from(needs_spinner),
            metrics.global_queue,
            each(|p| p.queue as u64),
            each(|p| p.slices),
            metrics.cpus,
            gs.total(),
            gs.runnable,
            metrics.policy.escape_debug(),
        )
    }
}

/// Go's `scheddetail`: that line, and then one for each P, M and goroutine.
struct Detail<'a>(&'a Dump);

impl Display for Detail<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for metrics in &self.0.runtimes {
            Line(metrics).fmt(f)?;
            for p in &metrics.processors {
                writeln!(f, "  {p}")?;
            }
            for m in &metrics.threads {
                writeln!(f, "  {m}")?;
            }
        }
        for group in &self.0.groups {
            let state = match (group.wait, group.blocked) {
                (Some(wait), _) => format!("waiting [{}]", wait.reason.escape_debug()),
                (None, Some(call)) => format!("blocked [{call}]"),
                (None, None) => format!("{:?}", group.state).to_lowercase(),
            };
            for g in &group.members {
                writeln!(f, "  {g}: {state}")?;
            }
        }
        Ok(())
    }
}
