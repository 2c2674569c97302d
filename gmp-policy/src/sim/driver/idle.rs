//! Idle Ps, spinners, the polling M, and who wakes whom.

use std::time::Duration;

use gmp_core::policy::{G, Reason, Wake};

use super::world::{Deadlines, Phase, World};
use crate::sim::VirtualG;

/// The Gs that a P has queued and not yet woken anybody for. It is about to pick a G itself, and
/// if that is the only one that it queued, no other P is needed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum PendingWake {
    #[default]
    Nothing,
    One(usize),
    Several,
}

impl World {
    /// Puts off a wake-up of any P until `p` has picked its next G. Other wake-ups happen at once.
    pub(super) fn defer_wake(&mut self, p: usize, g: usize, wake: Wake) {
        let pending_wake = &mut self.ps[p].pending_wake;
        match wake {
            Wake::Any if *pending_wake == PendingWake::Nothing => {
                *pending_wake = PendingWake::One(g)
            }
            Wake::Any => *pending_wake = PendingWake::Several,
            wake => self.wake_from(p, wake),
        }
    }

    /// Wakes at once, on behalf of the thread that holds `p`.
    pub(super) fn wake_from(&mut self, p: usize, wake: Wake) {
        if wake == Wake::Preempt(p) && self.ps[p].run.is_none() {
            // This P is about to search in any case.
            self.ps[p].pending_wake = PendingWake::Several;
        } else {
            self.wake(wake);
        }
    }

    pub(super) fn any_run_next(&self) -> bool {
        self.ps[..self.visible].iter().any(|p| p.next.is_some())
    }

    /// Fills runnext. Returns the entry that this displaces, if it is live.
    pub(super) fn put_next(
        &mut self,
        p: usize,
        entry: VirtualG,
        reason: Reason,
    ) -> Option<(VirtualG, Reason)> {
        self.log(|| format!("P{p} puts {entry:?} in its runnext ({reason:?})"));
        self.defer_wake(p, entry.index(), Wake::Any);
        self.ps[p].fills += 1;
        let displaced = self.ps[p].next.replace((entry, reason));
        displaced.filter(|(entry, _)| !entry.is_stale())
    }

    /// Wakes whom it must before the P stops looking and runs `picked`.
    pub(super) fn send_pending_wake(&mut self, p: usize, picked: Option<usize>) {
        match std::mem::take(&mut self.ps[p].pending_wake) {
            _ if self.ps[p].spinning => self.stop_spinning(p),
            PendingWake::Nothing => {}
            PendingWake::One(g) if Some(g) == picked => {}
            PendingWake::One(_) | PendingWake::Several => self.wake_any(),
        }
    }

    /// A spinner that has found a G wakes another, since more Gs may have been queued while it
    /// spun, and nobody was woken for those. Go's `resetspinning`.
    fn stop_spinning(&mut self, p: usize) {
        if std::mem::take(&mut self.ps[p].spinning) {
            self.spinners -= 1;
            self.wake_any();
        }
    }

    pub(super) fn wake(&mut self, wake: Wake) {
        if let Wake::Preempt(p) = wake {
            self.request_preemption(p);
        }
        match wake {
            Wake::Nobody => {}
            Wake::Processor(p) | Wake::Preempt(p) if self.remove_idle(p) => self.start_machine(p),
            _ => self.wake_any(),
        }
    }

    /// Starts an idle P, unless a spinner will find the work. Go's `wakep`.
    pub(super) fn wake_any(&mut self) {
        if self.spinners == 0
            && let Some(p) = self.idle.pop()
        {
            self.start_machine(p);
        }
    }

    /// Wakes a thread for `p`. Go's `startm`.
    fn start_machine(&mut self, p: usize) {
        self.spend(self.costs.wake);
        self.start_machine_after(p, self.costs.wake_latency);
    }

    fn start_machine_after(&mut self, p: usize, delay: Duration) {
        self.spinners += 1;
        self.proceed(p, Phase::Pending, delay);
    }

    /// Starts a P again that was idled just now. If its thread was about to park,
    /// that one takes it, and nobody has to be woken.
    pub(super) fn restart(&mut self, p: usize, will_park: bool) {
        self.remove_idle(p);
        if will_park {
            // Never at the same instant, so that time passes even with no costs.
            self.start_machine_after(p, Duration::from_nanos(1));
        } else {
            self.start_machine(p);
        }
    }

    /// A thread takes up `p`. Its first G begins a new slice, even if it comes from runnext.
    pub(super) fn acquire(&mut self, p: usize) {
        let now = self.time();
        self.ps[p].slice.begin_at(now);
        self.ps[p].slice.spent = true;
    }

    /// True if the P is idle now. One that is being removed gets a thread, to be drained.
    pub(super) fn release(&mut self, p: usize) -> bool {
        self.spinners -= usize::from(std::mem::take(&mut self.ps[p].spinning));
        self.ps[p].pending_wake = PendingWake::Nothing;
        if p >= self.procs {
            self.start_machine(p);
            return false;
        }
        self.ps[p].phase = Phase::Idle;
        self.idle.push(p);
        true
    }

    pub(super) fn take_idle(&mut self, preferred: Option<usize>) -> Option<usize> {
        preferred
            .filter(|&p| self.remove_idle(p))
            .or_else(|| self.idle.pop())
    }

    fn remove_idle(&mut self, p: usize) -> bool {
        let position = self.idle.iter().rposition(|&idle| idle == p);
        position.map(|at| self.idle.remove(at)).is_some()
    }

    /// When the polling M wakes. A thread becomes that M when a P is idle and
    /// nobody spins, and is called away when the last idle P is needed.
    pub(super) fn next_poller_wake(&mut self) -> Option<u64> {
        self.has_polling_m = !self.idle.is_empty() && (self.has_polling_m || self.spinners == 0);
        self.next_due().filter(|_| self.has_polling_m)
    }

    /// When the next timer, socket or alarm is due.
    pub(super) fn next_due(&self) -> Option<u64> {
        let firsts = [&self.timers, &self.sockets, &self.alarms].map(Deadlines::first);
        firsts.into_iter().flatten().map(|(due, _)| *due).min()
    }

    /// Has `p` search again at `time`, unless its alarm is set for sooner.
    pub(super) fn set_alarm(&mut self, p: usize, time: u64) {
        let time = self.take_alarm(p).map_or(time, |set| set.min(time));
        self.ps[p].alarm = Some(time);
        self.alarms.insert((time, p));
    }

    pub(super) fn take_alarm(&mut self, p: usize) -> Option<u64> {
        let time = self.ps[p].alarm.take()?;
        self.alarms.remove(&(time, p));
        Some(time)
    }

    pub(super) fn end_poll(&mut self) -> usize {
        self.has_polling_m = false;
        let p = self.idle.pop().expect("the polling M has an idle P");
        self.start_machine_after(p, self.costs.wake_latency);
        p
    }

    pub(super) fn resize(&mut self, procs: usize) {
        let before = std::mem::replace(&mut self.procs, procs);
        self.visible = self.visible.max(procs);
        for p in before..procs {
            // A P that was being drained is still held, and simply carries on.
            if matches!(self.ps[p].phase, Phase::Retired | Phase::Idle) {
                self.retired -= usize::from(self.ps[p].phase == Phase::Retired);
                self.ps[p].phase = Phase::Idle;
                self.idle.insert(0, p);
            }
        }
        let surplus = Vec::from_iter(self.idle.extract_if(.., |p| *p >= procs));
        surplus.into_iter().for_each(|p| self.start_machine(p));
        self.wake_any();
    }

    /// Sets a drained P aside. The first P is never retired, and takes its timers and its alarm.
    pub(super) fn retire(&mut self, p: usize) {
        let timers = std::mem::take(&mut self.ps[p].timers);
        self.ps[0].timers.extend(timers);
        if let Some(alarm) = self.take_alarm(p) {
            self.set_alarm(0, alarm);
        }
        self.ps[p].phase = Phase::Retired;
        self.retired += 1;
        while self.ps[self.visible - 1].phase == Phase::Retired {
            self.visible -= 1;
        }
    }
}
