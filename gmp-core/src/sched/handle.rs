//! What a scheduler does for threads that are not its Ms, its monitor among them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::{Scheduler, Thread, machine};
use crate::builder::default_procs;
use crate::config::{BuildError, Config, check_procs};
use crate::counters::Counters;
use crate::diag::{Metrics, Observer};
use crate::goroutine::{Entry, Runnable};
use crate::host::Handle;
use crate::jitter::jitter;
use crate::monitor::Duties;
use crate::policy::{Policy, Reason};
use crate::poller::Poller;
use crate::protocol::lease::Permit;
use crate::util::lock;

impl<Pol: Policy<Runnable>> Handle for Scheduler<Pol> {
    fn config(&self) -> &Config {
        &self.config
    }

    fn poller(&self) -> &Arc<dyn Poller> {
        &self.poller
    }

    #[inline]
    fn procs(&self) -> usize {
        // Pairs with `resize`, which fills the table first.
        self.procs.load(Acquire)
    }

    fn counters(&self) -> Counters {
        let mut total = Counters::default();
        (0..self.processors.len()).for_each(|id| self.processor(id).tally.add_to(&mut total));
        self.observer.add_to(&mut total);
        total
    }

    fn metrics(&self) -> Metrics {
        self.survey()
    }

    fn observer(&self) -> &Observer {
        &self.observer
    }

    fn is_at_rest(&self) -> bool {
        self.expects_nothing()
    }

    fn set_procs(&self, procs: usize) -> Result<(), BuildError> {
        let procs = check_procs(procs)?;
        let mut follows_cpus = lock(&self.follows_cpus);
        *follows_cpus = false;
        self.resize(procs, follows_cpus);
        Ok(())
    }

    fn follow_cpu_count(&self) {
        let follows_cpus = lock(&self.follows_cpus);
        if *follows_cpus {
            self.resize(default_procs(), follows_cpus);
        }
    }

    fn duties(&self) -> &Duties {
        &self.duties
    }

    fn id(&self) -> u64 {
        self.id
    }

    fn spawn(&self, g: Entry) -> Option<Entry> {
        if self.is_closing() {
            return Some(g);
        }
        self.inject(g, Reason::Spawned);
        None
    }

    fn ready(&self, g: Entry, reason: Reason) {
        self.inject(g, reason);
    }

    fn adopt(&self, g: Entry) {
        let mut orphans = lock(&self.orphans);
        orphans.push_back(g);
        self.has_orphans.store(true, Relaxed);
        drop(orphans);
        self.idle.wake_any();
    }

    fn shut_down(&self, grace: Option<Duration>) -> usize {
        self.end(grace)
    }

    fn owns_current_thread(&self) -> bool {
        machine::runtime_of_this_thread() == Some(self.id)
    }

    fn honours(&self, permit: Permit) -> bool {
        let p = self.processor(permit.processor());
        p.lease.honours(permit)
    }

    fn retake(&self, thread: &Thread) -> bool {
        let Some(permit) = thread.permit() else {
            return false;
        };
        let p = self.processor(permit.processor());
        // SAFETY: a thread holds only permits that were given to it.
        let retaken = unsafe { p.lease.retake(permit, &thread.grip) };
        if retaken {
            jitter();
            thread.void_permit(permit);
            thread.attention.store(true, Relaxed);
            self.observe_retake(p.id, thread);
            self.hand_off(p);
        }
        retaken
    }

    fn lacks_threads(&self) -> bool {
        self.idle.lacks_threads()
    }

    fn work_waits_for(&self, permit: Permit) -> bool {
        self.has_work(self.processor(permit.processor())) || self.earliest_timer() <= self.now()
    }

    fn idle_processors(&self) -> usize {
        self.idle.idle_count()
    }

    fn spinners(&self) -> usize {
        self.idle.spinners()
    }

    fn poll_if_neglected(&self, period: Duration) {
        let last_poll = self.network.last_poll.load(Relaxed);
        if Duration::from_nanos(self.now().saturating_sub(last_poll)) >= period {
            let mut ready = Vec::new();
            // One batch a period would cap the rate of I/O beside a hog. None is queued
            // meanwhile, so none waits again and is found twice.
            loop {
                let found = ready.len();
                self.poll_network(&mut ready);
                if ready.len() == found {
                    break;
                }
            }
            ready.into_iter().for_each(|g| self.inject(g, Reason::Io));
        }
    }
}
