//! How long an M's thread has been off its CPU, and why.
//!
//! The time off the CPU is the wall clock less the thread's CPU clock. Of that, the kernel tells
//! how much the thread spent waiting for a CPU, and we know how much it spent suspended. In the
//! rest it was blocked, unless it never slept: a hypervisor or an interrupt can take the CPU too,
//! and the kernel counts that for no thread.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::thread_notes::Suspensions;
use crate::context::on_machine_tls;
use crate::goroutine::Reading;
use crate::util::os;

/// The CPU clock takes a system call, so it is read at most this often. The rest takes four,
/// so that is read only once the thread has lost this much time.
const RESOLUTION: Duration = Duration::from_micros(50);

/// Belongs to one thread.
pub(crate) struct ThreadClock {
    /// When the CPU clock was last read.
    checked_at: Cell<Instant>,
    /// The clocks at the last reading that reported a loss.
    reported: Cell<Clocks>,
}

#[derive(Clone, Copy)]
struct Clocks {
    wall: Instant,
    cpu: Duration,
    run_delay: Duration,
    suspended: Duration,
    sleeps: Option<u64>,
}

impl ThreadClock {
    /// Call it as the thread starts, while the kernel's clocks for it are close to zero.
    pub(crate) fn new() -> Self {
        let wall = Instant::now();
        Self {
            checked_at: Cell::new(wall),
            reported: Cell::new(Clocks {
                wall,
                cpu: Duration::ZERO,
                run_delay: Duration::ZERO,
                suspended: Duration::ZERO,
                sleeps: None,
            }),
        }
    }

    /// A loss below the resolution is left for a later reading.
    pub(crate) fn read(&self, suspended: &Suspensions) -> Reading {
        let no_loss = |at| Reading {
            at,
            runnable: Duration::ZERO,
            blocked: Duration::ZERO,
        };
        let now = Instant::now();
        if now - self.checked_at.get() < RESOLUTION {
            return no_loss(now);
        }
        let before = self.reported.get();
        let mut retries = 0..2;
        let (clocks, lost) = loop {
            let Some(cpu) = os::thread_cpu_time() else {
                return no_loss(now);
            };
            // The kernel often preempts a thread as it returns from that call. Reading the wall
            // clock afterwards puts that loss in the same reading as its cause.
            let wall = Instant::now();
            self.checked_at.set(wall);
            let lost = (wall - before.wall).saturating_sub(cpu.saturating_sub(before.cpu));
            if lost < RESOLUTION {
                return no_loss(wall);
            }
            let clocks = Clocks {
                wall,
                cpu,
                // Where the kernel does not tell, the wait for a CPU counts as blocked. That
                // failure must not set the G's `errno`.
                run_delay: on_machine_tls(os::thread_run_delay).unwrap_or(before.run_delay),
                suspended: suspended.total(),
                sleeps: os::thread_sleeps(),
            };
            // If we were preempted just now, `run_delay` has a wait that `wall` has not. The next
            // reading would find that loss without its cause, and call it blocked.
            if wall.elapsed() < 4 * RESOLUTION || retries.next().is_none() {
                break (clocks, lost);
            }
        };
        self.reported.set(clocks);
        let run_delay = clocks.run_delay.saturating_sub(before.run_delay);
        let runnable = if clocks.sleeps.is_some() && clocks.sleeps == before.sleeps {
            lost
        } else {
            (run_delay + (clocks.suspended - before.suspended)).min(lost)
        };
        Reading {
            at: clocks.wall,
            runnable,
            blocked: lost - runnable,
        }
    }
}
