//! The steps of a thread outside the runtime: the arrivals that a replay cannot compute.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::{LOGS, StepLog, is_releasing, site_of, wake_action};
use crate::context::on_machine_tls;
use crate::goroutine::Goroutine;
use crate::steplog::{Action, Actor, Step};
use crate::util::lock;

thread_local! {
    static STEPS: ThreadSteps = ThreadSteps::new();
}

pub(crate) struct ThreadSteps {
    number: u64,
    /// When its present operation began.
    operation: Cell<Option<Instant>>,
    /// It has parked since then.
    has_waited: Cell<bool>,
    /// The time of its last step in each log.
    last_steps: RefCell<Vec<(Weak<StepLog>, u64)>>,
    /// The log of the runtime that it is an M of. What it does between two Gs is no arrival there.
    machine_of: Cell<*const StepLog>,
}

impl ThreadSteps {
    fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            number: NEXT.fetch_add(1, Relaxed),
            operation: Cell::new(None),
            has_waited: Cell::new(false),
            last_steps: RefCell::default(),
            machine_of: Cell::new(ptr::null()),
        }
    }

    /// Calls `work` for the calling kernel thread, unless that is ending.
    pub(crate) fn with<R>(work: impl FnOnce(&Self) -> R) -> Option<R> {
        on_machine_tls(|| STEPS.try_with(work).ok())
    }

    pub(super) fn become_machine(&self, log: &StepLog) {
        self.machine_of.set(log);
    }

    pub(super) fn spawn(&self, log: &Arc<StepLog>, child: &Goroutine) {
        let (site, group) = (log.site(site_of(child)), log.group(child.group()).id);
        let now = log.now();
        self.step(log, now, now, log.spawn_action(child, now, site, group));
    }

    pub(super) fn wake(&self, log: &Arc<StepLog>, woken: &Goroutine) {
        if !ptr::eq(self.machine_of.get(), &**log)
            && let Some(action) = wake_action(woken, self.operation.get().is_some())
        {
            let now = log.now();
            self.step(log, now, now, action);
        }
    }

    /// False if it is inside another.
    pub(crate) fn begin_operation(&self) -> bool {
        let is_outermost = self.operation.get().is_none();
        if is_outermost {
            self.operation.set(Some(Instant::now()));
            self.has_waited.set(false);
        }
        is_outermost
    }

    pub(crate) fn note_park(&self) {
        self.has_waited.set(true);
    }

    /// Adds a step to every log, since any runtime may have a G that it concerns.
    pub(crate) fn note(&self, action: impl Fn(&StepLog) -> Action) {
        let Some(began) = self.operation.get() else {
            return;
        };
        let now = Instant::now();
        for log in lock(&LOGS).iter() {
            let action = action(log);
            let is_early = is_releasing(&action) && !self.has_waited.get();
            let at = if is_early { began } else { now };
            self.step(log, log.time_of(began), log.time_of(at), action);
        }
    }

    pub(crate) fn end_operation(&self) {
        self.operation.set(None);
    }

    /// The thread was busy, with whatever it does, from its last step until `busy_until`.
    fn step(&self, log: &Arc<StepLog>, busy_until: u64, at: u64, action: Action) {
        // This fails only for a wake-up from inside the allocator, which we have called below.
        let Ok(mut last_steps) = self.last_steps.try_borrow_mut() else {
            return;
        };
        let is_this = |(other, _): &(Weak<StepLog>, u64)| other.as_ptr() == Arc::as_ptr(log);
        let index = last_steps.iter().position(is_this).unwrap_or_else(|| {
            last_steps.retain(|(other, _)| other.strong_count() > 0);
            last_steps.push((Arc::downgrade(log), 0));
            last_steps.len() - 1
        });
        let last = &mut last_steps[index].1;
        let burst = busy_until.saturating_sub(*last);
        *last = at.max(*last + 1);
        let step = Step::new(Actor::Thread(self.number), *last, burst, action);
        log.lanes.push(&log.outside, &step);
    }
}
