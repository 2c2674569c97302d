//! The scheduler's events, passed on to `tracing`.
//!
//! A subscriber may block, or want a lock that a parked goroutine holds. So it
//! runs on a thread of its own, a little after the event, and never in the scheduler.

use std::io;
use std::time::Duration;

use tracing::{debug, trace, warn};

use super::periodic::Periodic;
use super::{Event, EventKind, Inspector};

const PERIOD: Duration = Duration::from_millis(20);
/// For each P and period.
const CAPACITY: usize = 1 << 16;

pub(super) fn start(runtime: &Inspector) -> io::Result<Periodic> {
    let recorder = runtime.record(CAPACITY);
    Periodic::start("gmp-events", PERIOD, move || {
        let recording = recorder.take();
        recording.events.into_iter().for_each(log);
        if let dropped @ 1.. = recording.dropped {
            warn!(target: "gmp", dropped, "the subscriber fell behind the scheduler's events");
        }
    })
}

fn log(event: Event) {
    let (at_us, p) = (event.at.as_micros() as u64, event.processor);
    match event.kind {
        EventKind::Ready {
            goroutine,
            reason,
            by,
            ..
        } => trace!(target: "gmp::sched", at_us, p, goroutine, ?reason, by, "ready"),
        EventKind::Run {
            goroutine, name, ..
        } => trace!(target: "gmp::sched", at_us, p, goroutine, name = name.as_deref(), "run"),
        EventKind::Stop { goroutine, why, .. } => {
            trace!(target: "gmp::sched", at_us, p, goroutine, why, "stop");
        }
        EventKind::Steal { from, .. } => trace!(target: "gmp::steal", at_us, p, from, "steal"),
        EventKind::SyscallEnter { goroutine, .. } => {
            trace!(target: "gmp::syscall", at_us, p, goroutine, "enter");
        }
        EventKind::SyscallExit { goroutine, .. } => {
            trace!(target: "gmp::syscall", at_us, p, goroutine, "exit");
        }
        EventKind::HandOff { thread, .. } => {
            debug!(target: "gmp::syscall", at_us, p, thread, "hand-off");
        }
        EventKind::Preempt { thread, step, .. } => {
            debug!(target: "gmp::preempt", at_us, p, thread, ?step, "preempt");
        }
        _ => {}
    }
}
