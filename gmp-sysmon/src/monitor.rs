//! The monitor thread: Go's `sysmon`. In each round it looks at every worker and tells the host
//! what it found, and then it sleeps.
//!
//! This file only carries out decisions. [`crate::retake`] decides what to do about a worker, and
//! [`crate::backoff`] how long to sleep.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::backoff::{Backoff, Load, Round};
use crate::os::{Signal, Thread};
use crate::parker::Parker;
use crate::retake::{Action, Conditions, WorkerHistory};
use crate::suspend_state::SuspendState;
use crate::sync::jitter;
use crate::util::{earliest, lock};
use crate::{Config, Host, Limits, Sample, Ticket};

/// After an interrupt the monitor takes no other for this long, however many its host sends.
const INTERRUPT_PAUSE: Duration = Duration::from_micros(100);

/// What a worker's registration shares with the monitor.
pub(crate) struct WorkerShared<W> {
    /// Locked while the monitor deals with this worker, and emptied by the worker's own thread.
    /// So a thread that has left is never signalled, and the monitor never drops a `W`.
    pub(crate) worker: Mutex<Option<Arc<W>>>,
    pub(crate) thread: Thread,
    pub(crate) state: Arc<SuspendState>,
}

/// Registrations that the monitor has yet to see. It keeps the others in a list of its own, so
/// that it holds no shared lock during a callback, and a thread that the host starts there can
/// register at once.
pub(crate) type NewWorkers<W> = Mutex<Vec<Arc<WorkerShared<W>>>>;

pub(crate) struct MonitorThread<'a, H: Host> {
    pub(crate) host: &'a Arc<H>,
    pub(crate) config: Config,
    /// `None` if this monitor suspends nobody.
    pub(crate) signal: Option<Signal>,
    pub(crate) parker: &'a Parker,
    pub(crate) new_workers: &'a NewWorkers<H::Worker>,
}

/// A worker in the monitor's own list.
struct WatchedWorker<W> {
    shared: Arc<WorkerShared<W>>,
    history: WorkerHistory,
    /// The generation of the last suspension that the host was told of.
    reported: Option<u32>,
}

/// What the workers of one round add up to.
struct RoundTotals {
    /// The last reading of the clock.
    now: Instant,
    work_waits: bool,
    retook: bool,
    any_worker_busy: bool,
    /// The earliest time at which a worker or the host needs another round.
    due: Option<Instant>,
}

impl<H: Host> MonitorThread<'_, H> {
    pub(crate) fn run(&self) {
        let mut workers = Vec::new();
        let pace = self.config.pace();
        let mut backoff = Backoff::new(pace);
        let mut is_park_prepared = false;
        while !self.parker.is_stopped() {
            let was_interrupted = self.parker.is_interrupted();
            let round = self.round(&mut workers);
            if was_interrupted {
                let pause = INTERRUPT_PAUSE.min(pace);
                self.parker
                    .pause(round.due_in.map_or(pause, |due_in| due_in.min(pause)));
                self.parker.end_interrupt();
                is_park_prepared = false;
                backoff.slept(round, true);
                continue;
            }
            match backoff.sleep_after(round) {
                // The sleep is too short to be worth ending, so the host need not pay to wake us.
                Some(sleep) if sleep <= pace => {
                    let woken = is_park_prepared && !self.parker.end_park();
                    is_park_prepared = false;
                    self.parker.sleep(sleep);
                    backoff.slept(round, woken);
                }
                // The host may have got busy since this round looked, and found nobody to wake.
                // So announce the park, and make one more round before it.
                _ if !is_park_prepared => {
                    self.parker.prepare_park();
                    is_park_prepared = true;
                }
                // That round found nothing new, and any later change unparks us.
                timeout => {
                    let start = Instant::now();
                    self.parker.park(timeout);
                    let woken = !self.parker.end_park();
                    if woken {
                        backoff.unparked(start.elapsed());
                    }
                    is_park_prepared = false;
                    backoff.slept(round, woken);
                }
            }
        }
    }

    fn round(&self, workers: &mut Vec<WatchedWorker<H::Worker>>) -> Round {
        let watch = |shared| WatchedWorker {
            shared,
            history: WorkerHistory::default(),
            reported: None,
        };
        workers.extend(lock(self.new_workers).drain(..).map(watch));

        // The host's chores come before the look at its load, since they may find work.
        let mut totals = RoundTotals {
            due: self.host.chores(Instant::now()),
            now: Instant::now(),
            work_waits: false,
            retook: false,
            any_worker_busy: false,
        };
        let load = if self.host.is_idle() {
            Load::Idle
        } else if self.host.has_spare() {
            Load::Light
        } else {
            Load::Full
        };
        workers.retain_mut(|worker| self.check_worker(worker, load, &mut totals));

        let time_until = |due: Instant| due.saturating_duration_since(Instant::now());
        Round {
            // Work can wait for one P although another is spare, and then needs us just as soon.
            load: if totals.work_waits { Load::Full } else { load },
            retook: totals.retook,
            workers_idle: !totals.any_worker_busy,
            due_in: totals.due.map(time_until),
        }
    }

    /// Deals with one worker, and returns whether it is still registered.
    fn check_worker(
        &self,
        watched: &mut WatchedWorker<H::Worker>,
        load: Load,
        totals: &mut RoundTotals,
    ) -> bool {
        let WatchedWorker {
            shared,
            history,
            reported,
        } = watched;
        // Held to the end, so that the thread cannot leave between a decision and its signal.
        let registered = lock(&shared.worker);
        let Some(worker) = &*registered else {
            return false;
        };

        // The signal handler may not allocate or lock, so it cannot queue its own ticket. It
        // interrupts us instead, and we give the ticket to the host, once for each suspension.
        if let Some(generation) = shared.state.suspended() {
            totals.any_worker_busy = true;
            *history = WorkerHistory::default();
            if reported.replace(generation) != Some(generation) {
                jitter();
                let state = Arc::clone(&shared.state);
                self.host.suspended(worker, Ticket { state, generation });
            }
            return true;
        }
        // A hog that loses its P is to be suspended at once, so it gets a second look.
        if self.look_at(worker, shared, history, load, totals) {
            self.look_at(worker, shared, history, load, totals);
        }
        true
    }

    /// Samples a worker, and does what is due. Returns whether that took the P of a hog.
    fn look_at(
        &self,
        worker: &Arc<H::Worker>,
        shared: &WorkerShared<H::Worker>,
        history: &mut WorkerHistory,
        load: Load,
        totals: &mut RoundTotals,
    ) -> bool {
        let sample = self.host.sample(worker);
        totals.any_worker_busy |= sample != Sample::Idle;
        // A worker without a P can only be suspended, so without a signal there is nothing to do.
        if sample == Sample::Idle || (sample == Sample::Detached && self.signal.is_none()) {
            *history = WorkerHistory::default();
            return false;
        }

        let mut limits = Limits::default();
        if sample.has_p() {
            limits = self.host.limits(worker, sample);
            // A callback about an earlier worker may have taken a while. That matters little to the
            // many that have no P, and reading the clock would be most of what they cost.
            totals.now = Instant::now();
        }
        let conditions = Conditions {
            now: totals.now,
            load,
            config: &self.config,
            limits,
        };
        let decision = history.decide(sample, conditions, &shared.thread);
        totals.work_waits |= sample.work_waits();
        totals.due = earliest(totals.due, decision.due);
        let Some(action) = decision.action else {
            return false;
        };

        jitter();
        match action {
            Action::Ask { slice } => self.host.overrun(worker, slice),
            Action::Retake(event) => {
                if event.is_unannounced_sleep() {
                    let is_early = history.has_blocked_early(&shared.thread);
                    self.host.blocked(worker, is_early);
                }
                // The worker may have moved on since it was sampled. Only the host can take the P
                // atomically, so it may refuse; the decision has a retry planned for that case.
                if self.host.stuck(worker, sample, event) {
                    history.retaken(event, conditions.now);
                    totals.retook = true;
                    return event.is_hog();
                }
            }
            Action::Suspend => self.request_suspension(shared),
        }
        false
    }

    /// Sends the signal, unless one is on its way already: Go's `preemptM`.
    fn request_suspension(&self, shared: &WorkerShared<H::Worker>) {
        // The request comes first, since it is how the handler knows that the signal is ours.
        if let Some(signal) = self.signal
            && let Some(generation) = shared.state.request()
        {
            jitter();
            if !signal.send(&shared.thread) {
                // No handler will close this request, and an open one bars the next.
                shared.state.decline(generation);
            }
        }
    }
}
