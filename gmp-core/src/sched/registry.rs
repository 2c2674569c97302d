//! The Gs that were spawned on one P, so that shutdown can find them all.
//!
//! A G that ends does not remove itself, which would cost it another P's lock.
//! The dead are swept out when the list has doubled, and after a burst.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::Scheduler;
use crate::State;
use crate::goroutine::{Goroutine, Runnable};
use crate::policy::Policy;
use crate::util::lock;

const MIN_SWEEP: usize = 64;

#[derive(Default)]
pub(super) struct Registry(Mutex<List>);

#[derive(Default)]
struct List {
    goroutines: Vec<Arc<Goroutine>>,
    sweep_at: usize,
}

impl List {
    fn sweep(&mut self) {
        self.goroutines.retain(|g| g.status.state() != State::Dead);
        self.sweep_at = MIN_SWEEP.max(2 * self.goroutines.len());
    }
}

impl Registry {
    /// Refuses once `closing` is set. Shutdown sets it and then takes our lock,
    /// so it sees every G that was not refused.
    #[inline]
    pub(super) fn add(&self, goroutine: &Arc<Goroutine>, closing: &AtomicBool) -> bool {
        let mut list = lock(&self.0);
        if closing.load(Relaxed) {
            return false;
        }
        if list.goroutines.len() >= list.sweep_at {
            list.sweep();
        }
        list.goroutines.push(Arc::clone(goroutine));
        true
    }
}

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    fn registries(&self) -> impl Iterator<Item = &Registry> {
        let processors = (0..self.processors.len()).map(|id| &self.processor(id).registry);
        processors.chain([&*self.outside_spawns])
    }

    /// Every G that has not ended.
    pub(super) fn goroutines(&self) -> Vec<Arc<Goroutine>> {
        let mut all = Vec::new();
        for registry in self.registries() {
            let mut list = lock(&registry.0);
            list.sweep();
            all.extend_from_slice(&list.goroutines);
        }
        all
    }

    /// Sweeps every registry if half of their Gs may have ended. For a P that
    /// is going idle, with its count of the Gs that ended on it.
    pub(super) fn sweep_after(&self, exits: &mut usize) {
        if *exits < MIN_SWEEP {
            return;
        }
        let exits = std::mem::take(exits);
        let unswept = self.unswept_exits.fetch_add(exits, Relaxed) + exits;
        let listed = self.registries().map(|r| lock(&r.0).goroutines.len());
        if 2 * unswept >= listed.sum() {
            self.unswept_exits.store(0, Relaxed);
            for registry in self.registries() {
                let mut list = lock(&registry.0);
                list.sweep();
                let keep = list.sweep_at.max(16 * MIN_SWEEP);
                list.goroutines.shrink_to(keep);
            }
        }
    }
}
