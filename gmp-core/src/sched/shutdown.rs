//! Ending a runtime: its Gs first, and then its threads.
//!
//! Go simply exits the process. A library must leave the process running, and Rust's values expect
//! to be dropped, so each G is unwound. One that will not end is *leaked*, with its stack intact.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Scheduler;
use crate::goroutine::{Aborted, Runnable, Waker, WeakG, goroutines_of};
use crate::policy::Policy;
use crate::util::barrier;
use crate::util::jitter::jitter;

const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// How long a G that has published its result may take to leave its stack.
const TIME_TO_EXIT: Duration = Duration::from_secs(1);

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// Returns how many Gs were leaked. With no grace, none is unwound.
    pub(crate) fn shut_down(&self, grace: Option<Duration>) -> usize {
        // A G that is spawned this instant either sees the flag, or is in the list.
        self.closing.store(true, Relaxed);
        let _ = barrier::heavy();
        let mut alive = goroutines_of(self.id);

        // All are marked before any is woken, so that no G's unwinding lets another run on unmarked.
        alive.iter().for_each(|g| g.forbid_start());
        if grace.is_some() {
            alive.iter().for_each(|g| g.interrupt());
            jitter();
            alive.iter().for_each(|g| g.wake());
        }
        self.policy.shutting_down();
        // The policy may have held Gs back with no time set, and so with no alarm.
        if !alive.is_empty() {
            self.idle.wake_any();
        }
        self.ring_alarms();
        // These are claimed one at a time. One closure's destructor may wait for another's, which an
        // M must then be able to claim and run.
        for g in alive.iter().filter_map(|g| g.unstarted()) {
            g.cancel(Aborted::Shutdown);
        }
        if let Some(grace) = grace {
            self.wait_for_ends(&mut alive, grace);
        }
        let (mut exiting, leaked): (Vec<_>, Vec<_>) = alive.iter().partition(|g| g.has_result());
        self.wait_for_ends(&mut exiting, TIME_TO_EXIT);

        self.stopped.store(true, Relaxed);
        self.idle.close();
        if let Some(monitor) = &self.monitor {
            monitor.stop();
        }
        self.threads
            .join_all(!leaked.is_empty() || !exiting.is_empty());
        self.poller.shutdown();
        // All are marked before any joiner is woken, or it could pass a lock to one that is not yet.
        let joiners = Vec::from_iter(leaked.into_iter().filter_map(|g| g.leak()));
        let count = joiners.len();
        joiners.into_iter().flatten().for_each(Waker::wake);
        self.wake_late_futures();
        count
    }

    /// Removes the Gs that end, until none is left or none has ended for a whole `grace`.
    fn wait_for_ends(&self, alive: &mut Vec<WeakG>, grace: Duration) {
        let (mut last_end, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let before = alive.len();
            alive.retain(|g| g.is_alive());
            if alive.len() < before {
                last_end = Instant::now();
            }
            if alive.is_empty() || last_end.elapsed() >= grace {
                return;
            }
            self.wake_late_futures();
            // A G that never waits unwinds at a checkpoint, but only once it is asked to yield.
            self.preempt_all();
            self.ring_alarms();
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Wakes the Ps that wait for Gs which the policy was holding back.
    fn ring_alarms(&self) {
        for p in self.processors_in_use() {
            if p.timers.take_alarm().is_some() {
                self.idle.wake(p.id);
            }
        }
    }
}
