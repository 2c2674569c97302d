//! What an M tells the observer, while somebody records events or steps, or measures latency or times.
//!
//! Nothing here changes what the scheduler does.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Machine;
use super::schedule::Next;
use crate::context::{on_machine_tls, with_context};
use crate::goroutine::{
    Account, Goroutine, Options, Reading, RunState, Runnable, SwitchReason, Times,
};
use crate::policy::{Policy, Reason};
use crate::processor::PinnedP;
use crate::stats::EventKind;
use crate::steplog::{Call, Checkpoints};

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
        let next = self.choose_next_timed(pinned, stopped);
        match &next {
            Next::Same => self.observe_run(stopped),
            Next::Direct(stack) => self.observe_run(stack.state()),
            Next::Search => self.is_observed.set(false),
            Next::OnSameStack(_) => unreachable!("a watched run passes on no stack"),
        }
        next
    }

    fn observe_run(&self, state: &RunState) {
        let (observer, p, g) = (
            &self.scheduler.observer,
            self.current_p(),
            state.goroutine(),
        );
        let ready_at = observer.end_delay(g, &p.latency);
        self.begin_turn(state, ready_at);
        let name = || state.options().and_then(Options::short_name);
        observer.record(Some(p.id), || EventKind::run(g, name()));
        if let Some(steps) = &self.steps {
            steps.run(g);
        }
    }

    fn observe_stop(&self, state: &RunState) {
        let (observer, g) = (&self.scheduler.observer, state.goroutine());
        if let Some(steps) = &self.steps {
            steps.stop(state, || self.what_preemption_shows());
        }
        self.with_account(state, |account| {
            account.end_turn(self.read_thread_clock(), state);
        });
        let why = match state.reason.get() {
            SwitchReason::Yield => {
                observer.begin_delay(g);
                "yield"
            }
            reason @ (SwitchReason::Checkpoint | SwitchReason::ExitSyscall) => {
                observer.begin_delay(g);
                let slice = self.shared.slice.load(Relaxed);
                if reason == SwitchReason::ExitSyscall || self.shared.notes.has_blocked(slice) {
                    "blocked"
                } else {
                    "preempted"
                }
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

    /// For a G that has stopped at a checkpoint: whether it came to that one in time.
    fn what_preemption_shows(&self) -> Checkpoints {
        if self
            .shared
            .holder
            .token()
            .is_some_and(|token| self.current_p().status.is_valid(token))
        {
            Checkpoints::Seen
        } else if self.shared.was_asked_to_yield() {
            Checkpoints::Absent
        } else {
            // It has lost its P by blocking.
            Checkpoints::Unknown
        }
    }

    /// Opens the account of a G that is about to run, or adds to it the time since its last turn.
    fn begin_turn(&self, state: &RunState, ready_at: Option<Instant>) {
        let Some(key) = self.scheduler.observer.account_key(state.goroutine()) else {
            return;
        };
        // What the thread has lost up to now, as by sleeping without work, is no G's loss.
        let now = self.read_thread_clock().at;
        let new = Account::new(key, ready_at.unwrap_or(now));
        state.unpack_account();
        let mut account = match state.account.take() {
            Some(account) if account.key == key => account,
            Some(mut outdated) => {
                *outdated = new;
                outdated
            }
            None => on_machine_tls(|| Box::new(new)),
        };
        account.begin_turn(ready_at, now);
        state.account.set(Some(account));
    }

    /// The times of the G that this M is running.
    pub(super) fn times_so_far(&self, state: &RunState) -> Option<Times> {
        // Just after the accounting is turned on, an M may not have noticed that yet.
        if !self.is_observed.get() {
            return None;
        }
        self.with_account(state, |account| {
            account.count_turn(self.read_thread_clock());
            account.times
        })
    }

    /// Calls `work` if the accounting is on, and was when the G's turn began.
    fn with_account<R>(&self, state: &RunState, work: impl FnOnce(&mut Account) -> R) -> Option<R> {
        let key = self.scheduler.observer.account_key(state.goroutine())?;
        let mut account = state.account.take()?;
        let result = (account.key == key).then(|| work(&mut account));
        state.account.set(Some(account));
        result
    }

    fn read_thread_clock(&self) -> Reading {
        self.thread_clock.read(&self.shared.notes.suspended)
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
    pub(super) fn observe_syscall(&self, known_to_block: bool) {
        if self.scheduler.observer.is_on() {
            self.record_syscall(known_to_block);
        }
    }

    #[cold]
    fn record_syscall(&self, known_to_block: bool) {
        match (&self.steps, self.shared.syscall()) {
            (Some(steps), Some(_)) if known_to_block => steps.enter_call(Call::Blocking),
            (Some(steps), Some(_)) => steps.enter_call(Call::Syscall),
            (Some(steps), None) => steps.exit_call(),
            (None, _) => {}
        }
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
