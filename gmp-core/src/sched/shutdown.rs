//! Ending a runtime: its Gs first, then its threads.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Scheduler;
use crate::barrier;
use crate::goroutine::{Runnable, Sighting, goroutines_of};
use crate::jitter::jitter;
use crate::join::Aborted;
use crate::policy::Policy;

const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// A G that has delivered its result needs a moment more to leave its stack.
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// For a spawner whose G has begun. If this says no, shutdown will see that G.
    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        barrier::light(); // Pairs with `end`.
        self.closing.load(Relaxed)
    }

    /// Returns how many Gs were leaked. With no grace, none is unwound.
    pub(super) fn end(&self, grace: Option<Duration>) -> usize {
        self.closing.store(true, Relaxed);
        // Without it, a G that is spawned this instant may be left unstarted.
        let _ = barrier::heavy();
        let mut alive = goroutines_of(self.id);
        alive.iter().for_each(|g| g.forbid_start());
        if grace.is_some() {
            alive.iter().for_each(|g| g.interrupt());
            jitter();
            alive.iter().for_each(|g| g.wake());
        }
        // One at a time: a closure's destructor may wait for another's, which an M then runs.
        for g in alive.iter().filter_map(|g| g.unstarted()?.claim()) {
            g.cancel(Aborted::Shutdown);
        }
        if let Some(grace) = grace {
            self.await_ends(&mut alive, grace);
        }
        let (mut leaving, leaked): (Vec<_>, Vec<_>) = alive.iter().partition(|g| g.has_result());
        self.await_ends(&mut leaving, TIME_TO_LEAVE);

        self.stopped.store(true, Relaxed);
        // A leaked G that is still running must not switch straight to another G.
        self.preempt_all();
        self.idle.close();
        if let Some(monitor) = &self.monitor {
            monitor.stop();
        }
        self.crew.dismiss(!leaked.is_empty() || !leaving.is_empty());
        self.poller.shutdown();
        leaked.into_iter().filter(|g| g.abandon()).count()
    }

    /// Removes the Gs that end, until none is left or none has for a whole `grace`.
    fn await_ends(&self, alive: &mut Vec<Sighting>, grace: Duration) {
        let (mut last_end, mut pause) = (Instant::now(), Duration::from_micros(20));
        loop {
            let before = alive.len();
            alive.retain(|g| g.is_alive());
            if alive.len() < before {
                last_end = Instant::now();
            }
            if alive.is_empty() || last_end.elapsed() >= grace {
                return;
            }
            // A G that only passes checkpoints unwinds at one once it is asked.
            self.preempt_all();
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    fn preempt_all(&self) {
        for thread in self.crew.threads() {
            thread.attention.store(true, Relaxed);
        }
    }
}
