//! How a G comes to lose its P: the end of a slice, a policy's request, and the monitor.
//!
//! | the G | it is asked | it loses the P |
//! |---|---|---|
//! | `work` | when its slice ends, or the policy preempts it | at its next checkpoint |
//! | `hog` | the same | a grace later, and is queued after `suspend` |
//! | `block_unannounced` | | at the first round in which work waits |
//!
//! A slice that the policy did not give goes on while no other work waits. For `work` under a policy
//! that does not track runs it ends all the same: the G is picked again at once, so only counts differ.
//!
//! The monitor's thread is not played round by round. Each of its steps is an event at the time
//! when it would take that step, so a run in which it has nothing to do costs nothing.

use std::time::Duration;

use gmp_core::policy::{Policy, Reason, StopReason};

use super::Driver;
use super::runs::Run;
use super::world::{Event, Phase, World, nanos};
use crate::sim::script::{BETWEEN_CHECKPOINTS, Work};
use crate::sim::{Check, Fault, VirtualG};

/// The monitor shortens the grace to a short slice, but not below this.
const SHORTEST_GRACE: Duration = Duration::from_micros(50);

/// The computing that a P's G does until that P's next turn.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    kind: Work,
    began: u64,
}

impl World {
    fn slice_ends_at(&self, p: usize) -> u64 {
        let slice = &self.ps[p].slice;
        let length = match slice.length {
            // The core ends this one itself, without the monitor.
            Some(Duration::ZERO) => Duration::ZERO,
            length => (length.unwrap_or(self.settings.time_slice)).max(self.costs.shortest_slice),
        };
        (slice.began.saturating_add(nanos(length))).max(slice.runs_on_until)
    }

    /// When the G on `p` was asked to yield, or will be if it is left alone.
    fn asked_at(&self, p: usize) -> u64 {
        let requested_at = self.ps[p].preempt_requested_at.unwrap_or(u64::MAX);
        self.slice_ends_at(p).min(requested_at)
    }

    pub(super) fn is_asked(&self, p: usize) -> bool {
        self.asked_at(p) <= self.time() || p >= self.procs
    }

    /// Why a G that was asked gives up its P.
    pub(super) fn why_forced(&self, p: usize) -> StopReason {
        if self.ps[p].preempt_requested_at.is_none() && self.slice_ends_at(p) <= self.time() {
            StopReason::Expired
        } else {
            StopReason::Preempted
        }
    }

    /// When the monitor takes the P from a hog that has been asked.
    fn retaken_at(&self, p: usize) -> u64 {
        let (costs, processor) = (&self.costs, &self.ps[p]);
        let grace = (costs.grace).min(self.settings.time_slice.max(SHORTEST_GRACE));
        let expired = self.slice_ends_at(p).saturating_add(nanos(grace));
        let requested = processor
            .preempt_requested_at
            .map(|at| at.max(processor.slice.began));
        let urgent = requested.map(|at| at.saturating_add(nanos(costs.urgent_grace)));
        urgent.map_or(expired, |urgent| urgent.min(expired))
    }

    /// The time between two rounds of the monitor, which is at most half a slice.
    fn round(&self) -> Duration {
        let round = self.costs.monitor_round.min(self.settings.time_slice / 2);
        round.max(BETWEEN_CHECKPOINTS)
    }

    pub(super) fn first_round_from(&self, time: u64) -> u64 {
        let next = time.checked_next_multiple_of(nanos(self.round()));
        next.unwrap_or(u64::MAX)
    }

    /// Has `g` compute until it is done or must stop, and keeps the rest for later.
    pub(super) fn compute(&mut self, p: usize, g: usize, kind: Work, time: Duration) {
        let now = self.time();
        let stops_at = match kind {
            Work::WithCheckpoints => self.asked_at(p),
            Work::Hog => self.retaken_at(p),
        };
        let allowed = Duration::from_nanos(stops_at.saturating_sub(now));
        let stretch = time.min(allowed.max(BETWEEN_CHECKPOINTS));
        self.gs[g].work_left = (kind, time - stretch);
        self.proceed(p, Phase::Running(g), stretch);
        let processor = &mut self.ps[p];
        processor.worked = processor.worked.saturating_add(nanos(stretch));
        processor.stretch = Some(Stretch { kind, began: now });
    }

    /// Ends the stretch of the G on `p` at `time`, if it would go on for longer.
    pub(super) fn cut_stretch(&mut self, p: usize, time: u64) {
        let processor = &mut self.ps[p];
        let (Some(stretch), Phase::Running(g)) = (processor.stretch, processor.phase) else {
            return;
        };
        let time = time.max(stretch.began);
        if let Some(undone @ 1..) = processor.next_turn.checked_sub(time) {
            processor.worked -= undone;
            self.gs[g].work_left.1 += Duration::from_nanos(undone);
            self.set_turn(p, time);
        }
    }

    /// Carries out a `Wake::Preempt`. The request stands until that P next searches.
    pub(super) fn request_preemption(&mut self, p: usize) {
        if p >= self.ps.len() {
            let detail = format!("it preempts P{p}, which the runtime has never had");
            return self.fail(Check::Preemption, detail);
        }
        if p >= self.visible {
            return;
        }
        let now = self.time();
        self.ps[p].preempt_requested_at.get_or_insert(now);
        let Some(Stretch { kind, began }) = self.ps[p].stretch else {
            return;
        };
        let stops_at = match kind {
            Work::WithCheckpoints => {
                let done = now.saturating_sub(began).max(1);
                let checkpoint = done.checked_next_multiple_of(nanos(BETWEEN_CHECKPOINTS));
                began.saturating_add(checkpoint.unwrap_or(u64::MAX))
            }
            Work::Hog => self.retaken_at(p).max(now),
        };
        self.cut_stretch(p, stops_at);
    }

    /// When the monitor next finds a timer or a socket due. It looks only for a policy that preempts,
    /// and only while no P is spare.
    pub(super) fn next_monitor_look(&self) -> Option<u64> {
        if !self.settings.preempts || !self.idle.is_empty() || self.spinners != 0 {
            return None;
        }
        // It sleeps until the next timer that it knows of, and polls the network once in each round.
        let timers = self.timers.first().into_iter().chain(self.alarms.first());
        let timer = timers
            .map(|(due, _)| self.timer_is_known_at.max(*due))
            .min();
        let socket = self
            .sockets
            .first()
            .map(|(due, _)| self.first_round_from(*due));
        let due = timer.into_iter().chain(socket).min()?;
        Some(due.saturating_add(nanos(self.costs.wake_latency)))
    }
}

impl<Pol: Policy<VirtualG>> Driver<Pol> {
    /// Whether the G on `p` loses it now. If nobody wants the P, its slice is made longer instead.
    pub(super) fn must_stop(&mut self, p: usize, is_hog: bool) -> bool {
        let world = &self.world;
        if !world.is_asked(p) || is_hog && world.time() < world.retaken_at(p) {
            return false;
        }
        let processor = &world.ps[p];
        let may_run_on = (is_hog || world.settings.tracks_runs())
            && processor.slice.length.is_none()
            && processor.preempt_requested_at.is_none()
            && !self.work_waits(p);
        if may_run_on {
            self.world.ps[p].slice.runs_on_until = self.world.after(self.world.round());
        }
        !may_run_on
    }

    /// Whether a G or a due timer could use `p`, which is busy, or it must search for another reason.
    fn work_waits(&self, p: usize) -> bool {
        let world = &self.world;
        let timer = world.timers.first().map(|(due, _)| *due);
        let is_due = |time: Option<u64>| time.is_some_and(|time| time <= world.time());
        let is_capped = |run: &Run| world.groups[run.group].info().cap().is_some();
        p >= world.procs
            || world.settings.tracks_runs() && world.ps[p].run.as_ref().is_some_and(is_capped)
            || is_due(timer)
            || world.any_run_next()
            || self.has_work(p)
            || is_due(self.throttled_until(p))
    }

    /// Takes the P from a hog. It runs nothing until that hog is suspended and queued, so that its
    /// next search can weigh the hog against the others.
    pub(super) fn retake(&mut self, p: usize, g: usize) {
        self.world
            .log(|| format!("the monitor takes P{p} from G{g}"));
        self.world.report.preemptions += 1;
        self.world.report.suspensions += 1;
        self.stop_run(p, self.world.why_forced(p));
        self.pause_clock(p);
        self.world.begin_wait(g);
        self.world.gs[g].is_suspended = true;
        self.world
            .proceed(p, Phase::Withheld(g), self.world.costs.suspend);
    }

    pub(super) fn queue_suspended(&mut self, p: usize, g: usize) -> Result<(), Fault> {
        self.send(self.world.entry_for(g), Reason::Preempted);
        self.give_up(p, false)
    }

    /// Leaves `g` asleep in the kernel, with its P, until it wakes or the monitor's next round.
    pub(super) fn stay_blocked(&mut self, p: usize, g: usize, until: u64) {
        let left = Duration::from_nanos(until.saturating_sub(self.world.time()));
        let round = self.world.round();
        if left <= round {
            self.world.proceed(p, Phase::Running(g), left);
        } else {
            self.world.proceed(p, Phase::Blocked(g, until), round);
        }
    }

    /// The monitor has found the thread of `g` asleep.
    pub(super) fn look_at_blocked(&mut self, p: usize, g: usize, until: u64) -> Result<(), Fault> {
        if !self.world.is_asked(p) && !self.work_waits(p) {
            self.stay_blocked(p, g, until);
            return Ok(());
        }
        self.world
            .log(|| format!("the monitor takes P{p} from G{g}, which is blocked"));
        self.hand_off(p, g, until)
    }

    /// The P goes on without `g`, whose thread is blocked until then.
    pub(super) fn hand_off(&mut self, p: usize, g: usize, until: u64) -> Result<(), Fault> {
        self.stop_run(p, StopReason::Blocked);
        self.world.schedule(until, Event::Unblock(g));
        self.give_up(p, false)
    }

    /// The monitor fires the timers of all Ps, and polls the network.
    pub(super) fn look_for_monitor(&mut self) {
        for p in 0..self.world.visible {
            for g in self.world.due_timers(p) {
                self.inject(g, Reason::Timer);
            }
        }
        self.poll_for_monitor();
    }

    pub(super) fn poll_for_monitor(&mut self) {
        for g in self.world.ready_sockets() {
            self.inject(g, Reason::Io);
        }
    }
}
