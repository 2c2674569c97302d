//! A virtual G's next action, and who gets its P when it stops.

use std::time::Duration;

use gmp_core::policy::tuning::NETPOLL_PERIOD;
use gmp_core::policy::{Policy, Reason};

use super::Driver;
use super::world::{Event, Phase, nanos};
use crate::sim::script::{Action, Pause};
use crate::sim::{Fault, VirtualG};

/// The least that a G works before the monitor can have asked it to stop.
const MONITOR_DELAY: Duration = Duration::from_micros(20);

/// The other side of a `join`, which may inherit the slice.
enum Successor {
    Child(VirtualG),
    Joiner(VirtualG),
}

impl<Pol: Policy<VirtualG>> Driver<Pol> {
    /// Does the next action of `g`, which runs on `p`.
    pub(super) fn act(&mut self, p: usize, g: usize) -> Result<(), Fault> {
        // A G always gets one action before it is preempted, or a slice of no length would stop it
        // for good.
        if std::mem::replace(&mut self.world.ps[p].has_acted, true) && self.is_asked(p) {
            self.world.report.preemptions += 1;
            self.requeue(p, g, Reason::Preempted);
            return Ok(());
        }
        let goroutine = &mut self.world.gs[g];
        let action = match std::mem::take(&mut goroutine.work_left) {
            Duration::ZERO => goroutine.cursor.next(),
            left => Some(Action::Work(left)),
        };
        self.world.log(|| match &action {
            Some(Action::Spawn(_)) => format!("G{g}: spawn"),
            Some(action) => format!("G{g}: {action}"),
            None => format!("G{g} ends"),
        });
        if !matches!(action, Some(Action::Work(_))) {
            self.world.spend(self.world.costs.call);
        }
        match action {
            Some(Action::Work(time)) => self.work(p, g, time),
            Some(Action::Yield) => self.requeue(p, g, Reason::Yielded),
            Some(Action::Spawn(script)) => {
                let child = self.world.create(&script);
                self.world.gs[g].children.push_back(child);
                self.ready_and_go_on(p, g, Some(child), Reason::Spawned);
            }
            Some(Action::Signal(semaphore)) => {
                let woken = self.world.signal(semaphore);
                self.ready_and_go_on(p, g, woken, Reason::Woken);
            }
            Some(Action::Wait(semaphore)) => {
                if self.world.wait(semaphore, g) {
                    self.go_on(p, g);
                } else {
                    self.switch(p, None);
                }
            }
            Some(Action::Join) => self.join(p, g),
            Some(Action::Pause(pause, time)) => return self.pause(p, g, pause, time),
            Some(Action::Repeat(..)) => unreachable!("a cursor unrolls loops"),
            None => {
                let joiner = self.world.end(g);
                let joiner = joiner.map(|joiner| self.world.make_runnable(joiner));
                self.switch(p, joiner.map(Successor::Joiner));
            }
        }
        Ok(())
    }

    fn go_on(&mut self, p: usize, g: usize) {
        self.world.proceed(p, Phase::Running(g), Duration::ZERO);
    }

    /// Computes until the work is done or the slice is over, and keeps the rest for later.
    fn work(&mut self, p: usize, g: usize, time: Duration) {
        let stretch = time.min(self.slice_left(p).max(MONITOR_DELAY));
        self.world.gs[g].work_left = time - stretch;
        let worked = &mut self.world.ps[p].worked;
        *worked = worked.saturating_add(nanos(stretch));
        self.world.proceed(p, Phase::Running(g), stretch);
    }

    fn ready_and_go_on(&mut self, p: usize, g: usize, other: Option<usize>, reason: Reason) {
        if let Some(other) = other {
            let entry = self.world.make_runnable(other);
            self.queue(p, entry, reason);
            self.world.send_pending_wake(p, None);
        }
        self.go_on(p, g);
    }

    fn requeue(&mut self, p: usize, g: usize, reason: Reason) {
        let entry = self.world.make_runnable(g);
        self.queue(p, entry, reason);
        self.world.proceed(p, Phase::Searching, Duration::ZERO);
    }

    fn join(&mut self, p: usize, g: usize) {
        let child = self.world.gs[g].children.pop_front();
        let Some(child) = child.filter(|&child| !self.world.gs[child].ended) else {
            return self.go_on(p, g);
        };
        self.world.gs[child].joiner = Some(g);
        let runs_child =
            self.world.gs[child].record.is_unclaimed() && self.policy.join_runs_child();
        let successor = runs_child.then(|| Successor::Child(self.world.entry_for(child)));
        self.switch(p, successor);
    }

    fn pause(&mut self, p: usize, g: usize, pause: Pause, time: Duration) -> Result<(), Fault> {
        let due = self.world.after(time);
        match pause {
            Pause::Sleep => {
                self.world.timers.insert((due, g));
                self.world.ps[p].timers.insert((due, g));
            }
            Pause::Io => {
                self.world.sockets.insert((due, g));
                let neglected = due.saturating_add(nanos(NETPOLL_PERIOD));
                self.world.schedule(neglected, Event::MonitorPolls);
            }
            Pause::Block => {
                self.world.schedule(due, Event::Unblock(g));
                return self.give_up(p, false);
            }
        }
        self.switch(p, None);
        Ok(())
    }

    /// The G has parked or ended. While the slice lasts, the P switches directly to the other
    /// side of a `join`, or else to the G in runnext. Otherwise it searches.
    fn switch(&mut self, p: usize, successor: Option<Successor>) {
        let direct = self.world.ps[p]
            .slice
            .allows_direct_switch(self.policy.streak())
            && !self.is_asked(p);
        if let Some(Successor::Child(_)) = successor {
            // The child will run through a second entry, so the one from its spawn goes stale.
            self.world.ps[p].gone_stale += 1;
        }
        let (next, passed_over) = match successor {
            None if direct => (self.world.ps[p].next.take().map(|(entry, _)| entry), None),
            Some(Successor::Child(child)) if direct => (Some(child), None),
            Some(Successor::Joiner(g)) if direct && self.policy.uses_run_next(Reason::Woken) => {
                (Some(g), None)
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
        self.world.start_running(p, next);
    }

    pub(super) fn queue(&mut self, p: usize, entry: VirtualG, reason: Reason) {
        if self.policy.uses_run_next(reason) {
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
