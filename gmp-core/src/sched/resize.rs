//! Changing the number of Ps: Go's `procresize`, without stopping the world.
//!
//! A surplus P is drained by the M that holds it, and an idle one is given to an M for that. Until
//! then thieves still see it, so nothing on it is stranded.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Scheduler;
use crate::config::default_procs;
use crate::context::StackCache;
use crate::goroutine::Runnable;
use crate::policy::{Policy, Reason};
use crate::processor::{PinnedP, Processor};
use crate::protocol::p_status::LocalHolder;
use crate::util::jitter::jitter;
use crate::util::{barrier, lock};

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// For the user, whose choice then stands.
    pub(super) fn set_procs(&self, procs: usize) {
        let mut follows_cpus = lock(&self.follows_cpus);
        *follows_cpus = false;
        self.resize(procs, follows_cpus);
    }

    /// Go's `sysmonUpdateGOMAXPROCS`.
    pub(super) fn follow_cpu_count(&self) {
        let follows_cpus = lock(&self.follows_cpus);
        if *follows_cpus {
            self.resize(default_procs(), follows_cpus);
        }
    }

    pub(super) fn add_processors(&self, procs: usize) {
        let stacks = || StackCache::new(self.config.stacks, self.config.is_isolated);
        let make = |id| Processor::new(id, &self.policy, stacks());
        self.processors.grow(procs, make);
    }

    fn resize(&self, procs: usize, _resizing: MutexGuard<'_, bool>) {
        let (before, existing) = (self.procs(), self.processors.len());
        if procs == before {
            return;
        }
        self.add_processors(procs);
        // Both pair with their readers' Acquire: the table is filled by now.
        self.procs_in_use.fetch_max(procs, Release);
        self.procs.store(procs, Release);
        self.policy.resized(procs);
        if before == 1 {
            // A lone P wakes nobody. This pairs with `Machine::wake_peer`, so that either it sees the
            // new number, or the new Ps see its Gs. If it fails, such a G waits for its own P.
            let _ = barrier::heavy();
        }
        jitter();
        self.idle.resize(procs, existing);
        // The holder of a surplus P retires it at its next search, so hurry that.
        if procs < before {
            for machine in self.threads.machines() {
                if machine.processor().is_some_and(|p| p >= procs) {
                    machine.preempt.store(true, Relaxed);
                }
            }
        }
    }

    /// Go's `p.destroy`. Moves all that a surplus P holds to the others, and sets it aside.
    #[cold]
    pub(crate) fn retire(&self, mut p: PinnedP<'_, Pol>, holder: &LocalHolder<'_>) {
        let queued = self
            .policy
            .evict(&mut p.queues)
            .into_iter()
            .map(Runnable::into_ref);
        for g in p.processor.run_next.take().into_iter().chain(queued) {
            // Each goes to its own runtime, in case a policy has mixed them up.
            g.inject(Reason::Evicted);
        }
        for timer in p.processor.timers.take_all() {
            self.add_timer(self.processor(0), timer);
        }
        if let Some(deadline) = p.processor.timers.take_alarm() {
            self.set_alarm(self.processor(0), deadline);
        }
        self.pause_clock(p.processor, &mut p);
        p.stacks.flush();

        jitter();
        let id = p.processor.id;
        let _resizing = lock(&self.follows_cpus);
        holder.retire(p.guard);
        self.idle.retire(id);
        // Ps retire in any order, so one above this may still be draining.
        let is_in_use = |&id: &usize| id < self.procs() || !self.processor(id).status.is_dead();
        let last = (0..self.procs_in_use()).rev().find(is_in_use);
        self.procs_in_use
            .store(last.map_or(0, |id| id + 1), Release);
    }
}
