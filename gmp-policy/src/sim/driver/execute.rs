//! A virtual G's next action, and who gets its P when it stops.

use std::time::Duration;

use gmp_core::policy::tuning::NETPOLL_PERIOD;
use gmp_core::policy::{Policy, Reason, StopReason};

use super::Driver;
use super::world::{Event, Phase, nanos};
use crate::sim::script::{Action, Pause, Work};
use crate::sim::{Fault, Group, VirtualG};

/// The other side of a `join`, which may inherit the slice.
enum Successor {
    Child(VirtualG),
    Joiner(VirtualG),
}

impl<Pol: Policy<VirtualG>> Driver<Pol> {
    /// Does the next action of `g`, which runs on `p`.
    pub(super) fn act(&mut self, p: usize, g: usize) -> Result<(), Fault> {
        if self.world.playback.is_some() {
            return self.act_recorded(p, g);
        }
        let goroutine = &mut self.world.gs[g];
        let (kind, left) = goroutine.work_left;
        let action = if left.is_zero() {
            goroutine.cursor.next()
        } else {
            Some(Action::Work(kind, left))
        };
        if self.preempt(p, g, matches!(action, Some(Action::Work(Work::Hog, _)))) {
            if left.is_zero() {
                self.world.gs[g].cursor.step_back();
            }
            return Ok(());
        }
        self.world.log(|| match &action {
            Some(Action::Spawn(_)) => format!("G{g}: spawn"),
            Some(action) => format!("G{g}: {action}"),
            None => format!("G{g} ends"),
        });
        if !matches!(action, Some(Action::Work(..))) {
            self.world.spend(self.world.costs.call);
        }
        match action {
            Some(Action::Work(kind, time)) => self.world.compute(p, g, kind, time),
            Some(Action::Yield) => self.requeue(p, g, StopReason::Yielded),
            Some(Action::SetGroup(group)) => self.set_group(p, g, group.as_ref()),
            Some(Action::SetPriority(priority)) => self.set_priority(p, g, priority),
            Some(Action::Spawn(script)) => {
                let child = self.world.create(&script, self.world.gs[g].group);
                self.world.gs[g].children.push_back(child);
                self.ready(p, child, Reason::Spawned);
                self.go_on(p, g);
            }
            Some(Action::Signal(semaphore)) => {
                if let Some(woken) = self.world.signal(semaphore) {
                    self.ready(p, woken, Reason::Woken);
                }
                self.go_on(p, g);
            }
            Some(Action::Wait(semaphore)) => {
                if self.world.wait(semaphore, g) {
                    self.go_on(p, g);
                } else {
                    self.park(p, g);
                }
            }
            Some(Action::Join) => self.join(p, g),
            Some(Action::Pause(pause, time)) => return self.pause(p, g, pause, time),
            Some(Action::Repeat(..)) => unreachable!("a cursor unrolls loops"),
            None => self.end(p, g),
        }
        Ok(())
    }

    pub(super) fn end(&mut self, p: usize, g: usize) {
        let joiner = self.world.end(g);
        let joiner = joiner.map(|joiner| self.world.make_runnable(joiner));
        self.stop_run(p, StopReason::Ended);
        self.switch(p, g, joiner.map(Successor::Joiner));
    }

    /// Takes the P from `g` if it is time to, and says whether it was.
    pub(super) fn preempt(&mut self, p: usize, g: usize, is_hog: bool) -> bool {
        // A G always gets one action before it is preempted, or a slice of no length would stop it
        // for good.
        let must_stop =
            std::mem::replace(&mut self.world.ps[p].has_acted, true) && self.must_stop(p, is_hog);
        if must_stop && is_hog {
            self.retake(p, g);
        } else if must_stop {
            self.world.report.preemptions += 1;
            self.requeue(p, g, self.world.why_forced(p));
        }
        must_stop
    }

    pub(super) fn go_on(&mut self, p: usize, g: usize) {
        self.world.proceed(p, Phase::Running(g), Duration::ZERO);
    }

    pub(super) fn set_group(&mut self, p: usize, g: usize, group: Option<&Group>) {
        let group = self.world.groups.index_of(group);
        let before = std::mem::replace(&mut self.world.gs[g].group, group);
        self.yield_if(p, g, before != group);
    }

    pub(super) fn set_priority(&mut self, p: usize, g: usize, priority: i32) {
        let before = std::mem::replace(&mut self.world.gs[g].priority, priority);
        self.yield_if(p, g, before != priority);
    }

    /// A G whose group or priority has changed yields, so that the policy can place it anew.
    fn yield_if(&mut self, p: usize, g: usize, has_changed: bool) {
        if has_changed {
            self.requeue(p, g, StopReason::Yielded);
        } else {
            self.go_on(p, g);
        }
    }

    /// Queues a G that the one on `p` has spawned or woken.
    pub(super) fn ready(&mut self, p: usize, other: usize, reason: Reason) {
        let entry = self.world.make_runnable(other);
        self.queue(p, entry, reason);
        self.world.send_pending_wake(p, None);
    }

    pub(super) fn requeue(&mut self, p: usize, g: usize, why: StopReason) {
        self.stop_run(p, why);
        let reason = match why {
            StopReason::Yielded => Reason::Yielded,
            _ => Reason::Preempted,
        };
        let entry = self.world.make_runnable(g);
        self.queue(p, entry, reason);
        self.world.proceed(p, Phase::Searching, Duration::ZERO);
    }

    pub(super) fn park(&mut self, p: usize, g: usize) {
        self.stop_run(p, StopReason::Parked);
        self.switch(p, g, None);
    }

    fn join(&mut self, p: usize, g: usize) {
        let child = self.world.gs[g].children.pop_front();
        let Some(child) = child.filter(|&child| !self.world.gs[child].ended) else {
            return self.go_on(p, g);
        };
        self.world.gs[child].joiner = Some(g);
        self.park_for(p, g, child);
    }

    /// Parks `g` in a `join`, and runs `child` in its place if it may.
    pub(super) fn park_for(&mut self, p: usize, g: usize, child: usize) {
        self.stop_run(p, StopReason::Parked);
        let runs_child = self.world.gs[child].record.is_unclaimed()
            && self.may_follow(p, g, &self.world.entry_for(child).shown())
            && self.world.settings.join_runs_child;
        let successor = runs_child.then(|| Successor::Child(self.world.entry_for(child)));
        self.switch(p, g, successor);
    }

    pub(super) fn pause(
        &mut self,
        p: usize,
        g: usize,
        pause: Pause,
        time: Duration,
    ) -> Result<(), Fault> {
        let due = self.world.after(time);
        match pause {
            Pause::Sleep => {
                if self.world.timers.first().is_none_or(|first| due < first.0) {
                    self.world.timer_is_known_at = self.world.first_round_from(self.world.time());
                }
                self.world.timers.insert((due, g));
                self.world.ps[p].timers.insert((due, g));
            }
            Pause::Io => {
                self.world.sockets.insert((due, g));
                let neglected = due.saturating_add(nanos(NETPOLL_PERIOD));
                self.world.schedule(neglected, Event::MonitorPolls);
            }
            Pause::Block => return self.hand_off(p, g, due),
            Pause::BlockUnannounced => {
                self.stay_blocked(p, g, due);
                return Ok(());
            }
        }
        self.world.gs[g].due_at = Some(due);
        self.park(p, g);
        Ok(())
    }

    /// `g` has parked or ended. While the slice lasts, the P switches directly to the other
    /// side of a `join`, or else to the G in runnext. Otherwise it searches.
    fn switch(&mut self, p: usize, g: usize, successor: Option<Successor>) {
        let settings = &self.world.settings;
        let takes_joiner = settings.uses_run_next(Reason::Woken);
        let direct =
            self.world.ps[p].slice.allows_direct_switch(settings.streak) && !self.world.is_asked(p);
        if let Some(Successor::Child(_)) = successor {
            // The child will run through a second entry, so the one from its spawn goes stale.
            self.world.ps[p].gone_stale += 1;
        }
        let (next, passed_over) = match successor {
            None if direct => (self.take_follower(p, g), None),
            Some(Successor::Child(child)) if direct => (Some(child), None),
            Some(Successor::Joiner(joiner))
                if direct && takes_joiner && self.may_follow(p, g, &joiner) =>
            {
                (Some(joiner), None)
            }
            other => (None, other),
        };
        self.world.ps[p].slice.streak += u32::from(next.is_some());
        let next = next.and_then(VirtualG::claim);
        // The other side of a `join` that could not run at once is queued like any other G.
        match passed_over {
            Some(Successor::Child(child)) => self.put_next(p, child, Reason::Spawned),
            Some(Successor::Joiner(joiner)) => self.queue(p, joiner, Reason::Woken),
            None => {}
        }
        let Some(next) = next else {
            return self.world.proceed(p, Phase::Searching, Duration::ZERO);
        };
        self.world.send_pending_wake(p, None);
        self.execute(p, next);
    }

    /// Empties runnext, unless the policy does not let that G follow `g`.
    fn take_follower(&mut self, p: usize, g: usize) -> Option<VirtualG> {
        let (entry, reason) = self.world.ps[p].next.take()?;
        if self.may_follow(p, g, &entry) {
            return Some(entry);
        }
        self.world.ps[p].next = Some((entry, reason));
        None
    }

    pub(super) fn queue(&mut self, p: usize, entry: VirtualG, reason: Reason) {
        let (settings, run) = (&self.world.settings, self.world.ps[p].run);
        // Between two runs there is no G that it could follow.
        let goes_next = settings.uses_run_next(reason)
            && (!settings.tracks_runs()
                || run.is_some_and(|run| self.may_follow(p, run.g, &entry)));
        if goes_next {
            self.put_next(p, entry, reason);
        } else {
            self.enqueue_and_defer_wake(p, entry, reason);
        }
    }

    fn put_next(&mut self, p: usize, entry: VirtualG, reason: Reason) {
        if let Some((displaced, reason)) = self.world.put_next(p, entry, reason) {
            self.enqueue_and_defer_wake(p, displaced, reason);
        }
    }

    pub(super) fn enqueue_and_defer_wake(&mut self, p: usize, entry: VirtualG, reason: Reason) {
        let g = entry.index();
        let wake = self.enqueue(Some(p), entry, reason);
        self.world.defer_wake(p, g, wake);
    }
}
