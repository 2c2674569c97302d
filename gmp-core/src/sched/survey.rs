//! Reading a scheduler's state from outside, without stopping it.

use std::sync::atomic::Ordering::Relaxed;

use super::processor::Processor;
use super::{Scheduler, Thread};
use crate::builder::default_procs;
use crate::context::slot_count;
use crate::diag::{
    GoroutineCounts, Histogram, Metrics, ProcessorInfo, ProcessorState, ThreadInfo, ThreadState,
};
use crate::goroutine::Runnable;
use crate::host::Handle;
use crate::policy::Policy;
use crate::util::lock;

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    pub(super) fn survey(&self) -> Metrics {
        let mut threads = self.crew.threads();
        threads.sort_unstable_by_key(|thread| thread.id);
        let mut latency = Histogram::EMPTY;
        (0..self.processors.len()).for_each(|id| self.processor(id).latency.add_to(&mut latency));
        let processors = (0..self.procs()).map(|id| self.describe_processor(self.processor(id)));
        Metrics {
            runtime: self.id,
            mode: self.config.mode,
            uptime: self.epoch.elapsed(),
            cpus: default_procs(),
            goroutines: GoroutineCounts::of(self.id),
            global_queue: self.policy.global_len() + lock(&self.orphans).len(),
            processors: processors.collect(),
            threads: threads.iter().map(|m| self.describe_thread(m)).collect(),
            spinners: self.idle.spinners(),
            slots: slot_count(),
            counters: self.counters(),
            latency,
        }
    }

    fn describe_processor(&self, p: &Processor<Pol>) -> ProcessorInfo {
        ProcessorInfo {
            id: p.id,
            state: match (p.lease.is_idle(), p.lease.is_in_syscall()) {
                (true, _) => ProcessorState::Idle,
                (false, true) => ProcessorState::Syscall,
                (false, false) => ProcessorState::Held,
            },
            queue: self.policy.local_len(&p.remote),
            run_next: p.peek_next().map(|g| g.goroutine().id()),
            timers: p.timers.len(),
            slices: p.tally.slices(),
        }
    }

    fn describe_thread(&self, thread: &Thread) -> ThreadInfo {
        let permit = thread.permit().filter(|&permit| self.honours(permit));
        ThreadInfo {
            id: thread.id,
            state: match (thread.runs_goroutine.load(Relaxed), permit) {
                (true, _) if thread.syscall().is_some() => ThreadState::Syscall,
                (true, Some(_)) => ThreadState::Running,
                (true, None) => ThreadState::Detached,
                (false, Some(_)) => ThreadState::Searching,
                (false, None) => ThreadState::Idle,
            },
            processor: permit.map(|permit| permit.processor()),
            is_locked: thread.is_locked.load(Relaxed),
        }
    }

    /// Whether nothing in the runtime itself is going to wake a G.
    pub(super) fn expects_nothing(&self) -> bool {
        self.idle.idle_count() >= self.procs()
            && !self.poller.has_waiters()
            // The monitor may have a waiter in its hands.
            && !self.network.being_polled.load(Relaxed)
            && !self.visible_processors().any(|p| p.timers.can_fire())
    }
}
