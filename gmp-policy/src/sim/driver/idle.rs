//! Idle Ps, spinners, the watcher, and who wakes whom.

use std::time::Duration;

use gmp_core::policy::{G, Reason, Wake};

use super::world::{Phase, World};
use crate::sim::VirtualG;

/// Gs that a P has queued and woken nobody for, since it is about to pick one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Owed {
    #[default]
    Nothing,
    One(usize),
    Several,
}

impl World {
    pub(super) fn owe(&mut self, p: usize, g: usize, wake: Wake) {
        let owed = &mut self.ps[p].owed;
        match wake {
            Wake::Any if *owed == Owed::Nothing => *owed = Owed::One(g),
            Wake::Any => *owed = Owed::Several,
            wake => self.wake(wake),
        }
    }

    /// Fills the run-next slot. Returns the entry that this displaces, if it is live.
    pub(super) fn put_next(
        &mut self,
        p: usize,
        entry: VirtualG,
        reason: Reason,
    ) -> Option<(VirtualG, Reason)> {
        self.log(|| format!("P{p} puts {entry:?} in its run-next slot ({reason:?})"));
        self.owe(p, entry.index(), Wake::Any);
        self.ps[p].fills += 1;
        let displaced = self.ps[p].next.replace((entry, reason));
        displaced.filter(|(entry, _)| !entry.is_stale())
    }

    /// Wakes whom it must before the P stops looking and runs `picked`.
    pub(super) fn settle(&mut self, p: usize, picked: Option<usize>) {
        match std::mem::take(&mut self.ps[p].owed) {
            _ if self.ps[p].spinning => self.stop_spinning(p),
            Owed::Nothing => {}
            Owed::One(g) if Some(g) == picked => {}
            Owed::One(_) | Owed::Several => self.wake_any(),
        }
    }

    /// A spinner that has found a G wakes its successor.
    fn stop_spinning(&mut self, p: usize) {
        if std::mem::take(&mut self.ps[p].spinning) {
            self.spinners -= 1;
            self.wake_any();
        }
    }

    pub(super) fn wake(&mut self, wake: Wake) {
        match wake {
            Wake::Nobody => {}
            Wake::Processor(p) if self.remove_idle(p) => self.hand(p),
            _ => self.wake_any(),
        }
    }

    pub(super) fn wake_any(&mut self) {
        if self.spinners == 0
            && let Some(p) = self.idle.pop()
        {
            self.hand(p);
        }
    }

    fn hand(&mut self, p: usize) {
        self.spend(self.costs.wake);
        self.hand_after(p, self.costs.wake_latency);
    }

    fn hand_after(&mut self, p: usize, delay: Duration) {
        self.spinners += 1;
        self.proceed(p, Phase::Handed, delay);
    }

    /// Hands on a P that was idled just now. If its thread is about to rest,
    /// that one takes it, and nobody has to be woken.
    pub(super) fn hand_back(&mut self, p: usize, will_rest: bool) {
        self.remove_idle(p);
        match will_rest {
            // Never at the same instant, so that time passes even with no costs.
            true => self.hand_after(p, Duration::from_nanos(1)),
            false => self.hand(p),
        }
    }

    pub(super) fn acquire(&mut self, p: usize) {
        self.ps[p].slice_began = self.time();
        self.ps[p].slice.spent = true;
    }

    /// True if the P is idle now. A surplus one is handed on, to be drained.
    pub(super) fn release(&mut self, p: usize) -> bool {
        self.spinners -= usize::from(std::mem::take(&mut self.ps[p].spinning));
        self.ps[p].owed = Owed::Nothing;
        if p >= self.procs {
            self.hand(p);
            return false;
        }
        self.ps[p].phase = Phase::Idle;
        self.idle.push(p);
        true
    }

    pub(super) fn take_idle(&mut self, preferred: Option<usize>) -> Option<usize> {
        (preferred.filter(|&p| self.remove_idle(p))).or_else(|| self.idle.pop())
    }

    fn remove_idle(&mut self, p: usize) -> bool {
        let position = self.idle.iter().rposition(|&idle| idle == p);
        position.map(|at| self.idle.remove(at)).is_some()
    }

    /// When the watcher wakes. A thread begins to watch when a P is idle and
    /// nobody spins, and is called away when the last idle P is needed.
    pub(super) fn next_alarm(&mut self) -> Option<u64> {
        self.watched = !self.idle.is_empty() && (self.watched || self.spinners == 0);
        let firsts = self.timers.first().into_iter().chain(self.sockets.first());
        firsts.map(|(due, _)| *due).min().filter(|_| self.watched)
    }

    pub(super) fn end_watch(&mut self) -> usize {
        self.watched = false;
        let p = self.idle.pop().expect("a watcher has an idle P");
        self.hand_after(p, self.costs.wake_latency);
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
        surplus.into_iter().for_each(|p| self.hand(p));
        self.wake_any();
    }

    /// Sets a drained P aside. The first P is never retired, and takes its timers.
    pub(super) fn retire(&mut self, p: usize) {
        let timers = std::mem::take(&mut self.ps[p].timers);
        self.ps[0].timers.extend(timers);
        self.ps[p].phase = Phase::Retired;
        self.retired += 1;
        while self.ps[self.visible - 1].phase == Phase::Retired {
            self.visible -= 1;
        }
    }
}
