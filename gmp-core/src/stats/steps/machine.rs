//! The steps of the Gs that one M runs.
//!
//! A burst is made of *stretches* of a G's own code. A stretch ends when the G switches, begins an
//! operation, or takes a step, and the next begins once that is dealt with. So a burst has nothing
//! of the scheduler, of a wait, or of the recording itself. What the thread loses within a stretch,
//! by blocking, by suspension or to the kernel's scheduler, its [`ThreadClock`] finds.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::lanes::Lane;
use super::{GroupSettings, StepLog, ThreadSteps, is_releasing, nanos, site_of, wake_action};
use crate::context::on_machine_tls;
use crate::goroutine::{Goroutine, GroupIndex, RunState, SwitchReason, Trail, WaitStage};
use crate::stats::ThreadClock;
use crate::stats::thread_notes::Suspensions;
use crate::steplog::{Action, Actor, Call, Checkpoints, Step};

/// The thread's clock takes a system call, and cannot find a loss below this. So it is read only
/// after a stretch, or a gap between two, that is this long.
const LONG: u64 = 50_000;
/// It is also read this often, so that small losses do not pile up and count against a long stretch.
const REFRESH: u64 = 1_000_000;
/// A burst this long is written as its G parks, in case the G never runs again.
const WORTH_A_STEP: u64 = 1_000_000;
/// Most steps begin with a checkpoint. One was inside a burst only if the G goes on for this long.
const OWN_CODE: u64 = 10_000;

/// Its methods must be called as the scheduler's code, and use none of a G's thread-locals.
pub(crate) struct MachineSteps<'s> {
    log: &'s StepLog,
    lane: Arc<Lane>,
    running: Cell<Option<&'static Goroutine>>,
    /// When the present stretch began, if there is one.
    stretch: Cell<Option<u64>>,
    /// When the last stretch ended.
    paused_at: Cell<u64>,
    /// The running G has parked since its operation began.
    has_waited: Cell<bool>,
    /// The running G has polled a future whose operation must wait.
    is_pending: Cell<bool>,
    /// How the running G blocks, if it does.
    call: Cell<Call>,
    /// The monitor has had to stop the running G in its present burst.
    is_hog: Cell<bool>,
    clock: ThreadClock,
    clock_read_at: Cell<u64>,
    suspensions: &'s Suspensions,
    suspended: Cell<Duration>,
    /// Copies of the log's, which spare a spawn its lock. Sites are known by their addresses.
    sites: RefCell<BTreeMap<usize, u32>>,
    groups: RefCell<BTreeMap<u16, GroupSettings>>,
}

impl<'s> MachineSteps<'s> {
    /// Call it as the M's thread starts.
    pub(crate) fn new(log: &'s Arc<StepLog>, suspensions: &'s Suspensions) -> Self {
        ThreadSteps::with(|thread| thread.become_machine(log));
        Self {
            log,
            lane: log.lanes.add(),
            running: Cell::new(None),
            stretch: Cell::new(None),
            paused_at: Cell::new(0),
            has_waited: Cell::new(false),
            is_pending: Cell::new(false),
            call: Cell::new(Call::Unannounced),
            is_hog: Cell::new(false),
            clock: ThreadClock::new(),
            clock_read_at: Cell::new(0),
            suspensions,
            suspended: Cell::default(),
            sites: RefCell::default(),
            groups: RefCell::default(),
        }
    }

    pub(crate) fn log(&self) -> &StepLog {
        self.log
    }

    pub(super) fn belongs_to(&self, log: &StepLog) -> bool {
        ptr::eq(self.log, log)
    }

    /// `g` is about to run. If it had parked, this is the step for that wait.
    pub(crate) fn run(&self, g: &'static Goroutine) {
        let trail = g.trail();
        self.running.set(Some(g));
        self.has_waited.set(true);
        match trail.wait() {
            WaitStage::Woken => self.step(g, self.log.now(), Action::Park),
            WaitStage::Polled => {
                let [at_least, at_most] = trail.network.each_ref().map(|bound| bound.get());
                self.step(g, self.log.now(), Action::Network { at_least, at_most });
            }
            WaitStage::TimedOut => trail.slept.add(trail.timeout.get()),
            WaitStage::None | WaitStage::Parked | WaitStage::ParkedInOperation => {}
        }
        trail.set_wait(WaitStage::None);
        self.resume(g);
    }

    /// The G has switched to its M. `at_checkpoint` is what that shows, if it was preempted.
    pub(crate) fn stop(&self, state: &RunState, at_checkpoint: impl FnOnce() -> Checkpoints) {
        let (g, trail) = (state.goroutine(), state.goroutine().trail());
        let now = self.pause(g);
        let is_pending = self.is_pending.take();
        match state.reason.get() {
            SwitchReason::Yield if !is_in_operation(trail) => self.step(g, now, Action::Yield),
            SwitchReason::Yield | SwitchReason::ExitSyscall => {}
            SwitchReason::Checkpoint => {
                let shown = at_checkpoint();
                if shown == Checkpoints::Absent {
                    self.is_hog.set(true);
                }
                let is_in_time = shown == Checkpoints::Seen && !self.is_hog.get();
                self.step(g, now, Action::Compute);
                trail.after_checkpoint.set(is_in_time.into());
            }
            SwitchReason::Park | SwitchReason::ParkUntil => {
                if trail.burst.get() >= WORTH_A_STEP {
                    self.step(g, now, Action::Compute);
                }
                let due = state.deadline.get().map_or(0, |due| self.log.time_of(due));
                trail.timeout.set(due.saturating_sub(now));
                trail.parked_at.set(now);
                trail.set_wait(if is_pending || is_in_operation(trail) {
                    WaitStage::ParkedInOperation
                } else {
                    WaitStage::Parked
                });
            }
            SwitchReason::Exit => {
                // The end of a G is the operation that a `join` waits for.
                let joiner = state.woken_joiner.take();
                let wake = joiner
                    .as_ref()
                    .and_then(|j| wake_action(j.goroutine(), true));
                state.woken_joiner.set(joiner);
                for action in wake.into_iter().chain([Action::Exit]) {
                    self.step(g, now, action);
                }
            }
        }
        self.is_hog.set(false);
        self.running.set(None);
    }

    /// The running G enters an announced call.
    pub(crate) fn enter_call(&self, call: Call) {
        self.between_stretches(|_, _| self.call.set(call));
    }

    /// The running G leaves that call, which is a step even if it has not blocked.
    pub(crate) fn exit_call(&self) {
        let call = self.call.replace(Call::Unannounced);
        if let Some(g) = self.running.get().filter(|g| !is_in_operation(g.trail())) {
            let (now, time) = self.end_stretch(g);
            self.step(g, now, Action::Block { call, time });
            self.resume(g);
        }
    }

    pub(super) fn spawn(&self, child: &Goroutine) {
        self.between_stretches(|g, now| {
            let (site, group) = (self.site(child), self.group(child.group()));
            self.step(g, now, self.log.spawn_action(child, now, site, group));
        });
    }

    pub(super) fn wake(&self, woken: &Goroutine) {
        if let Some(g) = self.running.get()
            && let Some(action) = wake_action(woken, is_in_operation(g.trail()))
        {
            self.between_stretches(|g, now| self.step(g, now, action));
        }
    }

    /// Returns when it began, unless the G is inside another.
    pub(crate) fn begin_operation(&self) -> Option<u64> {
        let g = self.running.get().filter(|g| !is_in_operation(g.trail()))?;
        let began = self.pause(g);
        g.trail().in_operation.set(1);
        self.has_waited.set(false);
        Some(began)
    }

    pub(crate) fn note(&self, began: u64, action: Action) {
        let Some(g) = self.running.get() else { return };
        // The action stands for every timer of its operation.
        g.trail().slept.set(0);
        let is_early = is_releasing(&action) && !self.has_waited.get();
        self.step(g, if is_early { began } else { self.log.now() }, action);
    }

    pub(crate) fn note_pending(&self) {
        self.is_pending.set(true);
    }

    pub(crate) fn end_operation(&self) {
        if let Some(g) = self.running.get() {
            g.trail().in_operation.set(0);
            self.resume(g);
        }
    }

    /// The id of a living group, which has an entry afterwards.
    pub(crate) fn group(&self, group: GroupIndex) -> u64 {
        let (settings, mut known) = (GroupSettings::of(group.info()), self.groups.borrow_mut());
        if known.get(&group.0) != Some(&settings) {
            on_machine_tls(|| known.insert(group.0, self.log.group(group)));
        }
        settings.id
    }

    fn site(&self, g: &Goroutine) -> u32 {
        let (place, mut known) = (site_of(g), self.sites.borrow_mut());
        let address = ptr::from_ref(place).addr();
        known.get(&address).copied().unwrap_or_else(|| {
            on_machine_tls(|| *known.entry(address).or_insert(self.log.site(place)))
        })
    }

    /// Calls `work` with the running G, if there is one, and the time.
    fn between_stretches(&self, work: impl FnOnce(&Goroutine, u64)) {
        if let Some(g) = self.running.get() {
            work(g, self.pause(g));
            self.resume(g);
        }
    }

    /// Begins a stretch, unless `g` is inside an operation.
    fn resume(&self, g: &Goroutine) {
        let trail = g.trail();
        if is_in_operation(trail) {
            return;
        }
        if let time @ 1.. = trail.slept.take() {
            self.step(g, self.log.now(), Action::Sleep { time });
        }
        let mut now = self.log.now();
        if now - self.paused_at.get() >= LONG || now - self.clock_read_at.get() >= REFRESH {
            // What the thread has lost up to here, as by sleeping without work, is not this G's.
            self.clock.read(self.suspensions);
            self.suspended.set(self.suspensions.total());
            now = self.log.now();
            self.clock_read_at.set(now);
        }
        self.stretch.set(Some(now));
    }

    /// Ends the stretch, with a step if the G has blocked in it. Returns the time.
    fn pause(&self, g: &Goroutine) -> u64 {
        let (now, time) = self.end_stretch(g);
        if time > 0 {
            let call = self.call.get();
            self.step(g, now, Action::Block { call, time });
        }
        now
    }

    /// Adds the stretch to the burst. Returns the time, and how long the thread was blocked.
    fn end_stretch(&self, g: &Goroutine) -> (u64, u64) {
        let now = self.log.now();
        let Some(began) = self.stretch.take() else {
            return (now, 0);
        };
        self.paused_at.set(now);
        let length = (now - began).saturating_sub(self.log.clock_cost);
        if length < LONG {
            g.trail().burst.add(length);
            return (now, 0);
        }
        let lost = self.clock.read(self.suspensions);
        self.clock_read_at.set(now);
        let runnable = nanos(lost.runnable).min(length);
        let blocked = nanos(lost.blocked).min(length - runnable);
        g.trail().burst.add(length - runnable - blocked);
        let total = self.suspensions.total();
        if self.suspended.replace(total) == total {
            return (now, blocked);
        }
        self.is_hog.set(true);
        // To the kernel a suspension is a sleep, and we time it a little shorter than it is.
        (now, if blocked > length / 16 { blocked } else { 0 })
    }

    fn step(&self, g: &Goroutine, at: u64, action: Action) {
        let trail = g.trail();
        // The time alone orders a G's steps, which may be in the blocks of several Ms.
        let at = at.max(trail.last_step_at.get() + 1);
        trail.last_step_at.set(at);
        let mut step = Step::new(Actor::Goroutine(g.id()), at, trail.burst.take(), action);
        let is_after_checkpoint = trail.after_checkpoint.take() != 0;
        if self.is_hog.take() {
            step.checkpoints = Checkpoints::Absent;
        } else if is_after_checkpoint && step.burst >= OWN_CODE {
            step.checkpoints = Checkpoints::Seen;
        }
        self.log.lanes.push(&self.lane, &step);
    }
}

fn is_in_operation(trail: &Trail) -> bool {
    trail.in_operation.get() != 0
}
