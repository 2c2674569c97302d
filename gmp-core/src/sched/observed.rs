//! What an M tells the observer, while that is on.
//!
//! The choice is made once for a whole chain of heirs, by wrapping the chain's
//! [`Relay`]. So a switch from heir to heir tests no flag.

use std::time::Instant;

use super::machine::Machine;
use super::processor::Processor;
use super::shortcut::Run;
use super::{Scheduler, Thread};
use crate::context::{Baton, Relay, Slot, with_context};
use crate::diag::{EventKind, PreemptStep};
use crate::goroutine::{Goroutine, Request, Runnable, Tenant};
use crate::policy::{Policy, Reason};

struct Observed<'r, 'a, 's, Pol: Policy<Runnable>>(&'r mut Run<'a, 's, Pol>);

impl<Pol: Policy<Runnable>> Relay for Observed<'_, '_, '_, Pol> {
    fn after(&mut self, stopped: &Slot) -> Baton {
        let m = self.0.m;
        m.observe_stop(stopped.tenant());
        let baton = self.0.after(stopped);
        match &baton {
            Baton::Again => m.observe_turn(stopped.tenant()),
            Baton::Pass(heir) => m.observe_turn(heir.tenant()),
            Baton::Home => {}
        }
        baton
    }

    fn put_away(&mut self, stopped: Slot) {
        self.0.put_away(stopped);
    }
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    #[cold]
    pub(super) fn relay_observed(&self, slot: Slot, run: &mut Run<'_, 's, Pol>) -> Slot {
        self.observe_turn(slot.tenant());
        self.home.relay(slot, self, &mut Observed(run))
    }

    fn observe_turn(&self, tenant: &Tenant) {
        let (observer, p, g) = (&self.scheduler.observer, self.lent().0, tenant.goroutine());
        observer.end_delay(g, &p.latency);
        observer.record(Some(p.id), || run_of(g, tenant.name()));
    }

    fn observe_stop(&self, tenant: &Tenant) {
        let (observer, g) = (&self.scheduler.observer, tenant.goroutine());
        let why = match tenant.request.get() {
            Request::Yield => "yield",
            Request::Preempted | Request::ExitSyscall => "preempted",
            Request::Park | Request::ParkUntil => tenant.wait.get().map_or("park", |wait| wait.0),
            Request::Exit => "exit",
        };
        match tenant.request.get() {
            Request::Yield | Request::Preempted | Request::ExitSyscall => observer.begin_delay(g),
            Request::Park | Request::ParkUntil => {}
            Request::Exit => {
                let joiner = tenant.successor.take();
                (joiner.iter())
                    .for_each(|joiner| self.observe_ready(joiner.goroutine(), Reason::Woken));
                tenant.successor.set(joiner);
            }
        }
        let goroutine = g.id();
        observer.record(Some(self.lent().0.id), || EventKind::Stop {
            goroutine,
            why,
        });
    }

    /// This M, or the G on it, has made `g` runnable.
    #[cold]
    pub(super) fn observe_ready(&self, g: &Goroutine, reason: Reason) {
        if g.runtime_id() == self.scheduler.id {
            let processor = Some(self.lent().0.id);
            (self.scheduler).observe_ready(processor, g, reason, current_id());
        }
    }

    #[inline(always)]
    pub(super) fn observe_syscall(&self) {
        if self.scheduler.observer.is_on() {
            self.record_syscall();
        }
    }

    #[cold]
    fn record_syscall(&self) {
        let goroutine = current_id().expect("only a G announces a call");
        let kind = || match self.thread.syscall() {
            Some(_) => EventKind::SyscallEnter { goroutine },
            None => EventKind::SyscallExit { goroutine },
        };
        self.scheduler.observer.record(Some(self.lent().0.id), kind);
    }
}

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    #[cold]
    pub(super) fn observe_ready(
        &self,
        processor: Option<usize>,
        g: &Goroutine,
        reason: Reason,
        by: Option<u64>,
    ) {
        // An evicted G has been runnable all along.
        if reason != Reason::Evicted {
            self.observer.begin_delay(g);
            self.observer.record(processor, || EventKind::Ready {
                goroutine: g.id(),
                reason,
                by,
            });
        }
    }

    /// A suspended G is about to go on. This neither blocks nor allocates, and
    /// the result, which does, is for when that G's thread is awake.
    pub(super) fn observe_resumption(&self, p: &Processor<Pol>, g: &Goroutine) -> impl FnOnce() {
        let event = self.observer.is_on().then(|| {
            self.observer.end_delay(g, &p.latency);
            (Instant::now(), run_of(g, None))
        });
        move || (event.into_iter()).for_each(|(at, run)| self.observer.write(at, Some(p.id), run))
    }

    pub(super) fn observe_retake(&self, processor: usize, thread: &Thread) {
        match thread.syscall() {
            Some(_) => self.observer.hand_off(processor, thread.id),
            None => (self.observer).preempt(Some(processor), thread.id, PreemptStep::Retake),
        }
    }
}

fn run_of(g: &Goroutine, name: Option<&str>) -> EventKind {
    EventKind::Run {
        goroutine: g.id(),
        name: name.map(|name| name[..name.floor_char_boundary(64)].into()),
        spawned_at: g.spawned_at().expect("a G that runs was spawned"),
    }
}

/// The G whose slot is current, on any side.
fn current_id() -> Option<u64> {
    with_context(|context| Some(context?.tenant.goroutine().id()))
}
