//! Changing the number of Ps while the rest keep running.
//!
//! A surplus P is drained by the M that holds it; one that is idle is handed to
//! an M for that. Until then thieves still see it, so nothing on it is stranded.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Scheduler;
use super::processor::{Held, Processor};
use crate::barrier;
use crate::goroutine::Runnable;
use crate::host::Handle;
use crate::jitter::jitter;
use crate::policy::{Policy, Reason};
use crate::protocol::lease::Grip;
use crate::util::lock;

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    pub(super) fn add_processors(&self, procs: usize) {
        let make = |id| Processor::new(id, &self.policy, self.config.slots);
        self.processors.grow(procs, make);
    }

    pub(super) fn resize(&self, procs: usize, _resizing: MutexGuard<'_, bool>) {
        let (before, existing) = (self.procs(), self.processors.len());
        if procs == before {
            return;
        }
        self.add_processors(procs);
        // Both pair with their readers' Acquire: the table is filled by now.
        self.visible.fetch_max(procs, Release);
        self.procs.store(procs, Release);
        self.policy.resized(procs);
        if before == 1 {
            // Pairs with `wake_peer`. Should it fail, a G just queued waits for its own P.
            let _ = barrier::heavy();
        }
        jitter();
        self.idle.resize(procs, existing);
        if procs < before {
            for thread in self.crew.threads() {
                if thread.permit().is_some_and(|p| p.processor() >= procs) {
                    thread.attention.store(true, Relaxed);
                }
            }
        }
    }

    /// Moves all that a surplus P holds to the others, and sets it aside.
    #[cold]
    pub(super) fn retire(&self, mut p: Held<'_, Pol>, grip: &Grip) {
        let evicted = self
            .policy
            .evict(&mut p.queues)
            .into_iter()
            .map(Runnable::into_entry);
        for g in p.shared.next.take().into_iter().chain(evicted) {
            // By way of its own runtime, in case a policy has mixed them up.
            g.send_to_runtime(Reason::Evicted);
        }
        for timer in p.shared.timers.take_all() {
            self.add_timer(self.processor(0), timer);
        }
        p.slots.flush();
        jitter();

        let id = p.shared.id;
        let _resizing = lock(&self.follows_cpus);
        p.private.retire(grip);
        self.idle.retire(id);
        let in_use = |&id: &usize| id < self.procs() || !self.processor(id).lease.is_dead();
        let last = (0..self.visible()).rev().find(in_use);
        self.visible.store(last.map_or(0, |id| id + 1), Release);
    }
}
