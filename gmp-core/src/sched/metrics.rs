//! Reading a scheduler's state from outside, without stopping it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{DynScheduler, Scheduler, cpu_time_of};
use crate::config::default_procs;
use crate::context::stack_count;
use crate::goroutine::{GroupRef, Runnable};
use crate::machine::MachineShared;
use crate::policy::Policy;
use crate::processor::Processor;
use crate::stats::{
    Counters, GoroutineCounts, Histogram, Metrics, PreemptStep, ProcessorInfo, ProcessorState,
    SchedGroupMetrics, ThreadInfo, ThreadState,
};
use crate::util::{clock, lock, os};

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    pub(super) fn counters(&self) -> Counters {
        let mut total = Counters::default();
        self.all_processors()
            .for_each(|p| p.counters.add_to(&mut total));
        self.observer.add_to(&mut total);
        total
    }

    pub(super) fn metrics(&self) -> Metrics {
        let mut machines = self.threads.machines();
        machines.sort_unstable_by_key(|machine| machine.id);
        let mut latency = Histogram::EMPTY;
        self.all_processors()
            .for_each(|p| p.latency.add_to(&mut latency));
        let processors = (0..self.procs()).map(|id| self.describe_processor(self.processor(id)));
        let (goroutines, by_group) = GoroutineCounts::of(self.id);
        let groups = GroupRef::all_in(self.id).into_iter();
        let mut sched_groups = Vec::from_iter(groups.map(|group| {
            let goroutines = by_group.get(&group.index()).copied();
            describe_group(&group, goroutines.unwrap_or_default())
        }));
        sched_groups.sort_unstable_by_key(|group| group.id);
        Metrics {
            runtime: self.id,
            mode: self.config.mode,
            policy: Arc::clone(&self.policy_name),
            uptime: self.started_at.elapsed(),
            cpus: default_procs(),
            goroutines,
            sched_groups,
            global_queue: self.policy.global_len() + lock(&self.dropped).len(),
            processors: processors.collect(),
            threads: machines.iter().map(|m| self.describe_machine(m)).collect(),
            spinners: self.idle.spinners(),
            slots: stack_count(),
            counters: self.counters(),
            latency,
        }
    }

    /// Notes that `machine` has lost the P numbered `processor`, and why.
    pub(super) fn observe_retake(&self, processor: usize, machine: &MachineShared) {
        if machine.syscall().is_some() {
            return self.observer.hand_off(processor, machine.id);
        }
        clock::advance();
        machine.notes.begin_call();
        // While no other work waits, a blocked thread is asked to yield just as a hog is. Then only
        // the kernel can tell the two apart.
        let is_blocked = self.observer.is_recording()
            && (!machine.was_asked_to_yield() || os::is_asleep(machine.context_finder.thread()));
        if is_blocked {
            machine.notes.note_blocked(machine.slice.load(Relaxed));
        }
        self.observer
            .preempt(Some(processor), machine.id, PreemptStep::Retake, is_blocked);
    }

    /// Whether nothing in the runtime itself is going to wake a G.
    pub(super) fn expects_nothing(&self) -> bool {
        self.idle.idle_count() >= self.procs()
            && !self.poller.has_waiters()
            // The monitor may have taken a waiter from the poller, and not yet have woken it.
            && !self.netpoll.being_polled.load(Relaxed)
            && !self.processors_in_use().any(|p| p.timers.can_fire())
    }

    /// The retired ones too, whose counts still belong to the total.
    fn all_processors(&self) -> impl Iterator<Item = &Processor<Pol>> {
        (0..self.processors.len()).map(|id| self.processor(id))
    }

    fn describe_processor(&self, p: &Processor<Pol>) -> ProcessorInfo {
        ProcessorInfo {
            id: p.id,
            state: match (p.status.has_no_holder(), p.status.is_in_syscall()) {
                (true, _) => ProcessorState::Idle,
                (false, true) => ProcessorState::Syscall,
                (false, false) => ProcessorState::Held,
            },
            queue: self.policy.local_len(&p.remote),
            run_next: p.peek_run_next().map(|g| g.goroutine().id()),
            timers: p.timers.len(),
            slices: p.counters.slices(),
        }
    }

    fn describe_machine(&self, machine: &MachineShared) -> ThreadInfo {
        let token = machine.holder.token().filter(|&token| self.is_valid(token));
        ThreadInfo {
            id: machine.id,
            state: match (machine.runs_goroutine.load(Relaxed), token) {
                (true, _) if machine.syscall().is_some() => ThreadState::Syscall,
                (true, Some(_)) => ThreadState::Running,
                (true, None) => ThreadState::Detached,
                (false, Some(_)) => ThreadState::Searching,
                (false, None) => ThreadState::Idle,
            },
            processor: token.map(|token| token.processor()),
            is_locked: machine.is_locked.load(Relaxed),
        }
    }
}

fn describe_group(group: &GroupRef, goroutines: GoroutineCounts) -> SchedGroupMetrics {
    let info = group.index().info();
    SchedGroupMetrics {
        id: info.id(),
        name: group.name(),
        weight: info.weight(),
        priority: info.priority(),
        cap: info.cap(),
        cpu_time: cpu_time_of(group),
        goroutines,
    }
}
