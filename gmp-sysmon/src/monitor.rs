//! The monitor thread: look at every worker, tell the host, sleep.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::bell::Bell;
use crate::os::{Signal, Thread};
use crate::pace::{Load, Pace, Round};
use crate::suspension::Suspension;
use crate::sync::jitter;
use crate::watch::{Action, Moment, Watch, earliest};
use crate::{Config, Host, Sample, Ticket};

/// What a registration shares with the monitor.
pub(crate) struct Slot<W> {
    /// Locked while the monitor deals with this worker, and emptied by the worker's own thread.
    /// So a thread that has left is never signalled, and the monitor never drops a `W`.
    pub(crate) worker: Mutex<Option<Arc<W>>>,
    pub(crate) thread: Thread,
    pub(crate) suspension: Arc<Suspension>,
}

/// Registrations that the monitor has yet to see. It keeps the others to itself, so that a
/// thread which the host starts in a callback can register at once.
pub(crate) type Arrivals<W> = Mutex<Vec<Arc<Slot<W>>>>;

/// No code under our locks leaves their data half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Monitor<'a, H: Host> {
    pub(crate) host: &'a Arc<H>,
    pub(crate) config: Config,
    pub(crate) signal: Option<Signal>,
    pub(crate) bell: &'a Bell,
    pub(crate) arrivals: &'a Arrivals<H::Worker>,
}

struct Entry<W> {
    slot: Arc<Slot<W>>,
    watch: Watch,
    /// The last suspension that the host was told of.
    reported: Option<u32>,
}

/// What the visits of one round add up to.
#[derive(Default)]
struct Findings {
    work_waits: bool,
    retook: bool,
    any_worker_busy: bool,
    due: Option<Instant>,
}

impl<H: Host> Monitor<'_, H> {
    pub(crate) fn run(&self) {
        let mut entries = Vec::new();
        let mut pace = Pace::new(self.config.busy_sleep);
        let mut armed = false;
        while !self.bell.is_stopped() {
            let round = self.round(&mut entries);
            let short = pace
                .sleep_after(round)
                .filter(|&sleep| sleep <= self.config.busy_sleep);
            match short {
                Some(sleep) => {
                    let woken = armed && !self.bell.disarm();
                    self.bell.nap(sleep);
                    pace.slept(round, woken);
                }
                None if armed => {
                    self.bell.sleep(pace.sleep_after(round));
                    pace.slept(round, !self.bell.disarm());
                }
                None => self.bell.arm(),
            }
            armed = short.is_none() && !armed;
        }
    }

    fn round(&self, entries: &mut Vec<Entry<H::Worker>>) -> Round {
        let entry = |slot| Entry {
            slot,
            watch: Watch::default(),
            reported: None,
        };
        entries.extend(lock(self.arrivals).drain(..).map(entry));

        // Chores come first, since they may find work.
        let mut findings = Findings {
            due: self.host.chores(Instant::now()),
            ..Findings::default()
        };
        let load = if self.host.is_idle() {
            Load::Idle
        } else if self.host.has_spare() {
            Load::Light
        } else {
            Load::Full
        };
        entries.retain_mut(|entry| self.visit(entry, load, &mut findings));
        Round {
            load: if findings.work_waits {
                Load::Full
            } else {
                load
            },
            retook: findings.retook,
            workers_idle: !findings.any_worker_busy,
            due_in: findings
                .due
                .map(|due| due.saturating_duration_since(Instant::now())),
        }
    }

    /// Deals with one worker, and returns whether it is still registered.
    fn visit(&self, entry: &mut Entry<H::Worker>, load: Load, findings: &mut Findings) -> bool {
        let Entry {
            slot,
            watch,
            reported,
        } = entry;
        let registered = lock(&slot.worker);
        let Some(worker) = &*registered else {
            return false;
        };
        if let Some(generation) = slot.suspension.suspended() {
            findings.any_worker_busy = true;
            *watch = Watch::default();
            if reported.replace(generation) != Some(generation) {
                jitter();
                let suspension = Arc::clone(&slot.suspension);
                self.host.suspended(
                    worker,
                    Ticket {
                        suspension,
                        generation,
                    },
                );
            }
            return true;
        }

        let sample = self.host.sample(worker);
        findings.any_worker_busy |= sample != Sample::Idle;
        if sample == Sample::Idle || (sample == Sample::Detached && self.signal.is_none()) {
            *watch = Watch::default();
            return true;
        }
        // Read for each worker: a callback about an earlier one may have taken a while.
        let moment = Moment {
            now: Instant::now(),
            load,
            config: &self.config,
        };
        let decision = watch.decide(sample, moment, &slot.thread);
        findings.work_waits |= sample.work_waits();
        findings.due = earliest(findings.due, decision.due);
        if decision.action.is_some() {
            jitter();
        }
        match decision.action {
            Some(Action::Ask { slice }) => self.host.overrun(worker, slice),
            Some(Action::Retake(event)) if self.host.stuck(worker, sample, event) => {
                watch.retaken(event, moment.now);
                findings.retook = true;
            }
            Some(Action::Suspend) => self.request_suspension(slot),
            Some(Action::Retake(_)) | None => {}
        }
        true
    }

    fn request_suspension(&self, slot: &Slot<H::Worker>) {
        if let Some(signal) = self.signal
            && let Some(generation) = slot.suspension.request()
        {
            jitter();
            if !signal.send(&slot.thread) {
                slot.suspension.decline(generation);
            }
        }
    }
}
