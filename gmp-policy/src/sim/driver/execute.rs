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
    pub(super) fn act(&mut self, p: usize, g: usize) -> Result<(), Fault> {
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
            Some(Action::Wait(semaphore)) => match self.world.wait(semaphore, g) {
                true => self.go_on(p, g),
                false => self.switch(p, None),
            },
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
            self.world.settle(p, None);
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
        let runs_child = self.world.gs[child].card.is_unclaimed() && self.policy.join_runs_child();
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
                self.world.book(neglected, Event::MonitorPolls);
            }
            Pause::Block => {
                self.world.book(due, Event::Unblock(g));
                return self.give_up(p, false);
            }
        }
        self.switch(p, None);
        Ok(())
    }

    /// The G has parked or ended. An heir gets the P without a search, if it may.
    fn switch(&mut self, p: usize, successor: Option<Successor>) {
        let shortcut =
            self.world.ps[p].slice.allows_shortcut(self.policy.streak()) && !self.is_asked(p);
        if let Some(Successor::Child(_)) = successor {
            self.world.ps[p].gone_stale += 1;
        }
        let (heir, passed_over) = match successor {
            None if shortcut => (self.world.ps[p].next.take().map(|(entry, _)| entry), None),
            Some(Successor::Child(child)) if shortcut => (Some(child), None),
            Some(Successor::Joiner(g)) if shortcut && self.policy.uses_run_next(Reason::Woken) => {
                (Some(g), None)
            }
            other => (None, other),
        };
        self.world.ps[p].slice.heirs += u32::from(heir.is_some());
        let heir = heir.and_then(VirtualG::claim);
        match passed_over {
            Some(Successor::Child(child)) => self.put_next(p, child, Reason::Spawned),
            Some(Successor::Joiner(joiner)) => self.queue(p, joiner, Reason::Woken),
            None => {}
        }
        let Some(heir) = heir else {
            return self.world.proceed(p, Phase::Searching, Duration::ZERO);
        };
        self.world.settle(p, None);
        self.world.start_running(p, heir);
    }

    pub(super) fn queue(&mut self, p: usize, entry: VirtualG, reason: Reason) {
        match self.policy.uses_run_next(reason) {
            true => self.put_next(p, entry, reason),
            false => self.enqueue_and_owe(p, entry, reason),
        }
    }

    fn put_next(&mut self, p: usize, entry: VirtualG, reason: Reason) {
        if let Some((displaced, reason)) = self.world.put_next(p, entry, reason) {
            self.enqueue_and_owe(p, displaced, reason);
        }
    }

    pub(super) fn enqueue_and_owe(&mut self, p: usize, entry: VirtualG, reason: Reason) {
        let g = entry.index();
        let wake = self.enqueue(Some(p), entry, reason);
        self.world.owe(p, g, wake);
    }
}
