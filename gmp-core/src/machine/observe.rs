//! What an M tells the observer, while somebody records events or measures latency.
//!
//! Nothing here changes what the scheduler does.

use super::Machine;
use super::schedule::Next;
use crate::context::with_context;
use crate::goroutine::{Goroutine, Options, RunState, Runnable, SwitchReason};
use crate::policy::{Policy, Reason};
use crate::processor::PinnedP;
use crate::stats::EventKind;

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Reports this run, and every stop and run that follows until the next search.
    #[cold]
    pub(super) fn begin_observing(&self, state: &RunState) {
        self.is_observed.set(true);
        self.observe_run(state);
    }

    #[cold]
    pub(super) fn choose_next_observed(
        &self,
        pinned: &mut Option<PinnedP<'s, Pol>>,
        stopped: &RunState,
    ) -> Next {
        self.observe_stop(stopped);
        let next = self.choose_next_unobserved(pinned, stopped);
        match &next {
            Next::Same => self.observe_run(stopped),
            Next::Direct(stack) => self.observe_run(stack.state()),
            Next::Search => self.is_observed.set(false),
        }
        next
    }

    fn observe_run(&self, state: &RunState) {
        let (observer, p, g) = (
            &self.scheduler.observer,
            self.current_p(),
            state.goroutine(),
        );
        observer.end_delay(g, &p.latency);
        let name = || state.options().and_then(Options::short_name);
        observer.record(Some(p.id), || EventKind::run(g, name()));
    }

    fn observe_stop(&self, state: &RunState) {
        let (observer, g) = (&self.scheduler.observer, state.goroutine());
        let why = match state.reason.get() {
            SwitchReason::Yield => {
                observer.begin_delay(g);
                "yield"
            }
            SwitchReason::Checkpoint | SwitchReason::ExitSyscall => {
                observer.begin_delay(g);
                "preempted"
            }
            SwitchReason::Park | SwitchReason::ParkUntil => {
                state.wait.get().map_or("park", |wait| wait.0)
            }
            SwitchReason::Exit => {
                if let Some(joiner) = state.woken_joiner.take() {
                    self.observe_ready(joiner.goroutine(), Reason::Woken);
                    state.woken_joiner.set(Some(joiner));
                }
                "exit"
            }
        };
        let goroutine = g.id();
        observer.record(Some(self.current_p().id), || EventKind::Stop {
            goroutine,
            why,
        });
    }

    /// This M, or the G on it, has made `g` runnable.
    #[cold]
    pub(super) fn observe_ready(&self, g: &Goroutine, reason: Reason) {
        // Another runtime's G is reported by that runtime.
        if g.runtime_id() == self.scheduler.id {
            let processor = Some(self.current_p().id);
            self.scheduler
                .observer
                .ready(processor, g, reason, current_id());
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
        let kind = || match self.shared.syscall() {
            Some(_) => EventKind::SyscallEnter { goroutine },
            None => EventKind::SyscallExit { goroutine },
        };
        self.scheduler
            .observer
            .record(Some(self.current_p().id), kind);
    }
}

/// The G whose stack is current, whichever code runs there.
fn current_id() -> Option<u64> {
    with_context(|context| Some(context?.state.goroutine().id()))
}
